import csv
import html
import shutil
import subprocess

import pytest

import mliv_nb as ml

NAMES = ["<b>&x", "50% a_b #1", "=SUM(A1)", "[é] $x$ ^~\\", "β 年", "a`b"]


@pytest.fixture
def table(survey):
    data = survey.rename(columns=dict(zip(["y", "d", "d2", "w1", "w2", "z1"], NAMES, strict=True)))
    fit = ml.ols(ml.Roles(NAMES[0], NAMES[1:]), data)
    return ml.compare({"*first": fit, "[+second]": fit, "@third": fit})


def test_names_stay_text_in_html_csv_and_plots(table, tmp_path):
    page = table.to_html()
    assert "<b>&x" not in page
    assert all(html.escape(name) in page.replace("<span>$</span>", "$") for name in NAMES)
    rows = list(csv.DictReader(table.to_csv().splitlines()))
    assert {"'=SUM(A1)", "50% a_b #1"} <= {row["term"] for row in rows} and rows[2]["method"] == "'@third"
    assert float(rows[0]["estimate"]) == table.fits["*first"].params[NAMES[1]]
    assert r"\$x\$" in table.plot().axes[2].get_xlabel()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_without_packages(table, tmp_path):
    source = rf"\documentclass{{article}}\begin{{document}}{table.to_latex()}\end{{document}}"
    (tmp_path / "table.tex").write_text(source, encoding="utf-8")
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert run.returncode == 0, run.stdout.decode(errors="replace")[-800:]


def test_many_dummies_fold_into_one_line(survey):
    fit = ml.tsls("y ~ C(firm) + [d ~ z1]", survey)
    assert len(fit.params) == 41 and fit.cov_params().shape == (41, 41)
    assert [row[0] for row in fit.summary().rows] == ["d", "Intercept", "C(firm): 39 columns, not shown"]


def test_compare_shows_treatments_and_each_note_once(survey):
    data = survey.assign(w1=survey.w1.mask(survey.index < 2))
    table = ml.compare({"OLS": ml.ols("y ~ d + w1", data), "TSLS": ml.tsls("y ~ w1 + [d ~ z1]", data)})
    assert table.to_frame().index.tolist() == [("OLS", "d"), ("TSLS", "d")]
    assert repr(table).count("Dropped 2") == 1
    with pytest.raises(ml.InputError, match="Did you mean 'w1'"):
        ml.compare(table.fits, terms=["W1"])


def test_a_level_given_as_a_percentage_is_refused(survey):
    with pytest.raises(ml.InputError, match="alpha"):
        ml.ols("y ~ d", survey).conf_int(95)


@pytest.mark.parametrize("name", ml.datasets.names())
def test_data_sets_load_fresh_and_are_described(name):
    frame, description = ml.datasets.load(name), ml.datasets.describe(name)
    assert (
        len(frame) > 90
        and frame.columns[1] in description.columns
        and description.source in repr(description)
    )
    del frame[frame.columns[0]]
    assert ml.datasets.load(name).shape[1] == frame.shape[1] + 1
