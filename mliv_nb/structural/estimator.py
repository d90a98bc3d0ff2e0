"""Deep structural models with automatic influence functions (Farrell, Liang and Misra)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mliv_nb.errors import InputError, whole_number
from mliv_nb.folds import make_folds
from mliv_nb.inputs.formula import Roles
from mliv_nb.parallel import run_tasks
from mliv_nb.progress import Progress, Tracker
from mliv_nb.structural.crossfit import CrossFit, cross_fit
from mliv_nb.structural.custom import Parameters
from mliv_nb.structural.features import Features
from mliv_nb.structural.inference import At, Targets, read_request
from mliv_nb.structural.learner import FOLDS, Split
from mliv_nb.structural.problem import read_problem
from mliv_nb.structural.result import DeepFit, torch_work

LEAST_FIRST_STAGE_F = 23.1  # where a single instrument stops counting as weak


def deep(
    formula: str | Roles,
    data: Any,
    covariates: str | Sequence[str] | None = None,
    *,
    model: str | Callable = "linear",
    target: Targets = "coef",
    at: At = None,
    by: str | None = None,
    randomized: bool | str | Sequence[str] = False,
    sign: str | Mapping[str, str] | None = None,
    parameters: Parameters = None,
    three_way: bool = False,
    cluster: str | None = None,
    repeats: int = 1,
    seed: int = 0,
    device: str = "cpu",
    n_jobs: int = -1,
    progress: Progress = True,
) -> DeepFit:
    """Let a model's parameters vary with covariates, and estimate the mean of any function of them.

    A network learns ``theta(x)`` on the model's loss ``l(y, t, theta)``. The target is ``E[H(x, theta(x), t*)]``,
    and its estimate is the mean, over five held-out folds, of ``psi = H - H_theta Lambda(x)^-1 l_theta``, where
    ``Lambda(x) = E[l_thetatheta | x]``. The variance is that of ``psi``, over n. It assumes that the model holds
    given the covariates, that the treatment is as good as random given them and still varies, and that
    ``theta(x)`` is smooth enough to learn. See Farrell, Liang and Misra, arXiv:2010.14694.

    Parameters
    ----------
    formula
        ``"y ~ t1 + t2"`` names the outcome and the treatments, and ``"y ~ [t ~ z]"`` asks for heterogeneous
        IV. ``Roles`` works too. Controls, beside a bracket or in ``Roles``, join the covariates.
    data
        A pandas or polars frame.
    covariates
        What the parameters may vary with: ``"x1 + C(x2)"``, or a list of column names.
    model
        ``"linear"``, ``"partially_linear"``, ``"partially_linear_logit"``, ``"gaussian"``, ``"logit"``,
        ``"probit"``, ``"poisson"``, ``"fractional"``, ``"tobit"``, ``"multinomial"``, or your own torch function
        ``loss(y, t, theta)`` of one row, in which ``t`` and ``theta`` are vectors.
    target
        ``"coef"`` (the mean slope), ``"sum"``, ``"mean"``, ``"ame"``, ``"ame_change"``, ``"ate"``,
        ``"elasticity"``, ``"best_price"``, a model's own target, a ``Pricing``, or your own torch function
        ``H(x, theta, t)`` of one row. A list or dict of targets gives them with their joint covariance.
    at
        The treatment ``t*``: a number, a dict by term, or a list of either. By default the sample mean, which
        then counts as fixed.
    by
        A covariate. Targets are averaged within its values, or within its quartiles if it has over ten.
    randomized
        True if the treatment (in IV, the instrument) was randomised, or the columns of the strata within
        which it was. ``Lambda`` is then computed, not learned.
    sign
        ``"positive"`` or ``"negative"`` keeps every row's slopes on that side; a dict sets it by term.
    parameters
        For your own loss: the number of parameters, their names, or a dict of names and starting values.
        By default an intercept and one slope a treatment.
    three_way
        Learn ``theta`` on two folds and regress the Hessian on the covariates on two others, as the paper does.
    cluster
        A column of cluster labels. It reaches the folds, the tuning and the errors.
    repeats
        Divisions into folds. Estimates are averaged, and their spread adds to the variance.
    seed
        Sets the folds and the networks' starting weights.
    device
        Where torch works, such as ``"cuda"``.
    n_jobs
        Workers for the repeats.
    progress
        True for a bar, False for none, or ``callback(fraction, message)``, which cancels by returning False.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> sample = ml.simulate.confounded(n=1000)
    >>> fit = ml.deep("y ~ t", sample.data, covariates="x0 + x1 + x2 + x3", progress=False)
    >>> bool(abs(fit.params["t"] - 1) < 3 * fit.bse["t"])
    True
    """
    whole_number("repeats", repeats, 1, 1000)
    whole_number("seed", seed, 0)
    if not isinstance(three_way, bool) or (three_way and randomized):
        raise InputError("three_way is True or False. It learns Lambda, so it cannot go with randomized=.")
    try:
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device={device!r} cannot be used here ({error}). Use device='cpu'.") from None

    with Tracker(progress, repeats, "Reading the data") as tracker, torch_work():
        inputs, problem = read_problem(
            formula, data, covariates, model, parameters, sign, randomized, cluster, device
        )
        problem = replace(problem, three_way=three_way)
        request = read_request(target, at, by, inputs, problem)
        features, clusters = Features(problem.x), inputs.design.clusters
        columns, codes = (
            features(problem.x),
            None if clusters is None else torch.tensor(clusters, device=device),
        )

        def one_repeat(repeat: int) -> CrossFit:
            rng, reported = np.random.default_rng([seed, repeat]), [0.0]

            def report(done: float) -> None:
                tracker.advance(
                    done - reported[0], "Learning theta(x)" if done < 0.45 else "Learning Lambda(x)"
                )
                reported[0] = done

            fold = torch.tensor(make_folds(len(problem.y), FOLDS, clusters, rng))
            generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
            with torch_work():
                fitted = cross_fit(problem, Split(features, columns, fold, codes, generator), report)
            report(1.0)
            return fitted

        fits = list(run_tasks(one_repeat, range(repeats), n_jobs))
        fit = DeepFit(inputs, problem, fits, request)
        if problem.model.name == "iv":
            _refuse_weak(
                float(fit.target("first_stage").tvalues.iloc[0]) ** 2, fits[0].limited, problem.terms[0]
            )
        return fit


def _refuse_weak(f_stat: float, near_zero: float, instrument: str) -> None:
    """Each row's effect is a ratio, which no interval survives if its denominator may be zero."""
    if f_stat < LEAST_FIRST_STAGE_F or near_zero > 0.2:
        raise InputError(
            f"The instrument {instrument!r} is too weak for an effect that varies: its mean first stage has "
            f"F = {f_stat:.1f}, and is near zero or reversed for {near_zero:.0%} of rows. Use tsls or mlss, "
            "whose intervals allow for that, or keep the rows that it moves."
        )
