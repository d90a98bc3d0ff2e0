"""What plugging in a prediction does, as the unlabelled rows and the forest grow."""

import pandas as pd
from matplotlib.axes import Axes

import mliv_nb as ml
from mliv_nb.results.plots import BLUE, GREY, ORANGE, draw_distributions
from mliv_nb.simulate.predicted import PLUG_IN_ROWS, PLUG_IN_TREES
from mliv_widgets.controls import Slider, Switch
from mliv_widgets.jobs import Report
from mliv_widgets.panel import Panel

State = tuple[pd.DataFrame, pd.DataFrame]


class PlugInPanel(Panel):
    """The truth against its prediction, beside the sampling distribution of the naive slope."""

    question = "Do more predictions remove the bias?"
    controls = {
        "rows": Slider("Unlabelled rows", PLUG_IN_ROWS, 1000),
        "trees": Slider("Trees", PLUG_IN_TREES, 100),
        "labelled": Slider("Training rows", [200, 500, 1000, 2000], 1000, slow=True),
        "binary": Switch("Binary label: a busy hour", slow=True),
    }

    def prepare(self, report: Report, labelled: int, binary: bool) -> State:
        return ml.simulate.plug_in_draws(labelled, binary)

    def draw(self, axes: list[Axes], state: State, rows: int, trees: int) -> str:
        (scatter, histogram), (predictions, slopes) = axes, state
        guess, x, draws = predictions[trees], predictions["x"], slopes.loc[(trees, rows)]
        binary = x.nunique() == 2
        means = predictions[[trees, "x"]].groupby(guess.round()).mean()
        if not binary:
            scatter.plot(guess[:600], x[:600], ".", color=BLUE, alpha=0.25, markersize=4)
        scatter.plot([0, x.max()], [0, x.max()], "--", color=GREY, linewidth=1, label="No error")
        scatter.plot(means[trees], means["x"], "o-", color=ORANGE, label="Mean of the true x")
        scatter.set(xlabel="Predicted class" if binary else "Prediction", ylabel="True x")
        scatter.legend(loc="upper left", frameon=False, fontsize="small")
        draw_distributions(
            histogram, {"Naive": draws["slope"].to_numpy()}, 0.5, (0, 1) if binary else (0.2, 0.9)
        )
        return (
            f"With {rows:,} unlabelled rows and {trees} tree{'s' * (trees > 1)}, the naive slope averages "
            f"{draws['slope'].mean():.2f} in {len(draws)} simulated samples. The truth is 0.5, and "
            f"{draws['covered'].mean():.0%} of the 95% intervals hold it."
        )
