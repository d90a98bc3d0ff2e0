"""The ForestIV paper's two designs, on the full bike and bank files."""

import argparse
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from mliv_nb.simulate.predicted import PredictedSample, predicted_covariate

ROWS = {"bike": 17_379, "bank": 45_211}
LABELLED = {"bike": 1200, "bank": 2000}
TEST_SHARE = {"bike": 200 / 1200, "bank": 500 / 2000}


def design(folder: Path, name: str, noise: float = 2, direct: float = 0) -> partial[PredictedSample]:
    """A simulator. ``direct`` standard deviations of temperature, or of the call's duration, are added to y."""
    if name == "bike":
        frame = pd.read_csv(folder / "bike_sharing_hour.csv.gz")
        features, x, spread, feature = frame.loc[:, "season":"windspeed"], np.log(frame["cnt"]), 10, "temp"
    else:
        frame = pd.read_csv(folder / "bank_marketing.csv.gz")
        features, x, spread, feature = frame.drop(columns="y"), frame["y"] == "yes", 1, "duration"
        features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    extra = direct * (frame[feature] - frame[feature].mean()) / frame[feature].std()
    options = {"labelled": LABELLED[name], "noise": noise, "spread": spread, "direct": extra}
    return partial(predicted_covariate, features, x, **options)


def command_line(description: str | None, parts: Iterable[str]) -> tuple[Path, list[str]]:
    """The data folder, and the parts of a benchmark to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="holds the data files")
    parser.add_argument("--part", choices=list(parts), action="append", help="by default, all")
    arguments = parser.parse_args()
    return arguments.folder, arguments.part or list(parts)
