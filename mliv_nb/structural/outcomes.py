"""Check that an outcome lies in its model's range, and code it as the loss expects."""

import numpy as np
import pandas as pd

from mliv_nb.errors import InputError, listing
from mliv_nb.inputs.columns import Column
from mliv_nb.inputs.encoding import level_label

FEWEST_EVENTS = 10  # rows with each kind of outcome, so that every fold has some


def checked_outcome(model: object, name: str, y: np.ndarray, notes: list[str]) -> np.ndarray:
    def require(holds: object, what: str) -> None:
        if not holds:
            raise InputError(
                f"The outcome {name!r} runs from {y.min():g} to {y.max():g}, but the {model} model needs {what}."
            )

    if model in ("logit", "probit", "partially_linear_logit"):
        require(len(np.unique(y)) == 2, "exactly two values. For a share use model='fractional'")
        if (y.min(), y.max()) != (0, 1):
            notes.append(f"{name!r} is coded 1 for {y.max():g} and 0 for {y.min():g}.")
        y = (y == y.max()).astype(float)
    if model in ("logit", "probit", "partially_linear_logit", "multinomial"):
        require(
            np.bincount(y.astype(int)).min() >= FEWEST_EVENTS,
            f"at least {FEWEST_EVENTS} rows with each value",
        )
    if model == "fractional":
        require(y.min() >= 0 and y.max() <= 1, "a share from 0 to 1. Divide a percentage by 100")
    if model in ("poisson", "tobit"):
        require(
            y.min() >= 0 and (y > 0).sum() >= FEWEST_EVENTS,
            f"none below 0, and at least {FEWEST_EVENTS} above",
        )
    if model == "tobit":
        require(y.min() == 0, "censoring at 0. Subtract the censoring point, or use model='linear'")
    return y


def number_options(choices: Column, prices: list[str], notes: list[str]) -> np.ndarray:
    """Number the options from 0 in the order of their price columns. One without a price comes first."""
    choices = pd.Categorical(choices)
    labels = [level_label(level) for level in choices.categories]
    if len(labels) - len(prices) not in (0, 1):
        raise InputError(
            f"The outcome has {len(labels)} options and the formula {len(prices)} prices. Give one price column "
            "for each option; one outside option may have none."
        )
    # The longest match wins, so that "price_carpool" is not taken for "car".
    matches = [
        max((x for x in labels if x.lower() in price.lower()), key=len, default="") for price in prices
    ]
    order = [label for label in labels if label not in matches] + matches
    if sorted(order) != sorted(labels):
        if choices.categories.dtype.kind not in "iuf":
            raise InputError(
                f"Cannot pair the options {listing(labels)} with the prices {listing(prices)}. Put each "
                "option's label in the name of its price, or number the options in the prices' order."
            )
        order = labels
    paired = ", ".join(
        f"{label} with {price!r}" for label, price in zip(order[-len(prices) :], prices, strict=True)
    )
    notes.append(f"Options are paired with prices: {paired}. The reference option is {order[0]}.")
    return np.array([order.index(label) for label in labels] + [np.nan])[choices.codes]


def market_shares(shares: np.ndarray, prices: list[str]) -> np.ndarray:
    """One column an option. What the shares leave over belongs to an outside option, which comes first."""
    outside = 1 - shares.sum(axis=1)
    complete = np.allclose(outside, 0, atol=0.02)
    if shares.shape[1] != len(prices) or shares.min() <= 0 or not (complete or outside.min() > 0):
        raise InputError(
            "Market shares need one share column for each price, all above 0, that add up to 1 in every row "
            "or to less than 1 in every row."
        )
    return shares if complete else np.column_stack([outside, shares])
