"""Mark handed-in notebooks. This runs the students' code, with the marker's permissions.

Only the answers leave the student's kernel. They are checked here, by the installed exercises and on the data
of the student whose file it is, so neither an edited check nor a classmate's number earns a mark.
"""

import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pandas as pd
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from mliv_nb.errors import InputError
from mliv_nb.exercises.workbook import STUDENT_VARIABLE, Workbook, by_lesson, plain_name
from mliv_nb.progress import Tracker
from mliv_nb.results.table import spreadsheet_text
from mliv_widgets.course.execution import execute
from mliv_widgets.course.lessons import checked_in
from mliv_widgets.saving import save_new

LARGEST_NOTEBOOK = 100_000_000  # bytes
_RECORD = "from mliv_widgets.course.recorder import record; record"
_DECLARED = re.compile(r"Workbook\(\s*(?:student\s*=\s*)?(?:\"([^\"]*)\"|'([^']*)'|(\d+))")


@dataclass(frozen=True)
class HandIn:
    """One file, and the name of the student that its place in the folder gives."""

    path: Path
    owner: str

    @classmethod
    def at(cls, path: Path, folder: Path) -> "HandIn":
        first = path.relative_to(folder).parts[0].removesuffix(".ipynb")
        return cls(path, re.sub("|".join(by_lesson()), "", first).strip(" -_."))


def grade(folder: Path, output: Path | None = None, timeout: float = 600) -> Path:
    """Write one row of marks for each notebook under ``folder``, and return the path of the new CSV file."""
    folder = Path(folder)
    paths = [
        p
        for p in sorted(folder.rglob("*.ipynb"))
        if not any(part[0] == "." for part in p.relative_to(folder).parts)
    ]
    if not paths:
        raise InputError(f"There are no notebooks in {folder}.")
    if output and (output.exists() or not output.parent.is_dir()):
        raise InputError(f"Cannot write the marks to {output}: give a new file in a folder that exists.")
    hand_ins, rows = [HandIn.at(path, folder) for path in paths], []
    owners = {hand_in.owner for hand_in in hand_ins}
    with Tracker(True, len(hand_ins), "Marking") as tracker:
        for hand_in in hand_ins:
            row: dict[str, object] = {
                "student": hand_in.owner,
                "file": hand_in.path.relative_to(folder).as_posix(),
            }
            row |= {"lesson": "", "marks": 0, "out_of": None, "status": ""}
            try:
                row |= _mark(hand_in, owners - {hand_in.owner}, timeout)
            except Exception as error:  # one broken file must not stop the rest
                row["status"] = f"not marked: {type(error).__name__}: {str(error)[:120]}"
            rows.append({key: spreadsheet_text(v) if isinstance(v, str) else v for key, v in row.items()})
            tracker.advance()
    text = pd.DataFrame(rows).convert_dtypes().to_csv(index=False, lineterminator="\n")
    return save_new(output or folder / "marks.csv", text.encode())


def _mark(hand_in: HandIn, classmates: set[str], timeout: float) -> dict[str, object]:
    if hand_in.path.stat().st_size > LARGEST_NOTEBOOK:
        raise InputError(f"the file is over {LARGEST_NOTEBOOK:,} bytes")
    handed = nbformat.reads(hand_in.path.read_text(encoding="utf-8-sig"), as_version=4)
    lesson, code = (
        _lesson(handed, hand_in.path),
        [cell.source for cell in handed.cells if cell.cell_type == "code"],
    )
    student = _student(hand_in.owner, "\n".join(code), classmates)
    exercises = [exercise.id for exercise in by_lesson()[lesson]]
    with tempfile.TemporaryDirectory() as scratch:
        saved, problems = Path(scratch) / "answers.json", []
        start = f"{_RECORD}(get_ipython(), {exercises!r}, {str(saved)!r})"
        copy = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(source) for source in [start, *code]]
        )
        try:
            execute(copy, timeout, {STUDENT_VARIABLE: student}, marking=True)
        except CellTimeoutError:
            problems.append(f"stopped after {timeout} s")
        except DeadKernelError:
            problems.append("the kernel died")
        found = (
            json.loads(saved.read_text(encoding="utf-8")) if saved.exists() else {"answers": {}, "errors": []}
        )
    if found["errors"]:
        problems.append(f"errors in {len(found['errors'])} cells, first {found['errors'][0]}")
    marks = {name: int(bool(Workbook(student).check(name, found["answers"].get(name)))) for name in exercises}
    totals = {"marks": sum(marks.values()), "out_of": len(marks), "status": "; ".join(problems) or "ok"}
    return {"student": student, "lesson": lesson, **totals, **marks}


def _lesson(notebook: nbformat.NotebookNode, path: Path) -> str:
    checked = {name for cell in notebook.cells for name in checked_in(cell)}
    clues = [
        notebook.metadata.get("mliv_nb", {}).get("lesson"),
        *(lesson for lesson in by_lesson() if lesson in path.name),
        *(lesson for lesson, exercises in by_lesson().items() if checked & {each.id for each in exercises}),
    ]
    for clue in clues:
        if clue in by_lesson():
            return clue
    raise InputError("it is not a copy of a lesson with exercises")


def _student(owner: str, code: str, classmates: set[str]) -> str:
    """The name typed in the notebook if the file's name bears it out, and otherwise the file's own."""
    match = _DECLARED.search(code)
    declared = "".join(match.groups("")) if match else ""

    def fits(name: str) -> bool:
        return plain_name(declared) in plain_name(name)

    only_fits_here = fits(owner) and not any(map(fits, classmates))
    return declared if declared and (only_fits_here or not owner) else owner
