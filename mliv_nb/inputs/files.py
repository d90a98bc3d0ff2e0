"""Read a data file as people save it."""

import csv
import gzip
import io
import itertools
import os
import re
import zipfile
from pathlib import Path
from typing import Any, Literal

import chardet
import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from mliv_nb.errors import InputError
from mliv_nb.inputs.cells import TEXT, is_number, read_cells
from mliv_nb.inputs.layout import drop_subtotals, drop_unlabelled_total, find_table

MAX_BYTES = 500_000_000
MAX_CELLS = 50_000_000
MAX_TEXT_COLUMNS = 10_000
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
TEXT_OPTIONS = ("sep", "decimal", "header", "encoding")
FILE_OPTIONS = {
    **{kind + packed: TEXT_OPTIONS for kind in (".csv", ".tsv", ".txt") for packed in ("", ".gz")},
    ".xlsx": ("decimal", "header", "sheet"),
    ".dta": ("labels",),
    ".parquet": (),
}


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: int | Literal["auto"] | None = "auto",
    sheet: str | int | None = None,
    encoding: str | None = None,
    labels: bool = True,
) -> pd.DataFrame:
    """Read a csv, tsv, txt, xlsx, dta or parquet file into a data frame.

    Titles, empty rows, totals and footnotes are left out, and decimal and thousands marks are worked out from
    the values. Each such choice is listed in ``frame.attrs["notes"]`` and in the notes of any fit. A file
    that can be read in two ways is refused, with the argument that settles it.

    Parameters
    ----------
    path
        The file, of up to 500 MB and 50 million cells. Text files may be gzipped.
    sep
        The character between the cells of a text file. Detected by default.
    decimal
        ``"."`` or ``","``. Detected by default.
    header
        How many rows lie above the column names, or None if the file has no names.
    sheet
        A workbook's sheet, by name or by position from 0. Needed when several sheets hold a table.
    encoding
        A text file's encoding. UTF-8, UTF-16 and Windows-1252 are detected.
    labels
        Whether a Stata column with a label for every value becomes a category. False keeps the codes.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pay.csv")
    ...     _ = path.write_text("Pay in May\\nwage;years\\n1.200,5;12\\n980;9\\n")
    ...     read_table(path)["wage"].tolist()
    [1200.5, 980.0]
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not a {type(path).__name__}.")
    path = Path(path).expanduser()
    kind = file_kind(path)
    _check_options(
        kind, sep=sep, decimal=decimal, header=header, sheet=sheet, encoding=encoding, labels=labels
    )
    notes: list[str] = []
    try:
        _check_size(path.stat().st_size, MAX_BYTES, "bytes")
        if kind == ".parquet":
            frame = _read_parquet(path)
        elif kind == ".dta":
            frame = _read_stata(path, labels, notes)
        else:
            if kind == ".xlsx":
                table = find_table(_sheet_cells(path, sheet, notes), header, notes)
            else:
                cells, sep, lengths = _text_cells(_decode(path, encoding, notes), sep)
                table = find_table(cells, header, notes, lengths)
            frame = read_cells(table, decimal, "." if sep == "," else None, notes)
            frame = drop_unlabelled_total(drop_subtotals(frame, notes), notes)
        if frame.empty:
            raise InputError("It holds no rows of data.")
    except InputError as error:
        raise InputError(f"Cannot read {path.name!r}. {error}") from None
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"There is no file {str(path)!r}. Check the name, or give the full path.") from None
    except Exception as error:  # each format's library has its own errors for a damaged file
        raise InputError(f"Cannot read {path.name!r} as a {kind} file: {error}. Save it again.") from error
    frame.attrs["notes"] = notes
    return frame


def file_kind(path: Path) -> str:
    """The key of FILE_OPTIONS with which the file's name ends."""
    for kind in FILE_OPTIONS:
        if path.name.lower().endswith(kind):
            return kind
    raise InputError(f"Cannot read {path.name!r}. Save it as csv, tsv, txt, xlsx, dta or parquet.")


def _check_options(kind: str, **given: Any) -> None:
    for name, value in given.items():
        if value != {"header": "auto", "labels": True}.get(name) and name not in FILE_OPTIONS[kind]:
            raise InputError(f"{name}= does not apply to a {kind} file. Leave it out.")
    if given["header"] not in ("auto", None) and not (type(given["header"]) is int and given["header"] >= 0):
        raise InputError(
            f"header={given['header']!r} should count the rows above the column names, or be None."
        )
    if given["decimal"] not in (None, ".", ","):
        raise InputError(f"decimal={given['decimal']!r} should be '.' or ','.")
    if given["sep"] is not None and not (isinstance(given["sep"], str) and len(given["sep"]) == 1):
        raise InputError(f"sep={given['sep']!r} should be one character, such as ';' or '\\t'.")


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(
            f"It is over the limit of {limit:,} {unit}. Save only the rows and columns that you need."
        )


def _decode(path: Path, encoding: str | None, notes: list[str]) -> str:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        raw = file.read(MAX_BYTES + 1)
    _check_size(len(raw), MAX_BYTES, "bytes")
    if encoding is None:
        encoding = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=ENCODINGS)["encoding"]
        if encoding is None:
            raise InputError("It is not text. If it is a workbook, save it as xlsx.")
        if encoding.endswith("1252"):
            notes.append("The file was read as Windows-1252 text. If accents look wrong, set encoding=.")
    try:
        return raw.decode(encoding).removeprefix("\ufeff").rstrip("\x1a")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"It is not {encoding} text ({error}). Set encoding=, or save it as UTF-8."
        ) from None


def _text_cells(text: str, sep: str | None) -> tuple[pd.DataFrame, str, pd.Series]:
    """Every cell as text, the separator, and each row's length. Rows are indexed from 1."""
    if not text.strip():
        raise InputError("It holds no rows of data.")
    if sep is None:
        # Quoted cells, apostrophes and backslashes say nothing about the separator, and cause ties.
        unquoted = re.sub(r"""(?:"[^"]*")+|['"~\\]""", "x", text[:200_000])
        sample = "\n".join(unquoted.splitlines()[:100])
        dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|", " "])
        if dialect is None or not dialect.delimiter:
            raise InputError("No separator between columns was found. Set sep=, for example sep=';'.")
        sep = dialect.delimiter
    _check_size(text.count(sep), MAX_CELLS, "cells")
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=True)
    blocks = []
    try:
        while rows := list(itertools.islice(reader, 2_000)):
            blocks.append(pa.array(rows, pa.list_(pa.string())))
    except csv.Error as error:
        raise InputError(
            f"A quotation mark is out of place at or before line {reader.line_num}: {error}."
        ) from None
    table = pd.Series(pd.arrays.ArrowExtensionArray(pa.chunked_array(blocks, pa.list_(pa.string()))))
    table.index += 1
    lengths = table.list.len().astype(int).set_axis(table.index)
    width = max(lengths, default=0)
    _check_size(width, MAX_TEXT_COLUMNS, "columns")
    _check_size(width * len(table), MAX_CELLS, "cells")
    columns = {
        i: table[lengths > i].list[i].astype(TEXT).set_axis(table.index[lengths > i]) for i in range(width)
    }
    return pd.DataFrame(columns, index=table.index).fillna(""), sep, lengths


def _sheet_cells(path: Path, sheet: str | int | None, notes: list[str]) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes when unpacked")
    with pd.ExcelFile(path, engine="openpyxl") as book:
        names = book.sheet_names

        def read(name: str | int, rows: int | None = None) -> pd.DataFrame:
            return pd.read_excel(book, name, header=None, dtype=object, na_filter=False, nrows=rows).fillna(
                ""
            )

        if sheet is None:
            tops = {name: read(name, 50).astype(TEXT) for name in names}
            tables = [
                name for name, top in tops.items() if top.size and (top.apply(is_number).sum() > 1).any()
            ]
            if len(tables) > 1:
                raise InputError(
                    f"The sheets {tables} all hold tables. Choose one, as in sheet={tables[0]!r}."
                )
            sheet = (tables or names)[0]
            if len(names) > 1:
                notes.append(f"The sheet {sheet!r} was read.")
        elif sheet not in names and sheet not in range(len(names)):
            raise InputError(f"It has no sheet {sheet!r}. Set sheet= to one of {names}.")
        cells = read(sheet)
    return cells.set_axis(cells.index + 1)


def _read_parquet(path: Path) -> pd.DataFrame:
    shape = pyarrow.parquet.read_metadata(path)
    _check_size(shape.num_rows * shape.num_columns, MAX_CELLS, "cells")
    frame = pd.read_parquet(path)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)


def _read_stata(path: Path, labels: bool, notes: list[str]) -> pd.DataFrame:
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
        frame = reader.read().replace("", None)
        # pandas has no public link from a column to its labels, and its conversion fails on repeated ones.
        label_sets = dict(zip(frame, map(reader.value_labels().get, reader._lbllist), strict=True))
    _check_size(frame.size, MAX_CELLS, "cells")
    categories, numbers = [], []
    for name, label_of in label_sets.items():
        if not (labels and label_of):
            continue
        codes = sorted(frame[name].dropna().unique())
        levels = [label_of.get(code) for code in codes]
        if None in levels:
            examples = [f"{code:g} = {label_of[code]}" for code in codes if code in label_of]
            numbers.append(f"{name!r} ({', '.join(examples[:3]) or 'none in use'})")
            continue
        if len(set(levels)) < len(levels):
            levels = [f"{level} ({code:g})" for code, level in zip(codes, levels, strict=True)]
        frame[name] = pd.Categorical(frame[name], codes).rename_categories(levels)
        categories.append(repr(name))
    if categories:
        notes.append(
            f"Value labels made categories of {', '.join(categories)}. labels=False keeps the codes."
        )
    if numbers:
        notes.append(f"Partly labelled columns were kept as numbers: {', '.join(numbers)}.")
    return frame
