"""The one variance formula: sums of squared scores, by row or by cluster."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mliv_nb.errors import InputError, one_of
from mliv_nb.inputs.design import Design
from mliv_nb.linear.span import Matrix, Mix


@dataclass(frozen=True)
class Errors:
    """A convention for standard errors: robust (HC1), clustered (CR1) or classical."""

    clusters: np.ndarray | None = None  # codes 0 ... G - 1
    classical: bool = False
    cluster_name: str | None = None

    @classmethod
    def of(cls, design: Design, cov: str = "robust") -> "Errors":
        one_of("cov", cov, ["robust", "classical"])
        if cov == "classical" and design.clusters is not None:
            raise InputError(
                "cov='classical' assumes independent rows, so it cannot go with cluster=. Drop one."
            )
        return cls(design.clusters, cov == "classical", design.cluster_name)

    def take(self, rows: np.ndarray) -> "Errors":
        """The same convention on some of the rows."""
        codes = None if self.clusters is None else np.unique(self.clusters[rows], return_inverse=True)[1]
        return Errors(codes, self.classical, self.cluster_name)

    @cached_property
    def groups(self) -> int | None:
        return None if self.clusters is None else int(self.clusters.max()) + 1

    @property
    def label(self) -> str:
        if self.groups:
            by = f" by {self.cluster_name}" if self.cluster_name else ""
            return f"clustered{by} (CR1, {self.groups:,} clusters)"
        return "classical" if self.classical else "robust (HC1)"

    def df(self, n: int, k: int) -> int:
        """Degrees of freedom of the t distribution, with ``k`` coefficients fitted to ``n`` rows."""
        return self.groups - 1 if self.groups else n - k

    def correction(self, n: int, k: int) -> float:
        """The small-sample factor: n / (n - k), or G / (G - 1) * (n - 1) / (n - k) with G clusters."""
        return self.groups / (self.groups - 1) * (n - 1) / (n - k) if self.groups else n / (n - k)

    def totals(self, columns: Matrix, u: np.ndarray) -> Matrix:
        """The scores ``columns * u``, summed within each cluster if there are clusters."""
        if self.clusters is not None:
            return sparse.csc_array((u, self.clusters, np.arange(len(u) + 1))) @ columns
        return sparse.diags_array(u) @ columns if sparse.issparse(columns) else columns * u[:, None]

    def meat(self, x: np.ndarray | Mix, u: np.ndarray, v: np.ndarray | None = None) -> np.ndarray:
        """The sum of ``(x u)(x v)'`` over rows or clusters, with no small-sample factor; ``v`` defaults to ``u``.

        The classical form is ``mean(u v) x'x``.
        """
        parts = Mix.of(x).parts
        if self.classical:
            left = right = [columns for columns, _ in parts]
        else:
            left = [self.totals(columns, u) for columns, _ in parts]
            right = left if v is None else [self.totals(columns, v) for columns, _ in parts]
        total = sum(
            outer.T @ sum((a.T @ b) @ inner for b, (_, inner) in zip(right, parts, strict=True))
            for a, (_, outer) in zip(left, parts, strict=True)
        )
        return np.asarray(total) * (np.mean(u * (u if v is None else v)) if self.classical else 1)

    def covariance(self, influence: np.ndarray, k: int = 1) -> np.ndarray:
        """Covariance of estimates whose errors are the column *sums* of ``influence``, after fitting ``k``."""
        n = len(influence)
        return self.meat(influence, np.ones(n)) * self.correction(n, k)
