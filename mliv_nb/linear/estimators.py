"""OLS, TSLS, LIML and jackknife IV. They differ only in the instrument handed to the solver."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from mliv_nb.errors import InputError
from mliv_nb.inputs.design import Design, build_design
from mliv_nb.inputs.formula import Roles
from mliv_nb.linear.result import LinearIVFit
from mliv_nb.linear.solver import LinearSystem, Solution
from mliv_nb.results import Fit

_FULL_LEVERAGE = 1 - 1e-9


def ols(
    formula: str | Roles,
    data: Any,
    cov: str = "robust",
    cluster: str | None = None,
    weights: str | None = None,
) -> Fit:
    """Ordinary least squares. Consistent only if every regressor is unrelated to the error.

    The arguments are those of :func:`tsls`. Given a formula with a bracket, it fits the same rows as the IV
    estimators and treats the treatments as ordinary regressors.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> fit = ml.ols("lwage ~ educ + exper + expersq", ml.datasets.load("mroz"))
    >>> print(round(fit.params["educ"], 4))
    0.1075
    """
    design = build_design(formula, data, cluster=cluster, weights=weights)
    system = LinearSystem.of(design, cov)
    if system.k == 0:
        raise InputError("The formula has no regressors. Add some to the right of '~'.")
    unused = ["The instruments were not used."] if design.instruments.width else []
    return Fit("OLS", **_reported(design, system.solve(system.d), unused))


def tsls(
    formula: str | Roles,
    data: Any,
    cov: str = "robust",
    cluster: str | None = None,
    weights: str | None = None,
) -> LinearIVFit:
    """Two-stage least squares: ``tau = (d'P d)^-1 d'P y``, with ``P`` the projection on the instruments.

    It assumes that the instruments move the treatments and are unrelated to the error, given the controls.

    Parameters
    ----------
    formula
        Such as ``"y ~ w + C(state) + [d ~ z1 + z2]"``, or :class:`~mliv_nb.Roles`.
    data
        A pandas or polars frame. Rows with a missing value are dropped, with a note.
    cov
        ``"robust"`` (HC1) or ``"classical"``.
    cluster
        A column of group labels. Errors are then CR1, and tests use t with one less than the number of groups.
    weights
        A column of sampling weights.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> fit = ml.tsls("lwage ~ exper + expersq + [educ ~ motheduc + fatheduc]", ml.datasets.load("mroz"))
    >>> print(round(fit.params["educ"], 4), fit.weak)
    0.0614 False
    """
    return _iv("TSLS", LinearSystem.solve, build_design(formula, data, cluster=cluster, weights=weights), cov)


def liml(
    formula: str | Roles,
    data: Any,
    cov: str = "robust",
    cluster: str | None = None,
    weights: str | None = None,
) -> LinearIVFit:
    """Limited-information maximum likelihood, which many instruments bias far less than they do TSLS.

    The instrument is ``d - kappa M d``, where ``M d`` is the first-stage residual and ``kappa`` the least value
    of ``u'u / u'M u`` over all effects. The arguments are those of :func:`tsls`.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> fit = ml.liml("lwage ~ exper + expersq + [educ ~ motheduc + fatheduc]", ml.datasets.load("mroz"))
    >>> print(round(fit.params["educ"], 4))
    0.0612
    """
    return _iv("LIML", _liml, build_design(formula, data, cluster=cluster, weights=weights), cov)


def jive(
    formula: str | Roles,
    data: Any,
    cov: str = "robust",
    cluster: str | None = None,
    weights: str | None = None,
) -> LinearIVFit:
    """Jackknife IV: each row's instrument is the first stage fitted without that row, or without its cluster.

    The controls are partialled out first. The arguments are those of :func:`tsls`.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> ml.jive("lwage ~ exper + [educ ~ motheduc + fatheduc]", ml.datasets.load("mroz")).nobs
    428
    """
    return _iv("JIVE", _jive, build_design(formula, data, cluster=cluster, weights=weights), cov)


def _iv(method: str, solve: Callable[[LinearSystem], Solution], design: Design, cov: str) -> LinearIVFit:
    if not design.treatments.width:
        raise InputError(f"{method} needs a treatment and its instruments, as in 'y ~ w + [d ~ z]'.")
    system = LinearSystem.of(design, cov)
    system.refuse_perfect_first_stage()
    return LinearIVFit(method, system=system, **_reported(design, solve(system), []))


def _reported(design: Design, solution: Solution, notes: list[str]) -> dict[str, Any]:
    return {
        "params": solution.params,
        "covariance": solution.covariance(),
        "design": design,
        "errors": solution.system.errors.label,
        "df": solution.df,
        "notes": solution.system.notes() + notes,
    }


def _liml(system: LinearSystem) -> Solution:
    basis = np.linalg.qr(np.column_stack([system.d, system.y]))[0]
    kappa = 1 / linalg.svdvals(system.instruments.residual(basis))[0] ** 2
    solution = system.solve(system.d - kappa * system.first_stage_residuals)
    if not system.errors.classical:
        return replace(solution, instrument=system.fitted)  # the usual scores, inside the k-class bread
    # The classical variance is s^2 times the bread, so rescale the scores to have b'b equal its inverse.
    root = np.linalg.cholesky(solution.instrument.T @ system.d)
    return replace(solution, instrument=np.linalg.qr(system.fitted)[0] @ root.T)


def _jive(system: LinearSystem) -> Solution:
    basis, clusters, residuals = (
        system.instruments.basis(),
        system.errors.clusters,
        system.first_stage_residuals,
    )
    # A left-out residual is the ordinary one over 1 - leverage. Where no other row shares the instrument's
    # value there is nothing to predict from, and the prediction is zero.
    if clusters is None:
        leverage = basis.row_norms()[:, None]
        alone = leverage > _FULL_LEVERAGE
        prediction = np.where(alone, 0, system.d - residuals / np.where(alone, 1, 1 - leverage))
    else:
        prediction = system.fitted.copy()
        for rows in np.split(np.argsort(clusters, kind="stable"), np.cumsum(np.bincount(clusters))[:-1]):
            directions, lengths, _ = np.linalg.svd(basis.rows(rows), full_matrices=False)
            leverage = lengths[:, None] ** 2
            alone = leverage > _FULL_LEVERAGE
            own = directions.T @ residuals[rows] * leverage / np.where(alone, 1, 1 - leverage)
            prediction[rows] -= directions @ np.where(alone, directions.T @ system.fitted[rows], own)
    return system.solve(prediction)
