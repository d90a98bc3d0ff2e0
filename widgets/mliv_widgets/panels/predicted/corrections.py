"""Every method on the same samples, with and without a direct effect of the features."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import mliv_nb as ml
from mliv_nb.results.plots import BLUE, GREEN, GREY, ORANGE, RED
from mliv_widgets.controls import Slider, Switch
from mliv_widgets.jobs import Report
from mliv_widgets.panel import Panel

SAMPLES, DIRECT_EFFECT = 8, 0.8
COLOURS = {  # baselines, methods that assume exclusion, and methods that do not
    **dict.fromkeys(["naive", "simex", "moment_corrected", "latent_iv"], GREY),
    **dict.fromkeys(["forest_iv", "ensemble_iv", "calibrated"], ORANGE),
    **dict.fromkeys(["prediction_powered", "labelled_only"], BLUE),
}


class CorrectionsPanel(Panel):
    """Each method's interval in one sample, beside its estimates in all of them."""

    question = "Which correction finds the slope, and at what price?"
    controls = {
        "sample": Slider("Sample", range(1, SAMPLES + 1), 1),
        "direct": Switch("Temperature also affects y"),
        "binary": Switch("Binary label: a busy hour", True, slow=True),
        "labelled": Slider("Labelled rows", [600, 1200, 2400], 1200, slow=True),
    }
    margins = {"left": 0.19, "wspace": 0.08}
    waits = True

    def prepare(self, report: Report, binary: bool, labelled: int) -> pd.DataFrame:
        rows = []
        for seed in range(SAMPLES):
            for direct in (False, True):
                report((seed + direct / 2) / SAMPLES, "Fitting nine methods")
                drawn = ml.simulate.bike(None, seed, labelled, binary, direct=DIRECT_EFFECT * direct)
                shared = {"sample": seed + 1, "direct": direct, "all_labels": drawn.all_labels["x"]}
                for name, fit in _fit_all(drawn.formula, drawn.data, binary).items():
                    rows.append({"name": name, "gave": fit.method, **shared, **fit.to_frame().loc["x"]})
        return pd.DataFrame(rows)

    def draw(self, axes: list[Axes], fits: pd.DataFrame, sample: int, direct: bool) -> str:
        fits = fits[fits["direct"] == direct].set_index(["sample", "name"])
        one, slopes = fits.loc[sample].loc[list(COLOURS)], fits["estimate"].unstack()[list(COLOURS)]
        places, colours, target = np.arange(len(COLOURS)), list(COLOURS.values()), one["all_labels"].iloc[0]
        axes[0].hlines(places, one["low"], one["high"], colours)
        axes[0].scatter(one["estimate"], places, 20, colours)
        axes[1].scatter(slopes.to_numpy().ravel(), np.tile(places, SAMPLES), 14, colours * SAMPLES, alpha=0.6)
        low, high = min(fits["low"].min(), 0.5), fits["high"].max()
        for ax, label in zip(
            axes, [f"Sample {sample}: 95% intervals", f"All {SAMPLES} samples"], strict=True
        ):
            ax.axvline(target, color=GREEN, linewidth=1.5, label="OLS on all true labels")
            ax.axvline(
                0.5, color=RED if direct else "black", linestyle="--", linewidth=1, label="True effect"
            )
            ax.set(xlabel=label, xlim=(low - 0.05, high + 0.05), ylim=(len(places) - 0.5, -0.5), yticks=[])
        axes[0].set_yticks(places, list(COLOURS))
        axes[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")

        switched = (fits.xs("calibrated", level="name")["gave"] == "Prediction-powered").sum()
        gave_up = [name for name in one.index[one["gave"] == "Labelled only"] if name != "labelled_only"]
        held = ((one["low"] <= target) & (target <= one["high"])).sum()
        return (
            f"The true effect is 0.5, and OLS on all true labels tends to {target:.2f}. In sample {sample}, {held} "
            f"of {len(one)} intervals hold that. calibrated switched to prediction_powered in {switched} of "
            f"{SAMPLES} samples."
            + (f" Here {', '.join(gave_up)} fell back on the labelled rows." if gave_up else "")
        )


def _fit_all(formula: str, data: pd.DataFrame, binary: bool) -> dict[str, Any]:
    """To be quick, the methods share one prediction, and the forests are small."""
    fits = {
        "labelled_only": ml.labelled_only(formula, data),
        "calibrated": ml.calibrated(formula, data, "lightgbm", progress=False),
        "forest_iv": ml.forest_iv(formula, data, trees=25, bootstrap=6, n_jobs=1, progress=False),
        "ensemble_iv": ml.ensemble_iv(formula, data, trees=25, progress=False),
    }
    guess = fits["calibrated"].prediction
    for name in (name for name in COLOURS if name not in fits):
        guessed = data.assign(guess=guess > 0.5 if binary and name == "naive" else guess)
        fits[name] = getattr(ml, name)("y ~ w1 + w2 + [x ~ guess]", guessed, None, progress=False)
    return fits
