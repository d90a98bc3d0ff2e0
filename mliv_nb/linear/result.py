"""The result of TSLS, LIML and jackknife IV."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mliv_nb.linear.anderson_rubin import AndersonRubin
from mliv_nb.linear.solver import LinearSystem
from mliv_nb.linear.strength import ChiSquareTest, first_stage, hansen_j
from mliv_nb.results import IVFit
from mliv_nb.results.iv import ANDERSON_RUBIN

# Clustered errors are too small when several instruments are only moderately strong.
_SEVERAL_INSTRUMENTS, _SAFE_CLUSTERED_F = 3, 50


class LinearIVFit(IVFit):
    """An IV fit whose diagnostics come from one linear system, when they are first asked for."""

    def __init__(self, method: str, *, system: LinearSystem, **reported: Any) -> None:
        super().__init__(method, **reported)
        self._system = system

    @cached_property
    def first_stage(self) -> pd.DataFrame:
        """One row a treatment, with ``f_stat``, ``effective_f``, ``partial_r2``, ``threshold`` and ``weak``."""
        return first_stage(self._system)

    @cached_property
    def robust_test(self) -> AndersonRubin:
        """The Anderson-Rubin test, with ``statistic(value)`` and ``pvalue(value)``."""
        return AndersonRubin(self._system)

    @cached_property
    def j_test(self) -> ChiSquareTest:
        """Hansen's test that the instruments agree, with ``statistic``, ``df`` and ``pvalue``."""
        return hansen_j(self._system)

    @property
    def diagnostics(self) -> dict[str, float]:
        j = self.j_test
        return super().diagnostics | (
            {"Hansen's J": j.statistic, "J p-value": j.pvalue} if j.pvalue >= 0 else {}
        )

    def conf_int(self, alpha: float = 0.05, method: str = "auto") -> pd.DataFrame:
        table = super().conf_int(alpha, method)
        if method == "auto" and self._close_call:
            ends = np.append(table.iloc[-1], self._robust_intervals(alpha))
            table.iloc[-1] = np.nanmin(ends), np.nanmax(ends)
        return table

    @property
    def pvalues(self) -> pd.Series:
        values = super().pvalues
        if self._close_call:
            values.iloc[-1] = max(values.iloc[-1], self.robust_test.term_pvalue(0))
        return values

    def interval_kind(self, term: str) -> str:
        both = self._close_call and term in self.treatments
        return f"Wald and {ANDERSON_RUBIN}" if both else super().interval_kind(term)

    @property
    def notes(self) -> list[str]:
        notes = super().notes
        if self._close_call:
            notes.append(
                f"With clusters, several instruments and an effective F under {_SAFE_CLUSTERED_F}, the Wald interval "
                "is too short. The treatment's interval, marked AR, is widened to hold the Anderson-Rubin set too."
            )
        if self.j_test.pvalue < 0.05:
            notes.append(
                "The J test rejects at 5%: an instrument is invalid, or they identify different effects."
            )
        return notes

    @cached_property
    def _close_call(self) -> bool:
        system = self._system
        if (
            not system.errors.groups
            or len(self.treatments) > 1
            or system.instruments.rank < _SEVERAL_INSTRUMENTS
        ):
            return False
        return (
            not self.weak
            and self.first_stage["effective_f"].iloc[0] < _SAFE_CLUSTERED_F
            and not self._no_test
        )
