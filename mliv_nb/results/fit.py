"""The result of any estimator."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from mliv_nb.errors import one_of, share
from mliv_nb.inputs.block import INTERCEPT
from mliv_nb.inputs.design import Design
from mliv_nb.results.sets import number_text
from mliv_nb.results.table import Table, estimate_cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WALD = "Wald"
_FOLD_OVER = 8  # a term with more dummies is shown as one line


class Fit:
    """Estimates with their uncertainty. Names follow statsmodels, and a fit shows itself in a notebook.

    Attributes
    ----------
    params : pandas.Series
        The estimates, by term.
    nobs : int
        The number of rows used.
    focus : list of str
        The terms that plots and comparisons show: the treatments, where there are any.
    """

    def __init__(
        self,
        method: str,
        params: pd.Series,
        covariance: np.ndarray | None,
        *,
        design: Design,
        errors: str,
        df: float = np.inf,
        notes: Sequence[str] = (),
        focus: Sequence[str] | None = None,
        nobs: int | None = None,
    ) -> None:
        self.method, self.params, self.errors, self.df = method, params, errors, df
        self.outcome, self.nobs = design.outcome, design.n if nobs is None else nobs
        self._covariance = (
            np.full((len(params),) * 2, np.nan) if covariance is None else np.asarray(covariance)
        )
        self._notes = [*design.notes, *notes]
        sizes = Counter(design.controls.terms)
        pairs = zip(design.controls.names, design.controls.terms, strict=True)
        self._folded = {name: term for name, term in pairs if sizes[term] > _FOLD_OVER}
        terms = params.index.tolist()
        self.treatments = list(focus or (name for name in design.treatments.names if name in terms))
        others = [name for name in terms if name != INTERCEPT and name not in self._folded]
        self.focus = self.treatments or others or terms

    @property
    def notes(self) -> list[str]:
        """Plain sentences on what was dropped, recoded or doubtful."""
        return list(dict.fromkeys(self._notes))

    @property
    def diagnostics(self) -> dict[str, float]:
        """The method's own checks, by name."""
        return {}

    @property
    def bse(self) -> pd.Series:
        """Standard errors."""
        return pd.Series(np.sqrt(np.maximum(self._covariance.diagonal(), 0)), self.params.index)

    @property
    def tvalues(self) -> pd.Series:
        """Estimates over their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for "this coefficient is zero"."""
        return pd.Series(2 * special.stdtr(self.df, -np.abs(self.tvalues.to_numpy())), self.params.index)

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of the estimates."""
        return pd.DataFrame(self._covariance, self.params.index, self.params.index, copy=True)

    def conf_int(self, alpha: float = 0.05, method: str = "auto") -> pd.DataFrame:
        """Confidence intervals, with the lower end in column 0 and the upper in column 1."""
        share("alpha", alpha)
        one_of("method", method, ["auto", "wald"])
        half_width = special.stdtrit(self.df, 1 - alpha / 2) * self.bse.to_numpy()
        return pd.DataFrame(
            self.params.to_numpy()[:, None] + np.outer(half_width, [-1, 1]), self.params.index
        )

    def interval_kind(self, term: str) -> str:
        """Which test gives this term's interval and p-value."""
        position = self.params.index.get_loc(term)
        return WALD if np.isfinite(self._covariance[position, position]) else "none"

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row a term: estimate, standard error, interval, p-value and the kind of interval."""
        interval = self.conf_int(alpha)
        return pd.DataFrame(
            {
                "estimate": self.params,
                "std_error": self.bse,
                "low": interval[0],
                "high": interval[1],
                "p_value": self.pvalues,
                "interval": [self.interval_kind(term) for term in self.params.index],
            }
        ).rename_axis("term")

    def summary(self, alpha: float = 0.05) -> Table:
        """The table with its notes. Print it, or call its ``to_html()`` or ``to_latex()``."""
        frame = self.to_frame(alpha)
        shown = self.focus + [
            term for term in frame.index if term not in self.focus and term not in self._folded
        ]
        rows = [[term, *estimate_cells(frame.loc[term])] for term in shown]
        folded = Counter(
            self._folded[name] for name in frame.index if name in self._folded and name not in shown
        )
        rows += [[f"{term}: {count:,} columns, not shown", "", "", "", ""] for term, count in folded.items()]
        checks = "; ".join(f"{name} {number_text(value)}" for name, value in self.diagnostics.items())
        return Table(
            title=f"{self.method} for {self.outcome}: {self.nobs:,} rows; errors: {self.errors}",
            header=["", "Estimate", "Std. error", f"{100 * (1 - alpha):g}% interval", "p-value"],
            rows=rows,
            notes=([checks + "."] if checks else []) + self.notes,
        )

    def plot(
        self, terms: Sequence[str] | None = None, ax: "Axes | None" = None, alpha: float = 0.05
    ) -> "Figure":
        """Estimates with their intervals. An arrow marks an interval with no end."""
        from mliv_nb.results.comparison import compare

        return compare({self.method: self}, terms, alpha).plot(ax)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()
