"""Where the data came from, kept with the line of code that fetches it again."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from IPython import get_ipython

import mliv_nb as ml
from mliv_nb.inputs.design import as_frame


@dataclass(frozen=True, eq=False)
class Source:
    label: str
    frame: pd.DataFrame
    code: str


def from_file(path: str | os.PathLike[str], **options: Any) -> Source:
    arguments = [repr(os.fspath(path)), *(f"{name}={value!r}" for name, value in options.items())]
    return Source(
        Path(path).name, ml.read_table(path, **options), f"data = ml.read_table({', '.join(arguments)})"
    )


def from_dataset(name: str) -> Source:
    return Source(name, ml.datasets.load(name), f"data = ml.datasets.load({name!r})")


def from_frame(frame: Any) -> Source:
    name = next((name for name, value in notebook_frames().items() if value is frame), None)
    if name is None:
        return Source(
            "Your frame", as_frame(frame), "# First set `data` to the frame that you gave the workbench."
        )
    return Source(name, as_frame(frame), f"data = {name}")


def notebook_frames() -> dict[str, Any]:
    """The pandas and polars frames that have a name in the running notebook."""
    variables = dict(getattr(get_ipython(), "user_ns", {}))
    return {
        name: value
        for name, value in variables.items()
        if name.isidentifier()
        and not name.startswith("_")
        and "DataFrame" in (c.__name__ for c in type(value).__mro__)
    }
