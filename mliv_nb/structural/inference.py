"""Evaluate targets at every row's parameters, and turn them into scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mliv_nb.errors import InputError, listing, one_of
from mliv_nb.inputs.encoding import level_label
from mliv_nb.structural.crossfit import CrossFit, Problem
from mliv_nb.structural.custom import custom_values
from mliv_nb.structural.decisions import Pricing
from mliv_nb.structural.derivatives import gradient
from mliv_nb.structural.problem import Inputs
from mliv_nb.structural.targets import FREE_OF_T, Point, Values, named_targets

Target = str | Callable | Pricing
Targets = Target | Sequence[Target] | Mapping[str, Target]
At = float | Mapping[str, float] | Sequence[float | Mapping[str, float]] | None
MOST_GROUPS, FEWEST_IN_GROUP = 50, 20


@dataclass
class Request:
    """Checked targets, the treatments ``t*`` at which they are wanted, and each group's rows."""

    targets: dict[str, Target]
    points: dict[str, Tensor]
    groups: dict[str, np.ndarray]
    notes: list[str]


def _points(at: At, problem: Problem, notes: list[str]) -> dict[str, Tensor]:
    terms, points = problem.terms, {}
    chosen: list[Any] = [{}] if at is None else np.array(at, dtype=object).ravel().tolist()
    if not chosen:
        raise InputError("at is empty. Give a treatment value, or leave it out.")
    for place in chosen:
        if not isinstance(place, Mapping) and len(terms) > 1:
            raise InputError(
                f"With several treatments, write at={{{terms[0]!r}: value, ...}}, or a list of those."
            )
        values, point = place if isinstance(place, Mapping) else {terms[0]: place}, problem.t.mean(0)
        for term, value in values.items():
            one_of("A key of at", term, terms)
            if not isinstance(value, int | float | np.number) or not np.isfinite(value):
                raise InputError(f"at must hold finite numbers, not {value!r}.")
            point[j := terms.index(term)] = float(value)
            if not problem.t[:, j].min() <= value <= problem.t[:, j].max():
                notes.append(f"{term} = {value:g} lies outside the data, so the model extrapolates.")
        points[", ".join(f"{term}=" * (len(terms) > 1) + f"{value:g}" for term, value in values.items())] = (
            point
        )
        if len(chosen) == 1 or len(values) < len(terms):
            shown = [
                f"{a} = {b:.4g}" + " (its mean)" * (a not in values)
                for a, b in zip(terms, point, strict=True)
            ]
            notes.append(f"Evaluated at {', '.join(shown)}.")
    return points


def _groups(by: str | None, inputs: Inputs) -> dict[str, np.ndarray]:
    """A covariate's values, or its quartiles if it has many."""
    if by is None:
        return {"": np.ones(inputs.design.n, dtype=bool)}
    one_of("by, which names a covariate,", by, inputs.sources())
    column = inputs.design.columns[by]
    if isinstance(column, np.ndarray) and len(np.unique(column)) > 10:
        column = pd.qcut(column, 4, duplicates="drop")
    column = pd.Categorical(column).remove_unused_categories()
    if len(column.categories) > MOST_GROUPS or np.bincount(column.codes).min() < FEWEST_IN_GROUP:
        raise InputError(
            f"by={by!r} must give at most {MOST_GROUPS} groups, of {FEWEST_IN_GROUP} rows or more. Merge some."
        )
    return {f" | {by} = {level_label(level)}": column.codes == j for j, level in enumerate(column.categories)}


def read_request(target: Targets, at: At, by: str | None, inputs: Inputs, problem: Problem) -> Request:
    if not isinstance(target, Mapping):
        chosen: Any = target if isinstance(target, list | tuple) else [target]
        names = [
            each if isinstance(each, str) else getattr(each, "__name__", "pricing").strip("<>")
            for each in chosen
        ]
        if len(set(names)) < len(names):
            raise InputError(f"Targets share a name: {listing(names)}. Pass a dict of name: target.")
        target = dict(zip(names, chosen, strict=True))
    known = named_targets(problem.model)
    for each in target.values() or [None]:
        if not callable(each) and not isinstance(each, Pricing):
            one_of("target", each, [*known, *["best_price"] * ("mean" in known)])
    targets = {name: Pricing() if each == "best_price" else each for name, each in target.items()}
    notes: list[str] = []
    points = _points(at, problem, notes)
    if not any(_depends_on_t(each, problem) for each in targets.values()):
        if at is not None:
            raise InputError(f"at= would change nothing: {listing(targets)} is the same at every treatment.")
        notes = []
    for name, each in targets.items():
        if inputs.linked and not callable(each) and _depends_on_t(each, problem):
            _require_whole_point(name, each, at, problem.terms)
    return Request(targets, points, _groups(by, inputs), notes)


def _require_whole_point(name: str, target: Target, at: At, terms: list[str]) -> None:
    """A term cannot move alone, or rest at its mean, if it is made from the same column as another."""
    places = np.array(at, dtype=object).ravel()
    if target not in ("mean", "ate") or not all(place and len(place) == len(terms) for place in places):
        raise InputError(
            f"The terms {listing(terms)} share a column, so {name!r} cannot move or fix one by itself. Use "
            "'mean' or 'ate' with every term set in at=, or write the target as a function."
        )


def _depends_on_t(target: Target, problem: Problem) -> bool:
    if isinstance(target, Pricing) or target == "ate":  # these set one term themselves
        return len(problem.terms) > 1
    return callable(target) or named_targets(problem.model)[target] not in FREE_OF_T


def evaluate(
    request: Request, inputs: Inputs, problem: Problem, theta: Tensor
) -> tuple[Values, dict[str, float]]:
    """Each row's value of every target, by name, and the checks that came with them."""
    x = torch.tensor(inputs.covariates(), device=theta.device)
    values: Values = {}
    checks: dict[str, float] = {}
    for name, target in request.targets.items():
        points = request.points if _depends_on_t(target, problem) else {"": problem.t[0]}
        for label, t in points.items():
            at = Point(problem.model, inputs.treatments, x, theta, t.repeat(len(x), 1).requires_grad_())
            if isinstance(target, Pricing):
                found, checks = target.evaluate(at, problem.t[:, 0])
            elif callable(target):
                found = custom_values(target, name, at)
            else:
                found = named_targets(problem.model)[target](at)
            for part, column in found.items():
                prefix = f"{name}: " * (len(request.targets) > 1 and part != name)
                values[prefix + part + f" at {label}" * (len(points) > 1)] = column
    if undefined := [name for name, column in values.items() if not column.isfinite().all()]:
        raise InputError(f"The target {listing(undefined)} is infinite or undefined for some rows. Bound it.")
    return values, checks


def score(
    request: Request, inputs: Inputs, problem: Problem, fitted: CrossFit
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, float]]:
    """Each row's plug-in value and its score, with a column for each estimate. Their means are the estimates."""
    u = fitted.u.clone().requires_grad_()
    values, checks = evaluate(request, inputs, problem, fitted.theta(u))
    heights = torch.stack(list(values.values()), 1).detach()
    slopes = torch.stack([gradient(column, u).detach() for column in values.values()], 2)
    bent = heights.clone()
    for v in fitted.nearby:  # the second-order term, which the plain influence function leaves in as bias
        moved = torch.stack(list(evaluate(request, inputs, problem, fitted.theta(v))[0].values()), 1).detach()
        bent += moved - heights - ((v - fitted.u)[..., None] * slopes).sum(1)
    plug_in: dict[str, np.ndarray] = {}
    scores: dict[str, np.ndarray] = {}
    for label, rows in request.groups.items():
        weight = u.new_tensor(rows / rows.mean())[:, None]
        corrected = fitted.correction.scores(weight * bent, weight[..., None] * slopes)
        for found, raw in ((plug_in, weight * heights), (scores, corrected)):
            # The group's share is estimated too, which this term allows for. Its mean is zero.
            columns = (raw - (weight - 1) * raw.mean(0)).cpu().numpy().T
            found |= {name + label: column for name, column in zip(values, columns, strict=True)}
    return pd.DataFrame(plug_in, inputs.design.index), pd.DataFrame(scores, inputs.design.index), checks
