"""The questions that the workbench can answer, each with its roles, methods and options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Relevant = Callable[[Mapping[str, Any]], bool]  # given the current choices


def _always(choices: Mapping[str, Any]) -> bool:
    return True


@dataclass(frozen=True)
class Option:
    """One argument of the estimators. A `menu` maps what is shown to what is passed, default first."""

    label: str
    help: str
    default: Any = None
    kind: Literal["menu", "whole", "number", "switch", "column", "columns"] = "menu"
    menu: Mapping[str, Any] = field(default_factory=dict)
    relevant: Relevant = _always
    argument: str | None = None  # where it differs from the option's key


@dataclass(frozen=True)
class Method:
    label: str
    help: str
    options: tuple[str, ...] = ()
    chosen: bool = False
    relevant: Relevant = _always


@dataclass(frozen=True)
class Question:
    label: str
    help: str
    roles: dict[str, tuple[str, str]]  # an argument of Roles -> its label and help
    required: tuple[str, ...]
    methods: dict[str, Method]  # by the name of the function in mliv_nb
    options: dict[str, Option]


def _whole(label: str, help: str, default: int) -> Option:
    return Option(label, help, default, "whole")


_OUTCOME = ("Outcome", "What you want to explain.")
_CLUSTER = Option("Cluster by", "Groups whose rows share shocks, such as villages.", kind="column")
_SEED = _whole("Seed", "Fixes the random splits. Do not shop for one.", 0)
_REPEATS = _whole("Repeats", "More splits give a steadier answer, and take longer.", 1)
_LEARNERS = {
    "Automatic": "auto",
    "Splines": "spline",
    "Boosted trees": "lightgbm",
    "Random forest": "forest",
    "Neural network": "network",
    "Lasso": "lasso",
    "Linear": "linear",
    "Quadratic": "quadratic",
    "Quadratic with interactions": "interactions",
    "Cubic": "cubic",
    "Cells": "cells",
}
_LINEAR = ("cluster", "weights", "cov")
_LEARNED = ("cluster", "learner", "seed")

ENDOGENOUS = Question(
    "An endogenous treatment",
    "Something unobserved moves both the treatment and the outcome, and you have an instrument.",
    roles={
        "outcome": _OUTCOME,
        "treatments": ("Treatments", "Whose effect you want."),
        "instruments": ("Instruments", "They reach the outcome only by moving the treatment."),
        "controls": ("Controls", "To hold fixed. Never something that the treatment affects."),
    },
    required=("outcome", "treatments", "instruments"),
    methods={
        "ols": Method("OLS", "Ignores confounding.", _LINEAR, chosen=True),
        "tsls": Method("TSLS", "The standard IV estimate.", _LINEAR, chosen=True),
        "liml": Method("LIML", "For many instruments.", _LINEAR),
        "jive": Method("JIVE", "The same, by jackknife.", _LINEAR),
        "mlss": Method(
            "MLSS",
            "Learns a curved first stage.",
            (*_LEARNED, "weights", "control_shape", "efficient", "folds", "repeats"),
        ),
    },
    options={
        "cluster": _CLUSTER,
        "weights": Option("Weights", "Sampling weights, if it is a survey.", kind="column"),
        "cov": Option(
            "Errors",
            "For the linear methods. Classical assumes equal spread.",
            "robust",
            menu={"Robust": "robust", "Classical": "classical"},
            relevant=lambda choices: choices["cluster"] is None,
        ),
        "learner": Option("Learner", "How MLSS predicts the treatment.", "auto", menu=_LEARNERS),
        "control_shape": Option(
            "Controls enter",
            "Linearly is safe only if the outcome is linear in them.",
            "flexible",
            menu={"Flexibly": "flexible", "Linearly": "linear"},
            relevant=lambda choices: bool(choices["controls"]),
            argument="controls",
        ),
        "efficient": Option("Efficient", "Gives quiet rows more weight.", False, "switch"),
        "folds": _whole("Folds", "Each is predicted from the others.", 5),
        "repeats": _REPEATS,
        "seed": _SEED,
    },
)

PREDICTED = Question(
    "A predicted covariate",
    "One regressor is known on a random subset of rows, and a model has to predict it on the rest.",
    roles={
        "outcome": _OUTCOME,
        "treatments": ("Covariate", "The one column that is empty on the unlabelled rows."),
        "instruments": ("Features", "Its predictors, or one ready-made prediction."),
        "controls": ("Controls", "Other regressors, known on every row."),
    },
    required=("outcome", "treatments", "instruments"),
    methods={
        "labelled_only": Method("Labelled only", "Safe, but uses few rows.", ("cluster",), chosen=True),
        "prediction_powered": Method("Prediction-powered", "The safest correction.", _LEARNED, chosen=True),
        "calibrated": Method("Calibrated", "Precise; assumes exclusion.", _LEARNED, True),
        "forest_iv": Method(
            "ForestIV", "Trees instrument a tree. Slow.", ("cluster", "trees", "bootstrap", "seed")
        ),
        "ensemble_iv": Method("EnsembleIV", "Averages such fits over trees.", ("cluster", "trees", "seed")),
        "naive": Method("Naive", "Biased: trusts predictions.", _LEARNED),
        "simex": Method("SIMEX", "Biased: extrapolates to no error.", _LEARNED),
        "latent_iv": Method("LatentIV", "Biased: assumes two classes.", _LEARNED),
        "moment_corrected": Method("Moment correction", "Biased: assumes classical error.", _LEARNED),
    },
    options={
        "cluster": _CLUSTER,
        "learner": Option(
            "Learner",
            "Not for ForestIV or EnsembleIV, which grow trees.",
            "auto",
            menu=_LEARNERS | {"None: the feature is a prediction": None},
        ),
        "trees": _whole("Trees", "The size of the forest.", 100),
        "bootstrap": _whole("Resamples", "They give ForestIV its interval.", 25),
        "seed": _SEED,
    },
)


def _is_linear(choices: Mapping[str, Any]) -> bool:
    return choices["model"] == "linear" or bool(choices["instruments"])


def _no_instrument(choices: Mapping[str, Any]) -> bool:
    return not choices["instruments"]


VARYING = Question(
    "Effects that vary",
    "The effect differs between rows. Given the covariates, the treatment or its instrument is as good as random.",
    roles={
        "outcome": _OUTCOME,
        "treatments": ("Treatments", "Whose average effect you want."),
        "instruments": ("Instrument", "Optional: one, if the treatment is endogenous."),
        "controls": ("Covariates", "What the effect may vary with, and every confounder."),
    },
    required=("outcome", "treatments", "controls"),
    methods={
        "deep": Method(
            "Deep",
            "Learns each row's effect.",
            ("cluster", "model", "target", "at", "by", "randomized", "strata", "repeats", "seed"),
            chosen=True,
        ),
        "ols": Method("OLS", "One effect for all, as a baseline.", ("cluster",), relevant=_is_linear),
        "tsls": Method(
            "TSLS",
            "One IV effect for all.",
            ("cluster",),
            relevant=lambda choices: not _no_instrument(choices),
        ),
    },
    options={
        "cluster": _CLUSTER,
        "model": Option(
            "Model",
            "Match it to the outcome's range.",
            "linear",
            menu={
                "Linear": "linear",
                "Linear, one slope for all": "partially_linear",
                "Linear, varying spread": "gaussian",
                "Logit (0 or 1)": "logit",
                "Logit, one slope for all": "partially_linear_logit",
                "Probit (0 or 1)": "probit",
                "Poisson (counts)": "poisson",
                "Fractional (0 to 1)": "fractional",
                "Tobit (censored at 0)": "tobit",
                "Choice among options": "multinomial",
            },
            relevant=_no_instrument,
        ),
        "target": Option(
            "Report",
            "What to average over the rows.",
            "coef",
            menu={
                "Slope": "coef",
                "Marginal effect": "ame",
                "Effect of going from 0 to 1": "ate",
                "Elasticity": "elasticity",
            },
            relevant=_no_instrument,
        ),
        "at": Option(
            "At treatment",
            "Where to evaluate it. Empty means the mean.",
            kind="number",
            relevant=lambda choices: _no_instrument(choices) and choices["target"] in ("ame", "elasticity"),
        ),
        "by": Option("Report by", "A covariate: one row for each value, or quartile.", kind="column"),
        "randomized": Option(
            "Randomised", "The treatment, or instrument, was drawn by lot.", False, "switch"
        ),
        "strata": Option(
            "Within strata",
            "Groups within which the lots were drawn.",
            (),
            "columns",
            relevant=lambda choices: choices["randomized"],
            argument="randomized",
        ),
        "repeats": _REPEATS,
        "seed": _SEED,
    },
)

QUESTIONS = {"endogenous": ENDOGENOUS, "predicted": PREDICTED, "varying": VARYING}
