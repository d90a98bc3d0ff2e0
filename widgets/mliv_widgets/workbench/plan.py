"""One specification. The fits and the shown code come from the same arguments, so they cannot drift apart."""

from collections.abc import Collection
from dataclasses import dataclass
from inspect import signature
from typing import Any

import mliv_nb as ml
from mliv_nb.results import Fit
from mliv_widgets.jobs import Report
from mliv_widgets.workbench.sources import Source


@dataclass(frozen=True)
class Call:
    label: str
    function: str
    arguments: dict[str, Any]

    def code(self) -> str:
        arguments = "".join(f", {name}={value!r}" for name, value in self.arguments.items())
        return f"ml.{self.function}(roles, data{arguments})"


@dataclass(frozen=True)
class Plan:
    """Every call gets the same roles, clusters and weights, and so the same rows."""

    source: Source
    roles: dict[str, Any]
    numeric: tuple[str, ...]
    calls: tuple[Call, ...]

    def run(self, report: Report) -> tuple[dict[str, Fit], dict[str, ml.InputError]]:
        """The fits, and the refusals of any methods that do not suit these data."""
        data = (
            self.source.frame.astype(dict.fromkeys(self.numeric, float))
            if self.numeric
            else self.source.frame
        )
        fits, refusals = {}, {}
        for done, call in enumerate(self.calls):

            def progress(
                fraction: float, message: str = "", done: int = done, label: str = call.label
            ) -> None:
                report((done + fraction) / len(self.calls), f"{label}: {message or 'fitting'}")

            progress(0)
            estimator = getattr(ml, call.function)
            watch = {"progress": progress} if "progress" in signature(estimator).parameters else {}
            try:
                fits[call.label] = estimator(ml.Roles(**self.roles), data, **call.arguments, **watch)
            except ml.InputError as refusal:
                refusals[call.label] = refusal
        return fits, refusals

    def code(self, without: Collection[str] = ()) -> str:
        lines = ["import mliv_nb as ml", "", self.source.code]
        if self.numeric:
            lines.append(f"data = data.astype({dict.fromkeys(self.numeric, 'float')!r})")
        lines += ["roles = ml.Roles(", *(f"    {role}={names!r}," for role, names in self.roles.items()), ")"]
        calls = [f"    {call.label!r}: {call.code()}," for call in self.calls if call.label not in without]
        return "\n".join([*lines, "results = {", *calls, "}", "ml.compare(results)"])

    def describe(self) -> str:
        """A short line for the list of specifications tried."""

        def names(role: str) -> str:
            chosen = self.roles.get(role, [])
            return " + ".join(chosen[:6]) + (f" + {len(chosen) - 6} more" if len(chosen) > 6 else "")

        treated = (
            f"[{names('treatments')} ~ {names('instruments')}]"
            if names("instruments")
            else names("treatments")
        )
        text = f"{self.roles['outcome']} ~ {' + '.join(filter(None, [treated, names('controls')]))}"
        options = {name: value for call in self.calls for name, value in call.arguments.items()}
        options |= {"categorical": self.roles.get("categorical"), "numeric": list(self.numeric)}
        shown = {name: value for name, value in options.items() if value or name in ("learner", "at")}
        return ", ".join([text, *(f"{name}={value!r}" for name, value in shown.items())])
