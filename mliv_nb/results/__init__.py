"""One result type for every estimator, and its tables and plots."""

from mliv_nb.results.comparison import Comparison, compare
from mliv_nb.results.fit import Fit
from mliv_nb.results.iv import IVFit
from mliv_nb.results.sets import ConfidenceSet

__all__ = ["Comparison", "ConfidenceSet", "Fit", "IVFit", "compare"]
