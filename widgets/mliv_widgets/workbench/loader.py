"""The controls that fetch data: from a file, an upload, a frame in the notebook or a built-in set."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as w

import mliv_nb as ml
from mliv_nb.inputs.files import FILE_OPTIONS, MAX_BYTES, file_kind
from mliv_widgets.jobs import explain
from mliv_widgets.saving import save_new
from mliv_widgets.workbench import sources
from mliv_widgets.workbench.pickers import Field, heading, say, show
from mliv_widgets.workbench.sources import Source

_DETECT = ("Detect", None)


class Loader:
    """Calls `on_load` with each new source, or with None when the data could not be read."""

    def __init__(self, on_load: Callable[[Source | None], None]) -> None:
        self._on_load, self._file, self._quiet = on_load, "", False
        self.error: Exception | None = None
        self._path = w.Combobox(placeholder="survey.csv, or a full path", continuous_update=False)
        self.upload = w.FileUpload(
            accept=",".join(sorted({Path("_" + kind).suffix for kind in FILE_OPTIONS}))
        )
        self._frames = w.Dropdown()
        titles = [(f"{name}: {ml.datasets.describe(name).title}", name) for name in ml.datasets.names()]
        self._datasets = w.Dropdown(options=[("Choose a data set", None), *titles])
        read = w.Button(description="Read").add_class("mliv-small")
        self._origins = {
            "File": Field("Path", w.HBox([self._path, read]), "csv, tsv, xlsx, dta or parquet."),
            "Upload": Field(
                "Upload",
                self.upload,
                f"Saved beside the notebook. Up to {MAX_BYTES // 10**6} MB. If nothing happens, choose File and give the path.",
            ),
            "Notebook frame": Field("Frame", self._frames, "A pandas or polars frame in this notebook."),
            "Built-in": Field("Data set", self._datasets, "ml.datasets.describe(name) explains its columns."),
        }
        self._origin = w.ToggleButtons(options=list(self._origins))
        separators = [("Comma", ","), ("Semicolon", ";"), ("Tab", "\t"), ("Bar", "|"), ("Space", " ")]
        header_rows = [("Detect", "auto"), ("No names", None), *((f"Row {n + 1}", n) for n in range(50))]
        self._reading = {
            "sep": Field("Separator", w.Dropdown(options=[_DETECT, *separators]), "sep=: between the cells."),
            "decimal": Field(
                "Decimal mark",
                w.Dropdown(options=[_DETECT, ("Point", "."), ("Comma", ",")]),
                "decimal=: 1.5 or 1,5.",
            ),
            "header": Field(
                "Names are in", w.Dropdown(options=header_rows), "header=: rows above are left out."
            ),
            "sheet": Field(
                "Sheet", w.Text(continuous_update=False), "sheet=: its name, if there are several."
            ),
            "encoding": Field("Encoding", w.Text(continuous_update=False), "encoding=: such as cp1250."),
            "labels": Field(
                "Value labels", w.Checkbox(True, indent=False), "labels=: off keeps Stata's codes."
            ),
        }
        self._defaults = {name: field.control.value for name, field in self._reading.items()}
        self._given: dict[str, Any] = {}
        grid = w.Box(list(self._reading.values())).add_class("mliv-grid")
        self._reading_box = w.Accordion([grid], titles=["How the file is read"])
        self.status = w.HTML()
        self.view = w.VBox(
            [heading("Data"), self._origin, *self._origins.values(), self.status, self._reading_box]
        )

        self._origin.observe(lambda _: self._show_origin(), "value")
        read.on_click(lambda _: self._path.value and self.read(self._path.value.strip().strip('"')))
        self._watch(self._path, lambda path: self.read(path.strip().strip('"')))
        self._watch(self.upload, self._receive)
        self._watch(self._datasets, self._built_in)
        self._watch(self._frames, lambda name: self.take(sources.notebook_frames().get(name)))
        for name, field in self._reading.items():
            field.control.observe(
                lambda change, name=name: self._quiet or self._reread(name, change.new), "value"
            )
        self._show_origin()
        say(self.status, "")

    def read(self, path: str | os.PathLike[str], **options: Any) -> None:
        self._file, self._given, self._quiet = os.fspath(path), options, True
        self._path.value, self._datasets.index = self._file, 0
        for name, field in self._reading.items():
            value = options.get(name, self._defaults[name])
            if isinstance(field.control, w.Text):
                value = "" if value is None else str(value)
            elif isinstance(field.control, w.Dropdown) and value not in dict(field.control.options).values():
                field.control.options += ((repr(value), value),)
            field.control.value = value
        self._quiet = False
        self._fetch(lambda: sources.from_file(path, **options))
        self._show_origin()

    def take(self, frame: Any) -> None:
        self._file, self._origin.value, self._datasets.index = "", "Notebook frame", 0
        self._fetch(lambda: sources.from_frame(frame))

    def _built_in(self, name: str) -> None:
        self._file = ""
        self._fetch(lambda: sources.from_dataset(name))

    def _watch(self, control: w.Widget, act: Callable[[Any], None]) -> None:
        control.observe(lambda change: change.new and not self._quiet and act(change.new), "value")

    def _reread(self, name: str, value: Any) -> None:
        options = {key: given for key, given in self._given.items() if key != name}
        self.read(self._file, **options, **({} if value == self._defaults[name] else {name: value}))

    def _receive(self, files: tuple[Any, ...]) -> None:
        path, content = Path(Path(files[0]["name"]).name), files[0]["content"].tobytes()
        self.upload.value = ()  # or the bytes could be saved with the notebook's widget state
        try:
            file_kind(path)
            if len(content) > MAX_BYTES:
                raise ml.InputError(f"{path.name!r} is over the limit of {MAX_BYTES:,} bytes.")
            already_there = (
                path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
            )
            saved = path if already_there else save_new(path, content)
        except (ml.InputError, OSError) as error:
            self._file = ""
            self._fail(error)
        else:
            self.read(saved)

    def _fetch(self, load: Callable[[], Source]) -> None:
        say(self.status, "Reading the data…")
        try:
            self._on_load(load())
        except Exception as error:
            self._fail(error)
        else:
            self.error = None
            say(self.status, "")

    def _fail(self, error: Exception) -> None:
        self.error = error
        self._on_load(None)
        say(self.status, explain(error))
        self._reading_box.selected_index = 0

    def _show_origin(self) -> None:
        origin = self._origin.value
        for name, field in self._origins.items():
            show(field, name == origin)
        kinds = tuple(FILE_OPTIONS)
        if origin == "File":
            self._path.options = sorted(name for name in os.listdir() if name.lower().endswith(kinds))[:500]
        elif origin == "Notebook frame":
            self._frames.options = [
                ("Choose a frame", None),
                *((name, name) for name in sources.notebook_frames()),
            ]
            self._frames.index = 0
        is_file = origin in ("File", "Upload") and self._file.lower().endswith(kinds)
        options = FILE_OPTIONS[file_kind(Path(self._file))] if is_file else ()
        show(self._reading_box, bool(options))
        for name, field in self._reading.items():
            show(field, name in options)
