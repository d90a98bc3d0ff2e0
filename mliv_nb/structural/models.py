"""The built-in models. Each is a loss in the parameters ``theta``, and what it says about the outcome."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.special import log_ndtr, ndtr

from mliv_nb.structural.derivatives import Loss, Outcomes
from mliv_nb.structural.features import canonical

Response = Callable[[Tensor, Tensor], Tensor]  # (t, theta) -> one value a row


@dataclass(frozen=True)
class Model:
    """An economic model whose parameters may vary with the covariates.

    ``start`` and ``axes`` are a rough value and scale of the parameters, and ``link`` maps what is learned
    to ``theta``. ``slopes`` and ``intercepts`` are positions among the parameters, and ``constant`` those
    that do not vary. Where the Hessian involves ``y``, ``outcomes`` gives values of ``y`` with probabilities
    that reproduce its expectation under the model.
    """

    name: str
    loss: Loss
    parameters: list[str]
    start: Tensor
    axes: Tensor
    slopes: list[int] = field(default_factory=list)
    mean: Response | None = None
    outcomes: Outcomes | None = None
    link: Callable[[Tensor], Tensor] = torch.positive
    constant: tuple[int, ...] = ()
    intercepts: tuple[int, ...] = (0,)

    def unlinked(self) -> tuple[Loss, Outcomes | None]:
        """The loss and the outcomes as functions of what is learned."""
        loss, outcomes, link = self.loss, self.outcomes, self.link
        return (lambda y, t, raw: loss(y, t, link(raw))), outcomes and (lambda t, raw: outcomes(t, link(raw)))


def index(t: Tensor, theta: Tensor) -> Tensor:
    """``theta0 + theta' t``."""
    return theta[..., 0] + (theta[..., 1 : t.shape[-1] + 1] * t).sum(-1)


def _line(t: Tensor, level: float = 0.0, unit: float = 1.0) -> tuple[Tensor, Tensor]:
    """Start and axes of an index: level at first, and moved in standard deviations about the mean of t."""
    axes = torch.block_diag(t.new_ones(1), canonical(t) / t.std(0)[:, None])
    axes[0, 1:] = -t.mean(0) @ axes[1:, 1:]
    return torch.cat([t.new_tensor([level]), t.new_zeros(t.shape[1])]), unit * axes


def _stack(*blocks: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return torch.cat([start for start, _ in blocks]), torch.block_diag(*(axes for _, axes in blocks))


def _level(y: Tensor) -> tuple[float, float]:
    return float(y.mean()), float(y.std() * canonical(y[:, None]))


def _odds(y: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    return _line(t, 0.0, float(canonical(y[:, None])))


def _single_index(
    name: str, loss: Callable, mean: Callable, terms: list[str], line: tuple[Tensor, Tensor]
) -> Model:
    return Model(
        name,
        lambda y, t, theta: loss(y, index(t, theta)),
        ["Intercept", *terms],
        *line,
        slopes=list(range(1, len(terms) + 1)),
        mean=lambda t, theta: mean(index(t, theta)),
    )


def linear(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    return _single_index("linear", lambda y, v: (y - v) ** 2 / 2, torch.positive, terms, _line(t, *_level(y)))


def logit(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    return _single_index("logit", lambda y, v: softplus(v) - y * v, torch.sigmoid, terms, _odds(y, t))


def fractional(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    return replace(logit(y, t, terms), name="fractional")


def probit(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    model = _single_index("probit", lambda y, v: -log_ndtr((2 * y - 1) * v), ndtr, terms, _odds(y, t))

    def outcomes(t: Tensor, theta: Tensor) -> list[tuple[Tensor, Tensor]]:
        p = ndtr(index(t, theta))
        return [(torch.ones_like(p), p), (torch.zeros_like(p), 1 - p)]

    return replace(model, outcomes=outcomes)


def poisson(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    line = _line(t, math.log(y.mean()))
    return _single_index("poisson", lambda y, v: v.exp() - y * v, torch.exp, terms, line)


def partially_linear(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    model = linear(y, t, terms)
    return replace(model, name="partially_linear", constant=tuple(model.slopes))


def partially_linear_logit(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    model = logit(y, t, terms)
    return replace(model, name="partially_linear_logit", constant=tuple(model.slopes))


def normal_loss(y: Tensor, mean: Tensor, log_scale: Tensor) -> Tensor:
    return ((y - mean) * torch.exp(-log_scale)) ** 2 / 2 + log_scale


def normal_outcomes(mean: Tensor, log_scale: Tensor) -> list[tuple[Tensor, Tensor]]:
    return [(mean + side * log_scale.exp(), torch.full_like(mean, 0.5)) for side in (-1, 1)]


def gaussian(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    """One index for the mean and one for the log of the standard deviation."""
    base, half = linear(y, t, terms), len(terms) + 1
    start, axes = _stack((base.start, base.axes), _line(t, math.log(y.std())))

    def loss(y: Tensor, t: Tensor, theta: Tensor) -> Tensor:
        return normal_loss(y, index(t, theta), index(t, theta[:, half:]))

    def outcomes(t: Tensor, theta: Tensor) -> list[tuple[Tensor, Tensor]]:
        return normal_outcomes(index(t, theta), index(t, theta[:, half:]))

    names = base.parameters + [f"log scale: {name}" for name in base.parameters]
    return Model("gaussian", loss, names, start, axes, base.slopes, base.mean, outcomes, intercepts=(0, half))


def _mills(v: Tensor) -> Tensor:
    return torch.exp(-(v**2) / 2 - log_ndtr(v)) / math.sqrt(2 * math.pi)


def tobit(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    """Censored at 0, in Olsen's parameters ``(beta / sigma, 1 / sigma)``; learned as ``(beta, log sigma)``."""
    base = linear(y, t, terms)
    start, axes = _stack((base.start, base.axes), (y.std().log()[None], y.new_ones(1, 1)))

    def link(raw: Tensor) -> Tensor:
        return torch.cat([raw[:, :-1], torch.ones_like(raw[:, -1:])], 1) * torch.exp(-raw[:, -1:])

    def loss(y: Tensor, t: Tensor, theta: Tensor) -> Tensor:
        v, precision = index(t, theta), theta[:, -1]
        return torch.where(y > 0, (precision * y - v) ** 2 / 2 - precision.log(), -log_ndtr(-v))

    def mean(t: Tensor, theta: Tensor) -> Tensor:
        v = index(t, theta)
        return ndtr(v) * (v + _mills(v)) / theta[:, -1]

    def outcomes(t: Tensor, theta: Tensor) -> list[tuple[Tensor, Tensor]]:
        # Above zero the Hessian is quadratic in y, so two points with the right mean and variance are exact.
        v = index(t, theta)
        p, centre = ndtr(v), v + _mills(v)
        spread = (1 - _mills(v) * centre).clamp(min=0).sqrt()
        above = [((centre + side * spread).clamp(min=1e-9) / theta[:, -1], p / 2) for side in (-1, 1)]
        return [(torch.zeros_like(p), 1 - p), *above]

    names = [f"{name} / sigma" for name in base.parameters] + ["1 / sigma"]
    return Model("tobit", loss, names, start, axes, base.slopes, mean, outcomes, link)


def utilities(t: Tensor, theta: Tensor) -> Tensor:
    """Each option's intercept plus the slope times its price. With a price too few, the first is free."""
    zero = torch.zeros_like(theta[:, :1])
    prices = t if t.shape[1] == theta.shape[1] else torch.cat([zero, t], 1)
    return torch.cat([zero, theta[:, :-1]], 1) + theta[:, -1:] * prices


def multinomial(y: Tensor, t: Tensor, terms: list[str]) -> Model:
    """Conditional logit. ``y`` is the chosen option's number from 0, or each market's row of shares."""

    def choice_loss(y: Tensor, t: Tensor, theta: Tensor) -> Tensor:
        return -utilities(t, theta).log_softmax(1).gather(1, y.long()[:, None])[:, 0]

    def share_loss(y: Tensor, t: Tensor, theta: Tensor) -> Tensor:
        gap = y.log() - utilities(t, theta)
        return ((gap - gap[:, :1]) ** 2).sum(1) / 2

    options = int(y.max()) + 1 if y.dim() == 1 else y.shape[1]
    axes = t.new_ones(options).diag()
    axes[-1, -1] = (
        1 / t.std(0).mean()
    )  # the slope moves with the intercepts, so as to pivot on the mean prices
    axes[:-1, -1] = -utilities(t.mean(0)[None], axes[None, -1]).diff().cumsum(1)[0]
    names = [f"Intercept: {term}" for term in terms[1 - options :]] + ["slope"]
    loss = choice_loss if y.dim() == 1 else share_loss
    return Model(
        "multinomial",
        loss,
        names,
        t.new_zeros(options),
        axes,
        [options - 1],
        intercepts=tuple(range(options - 1)),
    )


def instrumented(y: Tensor, z: Tensor, terms: list[str]) -> Model:
    """The reduced form ``a + b z`` and the first stage ``c + k z``. ``y`` holds outcome and treatment."""
    variances = y.var(0)

    def loss(y: Tensor, z: Tensor, theta: Tensor) -> Tensor:
        return ((y - theta[:, 0::2] - theta[:, 1::2] * z) ** 2 / variances).sum(1) / 2

    names = [
        f"{stage}: {name}" for stage in ("reduced form", "first stage") for name in ("Intercept", *terms)
    ]
    return Model(
        "iv",
        loss,
        names,
        *_stack(_line(z, *_level(y[:, 0])), _line(z, *_level(y[:, 1]))),
        [1],
        intercepts=(0, 2),
    )


MODELS = {
    build.__name__: build
    for build in (
        linear,
        partially_linear,
        partially_linear_logit,
        gaussian,
        logit,
        probit,
        poisson,
        fractional,
        tobit,
        multinomial,
    )
}
