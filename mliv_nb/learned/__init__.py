"""Machine-learned instruments: the split-sample estimator of Chen, Chen and Lewis."""

from mliv_nb.learned.estimand import effect_weights, instrument_curve
from mliv_nb.learned.estimator import mlss
from mliv_nb.learned.result import MLSSFit

__all__ = ["MLSSFit", "effect_weights", "instrument_curve", "mlss"]
