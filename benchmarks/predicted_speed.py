"""ForestIV's time beside that of scikit-learn's forest alone, and every method's growth with the rows.

python -m benchmarks.predicted_speed FOLDER
"""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
from sklearn.ensemble import RandomForestRegressor

import mliv_nb as ml
from benchmarks.common import FIRST_SEED, save, side_by_side
from benchmarks.predicted_designs import LABELLED, TEST_SHARE, command_line, design


def beside_the_forest(folder: Path) -> None:
    sample = design(folder, "bike")(seed=FIRST_SEED)
    features, x = sample.data.loc[:, "season":"windspeed"].to_numpy(), sample.data["x"].to_numpy()
    arguments = (sample.formula, sample.data)
    forest_iv = partial(ml.forest_iv, *arguments, test_share=TEST_SHARE["bike"], progress=False)
    forest = RandomForestRegressor(100, max_features=3, random_state=0)
    calls: dict[str, Callable[[], object]] = {
        "scikit-learn: fit the forest and predict": lambda: forest.fit(features[:1000], x[:1000]).predict(
            features
        ),
        "forest_iv, bootstrap=0": partial(forest_iv, bootstrap=0),
        "forest_iv, bootstrap=0, exact loadings": partial(forest_iv, bootstrap=0, loadings="exact"),
        "ensemble_iv": partial(ml.ensemble_iv, *arguments, progress=False),
        "calibrated": partial(ml.calibrated, *arguments, progress=False),
    }
    seconds = side_by_side(calls) | side_by_side(
        {"forest_iv, with its interval": forest_iv}, 1, warm_up=False
    )
    times = pd.Series(seconds).rename_axis("Call")
    table = pd.DataFrame({"Seconds": times.round(2), "Times the forest": (times / times.iloc[0]).round(1)})
    save("predicted_speed", table, f"{FIRST_SEED:,}")


def alone(folder: Path, method: str, unlabelled: int) -> tuple[float, float]:
    """CPU seconds of one fit, and the whole process's peak memory in GB, data and libraries included."""
    options = {"progress": False} | ({"bootstrap": 0} if method == "forest_iv" else {})
    for rows in (1000, unlabelled):  # the first call loads the libraries
        sample = design(folder, "bike")(n=LABELLED["bike"] + rows, seed=FIRST_SEED)
        start = time.process_time()
        getattr(ml, method)(sample.formula, sample.data, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return time.process_time() - start, peak


def growth(folder: Path) -> None:
    rows = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for method in ("forest_iv", "ensemble_iv", "calibrated", "simex", "latent_iv"):
            row: dict[str, object] = {"Method": method}
            for label, unlabelled in [("100,000", 100_000), ("a million", 1_000_000)]:
                seconds, peak = fresh.submit(alone, folder, method, unlabelled).result()
                row |= {f"CPU seconds, {label}": round(seconds, 2), f"Peak GB, {label}": round(peak, 2)}
            rows.append(row)
    save("predicted_growth", pd.DataFrame(rows), f"{FIRST_SEED:,}")


PARTS = {"forest": beside_the_forest, "growth": growth}

if __name__ == "__main__":
    data_folder, parts = command_line(__doc__, PARTS)
    for part in parts:
        PARTS[part](data_folder)
