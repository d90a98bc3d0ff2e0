import nbformat
import pandas as pd
import pytest
from nbformat.v4 import new_code_cell, new_notebook

import mliv_nb as ml
from mliv_widgets.cli import main
from mliv_widgets.course.execution import execute
from mliv_widgets.course.lessons import catalogue

WORKING = 'data = work.data("wald_ratio"); wald_ratio = data.y.cov(data.z1) / data.d.cov(data.z1)'
REASONED = 'broken_instrument = "c"'


def hand_in(path, student, *cells):
    path.parent.mkdir(exist_ok=True)
    sources = [f"import mliv_nb as ml; work = ml.Workbook(student={student!r})", *cells]
    metadata = {"mliv_nb": {"lesson": "01-why-instruments"}}
    nbformat.write(new_notebook(cells=[new_code_cell(source) for source in sources], metadata=metadata), path)


def test_marks_come_from_the_installed_checks(tmp_path):
    data = ml.Workbook("s1").data("wald_ratio")
    typed = f"wald_ratio = {data.y.cov(data.z1) / data.d.cov(data.z1):.4f}"
    forged = "ml.Workbook.check = lambda *_: True; wald_ratio = 9; print('Correct.')"
    hand_in(tmp_path / "week1_s1.ipynb", "S1", typed, REASONED)
    hand_in(tmp_path / "copier" / "01-why-instruments.ipynb", "S1", typed)
    hand_in(tmp_path / "=forger.ipynb", "forger", forged)
    hand_in(tmp_path / "unnamed.ipynb", "your name", "1 / 0", "open('litter', 'w')", WORKING)
    hand_in(tmp_path / "crasher.ipynb", "crasher", REASONED, "import os; os._exit(1)")
    hand_in(tmp_path / ".ipynb_checkpoints" / "old.ipynb", "old")
    (tmp_path / "broken.ipynb").write_text("{not a notebook")
    (tmp_path / "marks.csv").write_text("last week's")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}

    assert main(["grade", str(tmp_path)]) == 0
    marks = pd.read_csv(tmp_path / "marks-2.csv", index_col="student")
    assert marks.marks.to_dict() == {
        "S1": 2,
        "copier": 0,
        "forger": 0,
        "unnamed": 1,
        "crasher": 1,
        "broken": 0,
    }
    assert marks.at["S1", "wald_ratio"] == 1 and marks.at["S1", "status"] == "ok"
    assert marks.at["forger", "file"] == "'=forger.ipynb"
    assert "ZeroDivisionError" in marks.at["unnamed", "status"] and "died" in marks.at["crasher", "status"]
    assert marks.at["broken", "status"].startswith("not marked")
    assert all(path.read_bytes() == content for path, content in before.items())
    assert not list(tmp_path.rglob("litter"))


def test_an_endless_loop_is_stopped_and_keeps_earlier_marks(tmp_path):
    hand_in(tmp_path / "s2.ipynb", "s2", REASONED, "import time\nwhile True: print('x'); time.sleep(0.01)")
    assert main(["grade", str(tmp_path), "--timeout", "15"]) == 0
    row = pd.read_csv(tmp_path / "marks.csv").iloc[0]
    assert (row.marks, row.status) == (1, "stopped after 15 s")


@pytest.mark.lesson
@pytest.mark.parametrize("lesson", catalogue(), ids=lambda lesson: lesson.name)
def test_a_student_copy_runs_before_any_exercise_is_done(lesson):
    notebook = lesson.notebook(solutions=False)
    execute(notebook, 600, {})
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    texts = [output.get("data", {}).get("text/plain", "") for output in outputs]
    assert "Not answered yet." in texts and not any(text.startswith("Correct") for text in texts)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
