"""EnsembleIV (arXiv:2303.02820): make the other trees valid instruments, instead of looking for valid ones."""

from typing import Any

import numpy as np

from mliv_nb.errors import whole_number
from mliv_nb.inputs.formula import Roles
from mliv_nb.parallel import one_thread
from mliv_nb.predicted.estimate import Estimate, delta
from mliv_nb.predicted.forest import TEST_SHARE, Forest
from mliv_nb.predicted.lasso import blocks
from mliv_nb.predicted.problem import Problem
from mliv_nb.predicted.result import PredictedFit
from mliv_nb.predicted.selection import Trees
from mliv_nb.progress import Progress, Tracker

STRONG_F = 10


def ensemble_iv(
    formula: str | Roles,
    data: Any,
    trees: int | None = 100,
    test_share: float = TEST_SHARE,
    cluster: str | None = None,
    seed: int = 0,
    *,
    instruments: int = 3,
    split: str | None = None,
    features_per_split: int | None = None,
    progress: Progress = True,
) -> PredictedFit:
    """EnsembleIV: the average over trees of TSLS, with the other trees cleaned of each tree's error.

    For tree ``i`` with error ``e_i``, tree ``j`` is replaced by ``x_j - x_i Cov(x_j, e_i) / Cov(x_i, e_i)``, with
    covariances from the test rows. The interval includes their sampling error. The assumptions are those of
    :func:`~mliv_nb.forest_iv`.

    Parameters
    ----------
    formula, data, trees, test_share, cluster, seed, split, features_per_split, progress
        As in :func:`~mliv_nb.forest_iv`, with one number of trees.
    instruments
        How many of the strongest other trees instrument each tree.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> sample = ml.simulate.bike()
    >>> print(round(ml.ensemble_iv(sample.formula, sample.data).params["x"], 1))
    0.5
    """
    whole_number("seed", seed, 0)
    problem, rng = Problem(formula, data, cluster), np.random.default_rng(seed)
    forest = Forest.of(problem, data, trees, test_share, split, features_per_split, rng)
    whole_number("instruments", instruments, 1, forest.size - 1)
    if reason := problem.obstacle():
        return problem.fall_back(reason)
    with Tracker(progress, forest.size, "Growing trees") as tracker, one_thread():
        grown = forest.with_data(forest.predict(rng, tracker.advance))
        own, weights = _first_stages(grown, instruments)
        problem.checks |= {"trees": forest.size, "trees kept": len(own)}
        if 2 * len(own) < forest.size:
            return problem.fall_back("Most trees have no strong instrument once it is cleaned of their error")
        slope = _average_slope(problem, forest, grown, own, weights)
    x_on_w = problem.regress(problem.x, labelled=True)
    return problem.report(
        "EnsembleIV",
        delta(lambda b, y_w, x_w: np.append(y_w - b * x_w, b), slope, problem.regress(problem.y), x_on_w),
        f"This assumes that the features bear on the outcome only through {problem.name!r}.",
        df=problem.errors.take(forest.test).df(len(forest.test), 2),
    )


def _net(trees: Trees, predictions: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Predictions less what the controls explain of them."""
    return predictions - w @ trees.on_controls[:, :-1]


def _test_rows(trees: Trees) -> tuple[np.ndarray, np.ndarray]:
    """The trees net of the controls, and their errors, both centred."""
    net, errors = (
        _net(trees, trees.test, trees.labelled[-len(trees.test) :, 2:]),
        trees.test - trees.test_x[:, None],
    )
    return net - net.mean(axis=0), errors - errors.mean(axis=0)


def _first_stages(trees: Trees, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The trees with a strong first stage, and that fit as weights on the trees, scaled so that ``z'x = 1``."""
    gram, (net, errors) = trees.partialled[:-1, :-1], _test_rows(trees)
    with_error, sizes = errors.T @ net, np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    weights = np.zeros_like(gram)
    for i in np.flatnonzero((with_error.diagonal() != 0) & (gram.diagonal() > 1e-9)):
        # Strength is ranked before cleaning. After it, the luck of the test rows would pick the winners.
        others = [j for j in np.argsort(-gram[i] / sizes, kind="stable") if j != i][:count]
        cleaned = np.eye(len(gram))[others]
        cleaned[:, i] = -with_error[i, others] / with_error[i, i]
        fit = np.linalg.lstsq(cleaned @ gram @ cleaned.T, cleaned @ gram[i], rcond=1e-10)[0] @ cleaned
        explained = fit @ gram[i]
        if explained * len(trees.y) > STRONG_F * count * max(gram[i, i] - explained, 1e-9):
            weights[i] = fit / explained
    own = np.flatnonzero(weights.any(axis=1))
    return own, weights[own]


def _average_slope(
    problem: Problem, forest: Forest, trees: Trees, own: np.ndarray, weights: np.ndarray
) -> Estimate:
    """The mean TSLS slope. Its error comes from the unlabelled rows, and from the test rows' covariances."""
    slopes, size = weights @ trees.partialled[:-1, -1], forest.size
    scores = []
    for block in blocks(trees.unlabelled, trees.y[:, None], trees.w):
        net = block[:, : size + 1] - block[:, size + 1 :] @ trees.on_controls
        scores.append(
            (net[:, :-1] @ weights.T * (net[:, -1:] - slopes * net[:, own])).mean(axis=1, keepdims=True)
        )
    net, errors = _test_rows(trees)
    cleaning = (
        (net @ weights.T * errors[:, own] * slopes).mean(axis=1, keepdims=True) * len(trees.y) / len(net)
    )
    value = slopes.mean(keepdims=True)
    influence = problem.estimate(value, np.vstack(scores), forest.unlabelled, problem.k).influence
    influence += problem.estimate(value, cleaning, forest.test, 2).influence
    return Estimate(value / forest.coding[1], influence / forest.coding[1])
