"""The front page's picture: three estimators' intervals in the same simulated samples."""

import numpy as np
from matplotlib.figure import Figure

import mliv_nb as ml
from mliv_nb.results.plots import BLUE, RED

_ESTIMATORS = {"Regression": ml.ols, "Linear instruments": ml.tsls, "Learned instruments": ml.mlss}
_LIMITS = 0.4, 1.6


def draw_front_picture() -> Figure:
    draws = ml.monte_carlo(ml.simulate.xor, _ESTIMATORS, n=3000, draws=40, seed=10_000, progress=False).draws
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    for ax, (name, own) in zip(figure.subplots(1, 3), draws.groupby("method", sort=False), strict=True):
        ends = np.clip(own[["low", "high"]].to_numpy(), *_LIMITS)
        ax.hlines(range(len(own)), *ends.T, colors=np.where(own["covered"], BLUE, RED), linewidth=2)
        ax.axvline(1, color="black", linestyle="--", linewidth=1)
        ax.set(xlim=_LIMITS, yticks=[], xticks=[0.5, 1, 1.5], xlabel="Estimated effect")
        ax.set_title(f"{name}\n{own['covered'].sum()} of {len(own)} hold the truth", fontsize="medium")
        ax.spines[["top", "left", "right"]].set_visible(False)
    figure.supylabel("Simulated samples", fontsize="medium")
    return figure
