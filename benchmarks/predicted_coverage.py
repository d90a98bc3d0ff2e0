"""Bias and coverage of the corrections for a predicted covariate.

python -m benchmarks.predicted_coverage FOLDER
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mliv_nb as ml
from benchmarks.common import FIRST_SEED, STORE, save
from benchmarks.predicted_designs import ROWS, TEST_SHARE, command_line, design
from benchmarks.predicted_forest import DRAWS as FOREST_DRAWS
from benchmarks.predicted_forest import forest_study
from benchmarks.predicted_stress import CASES, awkward
from mliv_nb.predicted import PredictedFit
from mliv_nb.simulate.predicted import PredictedSample

DRAWS, BREACH_DRAWS, RIVAL_DRAWS, STRESS_DRAWS = 500, {"bike": 100, "bank": 30}, 40, 300
DIRECT = 0.3
GUESS = "y ~ w1 + w2 + [x ~ guess]"
SEEDS = f"from {FIRST_SEED:,}"
simulate = partial(ml.monte_carlo, seed=FIRST_SEED, n_jobs=1, store=STORE / "predicted_coverage")


def summary(error: pd.Series, std_error: pd.Series, covered: pd.Series) -> dict[str, Any]:
    return {
        "Bias": round(error.mean(), 4),
        "RMSE": round(np.sqrt((error**2).mean()), 4),
        "Error / spread": round(std_error.mean() / error.std(), 2),
        "Coverage": f"{covered.mean():.1%}",
        "Draws": len(error),
    }


def own(draws: pd.DataFrame) -> dict[str, Any]:
    return summary(draws["estimate"] - draws["truth"], draws["std_error"], draws["covered"])


def measured(draws: pd.DataFrame, name: str) -> dict[str, Any]:
    return summary(*(draws[f"{name} {part}"] for part in ("error", "std_error", "covered")))


def refit(
    name: str, estimator: Callable[..., PredictedFit], fit: PredictedFit, sample: Any
) -> dict[str, float]:
    """Another method on the same cross-fitted prediction, which is most of the cost of a draw."""
    other = estimator(GUESS, sample.data.assign(guess=fit.prediction), learner=None, progress=False)
    (low, high), truth = other.conf_int().loc["x"], sample.all_labels["x"]
    found = {"error": other.params["x"] - truth, "std_error": other.bse["x"], "covered": low <= truth <= high}
    return {f"{name} {part}": value for part, value in found.items()}


def exclusion_test(fit: PredictedFit, sample: Any = None) -> dict[str, float]:
    return {"rejects": fit.exclusion_pvalue < 0.05, "switches": fit.method == "Prediction-powered"}


def with_and_without_breach(breach: Any, fit: PredictedFit, sample: PredictedSample) -> dict[str, float]:
    """The outcome plays no part in the prediction, so one prediction serves with a direct effect too."""
    feature, mean, spread, all_labels = breach
    y = sample.data["y"] + DIRECT * (sample.data[feature] - mean) / spread
    breached = replace(sample, data=sample.data.assign(y=y), all_labels=pd.Series({"x": all_labels}))
    powered = ml.prediction_powered
    return (
        exclusion_test(fit) | refit("powered", powered, fit, sample) | refit("breach", powered, fit, breached)
    )


def against_all_labels(simulator: Callable[..., PredictedSample], n: int, seed: int) -> PredictedSample:
    sample = simulator(n=n, seed=seed)
    return replace(sample, truth=sample.all_labels)


def corrections(folder: Path) -> None:
    rows, tests = [], []
    for name, feature in [("bike", "temp"), ("bank", "duration")]:
        breached = design(folder, name, direct=DIRECT)
        whole = breached()
        column = whole.data[feature]
        measure = partial(
            with_and_without_breach, (feature, column.mean(), column.std(), whole.all_labels["x"])
        )
        study = partial(simulate, estimators={"calibrated": ml.calibrated}, n=ROWS[name])
        valid = study(design(folder, name), draws=DRAWS, measure=measure).draws
        invalid = study(
            partial(against_all_labels, breached), draws=BREACH_DRAWS[name], measure=exclusion_test
        ).draws
        direct = f"{name}, {feature} in y"
        rows += [
            {"Design": name, "Method": "calibrated", **own(valid)},
            {"Design": name, "Method": "prediction_powered", **measured(valid, "powered")},
            {"Design": direct, "Method": "calibrated", **own(invalid)},
            {"Design": direct, "Method": "prediction_powered", **measured(valid, "breach")},
        ]
        for label, draws in [(name, valid), (direct, invalid)]:
            rates = {"Rejects at 5%": draws["rejects"].mean(), "Switches, at 1%": draws["switches"].mean()}
            tests.append(
                {"Design": label, **{key: f"{rate:.1%}" for key, rate in rates.items()}, "Draws": len(draws)}
            )
    save("predicted_corrections", pd.DataFrame(rows), SEEDS)
    save("predicted_exclusion_test", pd.DataFrame(tests), SEEDS)


def forest(folder: Path) -> None:
    rows, precision = [], []
    for name in ROWS:
        draws = forest_study(folder, name).draws
        error, own_error = draws["estimate"] - draws["truth"], draws["own_error"].fillna(draws["std_error"])
        textbook = summary(error, own_error, error.abs() < 1.96 * own_error)
        rows += [
            {"Design": name, "Interval": "Bootstrap (the default)", **own(draws)},
            {"Design": name, "Interval": "The chosen tree's own (never shown)", **textbook},
        ]
        # Draws without a bootstrap are cheap, and sharpen the estimate of the spread.
        more = forest_study(folder, name, bootstrap=0, skip=FOREST_DRAWS).draws
        pooled = pd.concat([error, more["estimate"] - more["truth"]])
        precision.append(
            {
                "Design": name,
                "Bias": round(pooled.mean(), 4),
                "RMSE": round(np.sqrt((pooled**2).mean()), 4),
                "Bootstrap error / spread": round(draws["std_error"].mean() / pooled.std(), 2),
                "Draws": len(pooled),
            }
        )
    save("predicted_forest_coverage", pd.DataFrame(rows), SEEDS)
    save("predicted_forest_precision", pd.DataFrame(precision), SEEDS)


def the_rivals(fit: PredictedFit, sample: PredictedSample) -> dict[str, float]:
    found = [
        refit(name, getattr(ml, name), fit, sample) for name in ("simex", "moment_corrected", "latent_iv")
    ]
    return {key: value for each in found for key, value in each.items()}


def rivals(folder: Path) -> None:
    rows = []
    for name in ROWS:
        study = partial(simulate, design(folder, name), n=ROWS[name], draws=RIVAL_DRAWS)
        naive = study({"naive": ml.naive}, measure=the_rivals).draws
        ensemble = partial(ml.ensemble_iv, test_share=TEST_SHARE[name])
        others = study({"labelled_only": ml.labelled_only, "ensemble_iv": ensemble}).draws
        found = {
            method: own(draws) for method, draws in pd.concat([others, naive]).groupby("method", sort=False)
        }
        found |= {method: measured(naive, method) for method in ("simex", "moment_corrected", "latent_iv")}
        rows += [{"Design": name, "Method": method, **numbers} for method, numbers in found.items()]
    save("predicted_rivals", pd.DataFrame(rows), SEEDS)


def stress(folder: Path) -> None:
    methods = {
        "calibrated": partial(ml.calibrated, learner="linear"),
        "prediction_powered": partial(ml.prediction_powered, learner="linear"),
        "ensemble_iv": partial(ml.ensemble_iv, trees=20),
    }
    rows = []
    for place, (case, options) in enumerate(CASES.items()):
        seed = FIRST_SEED + place * STRESS_DRAWS  # so that the cases do not share their luck
        study = simulate(
            partial(awkward, **options), methods, 2000, STRESS_DRAWS, seed=seed, measure=exclusion_test
        )
        found = study.to_frame()
        rates = {method: found.at[(method, "x"), "coverage"] for method in methods}
        rates["calibrated, for w"] = found.at[("calibrated", "w"), "coverage"]
        rates["Test rejects"] = found.at[("calibrated", "x"), "rejects"]
        rows.append(
            {
                "Case": case,
                **{key: f"{rate:.1%}" for key, rate in rates.items()},
                "Draws": found["draws"].min(),
            }
        )
    save("predicted_stress", pd.DataFrame(rows), SEEDS)


PARTS = {"corrections": corrections, "forest": forest, "rivals": rivals, "stress": stress}

if __name__ == "__main__":
    data_folder, parts = command_line(__doc__, PARTS)
    for part in parts:
        PARTS[part](data_folder)
