"""Split rows into folds without splitting a cluster."""

import numpy as np

from mliv_nb.errors import InputError, whole_number


def make_folds(n: int, folds: int, clusters: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """A fold number from 0 to ``folds - 1`` for each row, with about equally many rows or clusters in each."""
    whole_number("folds", folds, 2)
    units = np.arange(n) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    count = int(units.max(initial=-1)) + 1
    if count < folds:
        kind = "rows" if clusters is None else "clusters"
        raise InputError(f"{count} {kind} cannot fill {folds} folds. Use fewer folds or more {kind}.")
    return (rng.permutation(count) % folds)[units]
