"""Every check accepts its solution and rejects the blank and the usual mistakes; no copy leaks a solution."""

import ast

import nbformat
import pytest

import mliv_nb as ml
from mliv_nb.exercises import Choice, by_lesson
from mliv_widgets.course.lessons import SOLUTION_MARK, catalogue, checked_in, tags, write_copy

EXERCISES = [exercise for exercises in by_lesson().values() for exercise in exercises]
each_lesson = pytest.mark.parametrize("lesson", catalogue(), ids=lambda lesson: lesson.name)


@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda exercise: exercise.id)
def test_the_check_tells_right_from_wrong(exercise):
    work = ml.Workbook("s10001")
    assert work.check(exercise.id, None).correct is None
    if isinstance(exercise, Choice):
        verdicts = {letter: work.check(exercise.id, letter.upper()) for letter in exercise.feedback}
        assert [letter for letter, verdict in verdicts.items() if verdict] == [exercise.correct]
        return
    answer = exercise.solve(work.data(exercise.id))
    assert work.check(exercise.id, answer) and exercise.mistakes
    for reason, mistake in exercise.mistakes.items():
        verdict = work.check(exercise.id, mistake(work.data(exercise.id)))
        assert (verdict.correct, verdict.reason) == (False, reason)
    assert not ml.Workbook("s10002").check(exercise.id, answer)


def test_odd_answers_get_a_verdict_and_not_an_error():
    for answer in ["text", [1, 2], {}, ml.datasets.load("fish"), float("nan"), ..., print]:
        for exercise in ("wald_ratio", "broken_instrument"):
            assert ml.Workbook("s1").check(exercise, answer).correct is False


def test_ids_are_unique_and_seeds_are_stable():
    assert len({exercise.id for exercise in EXERCISES}) == len(EXERCISES)
    assert ml.Workbook("S 1001")._seed("wald_ratio") == ml.Workbook("s1001")._seed("wald_ratio") == 5889916


@each_lesson
def test_the_lesson_and_its_exercises_match(lesson):
    notebook = lesson.notebook()
    nbformat.validate(notebook)
    exercises = by_lesson()[lesson.name]
    assert [name for cell in notebook.cells for name in checked_in(cell)] == [each.id for each in exercises]
    assert len(exercises) >= (1 if lesson.name.startswith("00") else 3)
    for place, cell in enumerate(notebook.cells):
        assert not cell.get("outputs")
        assert (SOLUTION_MARK in cell.source.splitlines()) == ("answer" in tags(cell))
        if "answer" in tags(cell):
            assert "Hint" in notebook.cells[place - 1].source and "solution" in tags(
                notebook.cells[place + 2]
            )


@each_lesson
def test_a_student_copy_holds_no_solution_and_replaces_nothing(lesson, tmp_path):
    assert write_copy(lesson, tmp_path)
    path = tmp_path / lesson.path.name
    copy = {cell.id: cell for cell in nbformat.read(path, as_version=4).cells}
    for cell in lesson.notebook().cells:
        assert (cell.id in copy) != ("solution" in tags(cell))
        if "answer" in tags(cell):
            *given, blank = ast.parse(copy[cell.id].source).body
            assert blank.value.value is None
            assert len(given) == len(ast.parse(cell.source.partition(SOLUTION_MARK)[0]).body)
    path.write_text("my work")
    assert not write_copy(lesson, tmp_path, solutions=True) and path.read_text() == "my work"
