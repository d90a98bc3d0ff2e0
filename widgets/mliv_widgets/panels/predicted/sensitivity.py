"""ForestIV as the rows, the noise and the forest change."""

import numpy as np
from matplotlib.axes import Axes

import mliv_nb as ml
from mliv_nb.predicted import PredictedFit
from mliv_nb.results.plots import BLUE, GREEN, GREY, ORANGE, RED
from mliv_widgets.controls import Slider
from mliv_widgets.jobs import Report
from mliv_widgets.panel import Panel

SAMPLES, TEST_ROWS = 20, 200
State = list[tuple[PredictedFit, float]]


class SensitivityPanel(Panel):
    """Every tree's fit in one sample, beside ForestIV against labelled-only OLS in all samples."""

    question = "When does ForestIV improve on the labelled rows alone?"
    controls = {
        "sample": Slider("Sample", range(1, SAMPLES + 1), 1),
        "unlabelled": Slider("Unlabelled rows", [100, 500, 1000, 3000, 6000], 6000, slow=True),
        "training": Slider("Training rows", [200, 500, 1000, 2000], 1000, slow=True),
        "noise": Slider("Noise in y", [0.5, 1, 2, 5], 2, slow=True),
        "trees": Slider("Trees", [25, 50, 100, 200], 50, slow=True),
    }
    waits = True

    def prepare(self, report: Report, unlabelled: int, training: int, noise: float, trees: int) -> State:
        fits, labelled = [], training + TEST_ROWS
        for seed in range(SAMPLES):
            report(seed / SAMPLES, "Fitting simulated samples")
            drawn = ml.simulate.bike(labelled + unlabelled, seed, labelled, noise=noise)
            fit = ml.forest_iv(drawn.formula, drawn.data, trees, TEST_ROWS / labelled, 0, progress=False)
            fits.append((fit, ml.labelled_only(drawn.formula, drawn.data).params["x"]))
        return fits

    def draw(self, axes: list[Axes], state: State, sample: int) -> str:
        (left, right), (fit, labelled) = axes, state[sample - 1]
        assert fit.forest is not None
        trees = fit.forest.trees
        kept = trees["status"] == "kept"
        for label, rows, colour, marker in [
            ("Kept", trees[kept], BLUE, "."),
            ("Failed", trees[~kept], GREY, "x"),
        ]:
            left.plot(rows["slope"], rows["hotelling"], marker, color=colour, markersize=5, label=label)
        left.axvline(labelled, color=ORANGE, label="Labelled only")
        left.axvline(fit.params["x"], color=GREEN, label="ForestIV")
        left.axvline(0.5, color="black", linestyle="--", linewidth=1)
        left.set(xlabel="Each tree's TSLS slope (dashes: the truth)", ylabel="Hotelling's statistic")
        left.legend(
            loc="lower left",
            bbox_to_anchor=(-0.1, 1),
            ncols=4,
            frameon=False,
            fontsize="small",
            columnspacing=1,
        )

        slopes = np.array([(alone, each.params["x"]) for each, alone in state])
        ends = [slopes.min(), slopes.max()]
        right.plot(ends, ends, color=GREY, linewidth=1)
        right.plot(*slopes.T, "o", color=BLUE, markersize=4)
        right.plot(*slopes[sample - 1], "o", color=RED, fillstyle="none", markersize=11)
        right.axhline(0.5, color="black", linestyle="--", linewidth=1)
        right.set(xlabel="Labelled-only slope, in each sample", ylabel="ForestIV slope")
        misses = np.abs(slopes - 0.5).mean(axis=0)
        return (
            f"In sample {sample}, {kept.sum()} of {len(trees)} trees are kept. Labelled-only OLS gives {labelled:.3f} "
            f"and ForestIV {fit.params['x']:.3f}. Over {SAMPLES} simulated samples they miss the true 0.5 by "
            f"{misses[0]:.3f} and {misses[1]:.3f} on average."
        )
