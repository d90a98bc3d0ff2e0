"""One pass of cross-fitting: learn ``theta(x)`` and ``Lambda(x)`` on the other folds, for every row."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mliv_nb.errors import InputError
from mliv_nb.structural.curvature import averaged, involves_outcome, regressed
from mliv_nb.structural.derivatives import loss_derivatives, positive_definite
from mliv_nb.structural.learner import Learned, Split, Standardised, learn, rotation, standardise
from mliv_nb.structural.models import Model
from mliv_nb.structural.score import Correction
from mliv_nb.structural.treatment import assignment_of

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


def _basis(*parts: Tensor) -> Tensor:
    """The constant, and standardised uncorrelated combinations of the columns that vary."""
    columns = torch.cat(parts, 1)
    columns = columns - columns.mean(0)
    columns = columns / columns.std(0).clamp(min=1e-6)
    sizes, shapes = torch.linalg.eigh(columns.T @ columns / len(columns))
    return torch.cat([torch.ones_like(columns[:, :1]), (columns @ shapes / sizes.sqrt())[:, sizes > 1e-3]], 1)


def cross_fit(problem: Problem, split: Split, report: Callable[[float, str], None]) -> CrossFit:
    """Learn the parameters and the curvature for one division into folds."""
    model, y, t = problem.model, problem.y, problem.t
    scale = standardise(lambda y, t, raw: model.loss(y, t, model.link(raw)), y, t, model.start, model.axes)
    varying = y.new_tensor([j not in model.constant for j in range(len(model.start))])

    def stage(start: float, length: float, message: str) -> Callable[[float], None]:
        return lambda done: report(start + length * done, message)

    def expected_hessian(y: Tensor, t: Tensor, u: Tensor) -> Tensor:
        if model.outcomes is None:
            return loss_derivatives(scale.loss, y, t, u)[1]
        outcomes = model.outcomes(t, model.link(scale.theta(u)))
        return loss_derivatives(lambda _, t, u: sum(p * scale.loss(y, t, u) for y, p in outcomes), y, t, u)[1]

    sources = rotation(1, 2) if problem.three_way else None
    learned = learn(scale.loss, y, t, varying, split, stage(0, 0.45, "Learning theta(x)"), sources)
    limits = {j: (sign, 1e-3 * float(scale.axes[j].norm())) for j, sign in problem.signs.items()}
    if model.name == "iv":
        mean = float(scale.theta(learned.values)[:, 3].mean())
        limits[3] = (1 if mean > 0 else -1, FIRST_STAGE_FLOOR * abs(mean))
    u = _constrain(learned.values, scale, limits)
    limited = float((u != learned.values).any(1).double().mean())
    slope, hessian = loss_derivatives(scale.loss, y, t, u)
    if not (slope.isfinite().all() and hessian.isfinite().all()):
        raise InputError(
            "The loss is not finite at some row's learned parameters. Write it so that any parameters are "
            "allowed: use exp(theta) for one that must be positive."
        )

    progress = stage(0.45, 0.45, "Learning Lambda(x)")
    notes, summary = [], u[:, :0]
    needs_outcome = model.name == "custom" and involves_outcome(scale.loss, y, t, u)
    if needs_outcome and problem.strata is not None:
        raise InputError("This loss's Hessian involves the outcome, so it must be learned. Drop randomized=.")
    if problem.three_way:
        curvature = torch.zeros_like(hessian)
        for place, (fold, others) in enumerate(rotation(3, 4).items()):
            own = expected_hessian(y, t, _constrain(learned.predict(split.columns, fold), scale, limits))
            rows = (split.fold == fold).to(y.device)
            progress = stage(0.45 + 0.1 * place, 0.1, "Learning Lambda(x)")
            curvature[rows] = regressed(own, split, progress, {fold: others})[rows]
    elif needs_outcome:
        curvature = regressed(hessian, split, progress, None)
    else:
        assignment = assignment_of(t, problem.terms, problem.strata, split, progress)
        curvature = averaged(expected_hessian, y, u, assignment, stage(0.9, 0.1, "Averaging Lambda(x)"))
        notes, summary = assignment.notes, assignment.summary

    if limited > 0.02:
        broken = "first stage was near zero or reversed" if model.name == "iv" else "slope had the other sign"
        notes.append(
            f"For {limited:.0%} of rows the learned {broken}, and was moved to its limit. The interval "
            "assumes that the true one lies within it."
        )
    floor = min(0.02, 0.4 / len(y) ** 0.5) * float(curvature.diagonal(dim1=1, dim2=2).mean(1).median())
    flat = float((torch.linalg.eigvalsh(curvature.cpu())[:, 0] < floor).double().mean())
    if flat > 0.05 and not model.constant:
        notes.append(
            f"For {flat:.0%} of rows the loss is almost flat in some parameter, so the data barely identify "
            "it there. The estimate leans on the network's smoothness; the interval does not allow for that."
        )
    curvature = positive_definite(curvature.cpu(), floor).to(y.device)
    correction = Correction(slope, hessian, curvature, varying, _basis(u[:, varying > 0], summary))
    return CrossFit(model, scale, learned, limits, u, correction, limited, notes)
