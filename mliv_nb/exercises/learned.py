"""Exercises on machine-learned instruments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mliv_nb.exercises.kinds import Choice, Number, own_rows
from mliv_nb.learned import effect_weights, mlss
from mliv_nb.linear import ols, tsls
from mliv_nb.simulate.learned import curved_response, judge_panels, many_judges, unequal_effects

_MROZ = "lwage ~ [educ ~ motheduc + fatheduc + huseduc]"
_PANELS = "sentence ~ severity + [reversal ~ prosecutors + experience + age_gap]"
_SAVINGS = "nettfa ~ inc + age + [p401k ~ e401k]"
_HOURS = "hours ~ age + agefstm + [morekids ~ samesex + multi2nd]"
_fit = partial(mlss, progress=False)


def _judges(seed: int) -> pd.DataFrame:
    return many_judges(600, 0.5, 30, seed).data.assign(fold=lambda data: data.groupby("judge").cumcount() % 2)


def _unseen_means(data: pd.DataFrame) -> pd.Series:
    means = data.groupby(["judge", "fold"])["d"].mean()
    return pd.Series(means.loc[list(zip(data["judge"], 1 - data["fold"], strict=True))].to_numpy())


def _ratio(data: pd.DataFrame, b: pd.Series, x: pd.Series | None = None) -> float:
    return float(b.cov(data["y"]) / b.cov(data["d"] if x is None else x))


def _panel_set(**options: Any) -> Callable[[pd.DataFrame], Any]:
    method = options.pop("method", "forward")
    return lambda data: _fit(_PANELS, data, **options).anderson_rubin(method=method).hull


def _weight(data: pd.DataFrame, instrument: str) -> float:
    return float(effect_weights(data[instrument], data["propensity"], np.array([0.7]))[0])


def _mroz_column(column: str, learner: str = "cubic") -> Callable[[pd.DataFrame], float]:
    return lambda data: _fit(_MROZ, data, learner).first_stage.at["educ", column]


def _in_sample_r2(data: pd.DataFrame) -> float:
    powers = " + ".join(f"I({name}**{k})" for name in ("motheduc", "fatheduc", "huseduc") for k in (1, 2, 3))
    return tsls(f"lwage ~ [educ ~ {powers}]", data).first_stage.at["educ", "partial_r2"]


def _error_ratio(data: pd.DataFrame) -> float:
    return _fit(_HOURS, data).bse["morekids"] / tsls(_HOURS, data).bse["morekids"]


EXERCISES: dict[str, list[Choice | Number]] = {
    "03-first-stage-prediction": [
        Choice(
            "pick_a_learner",
            correct="b",
            feedback={
                "a": "A learner that memorises its rows fits them perfectly, and may predict nothing new.",
                "b": "It sets the precision, and it makes no use of the outcome.",
                "c": "Choosing by the outcome is a search for significance, and the interval would not allow for it.",
                "d": "OLS is confounded. Nearness to it is what an overfitted instrument would give.",
            },
        ),
        Number(
            "split_estimate",
            data=_judges,
            solve=lambda data: _ratio(data, _unseen_means(data)),
            mistakes={
                "Each case's own treatment is in its judge's mean. Use the other fold only.": lambda data: (
                    _ratio(data, data.groupby("judge")["d"].transform("mean"))
                ),
                "Those means come from the case's own fold. Use the other one.": lambda data: _ratio(
                    data, data.groupby(["judge", "fold"])["d"].transform("mean")
                ),
                "That regresses y on b. Divide by the covariance of b with d.": lambda data: _ratio(
                    data, _unseen_means(data), _unseen_means(data)
                ),
            },
        ),
        Number(
            "mroz_r2",
            data=own_rows("mroz"),
            solve=_mroz_column("r2"),
            mistakes={
                "That is the linear first stage's R2.": _mroz_column("linear_r2"),
                "That is the F. The column is called r2.": _mroz_column("f_stat"),
                "That is the default learner. Pass learner='cubic'.": _mroz_column("r2", "auto"),
                "That R2 is measured on the rows that trained the fit, which flatters it.": _in_sample_r2,
            },
        ),
    ],
    "04-three-ways-to-get-it-wrong": [
        Choice(
            "suspicious_strength",
            correct="d",
            feedback={
                "a": "Splitting stops a row's own error leaking in. A curve in age is the same in every fold.",
                "b": "F shows that the prediction moves with the treatment, not that it is unrelated to the error.",
                "c": "That test guards against weakness. It assumes that the instrument is valid.",
                "d": "The forest can rebuild the curve from age alone, and a straight line leaves it in the error.",
            },
        ),
        Number(
            "rescued_estimate",
            data=lambda seed: _judges(seed).assign(b=_unseen_means)[["y", "d", "b"]],
            solve=lambda data: [data["b"].cov(data["d"]) / data["b"].var(), _ratio(data, data["b"])],
            mistakes={
                "The second number is the plugged-in slope. Divide it by the first.": lambda data: (
                    data.cov().loc["b", ["d", "y"]] / data["b"].var()
                ),
                "The two numbers are in the wrong order.": lambda data: [
                    _ratio(data, data["b"]),
                    data["b"].cov(data["d"]) / data["b"].var(),
                ],
            },
        ),
        Number(
            "forward_hull",
            data=lambda seed: judge_panels(2000, 1.5, 200, seed).data,
            solve=_panel_set(cluster="panel"),
            mistakes={
                "Cases of one panel are in different folds. Pass cluster='panel'.": _panel_set(),
                "That is the Bonferroni set.": _panel_set(cluster="panel", method="bonferroni"),
                "That is the Wald interval. Call anderson_rubin().": lambda data: (
                    _fit(_PANELS, data, cluster="panel").conf_int(method="wald").loc["reversal"]
                ),
            },
        ),
        Number(
            "savings_effect",
            data=own_rows("401ksubs", share=0.5),
            solve=lambda data: _fit(_SAVINGS, data).params["p401k"],
            mistakes={
                "That is TSLS, which keeps income and age linear.": lambda data: tsls(_SAVINGS, data).params[
                    "p401k"
                ],
                "Those controls are linear, and eligibility depends on income.": lambda data: _fit(
                    _SAVINGS, data, controls="linear"
                ).params["p401k"],
                "That is OLS. Those who choose to take part may be keener savers.": lambda data: ols(
                    _SAVINGS, data
                ).params["p401k"],
            },
        ),
    ],
    "05-what-does-iv-estimate": [
        Choice(
            "two_estimates",
            correct="c",
            feedback={
                "a": "That would follow only if everyone had the same effect.",
                "b": "Precision is not correctness. Each may be a precise estimate of its own average.",
                "c": "Each instrument weights people by how much it moves them, and the two move different people.",
                "d": "Neither need equal the average over everyone, and the truth need not lie between them.",
            },
        ),
        Number(
            "reluctant_weight",
            data=lambda seed: unequal_effects(2000, bend=1.0, seed=seed).data[["z", "propensity"]],
            solve=lambda data: _weight(data, "z"),
            mistakes={
                "That is the weight with the propensity as instrument. Use z as b.": lambda data: _weight(
                    data, "propensity"
                ),
                "That is the numerator alone. Divide by the covariance of z and the propensity.": lambda data: (
                    data["z"].cov(data["propensity"] > 0.7)
                ),
            },
        ),
        Number(
            "response_bend",
            data=lambda seed: curved_response(2000, seed=seed).data,
            solve=lambda data: tsls("y ~ [d + I(d**2) ~ z + I(z**2)]", data).params.iloc[-1],
            mistakes={
                "That is OLS. The square is as confounded as d is.": lambda data: ols(
                    "y ~ d + I(d**2)", data
                ).params.iloc[-1],
                "That is the coefficient of d. Give that of its square.": lambda data: tsls(
                    "y ~ [d + I(d**2) ~ z + I(z**2)]", data
                ).params["d"],
            },
        ),
        Number(
            "error_ratio",
            data=own_rows("labsup", share=0.4),
            solve=_error_ratio,
            mistakes={
                "The ratio is upside down. Put MLSS on top.": lambda data: 1 / _error_ratio(data),
                "That is the ratio of the estimates. Use .bse.": lambda data: (
                    _fit(_HOURS, data).params["morekids"] / tsls(_HOURS, data).params["morekids"]
                ),
            },
        ),
    ],
}
