"""Exercises on predicted covariates."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mliv_nb.exercises.kinds import Choice, Number, own_rows
from mliv_nb.linear import ols, tsls
from mliv_nb.predicted import forest_iv, labelled_only, naive, prediction_powered

_SCHOOL = "lwage ~ black + south + [educ ~ KWW + motheduc + fatheduc]"
_RIDERS = "casual ~ workingday + [registered ~ hr + season + temp + hum + weathersit]"
_SAVING = "nettfa ~ age + [p401k ~ e401k + inc + marr]"


def _guessed(seed: int) -> pd.DataFrame:
    """Three noisy, shrunken predictions of ``x``, which is known on the first 300 rows."""
    x, *noise = np.random.default_rng(seed).normal(size=(5, 3000))
    trees = {f"tree{j}": 0.8 * x + 0.8 * noise[j] for j in (1, 2, 3)}
    return pd.DataFrame({"y": 1 + 2 * x + noise[0], "x": np.where(np.arange(3000) < 300, x, np.nan), **trees})


def _one_guess(seed: int) -> pd.DataFrame:
    return _guessed(seed).rename(columns={"tree1": "guess"})[["y", "x", "guess"]]


def _few_labels(name: str, label: str, count: int) -> Callable[[int], pd.DataFrame]:
    def data(seed: int) -> pd.DataFrame:
        rows = own_rows(name)(seed)
        return rows.assign(**{label: rows[label].sample(count, random_state=seed)})

    return data


def _slope(data: pd.DataFrame, y: str, x: str) -> float:
    return float(ols(f"{y} ~ {x}", data).params[x])


def _tree_iv(data: pd.DataFrame, instruments: str = "tree2 + tree3") -> float:
    return float(tsls(f"y ~ [tree1 ~ {instruments}]", data).params["tree1"])


def _gap(data: pd.DataFrame, others: pd.DataFrame) -> float:
    return _slope(data.dropna(), "y", "guess") - _slope(others, "y", "guess")


def _schooling(data: pd.DataFrame) -> list[float]:
    return [naive(_SCHOOL, data, "linear").params["educ"], labelled_only(_SCHOOL, data).params["educ"]]


def _riders(data: pd.DataFrame) -> list[float]:
    fit = forest_iv(_RIDERS, data, trees=30, bootstrap=0)
    assert fit.forest is not None
    return [fit.params["registered"], fit.forest.trees["slope"].median()]


def _saving(data: pd.DataFrame) -> list[float]:
    fit = prediction_powered(_SAVING, data, "linear")
    return [fit.params["p401k"], fit.bse["p401k"]]


EXERCISES: dict[str, list[Choice | Number]] = {
    "06-predictions-are-measurements": [
        Choice(
            "more_predictions",
            correct="b",
            feedback={
                "a": "The bias is set by how the prediction relates to the truth, and new rows leave that alone.",
                "b": "The interval shrinks around the same wrong number, so it holds the truth less often.",
                "c": "The naive interval knows nothing of prediction error. It shrinks as any OLS interval does.",
                "d": "The model is not retrained, so its errors are no larger than before.",
            },
        ),
        Number(
            "rescaled_slope",
            data=_one_guess,
            solve=lambda d: _slope(d, "y", "guess") / _slope(d, "x", "guess"),
            mistakes={
                "That is the naive slope. Divide it by gamma.": lambda d: _slope(d, "y", "guess"),
                "You multiplied by gamma. Divide.": lambda d: (
                    _slope(d, "y", "guess") * _slope(d, "x", "guess")
                ),
                "Gamma is the slope of x on guess, not of guess on x.": lambda d: (
                    _slope(d, "y", "guess") / _slope(d, "guess", "x")
                ),
                "Take the naive slope from all the rows, not from the labelled ones.": lambda d: (
                    _slope(d.dropna(), "y", "guess") / _slope(d, "x", "guess")
                ),
                "Take the variance of guess on the labelled rows too, like the covariance.": lambda d: (
                    d["y"].cov(d["guess"]) / d["x"].cov(d["guess"])
                ),
            },
        ),
        Number(
            "schooling_slopes",
            data=_few_labels("card", "educ", 500),
            solve=_schooling,
            mistakes={
                "The two are the wrong way round: naive comes first.": lambda d: _schooling(d)[::-1],
                "You dropped the unlabelled rows before the naive fit. Keep them.": lambda d: (
                    [_schooling(d)[1]] * 2
                ),
            },
        ),
    ],
    "07-forestiv": [
        Choice(
            "why_test_rows",
            correct="a",
            feedback={
                "a": "A tree nearly memorises its training rows, so its errors there are unlike those elsewhere.",
                "b": "There are usually more training rows than test rows.",
                "c": "The outcome is known on every row, and this step does not use it.",
                "d": "The split is random, so both parts have the same kinds of row.",
            },
        ),
        Number(
            "tree_iv",
            data=lambda seed: _guessed(seed).drop(columns="x"),
            solve=_tree_iv,
            mistakes={
                "That is OLS on tree1. Instrument it.": lambda d: _slope(d, "y", "tree1"),
                "That is OLS on the trees' mean, which still holds error.": lambda d: _slope(
                    d.assign(forest=d[["tree1", "tree2", "tree3"]].mean(axis=1)), "y", "forest"
                ),
                "Use both tree2 and tree3.": lambda d: _tree_iv(d, "tree2"),
            },
        ),
        Number(
            "rider_slopes",
            data=_few_labels("bikeshare", "registered", 600),
            solve=_riders,
            mistakes={
                "The two are the wrong way round: the estimate comes first.": lambda d: _riders(d)[::-1]
            },
        ),
    ],
    "08-which-correction": [
        Choice(
            "angry_reviews",
            correct="d",
            feedback={
                "a": "The naive fit is biased even when exclusion holds.",
                "b": "ForestIV needs exclusion, and the text reaches the votes by other paths.",
                "c": "SIMEX needs errors that are unrelated to the outcome, and sarcasm affects both.",
                "d": "It needs only that the labelled reviews were chosen at random.",
            },
        ),
        Number(
            "powered_slope",
            data=_one_guess,
            solve=lambda d: _slope(d, "y", "x") - _gap(d, d),
            mistakes={
                "That is the labelled-only slope, with no correction.": lambda d: _slope(d, "y", "x"),
                "You added the gap. Subtract it.": lambda d: _slope(d, "y", "x") + _gap(d, d),
                "Compare with all rows, not the unlabelled ones alone.": lambda d: (
                    _slope(d, "y", "x") - _gap(d, d[d["x"].isna()])
                ),
            },
        ),
        Number(
            "saving_gap",
            data=_few_labels("401ksubs", "p401k", 800),
            solve=_saving,
            mistakes={
                "That is labelled-only OLS, which ignores the other households.": lambda d: (
                    labelled_only(_SAVING, d).to_frame().loc["p401k", ["estimate", "std_error"]]
                ),
                "That is the naive fit.": lambda d: (
                    naive(_SAVING, d, "linear").to_frame().loc["p401k", ["estimate", "std_error"]]
                ),
            },
        ),
    ],
}
