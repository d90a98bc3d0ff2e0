"""The one linear IV solver, for ``y = d' tau + w' beta + u``.

The controls ``w`` are partialled out first. Then every estimator is ``tau = (b'd)^-1 b'y`` for some
instrument ``b``: ``d`` itself for OLS, the first-stage fit for TSLS, a learner's prediction for MLSS.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mliv_nb.errors import InputError, listing
from mliv_nb.inputs.block import Block
from mliv_nb.inputs.design import Design
from mliv_nb.linear.sandwich import Errors
from mliv_nb.linear.span import Mix, Span

_EXACT_FIT = 1e-7  # a residual this small beside its column is only the rounding of a saved file


class LinearSystem:
    """One model on one set of rows. ``y`` and ``d`` hold the outcome and treatments net of the controls.

    Blocks or plain arrays may be given. No constant is added. Rows are scaled by the root of their weights.
    """

    def __init__(
        self,
        y: np.ndarray,
        treatments: Block | np.ndarray,
        instruments: Block | np.ndarray | None = None,
        controls: Block | np.ndarray | None = None,
        *,
        weights: np.ndarray | None = None,
        errors: Errors | None = None,
    ) -> None:
        self.n, self.errors = len(y), errors or Errors()
        self.root_weights = np.ones(self.n) if weights is None else np.sqrt(weights)

        def weighted(values: Block | np.ndarray | None, name: str) -> Block:
            block = Block.of(np.empty((self.n, 0)) if values is None else values, name)
            return block if weights is None else block.scaled(self.root_weights)

        self.treatments, self._excluded = weighted(treatments, "d"), weighted(instruments, "z")
        self.controls = Span(weighted(controls, "w"))
        self.raw = np.column_stack([y * self.root_weights, self.treatments.dense()])
        net = self.controls.residual(self.raw)
        self.y, self.d = net[:, 0], net[:, 1:]
        self.k = self.controls.rank + self.treatments.width
        self._require_rows(self.k)
        if self.treatments.width and (
            lost := Span(Block.of(self.raw[:, 1:], self.names), self.controls).dropped
        ):
            raise InputError(
                f"The treatment {listing(lost)} is constant, or is determined by the controls and other "
                "treatments, so its effect cannot be told from theirs. Drop it, or the columns that repeat it."
            )

    @classmethod
    def of(cls, design: Design, cov: str = "robust") -> "LinearSystem":
        blocks = design.treatments, design.instruments, design.controls
        return cls(design.y, *blocks, weights=design.weights, errors=Errors.of(design, cov))

    @property
    def names(self) -> list[str]:
        return self.treatments.names

    @cached_property
    def instruments(self) -> Span:
        """The excluded instruments, net of the controls."""
        span, terms = Span(self._excluded, self.controls), self._excluded.terms
        self._require_rows(self.controls.rank + span.rank)
        alive = {terms[j] for j in span.kept}
        for term in (term for term in dict.fromkeys(terms) if term not in alive):
            if not Span(self._excluded.select(np.array(terms) == term), self.controls).rank:
                raise InputError(f"The instrument {term!r} is constant, or the controls absorb it. Drop it.")
        if span.rank < len(self.names):
            raise InputError(
                f"There are fewer independent instruments ({span.rank}) than treatments "
                f"({listing(self.names)}). Add instruments, as in 'y ~ w + [d ~ z]'."
            )
        return span

    @cached_property
    def first_stage_residuals(self) -> np.ndarray:
        """The treatments net of controls and instruments."""
        return self.instruments.residual(self.d)

    @cached_property
    def fitted(self) -> np.ndarray:
        """The first-stage fit, net of the controls."""
        return self.d - self.first_stage_residuals

    def refuse_perfect_first_stage(self) -> None:
        exact = np.linalg.norm(self.first_stage_residuals, axis=0) < _EXACT_FIT * np.linalg.norm(
            self.d, axis=0
        )
        if exact.any():
            raise InputError(
                f"The instruments ({listing(dict.fromkeys(self._excluded.terms))}) and controls reproduce the "
                f"treatment {self.names[exact.argmax()]!r} exactly, so IV would be OLS under another name. "
                "Drop the instrument that repeats it, or use ols()."
            )

    @cached_property
    def free_controls(self) -> int:
        """The controls that count in small-sample factors. Absorbed levels inside clusters cost nothing."""
        span, clusters = self.controls, self.errors.clusters
        if span.absorbed is None or clusters is None:
            return span.rank
        levels = span.block.select(np.array(span.block.terms) == span.absorbed).dummies
        reach = self.errors.totals(abs(levels), np.ones(self.n)).count_nonzero(axis=0)  # type: ignore[arg-type]
        return span.rank - int((reach == 1).sum()) if reach.max() == 1 else span.rank

    def solve(self, instrument: np.ndarray | None = None) -> "Solution":
        """The just-identified fit for an ``instrument`` shaped like ``d``. The default gives TSLS."""
        instrument = self.fitted if instrument is None else self.controls.residual(instrument)
        size = np.linalg.norm(self.d, axis=0)
        scale = np.outer(size, size)
        moments = instrument.T @ self.d / scale  # unit-free, so that units cannot look like singularity
        if len(size) and np.linalg.svd(moments, compute_uv=False)[-1] < 1e-15 * min(
            1, np.abs(moments).max() + 1e-9
        ):
            raise InputError(
                f"The instruments are unrelated to {listing(self.names)}, so nothing is identified."
            )
        bread = np.linalg.inv(moments) / scale
        tau = bread @ (instrument.T @ self.y)
        return Solution(self, tau, self.y - self.d @ tau, bread, instrument)

    def notes(self) -> list[str]:
        """What was dropped or absorbed."""
        spans = {"controls": self.controls} | (
            {"instruments": self.instruments} if "instruments" in vars(self) else {}
        )
        notes = [
            f"Dropped redundant {role}: {listing(span.dropped)}."
            for role, span in spans.items()
            if span.dropped
        ]
        if self.controls.absorbed:
            notes.append(
                f"{self.controls.absorbed!r} has very many levels, so all categorical controls are absorbed: "
                "they are in the model, but their coefficients are not reported."
            )
        return notes

    def _require_rows(self, columns: int) -> None:
        if self.n <= columns:
            raise InputError(
                f"{self.n:,} rows are too few for {columns:,} columns. Use fewer terms or more rows."
            )


@dataclass
class Solution:
    """Coefficients and their sandwich. ``params`` lists the controls, then the treatments."""

    system: LinearSystem
    tau: np.ndarray
    residuals: np.ndarray
    bread: np.ndarray
    instrument: np.ndarray

    @cached_property
    def _controls(self) -> tuple[np.ndarray, np.ndarray, Mix]:
        return self.system.controls.regression(self.system.raw)

    @cached_property
    def params(self) -> pd.Series:
        kept, coefficients, _ = self._controls
        names = [self.system.controls.block.names[j] for j in kept] + self.system.names
        return pd.Series(np.append(coefficients[:, 0] - coefficients[:, 1:] @ self.tau, self.tau), names)

    @cached_property
    def _sensitivity(self) -> Mix:
        """Row ``i`` is how far ``params`` moves for one unit of error in row ``i``."""
        _, coefficients, of_controls = self._controls
        m = len(self.tau)
        # beta is the regression of y - d tau on w, so it inherits the error in tau.
        through_tau = self.bread.T @ np.hstack([-coefficients[:, 1:].T, np.eye(m)])
        direct = [(columns, np.pad(weights, ((0, 0), (0, m)))) for columns, weights in of_controls.parts]
        return Mix([*direct, (self.instrument, through_tau)])

    @property
    def df(self) -> int:
        return self.system.errors.df(self.system.n, self.system.k)

    def covariance(self) -> np.ndarray:
        """``bread meat bread'``, times the small-sample factor."""
        system = self.system
        correction = system.errors.correction(system.n, system.free_controls + len(self.tau))
        return system.errors.meat(self._sensitivity, self.residuals) * correction

    def influence(self) -> np.ndarray:
        """Each row's share of the error in ``params``."""
        return self._sensitivity.rows() * self.residuals[:, None]
