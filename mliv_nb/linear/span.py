"""Least squares that keeps dummies sparse and stays accurate on badly scaled columns.

A span is an orthonormal basis Q, built in stages by the Frisch-Waugh-Lovell theorem: each stage holds what
its columns add to the stages before. Dense columns go through a QR decomposition. Dummies go through their
cross-products, and their part of Q is never formed.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from mliv_nb.errors import InputError
from mliv_nb.inputs.block import INTERCEPT, Block

Matrix = Any  # a NumPy array or a SciPy sparse array

ABSORB_OVER = 1_000  # a term with more dummies is swept out by group means, and its coefficients not reported
MOST_COLUMNS = 6_000
_DENSE_TOLERANCE = 1e-11  # share of a column's length under which what is left of it is rounding error
_GRAM_TOLERANCE = 1e-9  # the same for squared lengths, from cross-products


def to_array(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@dataclass(frozen=True)
class Mix:
    """The tall matrix ``sum(columns @ weights)``, kept as its parts so that dummies stay sparse."""

    parts: list[tuple[Matrix, np.ndarray]]

    @classmethod
    def of(cls, values: "np.ndarray | Mix") -> "Mix":
        if isinstance(values, Mix):
            return values
        values = values.reshape(len(values), -1)
        return cls([(values, np.eye(values.shape[1]))])

    def rows(self, chosen: slice | np.ndarray = slice(None)) -> np.ndarray:
        return np.asarray(sum(columns[chosen] @ weights for columns, weights in self.parts))

    def row_norms(self) -> np.ndarray:
        """Squared lengths of the rows: the leverages, if this is an orthonormal basis."""
        n = self.parts[0][0].shape[0]
        return np.concatenate(
            [(self.rows(slice(at, at + 8192)) ** 2).sum(axis=1) for at in range(0, n, 8192)]
        )


@dataclass(frozen=True)
class _Stage:
    """The block's columns ``kept`` equal ``sum(earlier Q @ overlap) + Q @ r``."""

    kept: np.ndarray
    columns: Matrix  # Q itself, or the raw dummies if `implicit`
    overlaps: list[Matrix]
    r: Matrix
    implicit: bool = False


class Span:
    """The columns of ``block``, net of the span ``given``. Redundant columns are left out, later ones first."""

    def __init__(self, block: Block, given: "Span | None" = None) -> None:
        self.block = block
        self._stages: list[_Stage] = list(given._stages) if given else []
        self._own = len(self._stages)
        dummies, numeric = np.flatnonzero(block.is_dummy), np.flatnonzero(~block.is_dummy)
        sizes = Counter(block.terms[j] for j in dummies)
        largest = max(sizes, key=sizes.__getitem__, default=None)
        self.absorbed = largest if largest and not given and sizes[largest] > ABSORB_OVER else None
        sparse_columns, dense_columns = block.dummies, block.numeric
        if self.absorbed and block.dummies is not None:
            inside = np.array([block.terms[j] == largest for j in dummies])
            self._add_groups(dummies[inside], block.dummies[:, inside])
            dummies, sparse_columns = dummies[~inside], block.dummies[:, ~inside]
        elif not given and block.terms[:1] == [INTERCEPT]:
            self._add_dense(numeric[:1], dense_columns[:, :1])
            numeric, dense_columns = numeric[1:], dense_columns[:, 1:]
        if len(dummies) + len(numeric) > MOST_COLUMNS:
            raise InputError(
                f"The terms give {len(dummies) + len(numeric):,} columns; the limit is {MOST_COLUMNS:,}, "
                "not counting the largest categorical control. Use coarser categories."
            )
        if len(dummies):
            self._add_dummies(dummies, sparse_columns)
        if len(numeric):
            self._add_dense(numeric, dense_columns)
        self.kept = np.sort(np.concatenate([np.empty(0, int), *(s.kept for s in self._stages[self._own :])]))
        self.rank = len(self.kept)

    @property
    def dropped(self) -> list[str]:
        return [self.block.names[j] for j in np.setdiff1d(np.arange(self.block.width), self.kept)]

    def residual(self, values: np.ndarray) -> np.ndarray:
        """What is left of ``values`` after regression on these columns and the given ones."""
        rest = np.array(values, dtype=float, order="F")  # column by column, as BLAS works fastest
        for _ in range(2):  # the second pass removes the rounding error of the first
            for columns, weights in self._expand(self._project(rest)):
                rest -= columns @ weights if sparse.issparse(columns) else np.dot(weights.T, columns.T).T
        return rest

    def coordinates(self, values: np.ndarray) -> np.ndarray:
        """``Q' values``."""
        return np.concatenate(self._project(values)[self._own :])

    def basis(self) -> Mix:
        """``Q``."""
        return self._mix(np.eye(self.rank), self._own)

    def regression(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, Mix]:
        """Positions of the reported columns X, the coefficients of ``values``, and ``X (X'X)^-1``."""
        first = (
            len(self._stages) - (not self.block.is_dummy[self._stages[-1].kept].any()) if self.absorbed else 0
        )
        stages = self._stages[first:]
        if not stages:
            return np.empty(0, int), np.empty((0, values.shape[1])), Mix([])
        edges = np.cumsum([0, *(len(stage.kept) for stage in stages)])
        r = np.zeros((edges[-1], edges[-1]))
        for stage, start, stop in zip(stages, edges, edges[1:], strict=False):
            r[:stop, start:stop] = np.vstack([*stage.overlaps[first:], stage.r])
        kept = np.concatenate([stage.kept for stage in stages])
        inverse = linalg.lapack.dtrtri(r)[0][np.argsort(kept)]
        coefficients = inverse @ np.concatenate(self._project(values)[first:])
        return np.sort(kept), coefficients, self._mix(inverse.T, first)

    def _project(self, values: Matrix) -> list[Matrix]:
        found: list[Matrix] = []
        for stage in self._stages:
            inner = stage.columns.T @ values
            if stage.implicit:
                earlier = sum(
                    to_array(overlap.T @ c) for overlap, c in zip(stage.overlaps, found, strict=True)
                )
                inner = linalg.solve_triangular(
                    stage.r, to_array(inner) - earlier, trans="T", check_finite=False
                )
            found.append(inner)
        return found

    def _expand(self, coordinates: list[Any]) -> list[tuple[Matrix, np.ndarray]]:
        """``Q @ coordinates`` as weights on stored columns. A stage whose coordinates are None is skipped."""
        parts, pending = [], list(coordinates)
        for stage in reversed(self._stages):
            if (weights := pending.pop()) is None:
                continue
            if stage.implicit:
                weights = linalg.solve_triangular(stage.r, weights, check_finite=False)
                pending = [
                    (0 if c is None else c) - b @ weights
                    for c, b in zip(pending, stage.overlaps, strict=True)
                ]
            parts.append((stage.columns, weights))
        return parts

    def _mix(self, coordinates: np.ndarray, first: int) -> Mix:
        edges = np.cumsum([len(stage.kept) for stage in self._stages[first:]])
        return Mix(self._expand([None] * first + np.split(coordinates, edges[:-1])))

    def _add_groups(self, positions: np.ndarray, columns: sparse.csc_array) -> None:
        if columns.count_nonzero(axis=1).max() > 1:
            raise InputError(
                f"{self.absorbed!r} gives too many columns. Interact the category with one number."
            )
        lengths = np.sqrt(columns.power(2).sum(axis=0))
        keep = lengths > 0
        basis = (columns[:, keep] @ sparse.diags_array(1 / lengths[keep])).tocsr()
        self._stages.append(_Stage(positions[keep], basis, [], sparse.diags_array(lengths[keep])))

    def _add_dummies(self, positions: np.ndarray, columns: Matrix) -> None:
        columns = columns.tocsr()
        overlaps = self._project(columns)
        gram = (columns.T @ columns).toarray()
        floor = _GRAM_TOLERANCE * gram.diagonal()
        for overlap in overlaps:
            gram -= to_array(overlap.T @ overlap)
        keep = _cholesky_in_order(gram, floor)
        if keep.any():
            r, kept = np.triu(gram[np.ix_(keep, keep)]), columns if keep.all() else columns[:, keep]
            self._stages.append(
                _Stage(positions[keep], kept, [b[:, keep] for b in overlaps], r, implicit=True)
            )

    def _add_dense(self, positions: np.ndarray, columns: np.ndarray) -> None:
        floor = _DENSE_TOLERANCE * np.sqrt(np.einsum("ij,ij->j", columns, columns))
        overlaps = self._project(columns)
        q, r = linalg.qr(self.residual(columns), mode="economic", overwrite_a=True, check_finite=False)
        keep = np.ones(len(positions), dtype=bool)
        if len(r) < len(keep) or (np.abs(r.diagonal()) <= floor).any():
            keep = _independent(r, floor)
            rotation, r = np.linalg.qr(r[:, keep])
            q = q @ rotation
        if keep.any():
            self._stages.append(_Stage(positions[keep], q, [b[:, keep] for b in overlaps], r))


def _independent(columns: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Gram-Schmidt from left to right: which columns add more than ``floor`` to those before them."""
    basis, keep = np.zeros_like(columns), np.zeros(len(floor), dtype=bool)
    for j, rest in enumerate(columns.T):
        for _ in range(2):
            rest = rest - basis[:, :j] @ (rest @ basis[:, :j])
        if (length := np.linalg.norm(rest)) > floor[j]:
            basis[:, j], keep[j] = rest / length, True
    return keep


def _cholesky_in_order(gram: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Overwrite the upper triangle with its Cholesky factor, skipping columns that add under ``floor``."""
    keep = np.zeros(len(gram), dtype=bool)
    for start in range(0, len(gram), 128):
        panel = slice(start, start + 128)
        gram[panel, start:] -= gram[:start, panel].T @ gram[:start, start:]
        for j in range(*panel.indices(len(gram))):
            row = gram[j, j:] - gram[start:j, j] @ gram[start:j, j:]
            keep[j] = row[0] > floor[j]
            gram[j, j:] = row / np.sqrt(row[0]) if keep[j] else 0
    return keep
