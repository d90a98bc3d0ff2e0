"""A linear world with a hidden confounder: one sample at a time, or thousands at once for a live panel."""

from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import special

from mliv_nb.errors import InputError, whole_number
from mliv_nb.simulate.base import Sample

__all__ = ["linear_iv", "linear_iv_draws"]

_MOST_INSTRUMENTS = 50


def linear_iv(
    n: int = 1000,
    strength: float = 0.5,
    confounding: float = 0.8,
    direct_effect: float = 0.0,
    instruments: int = 1,
    heteroskedastic: bool = False,
    clusters: int | None = None,
    seed: int = 0,
) -> Sample:
    """``d = strength * s + 0.5 w + v`` and ``y = d + direct_effect * s + 0.5 w + u``, so the effect is 1.

    Here ``s`` is the sum of the instruments scaled to variance one. All inputs are standard normal.

    Parameters
    ----------
    n
        Rows.
    strength
        How much the instruments move ``d``. The first-stage F is about ``1 + n * strength**2 / instruments``.
    confounding
        The correlation of ``u`` and ``v``.
    direct_effect
        Anything but zero makes the instruments invalid.
    instruments
        How many columns ``z1``, ``z2`` ... share that strength.
    heteroskedastic
        Whether the spread of ``u`` and ``v`` grows with ``z1``.
    clusters
        If given, half the variance of every input is shared within each of this many groups.
    seed
        Picks the sample.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> ml.simulate.linear_iv(n=200, instruments=2).formula
    'y ~ w + [d ~ z1 + z2]'
    """
    whole_number("n", n, 1)
    whole_number("instruments", instruments, 1)
    rng = np.random.default_rng(seed)
    noise, group = rng.standard_normal((n, instruments + 3)), np.arange(n) % (clusters or 1)
    if clusters:
        noise = (noise + rng.standard_normal((clusters, instruments + 3))[group]) / np.sqrt(2)
    if heteroskedastic:
        noise[:, -2:] *= np.sqrt(0.25 + 0.75 * noise[:, [1]] ** 2)
    y, d = (noise @ _loadings(instruments, instruments, strength, confounding, direct_effect)).T
    names = [f"z{j + 1}" for j in range(instruments)]
    columns = {"y": y, "d": d, "w": noise[:, 0], **dict(zip(names, noise[:, 1:-2].T, strict=True))}
    return Sample(
        pd.DataFrame(columns | ({"group": group} if clusters else {})),
        f"y ~ w + [d ~ {' + '.join(names)}]",
        pd.Series({"d": 1.0}),
        {"cluster": "group"} if clusters else {},
    )


def linear_iv_draws(
    n: int = 500,
    strength: float = 0.5,
    confounding: float = 0.8,
    direct_effect: float = 0.0,
    instruments: int = 1,
    draws: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """Estimates in many samples of :func:`linear_iv`, quick enough for a slider. Errors are classical.

    Each row holds one sample's ``OLS``, ``TSLS`` and ``LIML`` estimates, its first-stage ``F``, and whether the
    95% ``Wald`` and ``AR`` intervals cover the truth. The random numbers stay the same as the arguments move.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> ml.simulate.linear_iv_draws(draws=10).columns.tolist()
    ['OLS', 'TSLS', 'LIML', 'F', 'Wald', 'AR']
    """
    whole_number("instruments", instruments, 1, _MOST_INSTRUMENTS)
    whole_number("n", n, _MOST_INSTRUMENTS + 10)
    k, df = instruments, n - 2 - instruments
    loadings = _loadings(k, _MOST_INSTRUMENTS, strength, confounding, direct_effect)
    net = (_noise_factors(n, draws, seed) @ loadings)[:, 1:]  # (y, d) net of the constant and w
    explained, residual = (part.transpose(0, 2, 1) @ part for part in (net[:, :k], net[:, k:]))

    def k_class(kappa: np.ndarray | float) -> np.ndarray:
        y_d, d_d = (explained[:, j, 1] + (1 - kappa) * residual[:, j, 1] for j in (0, 1))
        return y_d / d_d

    def squares(moments: np.ndarray, t: np.ndarray | float) -> np.ndarray:
        return moments[:, 0, 0] - 2 * t * moments[:, 0, 1] + t**2 * moments[:, 1, 1]

    tsls = k_class(1.0)
    error = np.sqrt(squares(explained + residual, tsls) / (n - 3) / explained[:, 1, 1])
    columns = {
        "OLS": k_class(0.0),
        "TSLS": tsls,
        "LIML": k_class(1 + np.linalg.eigvals(np.linalg.solve(residual, explained)).real.min(axis=1)),
        "F": explained[:, 1, 1] / k / (residual[:, 1, 1] / df),
        "Wald": np.abs(tsls - 1) <= special.stdtrit(n - 3, 0.975) * error,
        "AR": squares(explained, 1.0) / (squares(residual, 1.0) / df) <= special.chdtri(k, 0.05),
    }
    return pd.DataFrame(columns)


def _loadings(used: int, drawn: int, strength: float, confounding: float, direct_effect: float) -> np.ndarray:
    """How (y, d) depend on the independent inputs (w, z1 ... z_drawn, v, and the rest of u)."""
    if not -1 < confounding < 1:
        raise InputError(
            f"confounding is a correlation, so it must lie between -1 and 1, not {confounding!r}."
        )
    s = (np.arange(drawn) < used) / np.sqrt(used)
    d = np.array([0.5, *(strength * s), 1, 0])
    return np.column_stack(
        [d + np.array([0.5, *(direct_effect * s), confounding, np.sqrt(1 - confounding**2)]), d]
    )


@lru_cache(maxsize=2)
def _noise_factors(n: int, draws: int, seed: int) -> np.ndarray:
    """R in the QR decomposition of each sample's centred inputs, drawn directly (Bartlett's decomposition)."""
    rng, size = np.random.default_rng(seed), _MOST_INSTRUMENTS + 3
    factors, diagonal = np.triu(rng.standard_normal((draws, size, size)), 1), np.arange(size)
    factors[:, diagonal, diagonal] = np.sqrt(rng.chisquare(n - 1 - diagonal, (draws, size)))
    return factors
