"""Three designs that were written after the deep estimator's defaults were fixed, and never tuned on."""

import numpy as np
import pandas as pd
from scipy.special import expit

from mliv_nb.simulate import Sample


def _sample(covariates: pd.DataFrame, y: np.ndarray, t: np.ndarray, truth: float, model: str) -> Sample:
    options = {"covariates": covariates.columns.tolist(), "model": model}
    return Sample(covariates.assign(y=y, t=t), "y ~ t", pd.Series({"t": truth}), options)


def binary_treatment(n: int, seed: int) -> Sample:
    """Selection on kinks, a step and a product, with noise that grows under treatment."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(12, n))
    t = rng.binomial(
        1, 0.08 + 0.84 * expit(x[0] - np.abs(x[1]) + 0.8 * (x[2] > 0.5) + 0.5 * x[3] * x[4] + 0.4)
    )
    a = np.logaddexp(0, 2 * x[0]) / 2 - 0.8 * np.abs(x[1]) + (x[2] > 0.5) + 0.4 * x[3] * x[4] + 0.5 * x[5]
    b = 0.5 + 0.6 * np.sin(x[0]) + (x[6] > 0)
    y = a + b * t + (0.8 + 0.4 * t) * rng.normal(size=n)
    return _sample(pd.DataFrame(x.T).add_prefix("x"), y, t, 1.0, "linear")


def interactions(n: int, seed: int) -> Sample:
    """Thirty correlated covariates, whose products confound the treatment and move the slope."""
    rng = np.random.default_rng(seed)
    x = np.sqrt(0.8) * rng.normal(size=(30, n)) + np.sqrt(0.2) * rng.normal(size=n)
    t = (
        0.4 * x[0] * x[1]
        + 0.5 * np.tanh(x[2]) * x[3]
        + 0.3 * x[4]
        - 0.1 * x[10:15].sum(0)
        + rng.normal(size=n)
    )
    a = 0.6 * x[0] * x[1] + 0.5 * x[2] * x[3] + np.cos(x[4]) - 0.4 * x[5] * x[6] + 0.15 * x[10:20].sum(0)
    b = 1 + 0.3 * x[0] * x[7] + 0.4 * np.tanh(x[8])  # E[x0 x7] is 0.2
    return _sample(pd.DataFrame(x.T).add_prefix("x"), a + b * t + rng.normal(size=n), t, 1.06, "linear")


def customers(n: int, seed: int) -> Sample:
    """Logit demand with categories, skewed covariates and a skewed price whose spread varies."""
    rng = np.random.default_rng(seed)
    region, member = rng.integers(6, size=n), rng.binomial(1, 0.3, n)
    income, age, visits = rng.lognormal(3.5, 0.6, n), rng.uniform(18, 80, n), rng.poisson(3, n)
    wealth, level = np.log(income) - 3.5, np.array([-0.6, -0.2, 0, 0.1, 0.3, 0.4])[region]
    price = 4 + 0.8 * wealth + level + (0.7 + 0.3 * member) * (rng.gamma(6, size=n) - 6) / np.sqrt(6)
    a = wealth + 1.5 * level - ((age - 45) / 30) ** 2 + 0.6 * member + 0.3 * np.sqrt(visits) - 0.5
    b = -0.9 + 0.3 * np.tanh(2 * wealth) + 0.4 * (member - 0.3) + 0.2 * (age - 49) / 31
    columns = {
        "region": pd.Categorical(region),
        "member": member,
        "income": income,
        "age": age,
        "visits": visits,
    }
    return _sample(pd.DataFrame(columns), rng.binomial(1, expit(a + b * (price - 4))), price, -0.9, "logit")
