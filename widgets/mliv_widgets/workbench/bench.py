"""The workbench itself: it joins the data, the form, the background fits and the results."""

import os
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import ipywidgets as w
import pandas as pd
from IPython import get_ipython

from mliv_nb.errors import Cancelled, InputError, listing, one_of
from mliv_nb.inputs.design import as_frame
from mliv_nb.results import Fit
from mliv_widgets.frames import BOOK_VARIABLE
from mliv_widgets.jobs import Report, Runner, explain
from mliv_widgets.workbench import history
from mliv_widgets.workbench.findings import Findings, FindingsView
from mliv_widgets.workbench.form import Form
from mliv_widgets.workbench.loader import Loader
from mliv_widgets.workbench.pickers import say, show
from mliv_widgets.workbench.plan import Plan
from mliv_widgets.workbench.preview import Preview
from mliv_widgets.workbench.sources import Source

_last_shown: dict[str, tuple[str, "Workbench"]] = {}  # by notebook cell, with the run that showed it


class Workbench:
    """Estimate on your own data with controls, then leave with the code.

    Parameters
    ----------
    data
        A pandas or polars frame, the path of a file, or nothing. If a file cannot be read, the workbench says
        why and offers the options that may settle it.
    **reading
        For a file: ``sep``, ``decimal``, ``header``, ``sheet``, ``encoding`` or ``labels``, as in
        :func:`~mliv_nb.read_table`.

    Examples
    --------
    >>> import mliv_nb as ml
    >>> bench = Workbench(ml.datasets.load("mroz"))
    >>> bench = bench.choose(outcome="lwage", treatments=["educ"], instruments=["fatheduc"]).run()
    >>> print(round(bench.results["TSLS"].params["educ"], 3))
    0.059
    """

    def __init__(self, data: Any = None, **reading: Any) -> None:
        self._source: Source | None = None
        self._failed = False
        self._preview, self.status = Preview(), w.HTML()
        self._findings, self._history = FindingsView(), w.HTML()
        self.runner, self.loader = Runner(self._show_error), Loader(self._use)
        self._form = Form(self._refresh)
        self.button = w.Button(description="Estimate", button_style="primary")
        self.button.on_click(lambda _: self.run(wait=False))
        self.runner.cancel_button.on_click(lambda _: self.cancel())
        self._steps = w.VBox([self._form.view, w.HBox([self.button, self.runner.view]).add_class("mliv-bar")])
        self._style = f"<style>{(files(__package__) / 'style.css').read_text()}</style>"
        parts = [
            self.loader.view,
            self._preview,
            self._steps,
            self.status,
            self._findings,
            self._history,
        ]
        self.view = w.VBox([w.HTML(self._style, layout={"display": "none"}), *parts]).add_class(
            "mliv-workbench"
        )
        self._use(None)
        say(self._history, history.to_html())
        if data is not None or reading:
            self._load(data, reading)

    @property
    def results(self) -> dict[str, Fit]:
        """The fits on show, by method."""
        return dict(self._findings.findings.fits) if self._findings.findings else {}

    @property
    def code(self) -> str:
        """The Python that reproduces the results on show."""
        return self._shown().code

    @property
    def stale(self) -> bool:
        """Whether the results on show belong to earlier data or choices, or precede a run that failed."""
        if self._findings.findings is None:
            return False
        try:
            return self._failed or self._plan() != self._findings.findings.plan
        except InputError:
            return True

    @property
    def history(self) -> pd.DataFrame:
        """Every specification tried since the kernel started, in any workbench, with its result and code."""
        return history.to_frame()

    def load(self, data: Any, **reading: Any) -> "Workbench":
        """Switch to other data, given as to the constructor, and clear the choice of columns."""
        self._load(data, reading)
        self._require_source()
        return self

    def choose(
        self, question: str | None = None, methods: Sequence[str] | None = None, **choices: Any
    ) -> "Workbench":
        """Set the controls.

        Parameters
        ----------
        question
            ``"endogenous"``, ``"predicted"`` or ``"varying"``.
        methods
            Names of functions in ``mliv_nb``, such as ``["ols", "mlss"]``.
        **choices
            The arguments of :class:`~mliv_nb.Roles`, and options such as ``cluster`` or ``learner``.
        """
        self._require_source()
        self._form.choose(question, methods, choices)
        return self

    def run(self, wait: bool = True) -> "Workbench":
        """Press Estimate. With ``wait``, return when it is done, and raise any error."""
        try:
            plan = self._plan()
        except InputError as error:
            say(self.status, explain(error))
            if wait:
                raise
            return self
        self._start()
        self.runner.submit(lambda report: self._estimate(plan, report))
        return self.wait() if wait else self

    def wait(self, timeout: float | None = None) -> "Workbench":
        """Wait for the fits, and raise the error of a method that failed."""
        try:
            self.runner.wait(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise
        return self

    def cancel(self) -> None:
        """Press Cancel. A step that cannot be interrupted ends unseen, and its result is dropped."""
        if self.runner.busy:
            self.runner.cancel()
            show(self.runner.view, False)
            self._show_error(Cancelled())

    def export(self, kind: str, name: str = "results") -> Path:
        """Save the table as ``"csv"``, ``"tex"`` or ``"html"``, or the plot as ``"png"`` or ``"pdf"``.

        Returns the path, which has a number added if the name was taken.
        """
        if self.stale:
            raise InputError("The results are out of date. Estimate again before you export them.")
        return self._shown().export(kind, name)

    def _load(self, data: Any, reading: dict[str, Any]) -> None:
        if isinstance(data, str | os.PathLike):
            for name in reading:
                one_of(
                    "An option for reading", name, ["sep", "decimal", "header", "sheet", "encoding", "labels"]
                )
            self.loader.read(data, **reading)
        elif reading:
            raise InputError(f"{listing(reading)} applies only when data is the path of a file.")
        else:
            as_frame(data)  # anything else is the caller's mistake, so it is raised
            self.loader.take(data)

    def _use(self, source: Source | None) -> None:
        self.cancel()
        self._source = source
        self._preview.use(source)
        self._form.offer(source.frame if source else pd.DataFrame())
        show(self._steps, source is not None)
        say(self.status, "")

    def _refresh(self) -> None:
        self._preview.retype(self._form.choices["categorical"], self._form.choices["numeric"])
        self._findings.mark(self.stale)

    def _require_source(self) -> Source:
        if self._source is None:
            raise InputError(str(self.loader.error or "Choose the data first."))
        return self._source

    def _plan(self) -> Plan:
        return self._form.plan(self._require_source())

    def _shown(self) -> Findings:
        if self._findings.findings is None:
            raise InputError("There are no results yet. Press Estimate, or call run().")
        return self._findings.findings

    def _start(self) -> None:
        self.button.disabled = True
        say(self.status, "Estimating…")

    def _estimate(self, plan: Plan, report: Report) -> None:
        self._start()
        attempt = history.record(plan)
        try:
            fits, refusals = plan.run(report)
            findings = Findings(plan, fits) if fits else None
            report(1.0, "")  # the last chance to notice Cancel
        except Exception as error:
            attempt.result = "Cancelled" if isinstance(error, Cancelled) else f"Failed: {error}"
            raise
        refused = _one_refusal(refusals)
        attempt.result = "\n".join(
            filter(None, [history.summarise(findings.comparison) if findings else None, refused])
        )
        if findings:
            self._findings.present(findings)
        self._finish(failed=findings is None, message=explain(InputError(refused)) if refused else "")
        if refused:
            raise _Refused(refused)

    def _show_error(self, error: BaseException) -> None:
        if not isinstance(error, _Refused):
            self._finish(self._failed or not isinstance(error, Cancelled), explain(error))

    def _finish(self, failed: bool, message: str) -> None:
        self._failed = failed
        self._findings.mark(self.stale)
        say(self._history, history.to_html())
        say(self.status, message)
        self.button.disabled = False

    def _replace_previous(self) -> None:
        """Rerunning a cell removes its last workbench from view, and that one's Cancel button with it."""
        request = getattr(get_ipython(), "parent_header", None) or {}
        if cell := request.get("metadata", {}).get("cellId"):
            shown_in, previous = _last_shown.get(cell, (None, self))
            if previous is not self and shown_in != request["header"]["msg_id"]:
                previous.cancel()
            _last_shown[cell] = request["header"]["msg_id"], self

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        if not os.environ.get(BOOK_VARIABLE):
            self._replace_previous()
            return self.view._repr_mimebundle_(**options) | {"text/plain": repr(self)}
        findings = self._findings.findings
        shown = f"{findings.html}<pre>{escape(findings.code)}</pre>" if findings else ""
        return {"text/html": f"<p><i>In JupyterLab the workbench's controls appear here.</i></p>{shown}"}

    def __repr__(self) -> str:
        return "Workbench (Run this cell in JupyterLab to use it.)"


class _Refused(InputError):
    """Some methods refused the data. It is on show already, and is raised only for `wait`."""


def _one_refusal(refusals: dict[str, InputError]) -> str:
    said_by: dict[str, list[str]] = {}
    for label, refusal in refusals.items():
        said_by.setdefault(str(refusal), []).append(label)
    # The estimators' remedy speaks of formulas, which the workbench does not have.
    text = " ".join(f"{', '.join(labels)}: {reason}" for reason, labels in said_by.items())
    return text.replace("with C()", "under 'As categories'").replace("use C()", "add it to 'As categories'")
