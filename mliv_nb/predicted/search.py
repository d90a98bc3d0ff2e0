"""One run of ForestIV, or of a variant, on one sample: from the forest to the chosen tree."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mliv_nb.predicted.forest import Forest
from mliv_nb.predicted.problem import Problem
from mliv_nb.predicted.result import ForestRecord
from mliv_nb.predicted.selection import Fits, Trees

SUBSETS = 100
STATUSES = ["no valid instrument", "no strong instrument", "failed Hotelling's test", "kept"]


@dataclass(frozen=True)
class Settings:
    sizes: list[int]
    exact: bool
    rule: str
    variant: str
    subset_share: float

    def search(self, forest: Forest, rng: np.random.Generator, tick: Callable[[], None]) -> "Search":
        if self.variant == "two_forests":
            means = [half.predict(rng, tick).mean(axis=1, dtype=float) for half in forest.halves(rng)]
            second = np.array([[False, True], [False, False]])
            return Search(self, forest.with_data(np.column_stack(means)), second, [(second, second)])
        predictions = forest.predict(rng, tick)
        searches = (self._select(forest, predictions[:, :size], rng, tick) for size in self.sizes)
        return min(searches, key=lambda search: search.fits.hotelling[search.used].min(initial=np.inf))

    def _select(
        self, forest: Forest, predictions: np.ndarray, rng: np.random.Generator, tick: Callable[[], None]
    ) -> "Search":
        size = predictions.shape[1]
        candidates = ~np.eye(size, dtype=bool)  # row i marks the columns that may instrument column i
        if self.variant == "subsets":
            count = int(np.clip(round(self.subset_share * size), 1, size - 1))
            inside = rng.random((SUBSETS, size)).argsort(axis=1) < count
            predictions = np.hstack([predictions, predictions @ inside.T / count])
            candidates = np.pad(~inside, ((size, 0), (0, SUBSETS)))
        trees = forest.with_data(predictions)
        return Search(self, trees, candidates, trees.select(candidates, self.exact, tick))


@dataclass
class Search:
    settings: Settings
    trees: Trees
    candidates: np.ndarray
    rounds: list[tuple[np.ndarray, np.ndarray]]

    @cached_property
    def first_stage(self) -> np.ndarray:
        return self.trees.first_stage(self.rounds[-1][1])

    @cached_property
    def fits(self) -> Fits:
        return self.trees.fit(self.first_stage)

    @cached_property
    def ranked(self) -> np.ndarray:
        """The kept trees, best first. Two forests give one fit, which faces no test."""
        kept = np.isfinite(self.fits.hotelling) if self.settings.variant == "two_forests" else self.fits.kept
        criterion = self.fits.paper if self.settings.rule == "paper" else self.fits.unit_free
        return np.flatnonzero(kept)[np.argsort(criterion[kept], kind="stable")]

    @property
    def used(self) -> np.ndarray:
        """The trees whose fits make the estimate."""
        return self.ranked if self.settings.variant == "average" else self.ranked[:1]

    def record(self, given: list[str] | None, problem: Problem) -> ForestRecord:
        """Every tree's fit and fate. ``given`` names the caller's own trees."""
        trees, fits, instruments = self.trees, self.fits, self.rounds[-1][1]
        subsets = SUBSETS * (self.settings.variant == "subsets")
        stem = "forest" if self.settings.variant == "two_forests" else "tree"
        own = given or [f"{stem}{j + 1}" for j in range(len(instruments) - subsets)]
        names = pd.Index(own[: len(instruments) - subsets] + [f"subset{j + 1}" for j in range(subsets)])
        before = [self.candidates, *(strong for _, strong in self.rounds)]
        emptied = [
            start.any(axis=1) & ~valid.any(axis=1)
            for start, (valid, _) in zip(before, self.rounds, strict=False)
        ]
        lost = [
            np.any(emptied, axis=0),
            np.isnan(fits.hotelling),
            ~np.isin(np.arange(len(names)), self.ranked),
        ]
        table = {
            "slope": fits.params[:, -1],
            "instruments": [tuple(names[row]) for row in instruments],
            "f_stat": trees.f_stat(instruments),
            "f_stat_before": trees.f_stat(self.candidates),
            "exclusion_r2": trees.exclusion_r2(instruments),
            "exclusion_r2_before": trees.exclusion_r2(self.candidates),
            "hotelling": fits.hotelling,
            "unit_free": fits.unit_free,
            "paper": fits.paper,
            "status": np.select(lost, STATUSES[:3], STATUSES[3]),
        }
        tried, terms = self.candidates.any(axis=1), problem.ols.params.index
        frame = pd.DataFrame(table, names)[tried]
        params, errors = (
            pd.DataFrame(a, names, terms)[tried] for a in (fits.params, np.sqrt(fits.variances))
        )
        counts = frame["status"].value_counts().reindex(STATUSES, fill_value=0)
        chosen = names[self.ranked[0]] if self.ranked.size else None
        alike, leaks = (pd.DataFrame(matrix, names, names) for matrix in trees.correlations())
        return ForestRecord(frame, params, errors, counts, chosen, alike, leaks, self.candidates, self.rounds)
