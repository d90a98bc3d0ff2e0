"""From a formula and a frame to the tensors of one model, refusing what the model cannot explain."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from mliv_nb.errors import InputError, listing, one_of
from mliv_nb.inputs.block import Block
from mliv_nb.inputs.columns import read_column
from mliv_nb.inputs.design import Design, as_frame, build_design
from mliv_nb.inputs.formula import Roles, Term, require_column, specify
from mliv_nb.linear.span import Span
from mliv_nb.structural.crossfit import Problem
from mliv_nb.structural.custom import Parameters, custom_model
from mliv_nb.structural.models import MODELS, instrumented
from mliv_nb.structural.outcomes import checked_outcome, market_shares, number_options

FEWEST_ROWS, MOST_ROWS = 50, 1_000_000
MOST_TREATMENTS = 10
MOST_COVARIATES = 500
MOST_CELLS = 20_000_000  # rows times covariates; each becomes up to 13 features


@dataclass
class Inputs:
    """The cleaned rows, and how the network's inputs are made from them."""

    design: Design
    roles: list[str]  # those whose columns are covariates
    treatments: list[str] = field(default_factory=list)
    linked: bool = False  # some treatments are made from the same column, as t and its square are
    recipe: np.ndarray = field(default_factory=lambda: np.empty(0))  # inputs = covariates @ recipe
    notes: list[str] = field(default_factory=list)

    def blocks(self, rows: Any = None) -> list[Block]:
        own = {"covariate": self.design.covariates, "control": self.design.controls}
        return [
            (own[r] if rows is None else self.design.encode(rows, r)).without_intercept() for r in self.roles
        ]

    def covariates(self, rows: Any = None) -> np.ndarray:
        return np.hstack([block.dense() for block in self.blocks(rows)])

    def sources(self) -> list[str]:
        """The data columns that the covariates are made from."""
        terms = self.design.specification.by_role()
        return _columns([term for role in self.roles for term in terms[role]])


def _columns(terms: list[Term]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for factor in term for name in factor.columns))


def _independent(values: np.ndarray, names: list[str], kind: str, notes: list[str]) -> np.ndarray:
    """The positions of the columns that are neither constant nor combinations of earlier ones."""
    span = Span(Block.of(values, names), Span(Block.of(np.ones(len(values)))))
    if not span.rank:
        raise InputError(f"Every {kind} is constant: {listing(names)}. At least one must vary.")
    if span.dropped:
        notes.append(f"Dropped as a constant or redundant {kind}: {listing(span.dropped)}.")
    return span.kept


def _choose_covariates(inputs: Inputs) -> None:
    blocks, n = inputs.blocks(), inputs.design.n
    names = [name for block in blocks for name in block.names]
    if not names:
        raise InputError("Name the covariates that the parameters may vary with, as in covariates='x1 + x2'.")
    if len(names) > min(MOST_COVARIATES, n // 2) or n * len(names) > MOST_CELLS:
        raise InputError(
            f"covariates gives {len(names):,} columns for {n:,} rows. The limits are {MOST_COVARIATES} columns, "
            f"half as many as rows, and {MOST_CELLS:,} numbers. Use fewer columns, levels or rows."
        )
    kept = _independent(inputs.covariates(), names, "covariate", inputs.notes)
    terms = np.array(
        [term if dummy else "" for b in blocks for term, dummy in zip(b.terms, b.is_dummy, strict=True)]
    )
    # A category's dummies add up to an input for its reference level, so that no level is special.
    wholes = [terms == term for term in dict.fromkeys(terms[kept]) if term and (terms == term).sum() > 1]
    recipe = np.column_stack([np.eye(len(names))[:, kept], *wholes])
    inputs.recipe = recipe[:, np.ptp(inputs.covariates() @ recipe, axis=0) > 0]


def _with_strata(
    formula: str | Roles, frame: pd.DataFrame, covariates: Any, strata: list[str]
) -> tuple[pd.DataFrame, Any]:
    """Randomisation within strata holds only given the strata, so they join the covariates."""
    if not strata:
        return frame, covariates
    known = frame.columns.tolist()
    terms = specify(formula, known, covariates)
    named = _columns(terms.covariates + (terms.controls if terms.treatments else []))
    extra = [require_column(name, known) for name in strata if name not in named]
    frame = frame.astype(dict.fromkeys(extra, "category"))
    if isinstance(covariates, str):
        return frame, " + ".join([covariates, *(f"`{name}`" for name in extra)])
    return frame, [*([] if covariates is None else covariates), *extra]


def _strata_codes(design: Design, strata: list[str], t: np.ndarray) -> np.ndarray:
    if not strata:
        return np.zeros(design.n, dtype=int)
    codes = design.frame.groupby(strata, observed=True).ngroup().to_numpy()
    stuck = (pd.DataFrame(t).groupby(codes).transform("nunique") < 2).any(axis=1).mean()
    if stuck > 0.02:
        raise InputError(
            f"{stuck:.0%} of rows lie in strata of {listing(strata)} where the treatment never varies. "
            "Drop those rows, or merge the strata."
        )
    return codes


def _signs(sign: str | Mapping[str, str] | None, slopes: dict[str, int]) -> dict[int, int]:
    chosen = sign if isinstance(sign, Mapping) else dict.fromkeys(slopes if sign is not None else (), sign)
    for name, side in chosen.items():
        one_of("A key of sign", name, slopes)
        one_of("sign", side, ["positive", "negative"])
    return {slopes[name]: 1 if side == "positive" else -1 for name, side in chosen.items()}


def read_problem(
    formula: str | Roles,
    data: Any,
    covariates: str | Sequence[str] | None,
    model: str | Callable,
    parameters: Parameters,
    sign: str | Mapping[str, str] | None,
    randomized: bool | str | Sequence[str],
    cluster: str | None,
    device: str,
) -> tuple[Inputs, Problem]:
    if not callable(model):
        one_of("model", model, MODELS)
        if parameters is not None:
            raise InputError(f"parameters= goes with your own loss. The {model} model has its own.")
    if not isinstance(randomized, bool | str | Sequence):
        raise InputError(f"randomized must be True, False or the columns of the strata, not {randomized!r}.")
    strata = (
        [] if isinstance(randomized, bool) else [randomized] if isinstance(randomized, str) else [*randomized]
    )
    frame = as_frame(data)

    notes: list[str] = []
    left, _, right = formula.partition("~") if isinstance(formula, str) else ("", "", "")
    first, *other_shares = re.findall(r"(?:`[^`]*`|[^+])+", left) or [""]
    if in_shares := model == "multinomial" and bool(other_shares):
        formula = f"{first} ~ {right} + [{'+'.join(other_shares)} ~ ]"  # the bracket carries the other shares
    elif model == "multinomial":
        named = specify(formula, frame.columns.tolist())
        choice, prices = _columns(named.outcome)[0], _columns(named.treatments or named.controls)
        frame = frame.assign(
            **{choice: number_options(read_column(frame[choice], choice, notes), prices, notes)}
        )
    frame, covariates = _with_strata(formula, frame, covariates, strata)
    design = build_design(formula, frame, cluster=cluster, covariates=covariates)

    specification = design.specification
    bracketed = bool(specification.treatments) and not in_shares
    block = design.treatments if bracketed else design.controls.without_intercept()
    inputs = Inputs(design, ["covariate", "control"] if bracketed else ["covariate"], notes=notes)
    if not specification.intercept or not 0 < block.width <= MOST_TREATMENTS:
        raise InputError(
            f"The formula must keep its constant and name 1 to {MOST_TREATMENTS} treatment columns, as in "
            f"'y ~ t'; it names {block.width}. Other columns belong in covariates=."
        )
    treated_terms = specification.treatments if bracketed else specification.controls
    treated = _columns(treated_terms)
    if shared := set(treated) & set(inputs.sources()):
        raise InputError(f"{listing(shared)} is in both the treatments and the covariates. Give it one role.")
    if not FEWEST_ROWS <= design.n <= MOST_ROWS:
        raise InputError(
            f"A deep model takes {FEWEST_ROWS} to {MOST_ROWS:,} complete rows, not {design.n:,}."
        )
    _choose_covariates(inputs)
    kept = (
        np.arange(block.width)
        if model == "multinomial"
        else _independent(block.dense(), block.names, "treatment", notes)
    )
    t, terms = block.dense()[:, kept], [block.names[j] for j in kept]
    sources = [_columns([term]) for term in treated_terms]
    inputs.treatments = terms
    inputs.linked = len(terms) > len(sources) or sum(map(len, sources)) > len(treated)

    build: Callable = (
        (lambda _, t, terms: custom_model(model, parameters, t, terms)) if callable(model) else MODELS[model]
    )
    if design.instruments.width:
        if model != "linear" or sign is not None or len(terms) > 1 or design.instruments.width > 1:
            raise InputError(
                "Heterogeneous IV takes one treatment and one instrument, with model='linear' and no sign=. "
                "For more instruments use mlss."
            )
        y, t, terms, build = (
            np.column_stack([design.y, t]),
            design.instruments.dense(),
            design.instruments.names,
            instrumented,
        )
        _independent(t, terms, "instrument", notes)
    elif in_shares:
        y = market_shares(np.column_stack([design.y, design.treatments.dense()]), terms)
    else:
        y = checked_outcome(model, design.outcome, design.y, notes)

    def tensor(values: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(values), device=device)

    built = build(tensor(y), tensor(t), terms)
    slope_names = terms if built.name == "tobit" else [built.parameters[j] for j in built.slopes]
    signs = _signs(sign, dict(zip(slope_names, built.slopes, strict=True)))
    codes = tensor(_strata_codes(design, strata, t)) if randomized else None
    return inputs, Problem(
        built, tensor(y), tensor(t), tensor(inputs.covariates() @ inputs.recipe), terms, signs, codes
    )
