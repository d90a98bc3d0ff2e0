"""The result of TSLS, LIML and jackknife IV."""

from functools import cached_property
from typing import Any

import pandas as pd

from mliv_nb.linear.anderson_rubin import AndersonRubin
from mliv_nb.linear.solver import LinearSystem
from mliv_nb.linear.strength import ChiSquareTest, first_stage, hansen_j
from mliv_nb.results import IVFit


class LinearIVFit(IVFit):
    """An IV fit whose diagnostics come from one linear system, when they are first asked for."""

    def __init__(self, method: str, *, system: LinearSystem, **reported: Any) -> None:
        super().__init__(method, **reported)
        self._system = system

    @cached_property
    def first_stage(self) -> pd.DataFrame:
        """One row a treatment: ``f_stat``, ``effective_f``, ``partial_r2``, ``threshold`` and ``weak``."""
        return first_stage(self._system)

    @cached_property
    def robust_test(self) -> AndersonRubin:
        """The Anderson-Rubin test, with ``statistic(value)`` and ``pvalue(value)``."""
        return AndersonRubin(self._system)

    @cached_property
    def j_test(self) -> ChiSquareTest:
        """Hansen's test that the instruments agree: ``statistic``, ``df`` and ``pvalue``."""
        return hansen_j(self._system)

    @property
    def diagnostics(self) -> dict[str, float]:
        j = self.j_test
        return super().diagnostics | (
            {"Hansen's J": j.statistic, "J p-value": j.pvalue} if j.pvalue >= 0 else {}
        )

    @property
    def notes(self) -> list[str]:
        disagree = "The J test rejects at 5%: an instrument is invalid, or they identify different effects."
        return super().notes + ([disagree] if self.j_test.pvalue < 0.05 else [])
