"""Exercises on deep structural models."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from mliv_nb.exercises.kinds import Choice, Number, own_rows
from mliv_nb.linear import ols
from mliv_nb.simulate.structural import confounded, lender, repaid

_RATES = np.linspace(2, 20, 1801)[:, None]


def _deep(*arguments: Any, **options: Any) -> Any:
    from mliv_nb.structural import deep  # so that the other lessons' checks never load torch

    return deep(*arguments, **options, progress=False)


def _people(seed: int, model: str = "linear") -> pd.DataFrame:
    """Outcomes, with parameters shrunk as a learner would shrink them."""
    data = confounded(300, model, seed=seed).data
    return data[["y", "t"]].assign(a=0.8 * data["true_a"], b=0.3 + 0.8 * data["true_b"])


def _trial(seed: int) -> pd.DataFrame:
    data, rng = confounded(300, seed=seed).data, np.random.default_rng([seed, 1])
    e = expit(data["true_mean_t"])
    t = rng.binomial(1, e)
    y = data["true_a"] + data["true_b"] * t + rng.normal(size=300)
    return pd.DataFrame({"y": y, "t": t, "a": 0.5 * data["true_a"], "b": 0.3 + data["true_b"], "e": e})


def _borrowers(seed: int) -> pd.DataFrame:
    return lender(50, seed=seed).data[["true_a", "true_b"]].set_axis(["a", "b"], axis=1)


def _best_rate(data: pd.DataFrame, repays: Any) -> float:
    profit = _RATES * expit(data["a"].to_numpy() + data["b"].to_numpy() * _RATES) * repays
    return float(_RATES[profit.argmax(axis=0)].mean())


def _savers(data: pd.DataFrame) -> Any:
    return _deep("nettfa ~ e401k", data, "inc + age")


def _collectors(data: pd.DataFrame, formula: str, **options: Any) -> Any:
    return _deep(formula, data, "age + distvct", randomized=True, cluster="villnum", **options)


def _take_up(data: pd.DataFrame, paid: int) -> Any:
    at = {"any": paid, "tinc": 0.5}
    return _collectors(data, "got ~ any + tinc", model="logit", target="mean", at=at)


def _apples(data: pd.DataFrame, target: str) -> float:
    fit = _deep(
        "ecolbs ~ ecoprc + regprc", data, "faminc + educ", model="tobit", target=target, randomized=True
    )
    return float(fit.params["ecoprc"])


EXERCISES: dict[str, list[Choice | Number]] = {
    "09-network-inside-a-model": [
        Choice(
            "network_inputs",
            correct="b",
            feedback={
                "a": "The treatment does enter, in the model's last step, where it multiplies b(x).",
                "b": "A network that saw t could put its whole effect into a, and then b would mean nothing.",
                "c": "One more input costs next to no time. The reason is what the outputs would mean.",
                "d": "Keeping t out of the network removes no confounder. Only covariates can do that.",
            },
        ),
        Number(
            "model_loss",
            data=_people,
            solve=lambda data: data.eval("(y - a - b * t) ** 2").mean(),
            mistakes={
                "The slope must multiply t.": lambda data: data.eval("(y - a - b) ** 2").mean(),
                "That uses one slope for everyone. Use each row's own b.": lambda data: (
                    (data["y"] - data["a"] - data["b"].mean() * data["t"]) ** 2
                ).mean(),
                "That is the sum. Take the mean.": lambda data: data.eval("(y - a - b * t) ** 2").sum(),
            },
        ),
        Number(
            "rich_saver",
            data=own_rows("401ksubs", share=0.25),
            solve=lambda data: _savers(data).theta(pd.DataFrame({"inc": [80], "age": [50]}))["e401k"],
            mistakes={
                "That is the mean effect over everyone. Ask theta() about this one household.": lambda data: (
                    _savers(data).params["e401k"]
                ),
                "That is the OLS slope, which is the same for everyone.": lambda data: ols(
                    "nettfa ~ e401k + inc + age", data
                ).params["e401k"],
            },
        ),
    ],
    "10-why-the-plug-in-fails": [
        Choice(
            "what_is_forgiven",
            correct="c",
            feedback={
                "a": "That is the plug-in's bias. The correction has to be wrong as well.",
                "b": "The bias is a product of the two errors, not their sum.",
                "c": "The bias is the product of the two errors, and one of them is zero.",
                "d": "Poor parameters leave larger residuals, so the interval is wider than it need be.",
            },
        ),
        Number(
            "aipw_estimate",
            data=_trial,
            solve=lambda data: data.eval("b + (t / e - (1 - t) / (1 - e)) * (y - a - b * t)").mean(),
            mistakes={
                "That is the plug-in. Add the weighted residuals.": lambda data: data["b"].mean(),
                "The untreated rows' residuals enter with a minus sign.": lambda data: data.eval(
                    "b + (t / e + (1 - t) / (1 - e)) * (y - a - b * t)"
                ).mean(),
                "The residual of a treated row must take off b too.": lambda data: data.eval(
                    "b + (t / e - (1 - t) / (1 - e)) * (y - a)"
                ).mean(),
            },
        ),
        Number(
            "honest_error",
            data=own_rows("thornton_hiv"),
            solve=lambda data: _collectors(data, "got ~ any").bse["any"],
            mistakes={
                "That is the plug-in's error, which treats the learned slopes as known.": lambda data: (
                    _collectors(data, "got ~ any").plug_in.bse["any"]
                ),
                "That error ignores the villages. Pass cluster=.": lambda data: _deep(
                    "got ~ any", data, "age + distvct", randomized=True
                ).bse["any"],
            },
        ),
    ],
    "11-from-estimates-to-decisions": [
        Choice(
            "all_at_the_bound",
            correct="d",
            feedback={
                "a": "The bound is where we stopped looking. It says nothing of where the peak is.",
                "b": "No one was offered those rates, so only the logit's shape would speak for them.",
                "c": "Their slopes may differ a great deal. Each one's peak lies beyond the bound.",
                "d": "Profit still rises at the highest rate tried, and only new offers can show where it turns.",
            },
        ),
        Number(
            "mean_best_rate",
            data=_borrowers,
            solve=lambda data: _best_rate(data, repaid(_RATES)),
            mistakes={
                "That leaves out default.": lambda data: _best_rate(data, 1),
                "That is the best rate of the mean borrower. Find each one's first.": lambda data: _best_rate(
                    data.mean().to_frame().T, repaid(_RATES)
                ),
            },
            tolerance=3e-3,
        ),
        Number(
            "small_payment",
            data=own_rows("thornton_hiv"),
            solve=lambda data: _take_up(data, paid=1).params["mean"],
            mistakes={
                "Whoever is paid something has any = 1.": lambda data: _take_up(data, paid=0).params["mean"],
                "That is the take-up over all the offers made.": lambda data: data["got"].mean(),
            },
        ),
    ],
    "12-one-recipe-many-models": [
        Choice(
            "unidentified_loss",
            correct="a",
            feedback={
                "a": "Only the sum of the two slopes changes the loss, so its Hessian has no inverse.",
                "b": "This is the linear model, with the slope kept positive.",
                "c": "This is the Poisson model. Counts pin down both parameters.",
            },
        ),
        Number(
            "logit_effect",
            data=lambda seed: _people(seed, "logit")[["a", "b"]],
            solve=lambda data: (data["b"] * (p := expit(data["a"] + data["b"])) * (1 - p)).mean(),
            mistakes={
                "That is the mean coefficient, in log odds.": lambda data: data["b"].mean(),
                "That is the effect at t = 0.": lambda data: (
                    data["b"] * (p := expit(data["a"])) * (1 - p)
                ).mean(),
                "That is the effect at the mean parameters. Average the rows' own effects.": lambda data: (
                    data["b"].mean() * (p := expit((data["a"] + data["b"]).mean())) * (1 - p)
                ),
            },
        ),
        Number(
            "pounds_lost",
            data=own_rows("apple", share=0.9),
            solve=lambda data: _apples(data, "observed"),
            mistakes={
                "That is the latent effect, on desired purchases.": lambda data: _apples(data, "latent")
            },
        ),
    ],
}
