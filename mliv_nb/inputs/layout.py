"""Find the table among a file's titles, empty rows, totals and footnotes."""

from collections import Counter
from typing import Literal

import numpy as np
import pandas as pd

from mliv_nb.errors import InputError
from mliv_nb.inputs.cells import MISSING, TEXT, is_number

TOTAL = r"(?i)(grand |sub-?)?(totals?|totale|totaal|sum|summe|suma|gesamt)( \(.*\))?:?"
TOTAL_WORD = r"(?i)\b(?:(?:sub-?)?totals?|totale|totaal|(?:zwischen)?summe|suma|gesamt|ergebnis)\b"


def find_table(
    cells: pd.DataFrame,
    header: int | Literal["auto"] | None,
    notes: list[str],
    lengths: pd.Series | None = None,
) -> pd.DataFrame:
    """The rows of data, with named columns. `cells` is indexed from 1; text files give row `lengths`."""
    text = (
        cells.astype(TEXT)
        .apply(lambda column: column.str.strip())
        .loc[header + 1 if type(header) is int else 0 :]
    )
    text = text[(text != "").any(axis=1)]
    if text.empty:
        raise InputError(
            "It holds no rows of data." if header == "auto" else "No rows are left. Check header=."
        )
    if header is None:
        names = pd.Series("", text.columns)
    else:
        top = _header_row(text.head(200)) if header == "auto" else text.index[0]
        if top > text.index[0]:
            notes.append(f"The column names were taken from row {top}, and the title above it was left out.")
        names, text = text.loc[top], text.loc[top + 1 :]
        text = text[(text != names).any(axis=1)]  # files joined end to end repeat the names
    filled = (text != "").astype(bool)
    used = filled.any() | (names != "")
    text, filled, names = text.loc[:, used], filled.loc[:, used], names[used].astype(object)

    remarks = text.index[:0]
    if text.shape[1] > 1:
        lone = filled.iloc[:, 0] & (filled.sum(axis=1) == 1) & ~is_number(text.iloc[:, 0])
        remarks = text.index[lone]
    if len(remarks):
        notes.append(
            f"Left out {_rows(remarks)}, holding only a remark such as {text.loc[remarks[0]].iloc[0][:40]!r}."
        )
        text = text.drop(remarks)
    if totals := _total_rows(text):
        notes.append(f"Left out {_rows(pd.Index(totals))}, holding totals of the other rows.")
        text = text.drop(totals)
    if lengths is not None and header is not None and len(text):
        _check_lengths(text, names, lengths[text.index], int(lengths[top]), notes)
    table = cells.loc[text.index, text.columns] if lengths is None else text
    return table.set_axis(_distinct(names, notes), axis=1)


def _header_row(top: pd.DataFrame) -> int:
    """The row with the most names, from the top down to the first full row that holds a number."""
    filled = (top != "").astype(bool)
    numbers = top.apply(is_number).astype(bool)
    words = filled & ~numbers & ~top.isin([*MISSING, "."])
    count = filled.sum(axis=1)
    full = count >= count.quantile(0.75, interpolation="higher")
    with_number = full & numbers.any(axis=1)
    weight = np.r_[0.25, np.ones(top.shape[1] - 1)]  # pandas and R leave the first column unnamed
    score = (filled @ weight + words @ weight).loc[: (with_number if with_number.any() else full).idxmax()]
    # A title with a comma in it can tie with the names, but then the next wide row is not the next row.
    row = score.idxmax()
    wide = score[count > 1].loc[row + 1 :]
    if len(wide) and wide.index[0] > row + 1 and wide.iloc[0] == score[row] and with_number.any():
        row = wide.index[0]
    numeric = numbers.loc[row + 1 :].mean() > 0.5
    if numbers.loc[row].any() and not (words.loc[row] & numeric).any():
        raise InputError(
            f"Row {row} holds numbers where column names were expected. "
            f"Set header=None if the file has no names, or header={row - 1} if these are the names."
        )
    return row


def _total_rows(text: pd.DataFrame) -> list[int]:
    """Last or first rows with a label such as "Total", unless that is one of the column's usual values."""
    totals = set()
    for row in [*text.index[-3:], *text.index[:1]]:
        cells = text.loc[row][text.loc[row] != ""]
        # Further along a row, "Average" is more likely a rating.
        leads = (np.arange(len(cells)) == 0) & cells.str.fullmatch("(?i)(mean|average):?")
        labels = cells[cells.str.fullmatch(TOTAL) | leads]
        if any((text[column] == label).sum() == 1 for column, label in labels.items()):
            totals.add(row)
    return sorted(totals)


def drop_subtotals(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Leave out rows such as "East Total", if most of them add up the rows since the one before."""
    numbers, marked = frame.select_dtypes("number"), np.zeros(len(frame), dtype=bool)
    for _, column in frame.select_dtypes(exclude="number").items():
        labels = pd.Series(column.dropna().unique())
        marked |= column.isin(labels[labels.astype(str).str.contains(TOTAL_WORD)]).to_numpy()
    if numbers.empty or not marked.any():
        return frame
    block = np.cumsum(marked) - marked
    sums = numbers[~marked].groupby(block[~marked]).sum().reindex(block[marked]).to_numpy(dtype=float)
    stated = numbers[marked].to_numpy(dtype=float)
    adds_up = (np.isclose(stated, sums, rtol=1e-3) & (stated != 0)).sum(axis=1) > numbers[marked].count(
        axis=1
    ) / 2
    if adds_up.mean() <= 0.5:
        return frame
    notes.append(f"Left out {marked.sum():,} rows holding subtotals of the rows above them.")
    return frame[~marked].reset_index(drop=True)


def drop_unlabelled_total(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Leave out a last row that adds up the others in two columns, or in its only one."""
    numbers = frame.select_dtypes("number")
    if len(frame) < 5 or numbers.empty:
        return frame
    last, above = numbers.iloc[-1], numbers.iloc[:-1]
    # A dummy or a count can equal its column's sum by chance, but a total stands clear of its parts.
    sums = np.isclose(last, above.sum(), rtol=1e-3) & (last.abs() > above.abs().max())
    if sums.sum() < np.clip(last.count(), 1, 2):
        return frame
    notes.append("Left out the last row, holding totals of the other rows.")
    return frame.iloc[:-1]


def _check_lengths(
    text: pd.DataFrame, names: pd.Series, lengths: pd.Series, width: int, notes: list[str]
) -> None:
    too_long = (text.loc[:, width:] != "").any(axis=1)
    if too_long.any():
        row = too_long.idxmax()
        raise InputError(
            f"Row {row} has {lengths[row]} cells, but there are {width} column names. A value may hold the "
            "separator, as a decimal comma can, or a name may be missing. Mend that, or set sep= or header=."
        )
    short = lengths.index[lengths <= max(names.index[names != ""], default=0)]
    if len(short):
        notes.append(
            f"There are too few cells in {_rows(short)}. The last columns were read as missing there."
        )


def _distinct(names: pd.Series, notes: list[str]) -> list[str]:
    """Rename every copy of a repeated name, so that a formula cannot pick the wrong one."""
    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if repeated:
        notes.append(f"Several columns share the names {repeated}, so each was given its position.")
    distinct = []
    for position, name in names.items():
        if not name or name in repeated:
            name = f"{name or 'column'}_{position + 1}"
            while name in set(names):
                name += "_"
        distinct.append(name)
    return distinct


def _rows(rows: pd.Index) -> str:
    return f"row {rows[0]}" if len(rows) == 1 else f"{len(rows):,} rows (first, row {rows[0]})"
