"""Turn a file's cells into numbers, working out the decimal and thousands marks."""

import contextlib

import pandas as pd
import pyarrow as pa

from mliv_nb.errors import InputError

TEXT = pd.StringDtype("pyarrow")
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
SPACES = " \u00a0\u202f\u2009'’"
OTHER = {".": ",", ",": "."}
SURE_POINT = r"^-?0?\.\d|\d{4}\.|\.(?:\d{1,2}|\d{4,})$"
COMMAS = "Commas in the file's numbers were read as decimal marks."


def _pattern(decimal: str) -> str:
    """A number with that decimal mark, perhaps with grouped digits and a currency or percent sign."""
    group = f"[{OTHER[decimal]}{SPACES}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    digits = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"
    return rf"[-+−]?([$€£¥][{SPACES}]?-?)?{digits}([{SPACES}]?[%$€£¥])?"


def is_number(cells: pd.Series) -> pd.Series:
    return cells.astype(TEXT).str.fullmatch(f"({_pattern('.')}|{_pattern(',')})").astype(bool)


def read_cells(table: pd.DataFrame, decimal: str | None, usual: str | None, notes: list[str]) -> pd.DataFrame:
    """Give each column its type. `usual` is the decimal mark that the file's format implies, if any."""
    # A workbook's own numbers and dates need no reading: only its text cells do.
    is_text = {name: table[name].map(type).eq(str) for name in table if table[name].dtype == object}
    columns, undecided, in_file = {}, {}, set()
    for name, cells in table.items():
        text = (cells.where(is_text[name], "") if name in is_text else cells).astype(TEXT).str.strip()
        plain = _numbers(text.mask(text.isin(MISSING)))
        # Most columns are plainly whole numbers or plainly have a decimal point, and skip the slow patterns.
        if plain is not None and not text.str.contains(".", regex=False).any():
            columns[name] = plain
        elif plain is not None and decimal != "," and text.head(100).str.contains(SURE_POINT).any():
            columns[name] = plain
            in_file.add(".")
        elif 2 * is_number(text).sum() < (~text.isin([*MISSING, "."])).sum():
            columns[name] = _read_words(name, text, notes)
        else:
            fits = {mark: text.str.fullmatch(_pattern(mark)).astype(bool) for mark in OTHER}
            shown = {mark for mark in OTHER if (fits[mark] & ~fits[OTHER[mark]]).any()}
            undecided[name] = text, fits, shown
            in_file |= shown

    for name, (text, fits, shown) in undecided.items():
        unclear = text[fits["."] & fits[","] & text.str.contains("[.,]")]
        marks = {decimal} if decimal else shown or in_file
        if not marks and usual and unclear.str.contains(usual, regex=False).all():
            marks = {usual}
        if len(marks) != 1 and len(unclear):
            raise InputError(
                f"The mark in {unclear.iloc[0]!r} (column {name!r}, row {unclear.index[0]}) could be "
                "for decimals or thousands. Set decimal='.' or decimal=','."
            )
        if decimal and shown == {OTHER[decimal]}:
            value = text[~fits[decimal] & fits[OTHER[decimal]]].iloc[0]
            raise InputError(f"Column {name!r} holds {value!r}, which does not fit decimal={decimal!r}.")
        mark = "," if marks == {","} else "."
        if mark == "," and not decimal and COMMAS not in notes:
            notes.append(COMMAS)
        columns[name] = _read_numbers(text, fits[mark], mark)

    for name, read in is_text.items():
        columns[name] = columns[name].astype(object).where(read, table[name]).infer_objects()
    return pd.DataFrame({name: columns[name] for name in table}).reset_index(drop=True)


def _read_numbers(text: pd.Series, fits: pd.Series, decimal: str) -> pd.Series:
    """Numbers, if all cells are. Otherwise text in plain notation, for the estimators to read or refuse."""
    marks = f"[{OTHER[decimal]}{SPACES}]"
    if text[text.str.contains("[$€£¥]")].str.replace("[^$€£¥]", "", regex=True).nunique() == 1:
        marks += "|[$€£¥]"
    plain = text.str.replace(marks, "", regex=True).str.replace(decimal, ".").str.replace("−", "-")
    text = plain.where(fits, text).mask(text.isin(MISSING))
    numbers = _numbers(text)
    return _plain_text(text) if numbers is None else numbers


def _numbers(text: pd.Series) -> pd.Series | None:
    kinds = [] if text.isna().any() else [pa.int64()]
    if (
        not text.dropna().head(100).str.fullmatch(r"\d{16,}").any()
    ):  # floats would merge such long identifiers
        kinds.append(pa.float64())
    for kind in kinds:
        with contextlib.suppress(pa.ArrowInvalid):
            return pd.Series(pa.array(text).cast(kind).to_numpy(zero_copy_only=False), text.index)
    return None


def _read_words(name: str, text: pd.Series, notes: list[str]) -> pd.Series:
    missing = text.isin(MISSING)
    levels = pd.Series(text[~missing].unique())
    if levels.str.lower().isin(["true", "false"]).all():
        return (text.str.lower() == "true").astype("boolean" if missing.any() else bool).mask(missing)
    if (text == "NA").any():
        # Among codes such as DE and ZA, NA is Namibia or North America.
        codes = levels.str.fullmatch("[A-Z]{2,5}").all() and not levels.isin(["YES"]).any()
        if codes and (levels.str.len() == 2).any():
            missing &= text != "NA"
            notes.append(f"'NA' in column {name!r} was read as a code like {levels[0]!r}, not as missing.")
        else:
            notes.append(f"'NA' in column {name!r} was read as missing.")
    return _plain_text(text.mask(missing))


def _plain_text(text: pd.Series) -> pd.Series:
    return pd.Series(text.to_numpy(object, na_value=None), text.index)
