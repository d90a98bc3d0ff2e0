"""Row-by-row derivatives. Rows do not interact, so differentiating their sum gives every row's own."""

from collections.abc import Callable

import torch
from torch import Tensor

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]  # (y, t, theta) -> one loss a row
Outcomes = Callable[[Tensor, Tensor], list[tuple[Tensor, Tensor]]]  # (t, theta) -> y and its chance


def gradient(values: Tensor, theta: Tensor) -> Tensor:
    """The derivative of each row's value in that row's ``theta``; it can be differentiated again."""
    if not values.requires_grad:
        return torch.zeros_like(theta)
    return torch.autograd.grad(values.sum(), theta, create_graph=True, materialize_grads=True)[0]


def loss_derivatives(loss: Loss, y: Tensor, t: Tensor, theta: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's gradient (n, k) and Hessian (n, k, k) of the loss in ``theta``."""
    theta = theta.detach().requires_grad_()
    first = gradient(loss(y, t, theta), theta)
    second = [gradient(column, theta).detach() for column in first.unbind(1)]
    return first.detach(), torch.stack(second, 1)


def positive_definite(matrix: Tensor, floor: float) -> Tensor:
    """Turn negative curvature round and lift it to ``floor``, so that a Newton step goes downhill."""
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * values.abs().clamp(min=floor)[..., None, :]) @ vectors.mT
