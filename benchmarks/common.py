"""What the benchmarks share: the seeds to report on, side-by-side timing, and the saved summaries."""

import ctypes
import gc
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
import psutil

FIRST_SEED = 10_000  # lower seeds are for tuning
RESULTS = Path(__file__).parent / "results"
STORE = Path(__file__).parent / "store"  # resumable draws; delete a study's folder when its estimator changes


def save(name: str, table: pd.DataFrame, seeds: str = "", hardware: str | None = None) -> None:
    """Print a table and keep it, with how it was made, for the book's ``{results}`` directive."""
    if any(table.index.names):
        table = table.reset_index()
    print(table.to_string(index=False))
    commit = subprocess.run(["git", "rev-parse", "--short", "HEAD"], capture_output=True, text=True)
    spec = sys.modules["__main__"].__spec__
    arguments = ["FOLDER" if os.sep in argument else argument for argument in sys.argv[1:]]
    summary = {
        "command": " ".join(
            ["python -m", spec.name if spec else f"benchmarks.{Path(sys.argv[0]).stem}", *arguments]
        ),
        "commit": commit.stdout.strip(),
        "seeds": seeds,
        "hardware": hardware or this_machine(),
        "rows": json.loads(table.to_json(orient="records", double_precision=15)),
    }
    (RESULTS / f"{name}.json").write_text(
        json.dumps(summary, indent=1, ensure_ascii=False) + "\n", encoding="utf-8"
    )


def this_machine() -> str:
    details = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    return f"{os.cpu_count()} cores, {model[1] if model else platform.machine()}"


def side_by_side(
    calls: Mapping[str, Callable[[], object]], repeats: int = 5, warm_up: bool = True
) -> dict[str, float]:
    """Median wall-clock seconds of each call. They take turns, so that a busy moment hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats + warm_up):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[warm_up:]) for name, seconds in times.items()}


def peak_megabytes(call: Callable[[], object]) -> float:
    """The most memory that a call adds to this process, sampled every millisecond."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # or memory freed by an earlier call would be reused unseen
    process, finished = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.001):
            readings.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        _result = call()  # held until the last reading
        readings.append(process.memory_info().rss)
    finally:
        finished.set()
        watcher.join()
    return (max(readings) - readings[0]) / 1e6
