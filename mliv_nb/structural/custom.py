"""Turn the user's loss or target, written for one row, into a function of all rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.func import vmap

from mliv_nb.errors import InputError, whole_number
from mliv_nb.structural.models import Model
from mliv_nb.structural.targets import Point, Values

Parameters = int | Sequence[str] | Mapping[str, float] | None
MOST_PARAMETERS = 24


def _over_rows(function: Callable, signature: str, *arguments: Tensor) -> Any:
    try:
        return vmap(function)(*arguments)
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"{signature} failed: {error} Write it in torch for one row, in which t, x and theta are vectors "
            "(theta[0], t[0]), with torch.where in place of if. parameters= sets the length of theta."
        ) from error


def custom_model(row_loss: Callable, parameters: Parameters, t: Tensor, terms: list[str]) -> Model:
    """Without ``parameters`` there is an intercept and one slope a treatment."""
    if parameters is None:
        parameters = ["Intercept", *terms]
    elif isinstance(parameters, str) or not isinstance(parameters, Sequence | Mapping):
        whole_number("parameters", parameters, 1, MOST_PARAMETERS)
        parameters = [f"theta{j}" for j in range(int(parameters))]
    start = parameters if isinstance(parameters, Mapping) else dict.fromkeys(parameters, 0.0)
    whole_number("The number of parameters", len(start), 1, MOST_PARAMETERS)

    def loss(y: Tensor, t: Tensor, theta: Tensor) -> Tensor:
        values = _over_rows(row_loss, "loss(y, t, theta)", y, t, theta)
        if not isinstance(values, Tensor) or values.numel() != len(y):
            raise InputError("loss(y, t, theta) must return one number for a row.")
        return values.reshape(-1)

    names = list(map(str, start))
    slopes = [j for j, name in enumerate(names) if name != "Intercept"]
    return Model(
        "custom", loss, names, t.new_tensor(list(start.values())), torch.eye(len(names)).to(t), slopes
    )


def custom_values(row_target: Callable, name: str, at: Point) -> Values:
    """The target may return a number, a vector or a dict of numbers."""
    values = _over_rows(row_target, "target(x, theta, t)", at.x, at.theta, at.t)
    parts = values if isinstance(values, dict) else {name: values}
    columns = {str(label): part.reshape(len(at.x), -1).double() for label, part in parts.items()}
    return {
        label if part.shape[1] == 1 else f"{label}[{j}]": column
        for label, part in columns.items()
        for j, column in enumerate(part.unbind(1))
    }
