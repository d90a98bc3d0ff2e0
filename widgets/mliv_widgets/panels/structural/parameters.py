"""What a network learns of an economic model's parameters."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import mliv_nb as ml
from mliv_nb.results.plots import BLUE, GREY, ORANGE
from mliv_nb.simulate.structural import true_slope
from mliv_widgets.controls import Slider, steps
from mliv_widgets.jobs import Report
from mliv_widgets.panel import Panel

_PLACES = steps(-1, 1, 0.1)
_MATCH_RATES = steps(0.1, 2.0, 0.1)


class SlopePanel(Panel):
    """The learned slope beside the true one, along one covariate and for every row."""

    question = "How well does the network learn each person's slope?"
    controls = {
        "x2": Slider("Covariate x2", _PLACES, 0.0),
        "rows": Slider("Rows", [250, 500, 1000, 2000, 4000, 8000], 2000, slow=True),
    }
    waits = True

    def prepare(self, report: Report, rows: int) -> Any:
        sample = ml.simulate.confounded(rows)
        fit = ml.deep(sample.formula, sample.data, **sample.options, progress=report)
        grid = np.zeros((10, len(_PLACES) ** 2))
        grid[0], grid[2] = (part.ravel() for part in np.meshgrid(_PLACES, _PLACES))
        people = pd.DataFrame(grid.T).add_prefix("x")
        people["learned"], people["true_b"] = fit.theta(people)["t"], true_slope(grid)
        return people, sample.data.assign(learned=fit.theta()["t"])

    def draw(self, axes: list[Axes], state: Any, x2: float) -> str:
        (curve, cloud), (people, data) = axes, state
        line, near = people[people["x2"] == x2], data[(data["x2"] - x2).abs() < 0.1]
        curve.plot(line["x0"], line["true_b"], "k--", label="True")
        curve.plot(line["x0"], line["learned"], color=ORANGE, label="Learned")
        curve.set(xlabel="Covariate x0", ylabel="Slope b(x)", ylim=(-0.3, 2.3))
        curve.legend(loc="upper left", frameon=False, fontsize="small")
        cloud.plot(data["true_b"][:600], data["learned"][:600], ".", color=GREY, alpha=0.25, ms=3)
        cloud.plot(near["true_b"][:200], near["learned"][:200], ".", color=ORANGE, ms=4)
        cloud.plot([0, 2], [0, 2], "k--", linewidth=1)
        cloud.set(xlabel="True slope", ylabel="Learned slope", ylim=(-0.3, 2.3))
        return (
            f"From {len(data):,} simulated rows, a learned slope misses the true one by "
            f"{(data['learned'] - data['true_b']).abs().mean():.2f} on average. "
            f"The orange dots are people with x2 near {x2:g}."
        )


class MatchRatePanel(Panel):
    """A fractional model's curves beside the straight line of OLS, on 401(k) plans."""

    question = "What does a more generous match buy, and where does it stop paying?"
    controls = {"match_rate": Slider("Match rate", _MATCH_RATES, 0.5)}
    waits = True

    def prepare(self, report: Report) -> Any:
        plans = ml.datasets.load("401k").eval("share = prate / 100")
        covariates = "ltotemp + age + sole"
        options = {"model": "fractional", "target": "ame", "at": _MATCH_RATES, "progress": report}
        fit = ml.deep("share ~ mrate", plans, covariates, **options)
        curves = fit.target("mean", at=_MATCH_RATES).values().to_numpy()[:60]
        return curves, fit.to_frame(), ml.ols(f"share ~ mrate + {covariates}", plans).params["mrate"]

    def draw(self, axes: list[Axes], state: Any, match_rate: float) -> str:
        (levels, slopes), (curves, effects, straight) = axes, state
        here = effects.iloc[_MATCH_RATES.index(match_rate)]
        gap = np.full((len(curves), 1), np.nan)  # one broken line draws faster than sixty
        rates, shares = np.tile([*_MATCH_RATES, np.nan], len(curves)), np.hstack([curves, gap]).ravel()
        levels.plot(rates, shares, color=ORANGE, linewidth=0.5, alpha=0.6)
        levels.axvline(match_rate, color=GREY, linewidth=1)
        levels.set(xlabel="Match rate", ylabel="Share taking part, by plan", ylim=(0.5, 1.01))
        slopes.fill_between(_MATCH_RATES, effects["low"], effects["high"], color=ORANGE, alpha=0.25, lw=0)
        slopes.plot(_MATCH_RATES, effects["estimate"], color=ORANGE, label="Fractional model")
        slopes.plot(match_rate, here["estimate"], "o", color=ORANGE)
        slopes.axhline(straight, color=BLUE, label="OLS")
        slopes.set(xlabel="Match rate", ylabel="Mean marginal effect", ylim=(0, None))
        slopes.legend(frameon=False, fontsize="small")
        return (
            f"At a match rate of {match_rate:g}, ten cents more on the dollar goes with "
            f"{10 * here['estimate']:.2f} percentage points more participation (95% interval "
            f"{10 * here['low']:.2f} to {10 * here['high']:.2f}). OLS says {10 * straight:.2f} at every rate."
        )
