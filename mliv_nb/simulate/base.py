"""What every simulator returns."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Sample:
    """One simulated data set.

    Attributes
    ----------
    data : pandas.DataFrame
        The rows.
    formula : str
        The model to fit.
    truth : pandas.Series
        The true values, indexed like ``fit.params``.
    options : dict
        Keyword arguments that every estimator of this design needs, such as ``cluster``.
    """

    data: pd.DataFrame
    formula: str
    truth: pd.Series
    options: dict[str, Any] = field(default_factory=dict)
