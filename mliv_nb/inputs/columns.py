"""Decide what one column holds: numbers, or categories."""

import re
from typing import TypeAlias

import numpy as np
import pandas as pd

from mliv_nb.errors import InputError, listing

Column: TypeAlias = np.ndarray | pd.Categorical

_BLANK = {"", ".", "n/a", "#n/a"}
# Beside numbers or yes/no these mean "missing". Among words they may be real: NA is Namibia.
_NO_VALUE = _BLANK | {"na", "n.a.", "nan", "null", "none", "missing", "-", "--", "?", "..", "#div/0!"}
_NO_YES = [("no", "yes"), ("n", "y"), ("false", "true"), ("control", "treated"), ("control", "treatment")]
_NUMBER_LIKE = re.compile(r"\W*\d[\d\s.,'’]*(\W*|\s\w{1,3})")


def read_column(values: pd.Series, name: str, notes: list[str], labels: bool = False) -> Column:
    """Floats with NaN for missing values, or a Categorical. With ``labels``, odd text is never refused."""
    if values.dtype.kind in "biuf":
        # Long identifiers would merge if they were rounded to floats.
        return pd.Categorical(values) if labels else values.to_numpy(dtype=float, na_value=np.nan)
    if isinstance(values.dtype, pd.CategoricalDtype):
        numeric = pd.to_numeric(values.cat.categories.astype(str), errors="coerce").notna()
        # Mostly numbers with a stray word is a numeric column that was spoilt, whatever its type says.
        if labels or numeric.all() or numeric.sum() <= len(numeric) / 2:
            return _no_before_yes(values.array.remove_unused_categories())
    if values.dtype.kind in "mMc" and not labels:
        raise InputError(f"Column {name!r} holds {values.dtype} values. Convert it to numbers, or use C().")
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        raise InputError(f"Column {name!r} holds lists or other objects. Give one value a row.") from None
    text = pd.Series(distinct.astype(str), dtype=object).str.strip()
    lower = text.str.lower()
    absent = lower.isin(_NO_VALUE).to_numpy()
    numbers = _as_numbers(text.mask(absent))
    if numbers is not None and not labels:
        marks = f" with {listing(text[absent])} as missing" if absent.any() else ""
        example = "".join(
            f" ({a!r} is {b:g})" for a, b in zip(text[~absent][:1], numbers[~absent], strict=False)
        )
        notes.append(f"Column {name!r} holds text and was read as numbers{example}{marks}.")
        return np.append(numbers, np.nan)[codes]
    if not labels:
        _refuse_spoilt_numbers(text[~absent], np.bincount(codes[codes >= 0])[~absent], name)
    if any(set(lower[~absent]) == set(pair) for pair in _NO_YES):
        text = lower
    elif numbers is None:
        absent = lower.isin(_BLANK).to_numpy()
    levels = pd.Categorical(text.mask(absent))
    return _no_before_yes(pd.Categorical.from_codes(np.append(levels.codes, -1)[codes], levels.categories))


def _as_numbers(text: pd.Series) -> np.ndarray | None:
    """The numbers, if every value is one and they have only one reading."""
    present = text.dropna()
    if present.str.endswith("%").all():
        text = text.str.rstrip("% ")
    with_comma = present[present.str.contains(",", regex=False)]
    maybe_thousands = with_comma.str.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+\s*%?").any()
    surely_decimal = with_comma.str.contains(r",(?:\d{1,2}|\d{4,})\s*%?$|^[+-]?0,").any()
    if surely_decimal and not (maybe_thousands and present.str.contains(".", regex=False).any()):
        if present.str.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}").any():
            return None  # beside 1,5 the value 1.234 could be a thousand or about one
        text = text.str.replace(",", ".", regex=False)
    numbers = pd.to_numeric(text.str.replace("−", "-", regex=False), errors="coerce")
    return numbers.to_numpy(dtype=float) if numbers.count() == len(present) else None


def _refuse_spoilt_numbers(text: pd.Series, counts: np.ndarray, name: str) -> None:
    plain = pd.to_numeric(text, errors="coerce").notna().to_numpy()
    number_like = plain | text.str.fullmatch(_NUMBER_LIKE).to_numpy(dtype=bool)
    if max(number_like.mean(), np.average(number_like, weights=counts)) >= 0.5:
        raise InputError(
            f"Column {name!r} looks numeric but holds {listing(text[~plain])}. Correct those values, "
            "or mark the column as categorical with C()."
        )


def _no_before_yes(column: pd.Categorical) -> pd.Categorical:
    levels = tuple(str(level).lower() for level in column.categories)
    backwards = levels[::-1] in [*_NO_YES, ("0", "1"), ("0.0", "1.0")]
    return column.reorder_categories(column.categories[::-1]) if backwards else column


def is_missing(column: Column) -> np.ndarray:
    return np.isnan(column) if isinstance(column, np.ndarray) else column.codes < 0
