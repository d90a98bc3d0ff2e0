"""Time ml.deep beside deep-inference 0.2.0, both at their defaults, on the confounded design.

Run ``python -m benchmarks.structural_speed [ROWS ...]``. The peer takes minutes at 20,000 rows, so each size
is timed once, and sizes that are not asked for keep their saved timings.
"""

import contextlib
import io
import json
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from deep_inference import structural_dml

import mliv_nb as ml
from benchmarks.common import FIRST_SEED, RESULTS, save
from mliv_nb.simulate import Sample

NAME = "structural_speed"


def ours(sample: Sample) -> None:
    ml.deep(sample.formula, sample.data, **sample.options, progress=False)


def peer(sample: Sample) -> None:
    x = sample.data.filter(regex=r"^x\d").to_numpy()
    y, t = (sample.data[name].to_numpy(dtype=float) for name in ("y", "t"))
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        structural_dml(y, t, x, family=sample.options["model"])


def seconds(call: Callable[[], None]) -> np.ndarray:
    """Wall-clock and CPU seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    call()
    return np.array([time.perf_counter(), time.process_time()]) - start


def timed(n: int) -> list[dict[str, object]]:
    times = {}
    for model in ("linear", "logit"):
        sample = ml.simulate.confounded(n, model, seed=FIRST_SEED)
        times[model] = np.array([seconds(partial(call, sample)) for call in (ours, peer)])
    times["geometric mean"] = np.sqrt(times["linear"] * times["logit"])
    return [
        {"Rows": n, "Model": model, "ml.deep (s)": own[0], "deep-inference (s)": other[0]}
        | {"Times as fast": other[0] / own[0], "ml.deep (CPU s)": own[1], "deep-inference (CPU s)": other[1]}
        for model, (own, other) in times.items()
    ]


def main(sizes: list[int]) -> None:
    for call in (ours, peer):  # neither pays for its imports
        call(ml.simulate.confounded(200))
    saved = RESULTS / f"{NAME}.json"
    kept = (
        [row for row in json.loads(saved.read_text())["rows"] if row["Rows"] not in sizes]
        if saved.exists()
        else []
    )
    table = pd.DataFrame(kept + [row for n in sizes for row in timed(n)])
    save(NAME, table.sort_values("Rows", kind="stable").round(1), seeds=str(FIRST_SEED))


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [2000, 20_000])
