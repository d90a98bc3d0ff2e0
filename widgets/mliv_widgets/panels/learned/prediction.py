"""The first stage as a prediction: what a learner sees, and what its accuracy buys."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

import mliv_nb as ml
from mliv_nb import learners
from mliv_nb.results.plots import GREY, RED, draw_distributions
from mliv_nb.results.sets import interval_text
from mliv_nb.simulate.learned import xor, xor_propensity
from mliv_nb.simulate.learned_draws import ROWS, blurred_oracle_draws
from mliv_widgets.controls import Menu, Slider, steps
from mliv_widgets.jobs import Report
from mliv_widgets.panel import Panel

_SLICES = steps(-2.0, 2.0, 0.2)
_AXIS = np.linspace(-2, 2, 36)
_SIGNALS = [0.02, 0.05, *steps(0.1, 1.0, 0.1)]


class SurfacePanel(Panel):
    """A slice through the true chance of treatment in ``xor``, beside the same slice as learned."""

    question = "What does each learner make of the first stage?"
    controls = {
        "z2": Slider("Slice at z2", _SLICES, 0.8),
        "learner": Menu("Learner", learners.NAMES, "auto", slow=True),
        "rows": Slider("Rows", [500, 1000, 3000, 10_000, 20_000], 3000, slow=True),
    }
    margins = {"wspace": 0.1}

    def prepare(self, report: Report, learner: str, rows: int) -> tuple[np.ndarray, str]:
        sample = xor(rows)
        fit = ml.mlss(sample.formula, sample.data, learner, progress=report)
        z2, z1, z0 = np.meshgrid(_SLICES, _AXIS, _AXIS, indexing="ij")
        points = np.vstack([sample.data[["z0", "z1", "z2"]], np.column_stack([z0.flat, z1.flat, z2.flat])])
        is_data, d = np.arange(len(points)) < rows, np.append(sample.data["d"], np.zeros(z0.size))
        surface = learners.prepare(learner, points)(is_data)(d, ~is_data).reshape(z0.shape)
        return surface, (
            f"From {rows:,} simulated rows, {learner!r} has an out-of-sample R2 of "
            f"{fit.first_stage.at['d', 'r2']:.1%}. The 95% interval for the effect, which is 1, is "
            f"{interval_text(*fit.conf_int().loc['d'])}."
        )

    def draw(self, axes: list[Axes], state: tuple[np.ndarray, str], z2: float) -> str:
        surface, summary = state
        truth = xor_propensity(_AXIS[None, :], _AXIS[:, None], z2)
        style: dict[str, Any] = {"extent": (-2, 2, -2, 2), "origin": "lower", "vmin": 0, "vmax": 1}
        for ax, title, values in zip(
            axes, ["Truth", "Learned"], [truth, surface[_SLICES.index(z2)]], strict=True
        ):
            ax.imshow(values, cmap="cividis", **style)
            ax.set(title=f"{title}: from {values.min():.2f} to {values.max():.2f}", xlabel="z0", ylabel="z1")
        return f"The chance of treatment where z2 is {z2:g}, from 0 (dark blue) to 1 (yellow). {summary}"


class PrecisionPanel(Panel):
    """The spread of IV estimates as the instrument goes from mostly noise to the true first stage."""

    question = "How does a better prediction change the estimate?"
    controls = {"signal": Slider("Share of signal learned", _SIGNALS, 0.2)}

    def draw(self, axes: list[Axes], state: None, signal: float) -> str:
        histogram, curve = axes
        estimates, r2, predicted = blurred_oracle_draws(signal)
        draw_distributions(histogram, {"IV": estimates}, 1.0, (-0.25, 2.25))
        histogram.set_ylim(0, 0.35)
        line = np.array([blurred_oracle_draws(share)[1:] for share in np.geomspace(0.015, 1, 40)])
        # IV has heavy tails, so measure its spread by the range that holds a normal's middle 68%.
        spread = np.diff(np.quantile(estimates, [0.1587, 0.8413]))[0] / 2
        curve.plot(100 * line[:, 0], line[:, 1], color=GREY, label="Predicted from R2")
        curve.plot(100 * r2, spread, "o", color=RED, label="Seen")
        curve.set(
            xlabel="Out-of-sample R2 (%)", ylabel="Spread of the estimates", xlim=(0, 26), ylim=(0, 0.8)
        )
        curve.legend(frameon=False, fontsize="small")
        return (
            f"In {len(estimates)} simulated samples of {ROWS:,} rows, an instrument with an R2 of {r2:.1%} gives a "
            f"median estimate of {np.median(estimates):.2f} and a spread of {spread:.2f}. "
            f"The formula predicts {predicted:.2f}."
        )
