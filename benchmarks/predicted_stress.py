"""A simulated design with the awkward features that the paper's designs lack."""

from typing import Any

import numpy as np
import pandas as pd

from mliv_nb.simulate import Sample

CASES: dict[str, dict[str, Any]] = {
    "300 labels": {},
    "60 labels": {"labelled": 60},
    "Useless features": {"signal": 0},
    "Rare binary label": {"binary": True},
    "Skewed, unequal noise": {"skewed": True},
    "25 more controls": {"controls": 25},
    "40 clusters": {"clusters": 40},
    "Little outcome noise": {"noise": 0.2},
}


def awkward(
    n: int,
    seed: int,
    labelled: int = 300,
    signal: float = 1,
    binary: bool = False,
    skewed: bool = False,
    controls: int = 0,
    clusters: int = 0,
    noise: float = 1,
) -> Sample:
    """``y = 1 + x + w + u``. The control ``w`` moves with ``x`` and with the features."""
    rng = np.random.default_rng(seed)
    group = rng.integers(clusters or 1, size=n)

    def normal() -> np.ndarray:
        shared = rng.normal(size=clusters or 1)[group] * bool(clusters)
        return (rng.normal(size=n) + 0.5 * shared) / np.sqrt(1 + 0.25 * bool(clusters))

    data = pd.DataFrame({name: normal() for name in ["f1", "f2", "f3", *(f"c{j}" for j in range(controls))]})
    w = normal() + 0.5 * signal * data["f1"]
    x = signal * (data["f1"] + 0.7 * data["f2"] + 0.3 * data["f3"] ** 2) + 0.4 * w + normal()
    x = (x > 2.6).astype(float) if binary else x
    u = (rng.exponential(size=n) - 1) * (0.5 + 0.4 * abs(x)) if skewed else normal()
    data = data.assign(w=w, y=1 + x + w + noise * u, x=x.where(np.arange(n) < labelled), group=group)
    formula = "y ~ w" + "".join(f" + c{j}" for j in range(controls)) + " + [x ~ f1 + f2 + f3]"
    return Sample(data, formula, pd.Series({"x": 1.0, "w": 1.0}), {"cluster": "group"} if clusters else {})
