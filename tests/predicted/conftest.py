from functools import partial

import numpy as np
import pandas as pd
import pytest

import mliv_nb as ml

QUICK = {
    "labelled_only": ml.labelled_only,
    "forest_iv": partial(ml.forest_iv, trees=12, bootstrap=0, test_share=0.4),
    "ensemble_iv": partial(ml.ensemble_iv, trees=12, test_share=0.4),
    **{
        name: partial(getattr(ml, name), learner="linear")
        for name in ["naive", "simex", "moment_corrected", "latent_iv", "calibrated", "prediction_powered"]
    },
}


def draw(seed=0, n=1500, labelled=400, binary=False, direct=0.0):
    """y = 1 + x + w + u. `guess` is x with classical error, or with one label in ten flipped."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=["f1", "f2", "w", "u"])
    data["f3"] = rng.integers(2, size=n)
    x = data.f1 + 0.5 * data.f2 + 4 * data.f3 - 2 + 0.7 * rng.normal(size=n)
    x = (x > 0.3).astype(float) if binary else x
    data["w"] += 0.2 * data.f2
    guess = abs(x - (rng.random(n) < 0.1)) if binary else x + 0.3 + rng.normal(size=n)
    y = 1 + x + data.w + data.u + direct * data.f2
    return data.assign(
        y=y, x=x.where(np.arange(n) < labelled), truth=x, guess=guess, group=rng.integers(60, size=n)
    )


@pytest.fixture(scope="session")
def simulate():
    return draw


@pytest.fixture(scope="session", params=QUICK)
def estimator(request):
    return QUICK[request.param]
