"""How errors in the two learned functions reach the plug-in and the corrected estimate."""

from functools import cache

import pandas as pd
from matplotlib.axes import Axes

import mliv_nb as ml
from mliv_nb.results.plots import BLUE, ORANGE, draw_distributions
from mliv_widgets.controls import Slider, steps
from mliv_widgets.panel import Panel

_ERRORS = steps(0, 1, 0.1)
_COLOURS = {"Plug-in": BLUE, "Corrected": ORANGE}


@cache
def _draws(outcome_error: float, propensity_error: float) -> pd.DataFrame:
    return ml.simulate.aipw_draws(outcome_error, propensity_error)


class PlugInPanel(Panel):
    """Sampling distributions, beside the bias at every error in the learned parameters."""

    question = "Which errors does the correction forgive?"
    controls = {
        "outcome_error": Slider("Error in a(x) and b(x)", _ERRORS, 0.5),
        "propensity_error": Slider("Error in the propensity", _ERRORS, 0.0),
    }

    def draw(self, axes: list[Axes], state: None, outcome_error: float, propensity_error: float) -> str:
        histogram, curve = axes
        draws = _draws(outcome_error, propensity_error)
        draw_distributions(histogram, {name: draws[name].to_numpy() for name in _COLOURS}, 1.0, (0.6, 2.0))
        ends = [_draws(error, propensity_error) for error in (0, 1)]  # both biases are straight lines
        bias = {name: draws[name].mean() - 1 for name in _COLOURS}
        for name, colour in _COLOURS.items():
            curve.plot([0, 1], [end[name].mean() - 1 for end in ends], color=colour, label=name)
            curve.plot(outcome_error, bias[name], "o", color=colour)
        curve.set(xlabel="Error in a(x) and b(x)", ylabel="Bias", ylim=(-0.05, 0.7))
        curve.legend(loc="upper left", frameon=False, fontsize="small")
        return (
            f"Over {len(draws)} simulated samples the bias is {bias['Plug-in']:z.2f} for the plug-in and "
            f"{bias['Corrected']:z.2f} for the corrected estimate, whose 95% interval holds the truth in "
            f"{draws['covers'].mean():.0%} of them."
        )
