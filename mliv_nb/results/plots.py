"""The package's two pictures, intervals and sampling distributions, and its colours."""

from collections.abc import Mapping
from io import BytesIO

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#666666",
)
PALETTE = [BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY]


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook without pyplot, and so leaves pyplot's state alone."""

    alt = ""

    def __repr__(self) -> str:
        return self.alt or super().__repr__()

    def _repr_png_(self) -> tuple[bytes, dict[str, object]]:
        self.savefig(buffer := BytesIO(), format="png", dpi=144)
        return buffer.getvalue(), {"width": int(self.get_figwidth() * 96), "alt": self.alt}


def plain(text: object) -> str:
    """Text that matplotlib will not read as maths."""
    return str(text).replace("$", r"\$")


def plot_intervals(frame: pd.DataFrame, outcome: str, alpha: float, ax: Axes | None = None) -> Figure:
    """Draw rows of ``Comparison.to_frame``. Terms have their own units, so each gets its own axes."""
    if ax is not None:
        draw_intervals(ax, frame, alpha)
        return ax.get_figure(root=True)  # type: ignore[return-value]
    # An average within a group is named "term | group", and belongs on its term's scale.
    shared = np.array([term.partition(" | ")[0] for _, term in frame.index], dtype=object)
    scales = {term: frame[shared == term] for term in shared}
    height = 0.75 * len(scales) + 0.33 * len(frame) + 0.3
    figure = NotebookFigure(figsize=(6.5, height), layout="constrained")
    figure.alt = f"Estimates and intervals for {', '.join(scales)}, with {outcome} as the outcome"
    grid = figure.subplots(
        len(scales), squeeze=False, height_ratios=[len(rows) + 1 for rows in scales.values()]
    )
    for axes, rows in zip(grid[:, 0], scales.values(), strict=True):
        draw_intervals(axes, rows, alpha)
    return figure


def draw_intervals(ax: Axes, frame: pd.DataFrame, alpha: float = 0.05) -> None:
    numbers = frame[["estimate", "low", "high"]].to_numpy(dtype=float)
    finite = numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else np.zeros(1)
    margin = 0.12 * (np.ptp(finite) or abs(finite[0]) or 1)
    left, right = finite.min() - margin, finite.max() + margin
    terms, labels = frame.index.unique("term"), []
    for place, ((method, term), row) in enumerate(frame.iterrows()):
        robust = "Anderson-Rubin" in row["interval"]
        colour, ends = ORANGE if robust else BLUE, np.clip([row["low"], row["high"]], left, right)
        ax.plot(ends, [place, place], color=colour, linewidth=2)
        ax.plot(row["estimate"], place, "o", color=colour)
        for end, edge, arrow in zip([row["low"], row["high"]], ends, "<>", strict=True):
            if np.isinf(end):
                ax.plot(edge, place, arrow, color=colour, clip_on=False)
        mark = "" if not robust else " (AR, empty)" if np.isnan(row["low"]) else " (AR)"
        labels.append(plain(f"{method}: {term}" if len(terms) > 1 else method) + mark)
    if left < 0 < right:
        ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_yticks(range(len(frame)), labels)
    ax.locator_params(axis="x", nbins=6)
    what = plain(terms[0]) if len(terms) == 1 else "Estimate"
    ax.set(
        xlim=(left, right),
        ylim=(len(frame) - 0.5, -0.5),
        xlabel=f"{what}, with {100 * (1 - alpha):g}% interval",
    )


def draw_distributions(
    ax: Axes, estimates: Mapping[str, np.ndarray], truth: float, limits: tuple[float, float] | None = None
) -> None:
    """A histogram for each method. Estimates beyond the limits pile up in the end bins."""
    if limits is None:
        low, high = np.nanquantile(np.concatenate(list(estimates.values())), [0.02, 0.98])
        low, high = min(low, truth), max(high, truth)
        limits = low - 0.15 * (high - low) - 1e-12, high + 0.15 * (high - low) + 1e-12
    edges = np.linspace(*limits, 41)
    for place, (name, values) in enumerate(estimates.items()):
        shares = np.histogram(np.clip(values, *limits), edges)[0] / len(values)
        colour = PALETTE[place % len(PALETTE)]
        ax.fill_between(
            edges, np.append(shares, 0), step="post", color=colour, alpha=0.55, lw=0, label=plain(name)
        )
    ax.axvline(truth, color="black", linestyle="--", linewidth=1, label="Truth")
    ax.set(xlim=limits, xlabel="Estimate", ylabel="Share of samples")
    ax.set_ylim(bottom=0)
    ax.legend(loc="upper right", frameon=False, fontsize="small")
