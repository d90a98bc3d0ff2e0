"""What the data looks like: each column's type, missing values and first values."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from mliv_nb.errors import InputError
from mliv_nb.inputs.columns import is_missing, read_column
from mliv_nb.results.table import Table
from mliv_widgets.workbench.sources import Source

MOST_COLUMNS = 2_000


class Preview:
    """Types come from the estimators' own input layer, so that the preview cannot disagree with a fit."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._rows = [_describe(name, values) for name, values in source.frame.iloc[:, :MOST_COLUMNS].items()]
        self.categories_of_numbers = [
            name
            for name, kind in source.frame.dtypes.items()
            if isinstance(kind, pd.CategoricalDtype)
            and pd.to_numeric(kind.categories, errors="coerce").notna().all()
        ]

    def to_html(self, categorical: Collection[str] = (), numeric: Collection[str] = ()) -> str:
        frame = self._source.frame
        changed = dict.fromkeys(numeric, "number (changed)") | dict.fromkeys(
            categorical, "category (changed)"
        )
        table = Table(
            title=f"{self._source.label}: {len(frame):,} rows, {frame.shape[1]:,} columns",
            header=["Column", "Type", "First values", "Missing", "Distinct"],
            rows=[[name, changed.get(name, kind), *rest] for name, kind, *rest in self._rows],
            notes=list(frame.attrs.get("notes", [])),
            labels=3,
        )
        return table.to_html()


def _describe(name: str, values: pd.Series) -> list[str]:
    first = ", ".join(
        f"{v:.6g}" if isinstance(v, float) else str(v)[:16] for v in values.dropna().head(3).tolist()
    )
    try:
        column = read_column(values, name, [])
    except InputError:
        kind = "date" if values.dtype.kind == "M" else "unclear"
        return [name, kind, first, f"{values.isna().sum():,}", ""]
    kind = "number" if isinstance(column, np.ndarray) else "category"
    return [name, kind, first, f"{is_missing(column).sum():,}", f"{pd.Series(column).nunique():,}"]
