"""Regression on a covariate that is known on a few labelled rows, and predicted on the rest."""

from mliv_nb.predicted.baselines import labelled_only, naive
from mliv_nb.predicted.calibration import calibrated, prediction_powered
from mliv_nb.predicted.ensemble import ensemble_iv
from mliv_nb.predicted.forestiv import forest_iv
from mliv_nb.predicted.latent import latent_iv
from mliv_nb.predicted.moments import moment_corrected, simex
from mliv_nb.predicted.result import PredictedFit

__all__ = [
    "PredictedFit",
    "calibrated",
    "ensemble_iv",
    "forest_iv",
    "labelled_only",
    "latent_iv",
    "moment_corrected",
    "naive",
    "prediction_powered",
    "simex",
]
