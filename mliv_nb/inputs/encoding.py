"""Turn terms into numeric columns, and remember how, so that new rows get the same ones."""

import warnings
from collections.abc import Mapping
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from scipy import sparse

from mliv_nb.errors import InputError, listing
from mliv_nb.inputs.block import INTERCEPT, Block, require_room
from mliv_nb.inputs.columns import Column
from mliv_nb.inputs.formula import Factor, Term, term_label

MOST_LEVELS = 500_000
_IDENTIFIER_SHARE = 0.8  # of the rows; a panel with two rows a person has 0.5


def level_label(level: object) -> str:
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


class Encoder:
    """Codes the terms of one role. The first call learns the levels; later calls reuse them."""

    def __init__(self, terms: list[Term], intercept: bool, spans_constant: bool = True) -> None:
        self.terms, self.intercept, self.spans_constant = terms, intercept, spans_constant
        self.notes: list[str] = []
        self._levels: dict[Factor, pd.Index] = {}
        self._cells: dict[Term, np.ndarray] = {}
        self._specs: dict[tuple[Factor, bool], Any] = {}

    def __call__(self, columns: Mapping[str, Column], n: int) -> Block:
        require_room(n, len(self.terms))
        names, terms, is_dummy = ([INTERCEPT], [INTERCEPT], [False]) if self.intercept else ([], [], [])
        numeric, dummies = [np.ones(n)] if self.intercept else [], []
        present = {frozenset(term) for term in self.terms + ([()] if self.spans_constant else [])}
        for term in self.terms:
            # A factor gives up its first level when the rest of its term is in the model already.
            reduced = [frozenset(term) - {factor} in present for factor in term]
            labels, values = self._term(term, reduced, columns, n)
            if sparse.issparse(values):
                present.add(frozenset())
                dummies.append(values)
            else:
                numeric.extend(values)
                require_room(n, len(numeric))
            names += labels
            terms += [term_label(term)] * len(labels)
            is_dummy += [sparse.issparse(values)] * len(labels)
        stacked = np.array(numeric).reshape(len(numeric), n).T
        joined = sparse.hstack(dummies, format="csc") if any(is_dummy) else None
        return Block(names, terms, np.array(is_dummy, dtype=bool), stacked, joined)

    def _term(
        self, term: Term, reduced: list[bool], columns: Mapping[str, Column], n: int
    ) -> tuple[list[str], Any]:
        """Column names, with a list of dense columns or one sparse matrix."""
        numbers: dict[int, list[tuple[str, np.ndarray]]] = {}
        categories: dict[int, tuple[np.ndarray, list[str]]] = {}
        for place, (factor, drop_first) in enumerate(zip(term, reduced, strict=True)):
            column = columns[factor.columns[0]]
            if factor.code:
                numbers[place] = self._evaluate(factor, drop_first, columns)
            elif isinstance(column, np.ndarray) and not factor.categorical:
                numbers[place] = [(factor.label, column)]
            else:
                codes, levels = self._codes(factor, column)
                if len(levels) == 2 and drop_first and not factor.label.startswith("C("):
                    numbers[place] = [(factor.label, codes.astype(float))]
                    self._note(f"{factor.label!r} is coded 1 for {levels[1]!r} and 0 for {levels[0]!r}.")
                    continue
                drop_first = drop_first and len(levels) > 1
                if drop_first:
                    self._note(f"The reference level of {factor.label!r} is {levels[0]!r}.")
                mark = "T." if drop_first else ""
                labels = [f"{factor.label}[{mark}{level}]" for level in levels[drop_first:]]
                categories[place] = codes - drop_first, labels

        combinations = [dict(zip(numbers, each, strict=True)) for each in product(*numbers.values())]
        require_room(n, len(combinations))
        products = [
            reduce(np.multiply, [v for _, v in each.values()] or [np.ones(n)]) for each in combinations
        ]
        rows, cell, cell_labels = self._cross(term, categories, n)
        names = []
        for each, in_cell in product(combinations, cell_labels):
            parts = {place: name for place, (name, _) in each.items()} | in_cell
            names.append(":".join(parts[place] for place in range(len(term))))
        if not categories:
            return names, products
        shape = (n, len(cell_labels))
        matrix = sparse.hstack(
            [sparse.csc_array((p[rows], (rows, cell)), shape) for p in products], format="csc"
        )
        # Slopes by group can be badly scaled, and the dense solver is the more accurate one.
        return names, list(matrix.toarray().T) if numbers and n * len(names) < 5_000_000 else matrix

    def _cross(
        self, term: Term, categories: dict[int, tuple[np.ndarray, list[str]]], n: int
    ) -> tuple[np.ndarray, np.ndarray, list[dict[int, str]]]:
        """The rows that fall in some combination of levels, which one, and each combination's labels."""
        if not categories:
            return np.empty(0), np.empty(0), [{}]
        rows = np.flatnonzero(np.all([codes >= 0 for codes, _ in categories.values()], axis=0))
        sizes = [len(labels) for _, labels in categories.values()]
        flat = np.ravel_multi_index([codes[rows] for codes, _ in categories.values()], sizes)
        if term not in self._cells:
            self._cells[term] = np.sort(pd.unique(flat))
            _refuse_identifier(term_label(term), len(self._cells[term]), n)
        cell = pd.Index(self._cells[term]).get_indexer(flat)
        labels = [
            {place: categories[place][1][level] for place, level in zip(categories, levels, strict=True)}
            for levels in zip(*np.unravel_index(self._cells[term], sizes), strict=True)
        ]
        return rows[cell >= 0], cell[cell >= 0], labels

    def _codes(self, factor: Factor, column: Column) -> tuple[np.ndarray, list[str]]:
        values = pd.Categorical(column)
        if factor not in self._levels:
            seen = np.bincount(values.codes, minlength=len(values.categories)) > 0
            _refuse_identifier(factor.label, seen.sum(), len(values))
            self._levels[factor] = values.categories[seen]
        codes = self._levels[factor].get_indexer(values.categories)[values.codes]
        if (codes < 0).any():
            unseen = listing(map(level_label, values[codes < 0].unique()))
            raise InputError(f"{factor.label!r} has levels that the fit never saw: {unseen}.")
        return codes, [level_label(level) for level in self._levels[factor]]

    def _evaluate(
        self, factor: Factor, reduced: bool, columns: Mapping[str, Column]
    ) -> list[tuple[str, np.ndarray]]:
        frame = pd.DataFrame(
            {key: columns[name] for key, name in zip(factor.keys, factor.columns, strict=True)}
        )
        spec = self._specs.get((factor, reduced)) or Formula(f"{int(reduced)} + {{{factor.code}}}")
        try:
            with warnings.catch_warnings(action="ignore"):  # log(0) and the like are refused below, by name
                matrix = spec.get_model_matrix(frame, context={}, output="sparse", na_action="ignore")
        except (FormulaicError, ValueError, TypeError) as error:
            raise InputError(f"Cannot compute {factor.label!r}: {error.__cause__ or error}") from None
        self._specs[factor, reduced] = matrix.model_spec
        require_room(*matrix.shape)
        values = matrix.toarray().T[reduced:].astype(float)
        if bad := int((~np.isfinite(values)).any(axis=0).sum()):
            raise InputError(
                f"{factor.label!r} is infinite or undefined in {bad:,} rows. Drop or recode them."
            )
        names = [name.replace(factor.code, factor.label) for name in matrix.model_spec.column_names[reduced:]]
        return list(zip(names, values, strict=True))

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _refuse_identifier(label: str, levels: int, n: int) -> None:
    if levels > MOST_LEVELS or levels > max(20, _IDENTIFIER_SHARE * n):
        raise InputError(
            f"{label!r} has {levels:,} levels in {n:,} rows, so it looks like an identifier. The limit is "
            f"{MOST_LEVELS:,} levels and {_IDENTIFIER_SHARE:.0%} of the rows. Leave it out, or use it as a number."
        )
