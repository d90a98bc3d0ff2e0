"""MLSS beside DoubleML, with one control: ``python -m benchmarks.learned_speed [accuracy]``."""

import sys
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from doubleml import DoubleMLData, DoubleMLPLIV
from lightgbm import LGBMRegressor

import mliv_nb as ml
from benchmarks.common import FIRST_SEED, peak_megabytes, save, side_by_side
from mliv_nb.simulate.base import Sample
from mliv_nb.simulate.learned import curved_controls, xor


def xor_with_one_control(n: int, seed: int) -> Sample:
    sample = xor(n, controls=True, seed=seed)
    data = sample.data.assign(y=sample.data["y"] - 0.3 * sample.data["w1"])
    return replace(sample, data=data, formula="y ~ w0 + [d ~ z0 + z1 + z2]")


def ours(sample: Sample) -> tuple[float, float]:
    fit = ml.mlss(sample.formula, sample.data, progress=False)
    fit.conf_int()
    return fit.params["d"], fit.bse["d"]


def doubleml(sample: Sample, threads: int | None = None) -> tuple[float, float]:
    np.random.seed(0)  # noqa: NPY002 (DoubleML draws its folds from the global state)
    instruments = sample.data.filter(regex="^z").columns.tolist()
    data = DoubleMLData(sample.data, "y", "d", ["w0"], instruments)
    model = DoubleMLPLIV._partialXZ(
        data, *(LGBMRegressor(verbose=-1, n_jobs=threads) for _ in range(3))
    ).fit()
    return model.coef[0], model.se[0]


def speed(n: int, repeats: int) -> dict[str, object]:
    sample = xor_with_one_control(n, FIRST_SEED)
    calls = {"ours": partial(ours, sample), "peer": partial(doubleml, sample)}
    seconds = side_by_side(calls, repeats)
    return {
        "Rows": n,
        "MLSS, s": round(seconds["ours"], 3),
        "DoubleML, s": round(seconds["peer"], 3),
        "Times as fast": round(seconds["peer"] / seconds["ours"], 1),
        "MLSS, MB": round(peak_megabytes(calls["ours"])),
        "DoubleML, MB": round(peak_megabytes(calls["peer"])),
    }


def accuracy(design: str, n: int, draws: int) -> dict[str, object]:
    simulator = xor_with_one_control if design == "xor" else partial(curved_controls, strength=0.7)
    samples = (simulator(n=n, seed=FIRST_SEED + draw) for draw in range(draws))
    found = np.array([[ours(sample), doubleml(sample, threads=1)] for sample in samples])
    error, standard_error = np.median(np.abs(found - [1, 0]), axis=0).T.round(4)
    return {
        "Design": design,
        "Rows": n,
        "Draws": draws,
        "Median |error|, MLSS": error[0],
        "Median |error|, DoubleML": error[1],
        "Median s.e., MLSS": standard_error[0],
        "Median s.e., DoubleML": standard_error[1],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peer's own warnings
    if sys.argv[1:] == ["accuracy"]:
        cells = [("xor", 1000, 100), ("quadratic", 1000, 100), ("xor", 100_000, 100)]
        save("learned_accuracy", pd.DataFrame([accuracy(*cell) for cell in cells]), f"from {FIRST_SEED:,}")
    else:
        save(
            "learned_speed",
            pd.DataFrame([speed(1000, 9), speed(10_000, 5), speed(100_000, 3)]),
            f"{FIRST_SEED:,}",
        )
