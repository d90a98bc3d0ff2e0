import datetime
import threading
from pathlib import Path

import ipywidgets
import numpy as np
import pandas as pd
import pytest

import mliv_nb as ml
import mliv_widgets as mw
from mliv_widgets.workbench.pickers import Field


def visible(widget):
    if widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from visible(child)


def page(bench):
    return " ".join(each.value for each in visible(bench.view) if isinstance(each, ipywidgets.HTML))


def fields(bench):
    return {each.children[0].value: each for each in visible(bench.view) if isinstance(each, Field)}


def button(bench, label):
    return next(each for each in visible(bench.view) if getattr(each, "description", "") == label)


def upload(bench, name, content):
    bench.loader.origin.value = "Upload"
    sent = {"name": name, "type": "", "size": len(content), "last_modified": datetime.datetime.now()}
    bench.loader.upload.value = (sent | {"content": memoryview(content)},)


def test_the_preview_shows_types_and_missing_values_as_text():
    frame = pd.DataFrame(
        {"<i>": [1.5, None, 3], "kind": ["a", "<b>", "a"], "code": [1, 2, 1], "n": ["1", ".", "2"]}
    )
    bench = mw.Workbench(frame).choose(categorical=["code"])
    rows = [row.replace("</td>", "|") for row in page(bench).split("<tr>")[2:]]
    cells = [[cell.rpartition(">")[2] for cell in row.split("|")[:5]] for row in rows[:4]]
    assert [(name, kind, missing) for name, kind, missing, _, _ in cells] == [
        ("&lt;i&gt;", "number", "1"),
        ("kind", "category", "0"),
        ("code", "category (changed)", "0"),
        ("n", "number", "1"),
    ]


def test_only_relevant_options_show(data, ready):
    bench = ready(data)
    assert {"Cluster by", "Errors"} <= set(fields(bench)) and "Learner" not in fields(bench)
    bench.choose(methods=["tsls", "mlss"], cluster="village")
    assert "Learner" in fields(bench) and "Errors" not in fields(bench)
    with pytest.raises(ml.InputError, match="no use of 'cov'"):
        bench.choose(cov="classical")
    bench.choose("varying")
    assert fields(bench)["Cluster by"].choice == "village"
    assert "At treatment" not in fields(bench)
    assert "At treatment" in fields(bench.choose(model="logit", target="ame"))


def test_strata_reach_the_deep_model_and_its_baseline(data):
    data.loc[:9, "region"] = np.nan
    bench = mw.Workbench(data).choose(
        "varying", ["deep", "ols"], outcome="y", treatments="z", covariates=["w", "f"]
    )
    bench.choose(randomized=True, strata=["region"], target="ame", at=0.5, by="w").run()
    assert [fit.nobs for fit in bench.results.values()] == [390, 390]
    assert "randomized=['region']" in bench.code and "at=0.5" in bench.code


def test_five_hundred_columns_can_be_picked_as_a_family_or_by_search():
    bench = mw.Workbench(pd.DataFrame(np.eye(4, 500), columns=["y", *(f"z{j}" for j in range(499))]))
    menu, search, *_ = (picker := fields(bench)["Instruments"].control).children
    search.value = "z417"
    assert picker.value == ("z417",)
    menu.label = "All 499: z0 to z498"
    assert len(picker.value) == 499 and menu.index == 0
    button(bench, "Clear 499").click()
    assert picker.value == ()


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"outcome": "Y"}, "Did you mean 'y'"),
        ({"methods": ["deep"]}, "one of 'ols'"),
        ({"trees": 5}, "not 'trees'"),
        ({"methods": ["mlss"], "learner": "oracle"}, "learner='oracle'"),
        ({"instruments": []}, "Choose the instruments"),
        ({"methods": []}, "at least one method"),
    ],
)
def test_bad_choices_are_refused(data, ready, choices, message):
    with pytest.raises(ml.InputError, match=message):
        ready(data, **choices).run()


def test_changed_choices_mark_results_stale_and_block_exports(data, ready):
    bench = ready(data).run()
    assert not bench.stale and "First-stage F" in page(bench)
    bench.choose(controls=[])
    assert "out of date" in page(bench) and button(bench, "CSV").disabled
    with pytest.raises(ml.InputError, match="out of date"):
        bench.export("csv")
    bench.choose(controls=["w"])
    assert "out of date" not in page(bench)
    button(bench, "CSV").click()
    assert "Saved <b>results.csv" in page(bench) and Path("results.csv").exists()


def test_an_error_after_a_good_fit_is_shown_and_the_old_results_are_stale(data, ready):
    bench = ready(data).run()
    bench.choose(instruments=["w"]).button.click()
    with pytest.raises(ml.InputError, match="'w'"):
        bench.wait()
    assert bench.stale and 'role="alert"' in page(bench) and page(bench).count("<img") == 1
    assert not bench.choose(instruments=["z2"]).run().stale
    assert 'role="alert"' not in page(bench)


def test_one_refusal_leaves_the_other_methods_and_their_code(data, ready):
    bench = ready(data, methods=["tsls", "mlss"], folds=1)
    with pytest.raises(ml.InputError, match="MLSS: folds"):
        bench.run()
    assert list(bench.results) == ["TSLS"] and "mlss" not in bench.code and not bench.stale


def test_the_list_of_specifications_survives_a_rerun_and_holds_failures(data, ready):
    before = len(mw.Workbench().history)
    ready(data).run()
    with pytest.raises(ml.InputError):
        ready(data, instruments=["w"]).run()
    again = mw.Workbench(data)
    assert again.history["specification"].tolist()[before:] == ["y ~ [d ~ z] + w", "y ~ [d ~ w] + w"]
    assert "TSLS, d:" in again.history["result"].iloc[before]
    assert f"Specifications tried: {before + 2}" in page(again)


def test_cancel_stops_a_real_fit_and_the_next_one_works(data, ready):
    bench = ready(data, methods=["mlss"], repeats=100, learner="forest")
    under_way = threading.Event()
    bench.runner.view.children[0].observe(lambda _: under_way.set(), "value")
    bench.run(wait=False)
    assert under_way.wait(120) and bench.button.disabled
    bench.runner.cancel_button.click()
    assert "Cancelled." in page(bench) and not bench.button.disabled
    assert bench.wait().results == {}
    assert bench.history["result"].iloc[-1] == "Cancelled"
    assert list(bench.choose(methods=["tsls"]).run().results) == ["TSLS"]


def test_a_second_upload_clears_the_columns_and_replaces_no_file(data):
    bench, first = mw.Workbench(), data.to_csv(index=False).encode()
    upload(bench, "survey.csv", first)
    bench.choose(outcome="y", treatments=["d"], instruments=["z"], cluster="village").run()
    upload(bench, "survey.csv", data[:300].to_csv(index=False).encode())
    assert bench.stale and bench.loader.upload.value == ()
    assert [fields(bench)[label].choice for label in ("Outcome", "Treatments", "Cluster by")] == [
        None,
        (),
        None,
    ]
    assert Path("survey.csv").read_bytes() == first
    assert "'survey-2.csv'" in bench.choose(outcome="y", treatments=["d"], instruments=["z"]).run().code


def test_an_upload_of_another_kind_is_refused_and_not_saved(data):
    upload(bench := mw.Workbench(data), "notes.docx", b"PK")
    assert "Save it as csv" in page(bench) and not list(Path().iterdir())
    assert "Outcome" not in fields(bench)


def test_an_unclear_file_is_settled_through_the_controls():
    Path("unclear.csv").write_text("y;d\n1.234;1\n950;2\n")
    bench = mw.Workbench("unclear.csv")
    assert "decimals or thousands" in page(bench) and "Sheet" not in fields(bench)
    with pytest.raises(ml.InputError, match="decimals or thousands"):
        bench.run()
    fields(bench)["Decimal mark"].control.label = "Comma"
    assert "1234" not in page(bench)
    button(bench, "Show the first values").value = True
    assert "1234; 950" in page(bench)
    fields(bench)["Names are in"].control.label = "No names"
    assert "3 rows" in page(bench) and fields(bench)["Decimal mark"].choice == ","


def test_a_built_in_set_is_loaded_by_name():
    bench = mw.Workbench()
    bench.loader.origin.value = "Built-in"
    fields(bench)["Data set"].choice = "mroz"
    bench.choose(
        outcome="lwage",
        treatments="educ",
        instruments=["motheduc", "fatheduc"],
        controls=["exper", "expersq"],
    )
    assert bench.run().results["TSLS"].params["educ"] == pytest.approx(0.06140, abs=5e-6)
    assert "ml.datasets.load('mroz')" in bench.code


def test_other_data_and_misplaced_options_are_refused(data):
    with pytest.raises(ml.InputError, match="not list"):
        mw.Workbench([1, 2])
    with pytest.raises(ml.InputError, match="'sep' applies only"):
        mw.Workbench(data, sep=";")
