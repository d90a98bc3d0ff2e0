"""The workbench, used through its controls."""

import base64

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import mliv_nb as ml
from benchmarks.lab import PATIENCE, card, execute, notebook

pytestmark = pytest.mark.browser
expect.set_options(timeout=PATIENCE)


def field(page, label):
    return page.locator(f'.mliv-field:has(> .mliv-label:text-is("{label}")):visible')


def pick(page, label, *names):
    for name in names:
        field(page, label).locator("select").select_option(label=name)
        if field(page, label).locator(".mliv-tags").count():
            field(page, label).locator(".mliv-tags").get_by_text(name, exact=True).wait_for()


def press(page, label):
    notebook(page).locator(".mliv-workbench").get_by_role("button", name=label).last.click()


def estimate(page, method):
    press(page, "Estimate")
    page.locator(".mliv-findings td", has_text=method).first.wait_for()


def test_from_a_right_click_to_an_exported_table_through_all_four_families(page, lab):
    rng = np.random.default_rng(0)
    z, w, u, f = rng.normal(size=(4, 500))
    d, x = z + w + u + rng.normal(size=500), f + 0.3 * rng.normal(size=500)
    data = pd.DataFrame(
        {"y": d + x + w + u, "dd": d, "z": z, "w": w, "f": f, "x": np.where(np.arange(500) % 2, x, None)}
    )
    data.to_csv(lab.folder / "my survey.csv", index=False, sep=";")
    execute(page, "filebrowser:refresh")
    page.locator(".jp-DirListing-item", has_text="my survey.csv").click(button="right")
    page.get_by_text("Estimate with mliv-nb").click()

    # To the notebook "dd" means "delete this cell".
    field(page, "Outcome").locator("select").press_sequentially("dd")
    pick(page, "Outcome", "y")
    pick(page, "Treatments", "dd")
    pick(page, "Instruments", "z")
    pick(page, "Controls", "w")
    page.get_by_label("MLSS", exact=True).check()
    estimate(page, "MLSS")
    press(page, "CSV")
    page.get_by_text("Saved results.csv").wait_for()
    table = pd.read_csv(lab.folder / "results.csv", index_col="method")
    assert table.index.tolist() == ["OLS", "TSLS", "MLSS"]
    assert table.at["TSLS", "estimate"] == pytest.approx(ml.tsls("y ~ w + [dd ~ z]", data).params["dd"])
    press(page, "Show code")
    expect(page.locator(".mliv-code")).to_contain_text("ml.read_table('my survey.csv')")

    press(page, "Effects that vary")
    page.get_by_text("out of date").wait_for()
    pick(page, "Instrument", "z")
    field(page, "Repeats").locator("input").fill("500")
    field(page, "Repeats").locator("input").press("Tab")
    press(page, "Estimate")
    press(page, "Cancel")
    page.locator(".mliv-history").get_by_text("Cancelled").wait_for()
    field(page, "Repeats").locator("input").fill("1")
    field(page, "Repeats").locator("input").press("Tab")
    estimate(page, "Deep")

    press(page, "A predicted covariate")
    for label in ("Covariate", "Features"):
        field(page, label).locator(".jupyter-widget-tag i").click()
        expect(field(page, label).locator(".jupyter-widget-tag i")).to_have_count(0)
    pick(page, "Covariate", "x")
    pick(page, "Features", "f")
    estimate(page, "Calibrated")

    page.get_by_label("ForestIV", exact=True).check()
    field(page, "Resamples").locator("input").fill("900")
    field(page, "Resamples").locator("input").press("Tab")
    press(page, "Estimate")
    page.get_by_text("ForestIV: ").wait_for()
    execute(page, "notebook:run-cell")  # this must cancel the fit, whose Cancel button it removes
    expect(page.locator(".mliv-findings img")).to_have_count(0)
    expect(page.locator(".mliv-workbench")).to_have_count(1)
    page.get_by_text("Specifications tried: 5").wait_for()
    pick(page, "Outcome", "y")
    pick(page, "Treatments", "dd")
    pick(page, "Instruments", "z")
    estimate(page, "TSLS")
    expect(page.locator(".mliv-history").get_by_text("Cancelled")).to_have_count(2)


def test_a_50_mb_upload_works_and_stays_out_of_the_notebook(page, lab, tmp_path):
    row = b"1.5,2.5," + b"PRIVATE" * 70 + b"\n"
    content = b"y,d,remark\n" + row * 102_000
    assert len(content) > 50_000_000
    (tmp_path / "large.csv").write_bytes(content)
    card(page, "Workbench").click()
    notebook(page).locator(".widget-toggle-buttons").get_by_text("Upload").click()
    with page.expect_file_chooser() as chooser:
        field(page, "Upload").get_by_role("button").click()
    chooser.value.set_files(tmp_path / "large.csv")
    page.get_by_text("large.csv: 102,000 rows").wait_for()
    assert (lab.folder / "large.csv").read_bytes() == content

    execute(page, "docmanager:save")
    saved = (lab.folder / page.evaluate("jupyterapp.shell.currentWidget.context.path")).read_bytes()
    assert b"FileUploadModel" in saved, "widget state was not saved, so this would prove nothing"
    assert b"PRIVATE" not in saved and base64.b64encode(b"PRIVATE" * 3) not in saved
    assert len(saved) < 1_000_000
