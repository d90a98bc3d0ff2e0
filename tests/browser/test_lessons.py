"""From a launcher card to a working lesson."""

import pytest
from playwright.sync_api import expect

from benchmarks.lab import card, check_first_lesson, execute, notebook
from mliv_widgets.course.lessons import SOLUTION_MARK, catalogue

pytestmark = pytest.mark.browser


def test_a_card_opens_a_student_copy_whose_panel_moves(page, lab):
    for lesson in catalogue():
        expect(card(page, lesson.title)).to_be_visible()
    check_first_lesson(page)
    assert SOLUTION_MARK not in (lab.folder / "01-why-instruments.ipynb").read_text("utf-8")


def test_the_palette_opens_the_student_s_own_copy_untouched(page, lab):
    lesson = catalogue()[0]
    own = '{"cells": [{"cell_type": "markdown", "metadata": {}, "source": "My own notes"}], '
    own += '"metadata": {"kernelspec": {"name": "python3", "display_name": ""}}, "nbformat": 4, "nbformat_minor": 4}'
    (path := lab.folder / f"{lesson.name}.ipynb").write_text(own)
    execute(page, "apputils:activate-command-palette")
    page.locator(".lm-CommandPalette-input").fill(lesson.title)
    page.locator(".lm-CommandPalette-item", has_text="mliv-nb lesson").first.click()
    notebook(page).locator(".jp-RenderedMarkdown", has_text="My own notes").wait_for()
    assert path.read_text() == own
