"""Find the lessons, and make student copies from them. The notebook with solutions is the only source.

A cell tagged ``answer`` is cut at its ``# Solution`` line. A cell tagged ``solution`` is left out.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import nbformat

SOLUTION_MARK = "# Solution"
_PACKAGE = Path(__file__).parents[1]
_CHECK = re.compile(r"\.check\(\s*\"(\w+)\"")


@dataclass(frozen=True)
class Lesson:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def title(self) -> str:
        return self.notebook().cells[0].source.splitlines()[0].removeprefix("# ")

    def notebook(self, solutions: bool = True) -> nbformat.NotebookNode:
        notebook = nbformat.read(self.path, as_version=4)
        if not solutions:
            notebook.cells = [cell for cell in notebook.cells if "solution" not in tags(cell)]
            for cell, following in zip(notebook.cells, notebook.cells[1:], strict=False):
                if "answer" in tags(cell):
                    given = cell.source.partition(SOLUTION_MARK)[0]
                    cell.source = f"{given}{checked_in(following)[0]} = None  # replace None with your answer"
        notebook.metadata["mliv_nb"] = {"lesson": self.name}
        return notebook


def tags(cell: nbformat.NotebookNode) -> list[str]:
    return cell.metadata.get("tags", [])


def checked_in(cell: nbformat.NotebookNode) -> list[str]:
    """The ids of the exercises that a cell checks. An answer is kept in the variable of the same name."""
    return _CHECK.findall(cell.source) if cell.cell_type == "code" else []


def catalogue() -> list[Lesson]:
    """The lessons in order: from inside the package when installed, or from the checkout when editable."""
    installed = _PACKAGE / "notebooks"
    folder = installed if installed.is_dir() else _PACKAGE.parents[1] / "notebooks"
    return [Lesson(path) for path in sorted(folder.glob("*.ipynb"))]


def write_copy(lesson: Lesson, folder: Path, solutions: bool = False) -> bool:
    """Write the lesson into ``folder`` unless a file of that name is there. Say whether it was written."""
    text = nbformat.writes(lesson.notebook(solutions)) + "\n"
    Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        with (Path(folder) / lesson.path.name).open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
