"""The influence function ``psi = H - H_theta Lambda^-1 l_theta``."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Correction:
    """What the score needs of the loss, at each row's held-out parameters.

    ``slope`` (n, k) and ``hessian`` (n, k, k) are the row's own, and ``curvature`` is ``Lambda(x)``.
    ``basis`` (n, j) holds functions of the covariates along which the weights are balanced in the sample.
    """

    slope: Tensor
    hessian: Tensor
    curvature: Tensor
    varying: Tensor
    basis: Tensor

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

    def balanced(self, weights: Tensor, target_slope: Tensor) -> Tensor:
        """Adjust the weights so that the sample's mean score stands still as theta moves along the basis.

        With the true ``Lambda`` the adjustment tends to zero. With a wrong one it removes much of the bias.
        """
        n, k, j = len(weights), len(self.varying), self.basis.shape[1]
        moves = self.varying[:, None].repeat(1, j) > 0
        moves[:, 0] = True  # the basis begins with the constant
        gap = torch.einsum("nj,nat->ajt", self.basis, target_slope - self.hessian @ weights)
        products = (self.basis[:, :, None] * self.basis[:, None]).flatten(1)
        gram = (self.hessian.flatten(1).T @ products).view(k, k, j, j).permute(0, 2, 1, 3)[moves][:, moves]
        # A little ridge keeps a small sample from chasing its own noise.
        ridge = torch.full_like(gram[0], RIDGE) * (moves.nonzero()[:, 1] > 0)
        shift = torch.zeros_like(gap)
        shift[moves] = torch.linalg.solve((gram + ridge.diag()) / n, gap[moves] / n)
        return weights + torch.einsum("nj,ajt->nat", self.basis, shift)

    def scores(self, values: Tensor, target_slope: Tensor, balance: bool = True) -> Tensor:
        """``psi`` (n, targets), from the targets' values (n, targets) and derivatives (n, k, targets)."""
        weights = self.weights(target_slope)
        if balance:
            weights = self.balanced(weights, target_slope)
        return values - (weights * self.slope[..., None]).sum(1)


RIDGE = 20.0
