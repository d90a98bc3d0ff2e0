"""The results of one run: their display, their code and their exports."""

from base64 import b64encode
from html import escape
from io import BytesIO
from pathlib import Path

import ipywidgets as w

import mliv_nb as ml
from mliv_nb.errors import one_of
from mliv_nb.results import Fit
from mliv_nb.results.sets import number_text
from mliv_nb.results.table import Table
from mliv_widgets.jobs import explain
from mliv_widgets.saving import save_new
from mliv_widgets.workbench.pickers import heading, say, show
from mliv_widgets.workbench.plan import Plan

FORMATS = {"csv": "CSV", "tex": "LaTeX", "html": "HTML", "png": "PNG", "pdf": "PDF"}
_COPY = (
    "navigator.clipboard.writeText(this.nextSibling.textContent).then(() => { this.textContent = 'Copied'; })"
)


class Findings:
    """Everything slow happens on construction, in the background."""

    def __init__(self, plan: Plan, fits: dict[str, Fit]) -> None:
        self.plan, self.fits, self.comparison = plan, fits, ml.compare(fits)
        self.code = plan.code(without=[call.label for call in plan.calls if call.label not in fits])
        self._figure = self.comparison.plot()
        picture = b64encode(self._picture("png", dpi=144)).decode()
        alt = escape(getattr(self._figure, "alt", ""))
        self.html = (
            f'{self.comparison.to_html()}<img src="data:image/png;base64,{picture}" alt="{alt}" width="600">'
            + _diagnostics(fits)
        )

    def export(self, kind: str, name: str) -> Path:
        one_of("kind", kind, FORMATS)
        if kind in ("png", "pdf"):
            content = self._picture(kind, dpi=300)
        elif kind == "html":
            head = '<!doctype html><meta charset="utf-8"><title>Results</title><style>td,th{padding:2px 8px}</style>'
            content = f"{head}\n{self.comparison.to_html()}\n".encode()
        else:
            content = (self.comparison.to_csv() if kind == "csv" else self.comparison.to_latex()).encode()
        stem = name.strip().removesuffix(f".{kind}") or "results"
        try:
            return save_new(Path(f"{stem}.{kind}").expanduser(), content)
        except OSError as error:
            raise ml.InputError(f"Cannot save {stem}.{kind}: {error.strerror}. Try another name.") from error

    def _picture(self, kind: str, dpi: int) -> bytes:
        self._figure.savefig(buffer := BytesIO(), format=kind, dpi=dpi, facecolor="white")
        return buffer.getvalue()


def _diagnostics(fits: dict[str, Fit]) -> str:
    def text(value: float) -> str:
        return f"{value:,.0f}" if float(value).is_integer() else number_text(value)

    rows = [
        [label, "; ".join(f"{name} {text(value)}" for name, value in fit.diagnostics.items())]
        for label, fit in fits.items()
        if fit.diagnostics
    ]
    return Table("Diagnostics", ["Method", "Checks"], rows, [], labels=2).to_html() if rows else ""


class FindingsView(w.VBox):
    def __init__(self) -> None:
        self.findings: Findings | None = None
        self._warning = w.HTML("These results are out of date. Press <b>Estimate</b>.").add_class(
            "mliv-warning"
        )
        self._body, self._code, self._saved = w.HTML().add_class("mliv-findings"), w.HTML(), w.HTML()
        self._show_code = w.ToggleButton(description="Show code").add_class("mliv-small")
        self._name = w.Text("results", description="Save as")
        self._exports = [w.Button(description=label).add_class("mliv-small") for label in FORMATS.values()]
        bar = w.HBox([self._show_code, self._name, *self._exports]).add_class("mliv-bar")
        super().__init__([heading("Results"), self._warning, self._body, bar, self._saved, self._code])
        for kind, button in zip(FORMATS, self._exports, strict=True):
            button.tooltip = f"Save the {'plot' if kind in ('png', 'pdf') else 'table'} beside the notebook"
            button.on_click(lambda _, kind=kind: self._export(kind))
        self._show_code.observe(lambda change: show(self._code, change.new), "value")
        show(self._code, False)
        show(self, False)

    def present(self, findings: Findings) -> None:
        self.findings, self._body.value = findings, findings.html
        self._code.value = (
            f'<div class="mliv-code"><button class="jupyter-button" onclick="{_COPY}">Copy</button>'
            f"<pre>{escape(findings.code)}</pre></div>"
        )
        say(self._saved, "")
        show(self, True)

    def mark(self, stale: bool) -> None:
        show(self._warning, stale)
        for part in (self._body, self._code):
            (part.add_class if stale else part.remove_class)("mliv-stale")
        for button in self._exports:
            button.disabled = stale

    def _export(self, kind: str) -> None:
        if self.findings is not None:
            try:
                say(self._saved, f"Saved <b>{escape(str(self.findings.export(kind, self._name.value)))}</b>.")
            except Exception as error:
                say(self._saved, explain(error))
