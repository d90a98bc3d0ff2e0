"""``Lambda(x)``, the loss's expected Hessian given the covariates: averaged over t, or regressed on x."""

from collections.abc import Callable

import torch
from torch import Tensor

from mliv_nb.structural.derivatives import loss_derivatives
from mliv_nb.structural.learner import Split, learn
from mliv_nb.structural.scaling import standardise
from mliv_nb.structural.treatment import Assignment

Hessian = Callable[[Tensor, Tensor, Tensor], Tensor]  # (y, t, u) -> (n, k, k)
BLOCK = 32_768  # rows differentiated at once


def involves_outcome(loss: Callable, y: Tensor, t: Tensor, u: Tensor) -> bool:
    """Whether the Hessian changes when the rows swap outcomes."""
    own, swapped = (loss_derivatives(loss, values, t, u)[1] for values in (y, y.roll(1, 0)))
    return not torch.allclose(own, swapped, atol=1e-6)


def averaged(hessian: Hessian, y: Tensor, u: Tensor, assignment: Assignment, report: Callable) -> Tensor:
    """The mean of each row's Hessian over the treatments that it might have had."""
    points, parts = len(assignment.values), []
    for rows in torch.arange(len(u), device=u.device).split(BLOCK // points):
        report(int(rows[0]) / len(u))
        repeated = rows.repeat(points)
        values = hessian(y[repeated], assignment.values[:, rows].flatten(0, 1), u[repeated])
        values = values.unflatten(0, (points, -1)).nan_to_num(0.0, 0.0, 0.0)  # t outside the loss's domain
        parts.append((values * assignment.weights[:, rows, None, None]).sum(0))
    return torch.cat(parts)


def regressed(hessians: Tensor, split: Split, report: Callable, sources: dict[int, list[int]]) -> Tensor:
    """Learn ``P = Lambda^-1`` under the loss ``trace(P h) - logdet P``, whose minimiser is ``E[h|x]^-1``.

    ``P = U D U'``, with ``U`` unit triangular and ``D`` diagonal, so it is always positive definite.
    """
    k = hessians.shape[1]
    above = torch.triu_indices(k, k, 1).tolist()

    def factors(values: Tensor) -> tuple[Tensor, Tensor]:
        bounded = 5 * torch.tanh(values / 5)  # an indefinite h could otherwise drive the loss down for ever
        unit = torch.eye(k).to(values).repeat(len(values), 1, 1)
        unit[:, above[0], above[1]] = bounded[:, :-k]
        return unit, bounded[:, -k:]

    def loss(h: Tensor, _: Tensor, values: Tensor) -> Tensor:
        unit, log_diagonal = factors(values)
        traces = (h[..., None] * unit[:, :, None] * unit[:, None]).sum((1, 2))
        return (log_diagonal.exp() * traces - log_diagonal).sum(1)

    start, nothing = hessians.new_zeros(k * (k + 1) // 2), hessians[:, 0, :0]
    fit = standardise(loss, None, hessians, nothing, start)
    learned = learn(fit, hessians, nothing, start + 1, split, report, sources)
    unit, log_diagonal = factors(fit.theta(learned.values))
    return torch.linalg.inv((unit * log_diagonal.exp()[:, None]) @ unit.mT)
