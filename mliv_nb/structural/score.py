"""The influence function ``psi = H - H_theta Lambda^-1 l_theta``."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

RIDGE = 20.0  # in rows; it keeps a small sample from balancing its own noise


@dataclass
class Correction:
    """What the score needs of the loss, at each row's held-out parameters.

    ``slope`` (n, k) and ``hessian`` (n, k, k) are the row's own, and ``curvature`` is ``Lambda(x)``. ``bases``
    holds, for each parameter, the constant and other functions of the covariates along which to balance.
    """

    slope: Tensor
    hessian: Tensor
    curvature: Tensor
    varying: Tensor
    bases: list[Tensor]

    def weights(self, target_slope: Tensor) -> Tensor:
        """``Lambda^-1 H_theta``, (n, k, targets). A constant parameter pools its information over rows."""
        v, c = self.varying > 0, self.varying == 0
        own = self.curvature[:, v][:, :, v]
        weights = torch.zeros_like(target_slope)
        weights[:, v] = torch.linalg.solve(own, target_slope[:, v])
        if c.any():
            across = self.curvature[:, c][:, :, v]
            explained = torch.linalg.solve(own, across.mT)
            information = (self.curvature[:, c][:, :, c] - across @ explained).mean(0)
            pooled = torch.linalg.solve(information, (target_slope[:, c] - across @ weights[:, v]).mean(0))
            weights[:, c], weights[:, v] = pooled, weights[:, v] - explained @ pooled
        return weights

    @cached_property
    def _gram(self) -> Tensor:
        bases = list(enumerate(self.bases))
        rows = [[left.T @ (self.hessian[:, a, b, None] * right) for b, right in bases] for a, left in bases]
        ridge = torch.cat([RIDGE * (torch.arange(basis.shape[1]) > 0) for basis in self.bases])
        return torch.cat([torch.cat(row, 1) for row in rows]) + ridge.diag().to(self.hessian)

    def balanced(self, weights: Tensor, target_slope: Tensor) -> Tensor:
        """Adjust the weights so that the sample's mean score stands still as theta moves along the bases.

        With the true ``Lambda`` the adjustment tends to zero. With a wrong one it removes much of the bias.
        """
        gap = target_slope - self.hessian @ weights
        totals = torch.cat([basis.T @ gap[:, a] for a, basis in enumerate(self.bases)])
        shifts = torch.linalg.solve(self._gram, totals).split([basis.shape[1] for basis in self.bases])
        return weights + torch.stack(
            [basis @ shift for basis, shift in zip(self.bases, shifts, strict=True)], 1
        )

    def scores(self, values: Tensor, target_slope: Tensor) -> Tensor:
        """``psi`` (n, targets), from the targets' values (n, targets) and derivatives (n, k, targets)."""
        weights = self.balanced(self.weights(target_slope), target_slope)
        return values - (weights * self.slope[..., None]).sum(1)
