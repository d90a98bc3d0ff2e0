"""ForestIV's bootstrap interval on the paper's designs. It is slow: 26 forests a draw."""

from functools import partial
from pathlib import Path

import numpy as np

import mliv_nb as ml
from benchmarks.common import FIRST_SEED, STORE
from benchmarks.predicted_designs import ROWS, TEST_SHARE, design
from mliv_nb.predicted import PredictedFit
from mliv_nb.simulate import Sample
from mliv_nb.study import Study

DRAWS = 100


def from_the_trees(fit: PredictedFit, sample: Sample) -> dict[str, float]:
    """What the same forest gives under the paper's rule, on average, and with one tree's own error."""
    assert fit.forest is not None
    kept = fit.forest.trees.query("status == 'kept'")
    if kept.empty:
        return {"paper_rule": fit.params["x"], "average": fit.params["x"], "own_error": np.nan, "kept": 0}
    return {
        "paper_rule": kept["slope"].iloc[kept["paper"].argmin()],
        "average": kept["slope"].mean(),
        "own_error": fit.forest.std_errors.at[fit.forest.chosen, "x"],
        "kept": len(kept),
    }


def forest_study(
    folder: Path, name: str, noise: float = 2, bootstrap: int = 25, draws: int = DRAWS, skip: int = 0
) -> Study:
    estimator = partial(ml.forest_iv, test_share=TEST_SHARE[name], bootstrap=bootstrap)
    return ml.monte_carlo(
        design(folder, name, noise),
        {"ForestIV": estimator},
        n=ROWS[name],
        draws=draws,
        seed=FIRST_SEED + skip,
        n_jobs=1,
        store=STORE / "predicted_forest",
        measure=from_the_trees,
    )
