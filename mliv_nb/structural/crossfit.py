"""One pass of cross-fitting: learn ``theta(x)`` and ``Lambda(x)`` on the other folds, for every row."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mliv_nb.errors import InputError
from mliv_nb.structural.balance import narrow_basis, wide_basis
from mliv_nb.structural.curvature import averaged, involves_outcome, regressed
from mliv_nb.structural.derivatives import loss_derivatives, positive_definite
from mliv_nb.structural.learner import FOLDS, Learned, Split, learn, rotation, stage
from mliv_nb.structural.models import Model
from mliv_nb.structural.scaling import Standardised, standardise
from mliv_nb.structural.score import Correction
from mliv_nb.structural.treatment import assignment_of

JACKKNIFE = 0.55  # the jackknife overstates the variance of a learner that selects; this share of it is used
FIRST_STAGE_FLOOR = 0.25  # the least first stage that a row may have, as a share of the mean


@dataclass(frozen=True)
class Problem:
    """A model with its data. ``terms`` names the columns of ``t``; ``signs`` maps a parameter to 1 or -1."""

    model: Model
    y: Tensor
    t: Tensor
    x: Tensor
    terms: list[str]
    signs: dict[int, int]
    strata: Tensor | None = None
    three_way: bool = False


@dataclass
class CrossFit:
    """Everything that inference needs, so that a new target trains nothing."""

    model: Model
    scale: Standardised
    learned: Learned
    limits: dict[int, tuple[int, float]]  # parameter: its sign, and its least size
    u: Tensor
    nearby: list[Tensor]  # their squared distances from u add up to an estimate of its error variance
    correction: Correction
    limited: float  # the share of rows that a limit moved
    notes: list[str]

    def theta(self, u: Tensor) -> Tensor:
        return self.model.link(self.scale.theta(u))

    def predict(self, x: Tensor) -> Tensor:
        """``theta`` for new covariates, from the mean of the folds' models."""
        columns = self.learned.features(x)
        u = torch.stack([self.learned.predict(columns, fold) for fold in self.learned.models]).mean(0)
        return self.theta(_constrain(u, self.scale, self.limits))


def _constrain(u: Tensor, scale: Standardised, limits: dict[int, tuple[int, float]]) -> Tensor:
    """Move each row that breaks a limit to the nearest parameters that keep it, as the loss measures them."""
    if not limits:
        return u
    axes, (signs, least) = scale.axes[list(limits)], u.new_tensor(list(limits.values())).T
    shortfall = signs * (least - signs * scale.theta(u)[:, list(limits)]).clamp(min=0)
    return u + shortfall @ torch.linalg.solve(axes @ axes.T, axes)


def _regress_hessians(
    problem: Problem, scale: Standardised, opinions: list[Tensor], split: Split, report: Callable
) -> Tensor:
    """Each fold's ``Lambda`` comes from Hessians at that fold's own ``theta``, which never saw the fold."""
    parts = []
    for fold, sources in rotation(*range(3 if problem.three_way else 1, FOLDS)).items():
        hessians = scale.expected_hessian(problem.y, problem.t, opinions[fold])
        parts.append(regressed(hessians, split, stage(report, fold / FOLDS, 1 / FOLDS), {fold: sources}))
    return torch.stack(parts)[split.fold, torch.arange(len(split.fold))]


def _doubts(model: Model, limited: float, flat: float) -> list[str]:
    notes = []
    if limited > 0.02:
        broken = "first stage was near zero or reversed" if model.name == "iv" else "slope had the other sign"
        notes.append(
            f"For {limited:.0%} of rows the learned {broken}, and was moved to its limit. The interval "
            "assumes that the true one lies within it."
        )
    if flat > 0.05 and not model.constant:
        notes.append(
            f"For {flat:.0%} of rows the loss is almost flat in some parameter, so the data barely identify "
            "it there. The estimate leans on the network's smoothness; the interval does not allow for that."
        )
    return notes


def cross_fit(problem: Problem, split: Split, report: Callable[[float], None]) -> CrossFit:
    """Learn the parameters and the curvature for one division into folds."""
    model, y, t = problem.model, problem.y, problem.t
    scale = standardise(*model.unlinked(), y, t, model.start, model.axes)
    varying = y.new_tensor([j not in model.constant for j in range(len(model.start))])
    sources = rotation(*range(1, 3 if problem.three_way else FOLDS))
    learned = learn(scale, y, t, varying, split, stage(report, 0, 0.45), sources)

    limits = {j: (sign, 1e-3 * float(scale.axes[j].norm())) for j, sign in problem.signs.items()}
    if model.name == "iv":
        mean = float(scale.theta(learned.values)[:, 3].mean())
        limits[3] = (1 if mean > 0 else -1, FIRST_STAGE_FLOOR * abs(mean))
    u = _constrain(learned.values, scale, limits)
    opinions = [_constrain(learned.predict(split.columns, fold), scale, limits) for fold in range(FOLDS)]
    slope, hessian = loss_derivatives(scale.loss, y, t, u)[0], scale.expected_hessian(y, t, u)
    if not (slope.isfinite().all() and hessian.isfinite().all()):
        raise InputError(
            "The loss is not finite at some row's learned parameters. Write it so that any parameters are "
            "allowed: use exp(theta) for one that must be positive."
        )

    notes, summary, wide = [], u[:, :0], u[:, :0]
    needs_outcome = model.name == "custom" and involves_outcome(scale.loss, y, t, u)
    if needs_outcome and problem.strata is not None:
        raise InputError("This loss's Hessian involves the outcome, so it must be learned. Drop randomized=.")
    if problem.three_way or needs_outcome:
        curvature = _regress_hessians(problem, scale, opinions, split, stage(report, 0.45, 0.55))
    else:
        assignment = assignment_of(t, problem.terms, problem.strata, split, stage(report, 0.45, 0.45))
        curvature = averaged(scale.expected_hessian, y, u, assignment, stage(report, 0.9, 0.1))
        notes, summary = assignment.notes, assignment.summary
        if assignment.learned:
            wide = wide_basis(learned, assignment.learned, split)
    typical = float(curvature.diagonal(dim1=1, dim2=2).mean(1).median())  # near 1, in these coordinates
    if typical < 1e-4:
        raise InputError(
            "The loss does not identify its parameters, as the outcome is predicted almost perfectly. "
            "Drop the treatment or covariate that gives it away."
        )
    floor = min(0.02, 0.4 / len(y) ** 0.5) * typical
    flat = float((torch.linalg.eigvalsh(curvature.cpu())[:, 0] < floor).double().mean())
    curvature = positive_definite(curvature.cpu(), floor).to(y.device)

    # In a curved model the square of the error in theta(x) biases the score. The folds' disagreement
    # measures that error, and the model says how it moves the gradient, unless the outcome's law is unknown.
    step, consensus = (JACKKNIFE / (FOLDS - len(sources[0]))) ** 0.5, torch.stack(opinions).mean(0)
    nearby = [_constrain(u + step * (each - consensus), scale, limits) for each in opinions]
    for v in [] if needs_outcome else nearby:
        bend = scale.drift(y, t, u, v) - (hessian @ (v - u)[..., None])[..., 0]
        slope = slope + bend.nan_to_num(0.0, 0.0, 0.0)

    narrow = narrow_basis(u[:, varying > 0], summary)
    bases = [narrow[:, :1] if j in model.constant else narrow for j in range(len(varying))]
    bases = [torch.cat([basis, wide], 1) if j in model.intercepts else basis for j, basis in enumerate(bases)]
    correction = Correction(slope, hessian, curvature, varying, bases)
    limited = float((u != learned.values).any(1).double().mean())
    return CrossFit(
        model, scale, learned, limits, u, nearby, correction, limited, notes + _doubts(model, limited, flat)
    )
