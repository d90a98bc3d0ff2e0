"""ForestIV's three steps: choose each tree's instruments, fit each tree, and compare with the labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from mliv_nb.predicted.lasso import Lassos, cross_products, subset_ols


@dataclass
class Fits:
    """One TSLS fit a row, for (1, w, x), with its classical variances, its test and both rules' criteria."""

    params: np.ndarray
    variances: np.ndarray
    hotelling: np.ndarray
    paper: np.ndarray
    unit_free: np.ndarray
    labelled: np.ndarray

    @property
    def kept(self) -> np.ndarray:
        """Trees whose fit agrees with the labelled rows' at 5%."""
        return self.hotelling < chdtri(self.params.shape[1], 0.05)


@dataclass
class Trees:
    """Each tree's predictions (one column a tree) on test and unlabelled rows, with those rows' data.

    ``w`` holds the controls without the constant. ``labelled`` has the columns (x, y, w).
    Coefficients are reported for the covariate ``coding[0] + coding[1] * x``.
    """

    test: np.ndarray
    test_x: np.ndarray
    unlabelled: np.ndarray
    y: np.ndarray
    w: np.ndarray
    labelled: np.ndarray
    coding: tuple[float, float] = (0.0, 1.0)

    def select(
        self, candidates: np.ndarray, exact: bool, tick: Callable[[], None]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each round, which trees were valid, and which of those were strong, for each tree."""
        count = len(candidates)
        gram = self.gram[:count, :count]
        rows = (self.unlabelled, self.unlabelled) if exact else None
        strength = Lassos(len(self.y), gram, gram, np.diag(gram), rows)
        rounds = []
        live = np.ones((count, 1), dtype=bool)
        while live.any():
            valid = candidates & ~self.exclusion.select(candidates & live)
            strong = np.where(live, strength.select(valid & live), candidates)
            live = (strong != candidates).any(axis=1, keepdims=True)
            rounds.append((valid, candidates := strong))
            tick()
        return rounds

    def fit(self, first_stage: np.ndarray) -> Fits:
        """TSLS of y on each tree, and Hotelling's statistic against OLS on the labelled rows."""
        # Columns are measured from their labelled means, where sums are accurate. `units` converts back.
        centre = self.labelled.mean(axis=0)
        x, y, w = np.split(self.labelled - centre, [1, 2], axis=1)
        z = np.hstack([np.ones_like(x), w, x])
        k, bread = z.shape[1], _inverse(z.T @ z)
        ols = bread @ z.T @ y[:, 0]
        ols_cov = bread * ((y[:, 0] - z @ ols) ** 2).sum() / max(len(z) - k, 1)
        precision = _inverse(ols_cov)
        units = np.diag(np.r_[np.ones(k - 1), 1 / self.coding[1]])
        units[0, 1:] = -np.r_[centre[2:], centre[0] + self.coding[0] / self.coding[1]]

        count, n, p = len(first_stage), len(self.y), self.partialled
        w_mean = self.w.mean(axis=0) - centre[2:]
        means = np.r_[self.unlabelled.mean(axis=0, dtype=float) - centre[0], self.y.mean() - centre[1]]
        on_controls = np.vstack([means - w_mean @ self.on_controls, self.on_controls, np.zeros(count + 1)])
        spread = np.vstack([-w_mean, np.eye(k - 2), np.zeros(k - 2)])
        base = (
            spread @ self._w_inverse @ spread.T
        )  # the covariance if the slope were known, per unit of noise
        base[0, 0] += 1 / n
        explained = (first_stage * p[:count, :count]).sum(axis=1)

        params, variances = np.full((2, count, k), np.nan)
        hotelling, paper, unit_free = np.full((3, count), np.nan)
        for i in np.flatnonzero(explained > 1e-12 * np.diag(self.gram)[:count]):
            b = first_stage[i] @ p[:count, count] / explained[i]
            noise = (p[count, count] - 2 * b * p[i, count] + b**2 * p[i, i]) / max(n - k, 1)
            direction = np.append(-on_controls[:-1, i], 1)  # how every coefficient moves with the slope
            cov = noise * (base + np.outer(direction, direction) / explained[i])
            gap = on_controls[:, count] + b * direction - ols
            params[i], variances[i] = units @ (ols + gap), ((units @ cov) * units).sum(axis=1)
            hotelling[i] = gap @ _inverse(cov + ols_cov) @ gap
            paper[i] = ((units @ gap) ** 2 + variances[i]).sum()
            unit_free[i] = gap @ precision @ gap + (precision * cov).sum()
        level = centre[1] * (np.arange(k) == 0)
        return Fits(params + level, variances, hotelling, paper, unit_free, units @ ols + level)

    def first_stage(self, instruments: np.ndarray) -> np.ndarray:
        """Each tree's coefficients on its instruments, given the controls."""
        p = self.partialled[:-1, :-1]
        return subset_ols(p, p, instruments & (np.diag(p) > 0))

    def f_stat(self, instruments: np.ndarray) -> np.ndarray:
        """The classical first-stage F of each tree's instruments."""
        p, used = self.partialled[:-1, :-1], instruments.sum(axis=1)
        explained = (self.first_stage(instruments) * p).sum(axis=1)
        spare = len(self.y) - used - self.w.shape[1] - 1
        return _ratio(explained * spare, (np.diag(p) - explained) * used * (spare > 0))

    def exclusion_r2(self, instruments: np.ndarray) -> np.ndarray:
        """The adjusted R2 of each tree's error on its instruments, on test rows. Zero is ideal."""
        lassos, used = self.exclusion, instruments.sum(axis=1)
        fitted = subset_ols(lassos.gram, lassos.cross, instruments & (np.diag(lassos.gram) > 0))
        left = lassos.total - (fitted * lassos.cross).sum(axis=1)
        return 1 - _ratio(left * (lassos.n - 1), lassos.total * (lassos.n - used - 1) * (used > 0))

    def correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the trees with each tree, and with each tree's error."""
        errors, gram = self.exclusion, self.gram[: self.test.shape[1], : self.test.shape[1]]
        sizes = np.outer(gram.diagonal(), gram.diagonal()), np.outer(errors.total, errors.gram.diagonal())
        return _ratio(gram, np.sqrt(sizes[0])), _ratio(errors.cross, np.sqrt(sizes[1]))

    @cached_property
    def exclusion(self) -> Lassos:
        """Regressions of each tree's error on the trees."""
        errors, count = self.test - self.test_x[:, None], self.test.shape[1]
        sums = cross_products(self.test, errors)
        gram, cross, total = sums[:count, :count], sums[count:, :count], np.diag(sums)[count:]
        return Lassos(len(errors), gram, cross, total, (self.test, errors), few=True)

    @cached_property
    def gram(self) -> np.ndarray:
        """Centred cross-products of (trees, y, w) on unlabelled rows: all that the fits need."""
        return cross_products(self.unlabelled, self.y[:, None], self.w)

    @cached_property
    def partialled(self) -> np.ndarray:
        """Cross-products of (trees, y) once the controls are partialled out."""
        size = self.test.shape[1] + 1
        return self.gram[:size, :size] - self.gram[:size, size:] @ self.on_controls

    @cached_property
    def on_controls(self) -> np.ndarray:
        """The slopes of (trees, y) on the controls."""
        size = self.test.shape[1] + 1
        return self._w_inverse @ self.gram[size:, :size]

    @cached_property
    def _w_inverse(self) -> np.ndarray:
        size = self.test.shape[1] + 1
        return _inverse(self.gram[size:, size:])


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """The inverse in any units, kept finite when a resample misses a rare category."""
    size = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    scale = np.outer(size, size)
    return np.linalg.inv(matrix / scale + 1e-13 * np.eye(len(matrix))) / scale


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)
