"""A student's way in to the exercises."""

import hashlib
import os
import re
from functools import cache
from importlib import import_module

import pandas as pd

from mliv_nb.errors import InputError, one_of
from mliv_nb.exercises.kinds import Choice, Number, Verdict

STUDENT_VARIABLE = (
    "MLIV_NB_STUDENT"  # set while grading, so that a classmate's name gives no classmate's data
)
_FAMILIES = ["linear", "learned", "predicted", "structural", "own_data"]


@cache
def by_lesson() -> dict[str, list[Choice | Number]]:
    """Every exercise, by the name of its lesson."""
    modules = [import_module(f"mliv_nb.exercises.{family}") for family in _FAMILIES]
    return {lesson: exercises for module in modules for lesson, exercises in module.EXERCISES.items()}


class Workbook:
    """Gives one student their own data for each exercise, and checks their answers.

    Parameters
    ----------
    student
        A name or student number. Capitals, spaces and punctuation make no difference.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> ml.Workbook(student="s1234").check("wald_ratio", None)
    Not answered yet.
    """

    def __init__(self, student: str) -> None:
        self.student = os.environ.get(STUDENT_VARIABLE, str(student))

    def data(self, exercise: str) -> pd.DataFrame:
        """This student's data for one exercise. It is the same every time."""
        found = _find(exercise)
        if not isinstance(found, Number):
            raise InputError(f"The exercise {exercise!r} needs no data.")
        return found.data(self._seed(exercise))

    def check(self, exercise: str, answer: object) -> Verdict:
        """Say whether the answer is right and, if not, what probably went wrong."""
        found = _find(exercise)
        return Verdict(None) if answer is None else found.check(answer, self._seed(exercise))

    def _seed(self, exercise: str) -> int:
        name = plain_name(self.student)
        return int.from_bytes(hashlib.sha256(f"{name}/{exercise}".encode()).digest()[:3])


def plain_name(student: str) -> str:
    return re.sub(r"[\W_]", "", student.casefold())


def _find(exercise: str) -> Choice | Number:
    known = {each.id: each for exercises in by_lesson().values() for each in exercises}
    one_of("exercise", exercise, known)
    return known[exercise]
