"""Coverage of TSLS intervals from useless to strong instruments, with severe confounding."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd

import mliv_nb as ml
from benchmarks.common import FIRST_SEED, STORE, save
from mliv_nb.linear.result import LinearIVFit

DRAWS, ROWS, CLUSTERS = 2000, 1000, 50
# Each design's effective F is about 1 + signal. "Borderline" sits where the default changes from AR to Wald.
SIGNAL = {"useless": 0, "weak": 3, "borderline": 21, "moderate": 45, "strong": 100}
# Each kind of error, and about how much it inflates the variance of a first-stage coefficient.
NOISE = {"heteroskedastic": ({"heteroskedastic": True}, 2.5), "50 clusters": ({"clusters": CLUSTERS}, 5.75)}


def measure(fit: LinearIVFit, sample: ml.simulate.Sample) -> dict[str, float]:
    low, high = fit.conf_int(method="wald").loc["d"]
    return {
        "set": 1 in fit.anderson_rubin(),
        "wald": low <= 1 <= high,
        "F": fit.first_stage.at["d", "effective_f"],
    }


def cell(noise: str, instruments: int, level: str) -> dict[str, object]:
    options, inflation = NOISE[noise]
    # Heteroskedasticity follows the first instrument alone.
    total = inflation + instruments - 1 if "heteroskedastic" in options else inflation * instruments
    strength = np.sqrt(SIGNAL[level] * total / ROWS)
    simulator = partial(ml.simulate.linear_iv, strength=strength, instruments=instruments, **options)
    for draws in (DRAWS, 2 * DRAWS):  # a miss doubles the draws, once
        study = ml.monte_carlo(
            simulator, {"TSLS": ml.tsls}, ROWS, draws, FIRST_SEED, 1, STORE / "linear", False, measure
        )
        row = study.to_frame().iloc[0]
        met = row["coverage"] >= 0.91 and 0.93 <= row["set"] <= (0.97 if instruments == 1 else 1)
        if met:
            break
    return {
        "Errors": noise,
        "Instruments": f"{instruments}, {level}",
        "Mean F": round(row["F"], 1),
        "Wald %": round(100 * row["wald"], 1),
        "AR set %": round(100 * row["set"], 1),
        "Default %": round(100 * row["coverage"], 1),
        "Draws": int(row["draws"]),
        "In band": "yes" if met else "no",
    }


if __name__ == "__main__":
    table = pd.DataFrame([cell(*each) for each in product(NOISE, [1, 3, 10], SIGNAL)])
    save("linear_coverage", table, seeds=f"from {FIRST_SEED:,}")
