"""ForestIV (Yang, McFowland, Burtch and Adomavicius, 2022): other trees instrument one tree's prediction."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mliv_nb.errors import InputError, listing, one_of, share, whole_number
from mliv_nb.inputs.formula import Roles
from mliv_nb.linear.solver import LinearSystem
from mliv_nb.linear.span import Span
from mliv_nb.parallel import one_thread, run_tasks
from mliv_nb.predicted.forest import MOST_TREES, TEST_SHARE, Forest
from mliv_nb.predicted.problem import Problem
from mliv_nb.predicted.result import PredictedFit
from mliv_nb.predicted.search import Search, Settings
from mliv_nb.progress import Progress, Tracker

METHODS = {
    "best": "ForestIV",
    "average": "ForestIV (kept fits averaged)",
    "subsets": "ForestIV (subsets of trees)",
    "two_forests": "ForestIV (two forests)",
}
_SIDE_BY_SIDE = 30_000_000  # with more predictions than this, resamples take turns, to bound the memory


def forest_iv(
    formula: str | Roles,
    data: Any,
    trees: int | Sequence[int] | None = 100,
    test_share: float = TEST_SHARE,
    bootstrap: int = 25,
    cluster: str | None = None,
    seed: int = 0,
    *,
    split: str | None = None,
    features_per_split: int | None = None,
    loadings: str = "constant",
    rule: str = "unit_free",
    variant: str = "best",
    subset_share: float = 0.5,
    n_jobs: int = -1,
    progress: Progress = True,
) -> PredictedFit:
    """ForestIV: TSLS on one tree's prediction, with other trees of the same forest as its instruments.

    For each tree, lassos drop the trees that predict its error on test rows, and keep those that predict it on
    unlabelled rows. Of the fits that pass Hotelling's test against labelled-only OLS, the one nearest that OLS is
    returned; if none passes, that OLS itself. It assumes that the labelled rows are a random sample, and that the
    features bear on ``y`` only through ``x``. ``fit.forest`` holds every tree's fit.

    Parameters
    ----------
    formula, data, seed, progress
        As in :func:`~mliv_nb.calibrated`.
    trees
        The number of trees, or several numbers, of which the one with the least Hotelling statistic is used.
        With None, the features are your own trees' predictions, and ``split`` is needed.
    test_share
        The share of labelled rows, or clusters, that the trees do not see.
    bootstrap
        The number of resamples, each of which regrows the forest and repeats the selection. Errors are their
        standard deviation, with t(bootstrap - 1). With 0 there is no interval.
    cluster
        A column of group labels. The split and the resamples keep groups whole.
    split
        A column that marks each labelled row ``"train"`` or ``"test"``.
    features_per_split
        The number of features that a tree tries at each split; by default the square root of their number.
    loadings
        The second lasso's penalty: ``"constant"`` assumes a constant variance, ``"exact"`` does not and is slower.
    rule
        What "nearest" means. ``"paper"`` is ``|gap|^2 + trace(V)``, which depends on the columns' units and origins.
        ``"unit_free"`` is the same in units of the labelled fit's uncertainty.
    variant
        ``"best"``, or one of three that the paper finds worse: ``"average"`` of the kept fits; the best of 100
        ``"subsets"`` of trees, each averaged and instrumented from the rest; or ``"two_forests"`` on halves of the
        training rows, one instrumenting the other.
    subset_share
        The share of the trees in each subset.
    n_jobs
        Workers for the resamples. Past 30 million predictions they take turns, to bound the memory.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> sample = ml.simulate.bike()
    >>> fit = ml.forest_iv(sample.formula, sample.data, trees=30, bootstrap=0)
    >>> fit.method, len(fit.forest.trees)
    ('ForestIV', 30)
    """
    sizes = _check(trees, bootstrap, seed, loadings, rule, variant, subset_share)
    problem, rng = Problem(formula, data, cluster), np.random.default_rng(seed)
    forest = Forest.of(problem, data, max(sizes, default=None), test_share, split, features_per_split, rng)
    if reason := problem.obstacle():
        return problem.fall_back(reason)
    if unseen := Span(problem.controls.take(forest.unlabelled)).dropped:
        return problem.fall_back(f"The unlabelled rows cannot tell {listing(unseen)} from the other controls")
    settings = Settings(sizes or [forest.size], loadings == "exact", rule, variant, subset_share)

    with Tracker(progress, bootstrap + 1, "Growing trees and choosing instruments") as tracker:
        with one_thread():
            search = settings.search(forest, rng, tracker.check)
            record = search.record(problem.design.instruments.names if trees is None else None, problem)
            if not search.used.size:
                reason = "No tree kept instruments and passed Hotelling's test"
                return problem.fall_back(reason, forest=record)
            params = np.mean([_tsls(problem, forest, search, tree) for tree in search.used], axis=0)
        del search
        tracker.advance(message="Resampling")
        workers = n_jobs if forest.size * len(forest.y) < _SIDE_BY_SIDE else 1
        task = partial(_resampled, forest, settings, tracker)
        draws = np.array(list(run_tasks(task, rng.spawn(bootstrap), workers, tracker)))

    best = record.trees.loc[record.chosen]
    problem.checks |= {"trees": len(record.trees), "trees kept": int(record.counts["kept"])}
    if variant != "average":
        problem.checks |= {"instruments": len(best["instruments"]), "Hotelling": best["hotelling"]}
    notes = [f"This assumes that the features bear on the outcome only through {problem.name!r}."]
    if variant != "best":
        notes.append("This variant is a biased baseline, and its interval leaves out the bias.")
    if not bootstrap:
        notes.append("There is no interval without a bootstrap: one tree's own errors ignore the selection.")
    elif trees is None:
        notes.append("Your trees cannot be regrown, so the interval leaves out the chance in their training.")
    whole = f" of whole clusters of {cluster}" if cluster else ""
    return problem.fit(
        METHODS[variant],
        params,
        np.cov(draws, rowvar=False) if bootstrap else None,
        notes,
        df=min(bootstrap - 1, problem.ols.df) if bootstrap else None,
        errors=f"bootstrap ({bootstrap} resamples{whole})" if bootstrap else "none",
        forest=record,
    )


def _tsls(problem: Problem, forest: Forest, search: Search, tree: int) -> np.ndarray:
    """One tree's fit on the unlabelled rows. Its instruments' first-stage fit stands for them all."""
    predictions, weights = search.trees.unlabelled, search.first_stage[tree]
    instrument = np.einsum("ij,j->i", predictions, weights)  # unlike @, it makes no double-precision copy
    regressor = forest.coding[0] + forest.coding[1] * predictions[:, tree].astype(float)
    system = LinearSystem(search.trees.y, regressor, instrument, problem.controls.take(forest.unlabelled))
    return np.asarray(system.solve().params)


def _resampled(forest: Forest, settings: Settings, tracker: Tracker, rng: np.random.Generator) -> np.ndarray:
    search = settings.search(forest.resample(rng), rng, tracker.check)
    return search.fits.params[search.used].mean(axis=0) if search.used.size else search.fits.labelled


def _check(
    trees: Any, bootstrap: int, seed: int, loadings: str, rule: str, variant: str, subset_share: float
) -> list[int]:
    """Refuse bad options, and return the forest sizes to try."""
    sizes = [] if trees is None else (list(trees) if np.ndim(trees) else [trees]) or [trees]
    for size in sizes:
        whole_number("trees", size, 2, MOST_TREES)
    whole_number("bootstrap", bootstrap, 0, 10_000)
    if 0 < bootstrap < 5:
        raise InputError("bootstrap must be 0, for no interval, or at least 5.")
    whole_number("seed", seed, 0)
    one_of("loadings", loadings, ["constant", "exact"])
    one_of("rule", rule, ["unit_free", "paper"])
    one_of("variant", variant, METHODS)
    share("subset_share", subset_share)
    if subset_share != 0.5 and variant != "subsets":
        raise InputError("subset_share applies only to variant='subsets'.")
    if rule != "unit_free" and variant in ("average", "two_forests"):
        raise InputError(f"variant={variant!r} chooses no tree, so it has no use for rule=.")
    if variant == "two_forests" and (len(sizes) != 1 or loadings == "exact"):
        raise InputError(
            "variant='two_forests' grows forests of one size and runs no lasso. Give trees= a number."
        )
    return sizes
