"""Put any loss on one scale, around its best constant parameters."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mliv_nb.errors import InputError
from mliv_nb.structural.derivatives import Loss, Outcomes, gradient, loss_derivatives, positive_definite


@dataclass
class Standardised:
    """A loss in coordinates ``u``, where the best constant is 0 and mean curvature and noise are both 1.

    Learning and inference both happen in ``u``, so the units of the data never reach them.
    """

    raw_loss: Loss
    origin: Tensor
    axes: Tensor  # a slope's coordinate moves the intercept too, never the reverse
    noise: float = 1.0
    outcomes: Outcomes | None = None

    def theta(self, u: Tensor) -> Tensor:
        return torch.addmm(self.origin, u, self.axes.T)

    def loss(self, y: Tensor, t: Tensor, u: Tensor) -> Tensor:
        return self.raw_loss(y, t, self.theta(u)) / self.noise

    def expected_hessian(self, y: Tensor, t: Tensor, u: Tensor) -> Tensor:
        """The Hessian, averaged over the model's outcomes if it has them."""
        if self.outcomes is None:
            return loss_derivatives(self.loss, y, t, u)[1]
        outcomes, chances = zip(*self.outcomes(t, self.theta(u)), strict=True)
        copies = len(outcomes)
        each = loss_derivatives(self.loss, torch.cat(outcomes), t.repeat(copies, 1), u.repeat(copies, 1))[1]
        return (each.unflatten(0, (copies, -1)) * torch.stack(chances)[..., None, None]).sum(0)

    def drift(self, y: Tensor, t: Tensor, u: Tensor, truth: Tensor) -> Tensor:
        """Minus the expected gradient at ``u``, if the parameters were really ``truth``."""
        if self.outcomes is None:
            return loss_derivatives(self.loss, y, t, truth)[0] - loss_derivatives(self.loss, y, t, u)[0]
        u = u.detach().requires_grad_()
        losses = [chance * self.loss(y, t, u) for y, chance in self.outcomes(t, self.theta(truth))]
        return -gradient(torch.stack(losses), u).detach()

    def newton(self, y: Tensor, t: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's gradient, and a curvature that is never negative, so that steps go downhill."""
        slope, hessian = loss_derivatives(self.loss, y, t, u)
        if self.outcomes is not None:
            return slope, self.expected_hessian(y, t, u)
        if torch.linalg.cholesky_ex(hessian + 1e-6 * torch.eye(u.shape[1]).to(u)).info.any():
            hessian = positive_definite(hessian.cpu(), 0.0).to(u)
        return slope, hessian


def standardise(
    loss: Loss, outcomes: Outcomes | None, y: Tensor, t: Tensor, start: Tensor, axes: Tensor | None = None
) -> Standardised:
    """Fit constant parameters by Newton's method from ``start``; refuse a loss that does not pin them down."""
    k = len(start)
    fit = Standardised(loss, start, torch.eye(k).to(start) if axes is None else axes)
    zero = y.new_zeros(len(y), k)
    if not fit.loss(y, t, zero).isfinite().all():
        raise InputError("The loss is not finite at the start. Pass parameters={name: starting value, ...}.")
    noises = []
    for _ in range(100):
        slope, curvature = loss_derivatives(fit.loss, y, t, zero)
        mean = curvature.mean(0)
        size = mean.diagonal().abs().sqrt().clamp(min=1e-100)
        scaled = (mean / size / size[:, None]).nan_to_num(0.0)
        step = -torch.linalg.solve(positive_definite(scaled, 1e-12), slope.mean(0) / size) / size
        noises.append(float(((slope / size) ** 2).mean()))
        if not -float(step @ slope.mean(0)) > 1e-14 * noises[-1]:
            break
        before = fit.loss(y, t, zero).mean()
        lengths = (0.5**halving for halving in range(60))
        length = next((s for s in lengths if fit.loss(y, t, zero + s * step).mean() < before), 0.0)
        if not length:
            break
        fit.origin = fit.theta(length * step[None])[0]
    if not torch.linalg.eigvalsh(scaled)[0] > 1e-10 or not noises[-1] > 1e-20 * noises[0]:
        raise InputError(
            "The loss does not identify its parameters: it is flat in some direction, or fits the outcome "
            "perfectly. Drop a redundant parameter or treatment, and use a loss with a second derivative."
        )
    whiten = torch.linalg.inv(torch.linalg.cholesky(scaled).T * size).triu()
    noise = float(((slope @ whiten) ** 2).mean())
    return Standardised(loss, fit.origin, fit.axes @ whiten * noise**0.5, noise, outcomes)
