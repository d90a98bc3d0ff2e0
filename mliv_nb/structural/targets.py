"""What to estimate: the mean over rows of ``H(x, theta(x); t*)``. Each target is a few lines of torch."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mliv_nb.errors import InputError
from mliv_nb.structural.derivatives import gradient
from mliv_nb.structural.models import Model, index, utilities


@dataclass(frozen=True)
class Point:
    """Where a target is evaluated: every row's covariates and parameters, and the treatment ``t*``."""

    model: Model
    terms: list[str]
    x: Tensor
    theta: Tensor
    t: Tensor

    def mean(self, t: Tensor) -> Tensor:
        """The model's expected outcome at the treatment ``t``."""
        if self.model.mean is None:
            raise InputError(
                f"The {self.model.name} model has no single mean outcome. Write the target as a function."
            )
        return self.model.mean(t, self.theta)

    def by_term(self, values: Tensor) -> dict[str, Tensor]:
        """Name the last columns of ``values`` after the treatments."""
        return dict(zip(self.terms, values.unbind(1)[-len(self.terms) :], strict=True))


Values = dict[str, Tensor]


def coef(at: Point) -> Values:
    slopes = at.theta[:, at.model.slopes]
    if at.model.name in ("multinomial", "custom"):
        return {at.model.parameters[j]: at.theta[:, j] for j in at.model.slopes}
    # The last parameter is the first stage, or 1 / sigma.
    return at.by_term(slopes / at.theta[:, -1:] if at.model.name in ("iv", "tobit") else slopes)


def total(at: Point) -> Values:
    return {"sum": torch.stack(list(coef(at).values())).sum(0)}


def mean(at: Point) -> Values:
    return {"mean": at.mean(at.t)}


def ame(at: Point) -> Values:
    return at.by_term(gradient(at.mean(at.t), at.t))


def ame_change(at: Point) -> Values:
    return {term: gradient(effect, at.t)[:, j] for j, (term, effect) in enumerate(ame(at).items())}


def ate(at: Point) -> Values:
    """The change in the expected outcome as one term goes from 0 to 1."""
    units = torch.eye(len(at.terms)).to(at.t)
    changes = [at.mean(at.t * (1 - unit) + unit) - at.mean(at.t * (1 - unit)) for unit in units]
    return at.by_term(torch.stack(changes, 1))


def elasticity(at: Point) -> Values:
    return at.by_term(gradient(at.mean(at.t), at.t) * at.t / at.mean(at.t)[:, None])


def variance(at: Point) -> Values:
    return at.by_term(gradient(torch.exp(2 * index(at.t, at.theta[:, len(at.terms) + 1 :])), at.t))


def log_scale(at: Point) -> Values:
    return at.by_term(at.theta)


def first_stage(at: Point) -> Values:
    return at.by_term(at.theta)


def shares(at: Point) -> Values:
    return at.by_term(utilities(at.t, at.theta).softmax(1))


def own_elasticity(at: Point) -> Values:
    """Of an option's share to its own price."""
    return at.by_term(at.theta[:, -1:] * at.t * (1 - torch.stack(list(shares(at).values()), 1)))


def cross_elasticity(at: Point) -> Values:
    """Of any other option's share to this one's price."""
    return at.by_term(-at.theta[:, -1:] * at.t * torch.stack(list(shares(at).values()), 1))


FREE_OF_T = (coef, total, log_scale, first_stage)
_OF_A_MEAN: dict[str, Callable] = {"coef": coef, "sum": total} | {
    f.__name__: f for f in (mean, ame, ame_change, ate, elasticity)
}
_SPECIAL: dict[str, dict[str, Callable[[Point], Values]]] = {
    "gaussian": _OF_A_MEAN | {"variance": variance, "log_scale": log_scale},
    "tobit": _OF_A_MEAN | {"latent": coef, "observed": ame},
    "multinomial": {
        "coef": coef,
        "shares": shares,
        "elasticity": own_elasticity,
        "cross_elasticity": cross_elasticity,
    },
    "iv": {"coef": coef, "first_stage": first_stage},
    "custom": {"coef": coef},
}


def named_targets(model: Model) -> dict[str, Callable[[Point], Values]]:
    return _SPECIAL.get(model.name, _OF_A_MEAN)
