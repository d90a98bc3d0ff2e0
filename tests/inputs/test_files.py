import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mliv_nb as ml
from mliv_nb.inputs import files

FORMULA = "Größe ~ w + C(city) + [d ~ z]"


@pytest.fixture(scope="module")
def clean():
    rng = np.random.default_rng(0)
    z, u, w = rng.integers(0, 2, 120), rng.normal(size=120), rng.normal(size=120)
    d = 2 * z + u
    frame = pd.DataFrame({"Größe": 1500 + 400 * (d + w + u), "d": d, "z": z, "w": w}).round(4)
    frame.loc[5, "w"] = np.nan
    return frame.assign(city=rng.choice(["Köln", "Paris, TX", 'a "b"; c'], 120))


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return ml.read_table(tmp_path / name, **options)

    return read


def notes(frame):
    return " ".join(frame.attrs["notes"])


def csv(frame, **options):
    return frame.to_csv(index=False, lineterminator=options.pop("lineterminator", "\n"), **options)


def grouped(frame, marks):
    return frame.assign(
        Größe=[f"{value:,.4f}".translate(str.maketrans(",.", marks)) for value in frame["Größe"]]
    )


SAVED_AS = {
    "plain": csv,
    "tabs": lambda f: csv(f, sep="\t"),
    "bars": lambda f: csv(f, sep="|"),
    "all quoted": lambda f: csv(f, quoting=1),
    "decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "thousands commas": lambda f: csv(grouped(f, ",.")),
    "thousands points": lambda f: csv(grouped(f, ".,"), sep=";", decimal=","),
    "thousands spaces": lambda f: csv(grouped(f, "\u202f,"), sep=";", decimal=","),
    "typographic minus": lambda f: csv(f).replace("-", "−"),
    "BOM": lambda f: csv(f).encode("utf-8-sig"),
    "Windows": lambda f: csv(f, lineterminator="\r\n").encode("cp1252"),
    "UTF-16": lambda f: csv(f, sep="\t").encode("utf-16"),
    "old Mac lines": lambda f: csv(f, lineterminator="\r"),
    "R's NA": lambda f: csv(f, na_rep="NA"),
    "empty rows": lambda f: "\n" + csv(f).replace("\n", "\n\n,,,,\n", 9),
    "empty column": lambda f: csv(f).replace("\n", ",\n"),
    "title": lambda f: "Survey of 2020, wave 2\n\n" + csv(f, sep=";", decimal=","),
    "padded title": lambda f: "Survey,,,,\nYear,2020,,,\n,,,,\n" + csv(f),
    "Excel's separator line": lambda f: "sep=;\n" + csv(f, sep=";"),
    "footnote": lambda f: csv(f) + "\nSource: a survey\n",
    "labelled total": lambda f: csv(f) + "1,2,3,4,Total\n",
    "means": lambda f: csv(f) + "Mean,1.1,0.5,0.1,\n",
    "unlabelled total": lambda f: csv(f) + f"{f['Größe'].sum():.2f},,{f['z'].sum()},,\n",
    "two files joined": lambda f: csv(f[:50]) + csv(f[50:]),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_text_saved_in_other_ways_gives_the_clean_frame(clean, read, how):
    pd.testing.assert_frame_equal(read(SAVED_AS[how](clean)), clean, check_exact=True)


@pytest.mark.parametrize("kind", ["xlsx", "dta", "parquet", "csv.gz"])
def test_other_formats_give_the_same_estimate(clean, tmp_path, kind):
    path = tmp_path / f"data.{kind}"
    {
        "xlsx": lambda: clean.to_excel(path, index=False, startrow=2, startcol=1),
        "dta": lambda: clean.astype({"city": "category"}).to_stata(path, write_index=False, version=118),
        "parquet": lambda: clean.set_index("city").to_parquet(path),
        "csv.gz": lambda: clean.to_csv(path, index=False),
    }[kind]()
    assert ml.tsls(FORMULA, ml.read_table(path)).params["d"] == pytest.approx(
        ml.tsls(FORMULA, clean).params["d"], rel=1e-12
    )


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("title", "row 3"),
        ("labelled total", "totals"),
        ("unlabelled total", "totals"),
        ("footnote", "Source"),
    ],
)
def test_what_was_left_out_reaches_the_fit(clean, read, how, said):
    assert said in " ".join(ml.tsls(FORMULA, read(SAVED_AS[how](clean))).notes)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    values=st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=20),
    marks=st.sampled_from([",.", ";.", ";,", "\t,", ",,"]),
)
def test_numbers_survive_exactly(tmp_path_factory, values, marks):
    frame = pd.DataFrame({"x": [*values, 0.5], "y": 0.25})
    path = tmp_path_factory.mktemp("numbers") / "data.csv"
    frame.to_csv(path, index=False, sep=marks[0], decimal=marks[1])
    pd.testing.assert_frame_equal(ml.read_table(path), frame, check_exact=True)


@pytest.mark.parametrize(
    ("content", "value", "point", "comma"),
    [("y;n\n1.234;1\n950;2\n", "1.234", 1.234, 1234), ('y,n\n"1,234",1\n950,2\n', "1,234", 1234, 1.234)],
)
def test_an_unclear_mark_is_refused_until_decimal_settles_it(read, content, value, point, comma):
    with pytest.raises(ml.InputError, match=f"'{value}' .column 'y', row 2.*decimal="):
        read(content)
    assert read(content, decimal=".")["y"][0] == point
    assert read(content, decimal=",")["y"][0] == comma


def test_other_columns_settle_an_unclear_mark(read):
    assert read("y;x\n1.234;0,5\n950;2\n")["y"].tolist() == [1234, 950]
    assert read("y;x\n1.234;0.5\n950;2\n")["y"].tolist() == [1.234, 950]
    assert read("y,x\n1.234,5\n950,2\n")["y"].tolist() == [1.234, 950]


def test_numbers_beside_stray_marks_are_left_in_plain_notation(read):
    assert read("y;x\n1.234;0,5\n.;2\n12,5%;3\n")["y"].tolist() == ["1234", ".", "12.5%"]


def test_one_currency_is_dropped_but_two_are_not(read):
    assert read('y,x\n"$1,200.50",1\n-$3,2\n')["y"].tolist() == [1200.5, -3]
    assert read("y,x\n$12,1\n€3,2\n")["y"].tolist() == ["$12", "€3"]


def test_na_is_a_country_among_countries_and_missing_elsewhere(read):
    frame = read("country,sex,degree,y\nDE,F,None,1\nNA,NA,BA,NA\nZA,M,MA,3\n")
    assert frame["country"].tolist() == ["DE", "NA", "ZA"]
    assert frame.isna().sum().tolist() == [0, 1, 0, 1]
    assert "'country' was read as a code" in notes(frame)


def test_long_identifiers_stay_distinct(read):
    frame = read("id,y\n90071992547409921,1\n90071992547409922,2\n,3\n")
    assert frame["id"].nunique() == 2


def test_neither_copy_of_a_repeated_name_keeps_it(read):
    frame = read("x,y,x\n1,2,3\n4,5,6\n")
    assert list(frame) == ["x_1", "y", "x_3"]
    assert "['x']" in notes(frame)
    assert read("x,x_1,x\n1,2,3\n4,5,6\n").shape == (2, 3)


def test_an_unnamed_index_and_names_like_numbers_keep_their_header(read):
    assert list(read(",y,city\na,1,Rome\nb,2,Oslo\n")) == ["column_1", "y", "city"]
    assert list(read("y,2020,2021\n1,2,3\n4,5,6\n")) == ["y", "2020", "2021"]


def test_a_title_as_wide_as_the_table_is_not_its_header(read):
    assert list(read("Survey, wave 2\n\ny,d\n1,2\n3,4\n")) == ["y", "d"]


def test_quotes_and_backslashes_do_not_hide_the_separator(read):
    assert read('"it\'s ""a"" \\ b";y\n1,5;2\n2,5;3\n').shape == (2, 2)


def test_real_rows_are_not_taken_for_totals(read):
    assert len(read("sex,y\nF,1\nTotal,5\nM,7\nTotal,9\n")) == 4
    assert len(read("y,rating\n1,Good\n2,Poor\n3,Average\n")) == 3
    assert len(read("a,b\n1,0\n0,0\n0,1\n0,0\n1,1\n")) == 5


def test_header_can_be_given(read):
    assert read("1,2\n3,4\n", header=None).to_numpy().tolist() == [[1, 2], [3, 4]]
    assert list(read("1,2\n3,4\n", header=0)) == ["1", "2"]
    assert list(read("a,b\n\nc,d\n3,4\n", header=2)) == ["c", "d"]


def test_a_short_row_is_reported(read):
    assert "too few cells in row 3" in notes(read("a,b,c\n1,2,3\n4,5\n7,8,9\n"))


def test_an_accent_far_down_decides_the_encoding(read):
    content = "city,y\n" + "Somewhere far away,1\n" * 12_000 + "Köln,2\n"
    assert read(content)["city"].iloc[-1] == read(content.encode("cp1252"))["city"].iloc[-1] == "Köln"
    assert read("city,y\nŁódź,1\nKraków,2\n".encode("cp1250"), encoding="cp1250")["city"][0] == "Łódź"


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        ("1,2\n3,4\n", "a.csv", {}, "header=None"),
        ("y,x\n1,5,2\n3,5,4\n", "a.csv", {}, "Row 2 has 3 cells"),
        ('y,x\n1,"a\n2,b\n3,c\n', "a.csv", {}, "quotation mark"),
        ("y,x\n", "a.csv", {}, "no rows"),
        ("", "a.csv", {}, "no rows"),
        pytest.param("a," * 10_001, "a.csv", {"sep": ","}, "10,000 columns", id="wide"),
        ("y;x\n1.5;2\n", "a.csv", {"decimal": ","}, "'1.5', which does not fit"),
        ("y,x\n1,2\n", "a.csv", {"sheet": "one"}, "sheet= does not apply"),
        ("y,x\n1,2\n", "a.csv", {"header": -1}, "header=-1"),
        ("y,x\n1,2\n", "a.csv", {"header": 9}, "Check header="),
        ("y,x\n1,2\n", "a.csv", {"sep": "::"}, "one character"),
        ("y,x\n1,2\n", "a.csv", {"encoding": "runes"}, "encoding="),
        ("y,x\n1,2\n", "a.xls", {}, "Save it as"),
        ("y,x\n1,2\n", "a.xlsx", {}, "as a .xlsx file"),
        ("y,x\n1,2\n", "a.dta", {}, "as a .dta file"),
        ("y,x\n1,2\n", "a.parquet", {}, "as a .parquet file"),
    ],
)
def test_refusals_name_the_cause(read, content, name, options, message):
    with pytest.raises(ml.InputError, match=message):
        read(content, name, **options)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ml.InputError, match=r"no file .*gone\.csv"):
        ml.read_table(tmp_path / "gone.csv")


def test_limits_apply_after_unpacking(read, monkeypatch):
    content = b"y,x\n" + b"1,2\n" * 1000
    monkeypatch.setattr(files, "MAX_CELLS", 1500)
    with pytest.raises(ml.InputError, match="1,500 cells"):
        read(content)
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(ml.InputError, match="1,000 bytes"):
        read(gzip.compress(content), "a.csv.gz")


def test_sheets(clean, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["A survey"]}).to_excel(book, sheet_name="Notes", index=False)
        clean.to_excel(book, sheet_name="2020", index=False)
    pd.testing.assert_frame_equal(ml.read_table(path), clean)
    with pd.ExcelWriter(path, mode="a") as book:
        clean[:9].to_excel(book, sheet_name="2021", index=False)
    with pytest.raises(ml.InputError, match=r"\['2020', '2021'\] all hold tables"):
        ml.read_table(path)
    assert len(ml.read_table(path, sheet="2021")) == len(ml.read_table(path, sheet=2)) == 9
    with pytest.raises(ml.InputError, match="no sheet 'Data'"):
        ml.read_table(path, sheet="Data")


def test_a_workbook_s_own_numbers_are_never_reread(tmp_path):
    pd.DataFrame({"y": [1.234, "2,5", "n/a", 4], "x": [1, 2, 3, 4]}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    np.testing.assert_array_equal(ml.read_table(tmp_path / "a.xlsx")["y"], [1.234, 2.5, np.nan, 4])


def test_stata_labels(tmp_path):
    path = tmp_path / "a.dta"
    labels = {"arm": {0: "untreated", 1: "treated"}, "age": {99: "refused"}, "job": {1: "other", 2: "other"}}
    pd.DataFrame({"arm": [1, 0, 1], "age": [30, 99, 41], "job": [1, 2, 2]}).to_stata(
        path, write_index=False, value_labels=labels
    )
    frame = ml.read_table(path)
    assert frame["arm"].cat.categories.tolist() == ["untreated", "treated"]
    assert frame["job"].nunique() == 2
    assert frame["age"].tolist() == [30, 99, 41]
    assert "99 = refused" in notes(frame)
    assert ml.read_table(path, labels=False)["arm"].tolist() == [1, 0, 1]


def test_subtotals_are_left_out_but_a_category_called_total_is_kept(tmp_path):
    path = tmp_path / "sales.csv"
    rows = "region,units,price\nEast,2,1.5\nEast,3,2\nEast Total,{}\nWest,4,1\nWest,7,3\nWest Total,{}\n"
    path.write_text(rows.format("5,3.5", "11,4") + "Grand Total,16,7.5\n")
    frame = ml.read_table(path)
    assert frame["units"].tolist() == [2, 3, 4, 7] and "subtotals" in frame.attrs["notes"][-1]
    path.write_text(rows.format("1,2.5", "6,2"))
    assert len(ml.read_table(path)) == 6
