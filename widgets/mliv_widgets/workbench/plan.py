"""One specification. The fits and the shown code come from the same arguments, so they cannot drift apart."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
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
    options: dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """Every call gets the same columns, clusters and weights, and so the same rows."""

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

        def progress(done: int, fraction: float, message: str = "") -> None:
            report((done + fraction) / len(self.calls), f"{self.calls[done].label}: {message or 'Fitting'}")

        fits, refusals = {}, {}
        for done, call in enumerate(self.calls):
            progress(done, 0)
            estimator, (roles, options) = getattr(ml, call.function), self._arguments(call)
            if "progress" in signature(estimator).parameters:
                options = options | {"progress": partial(progress, done)}
            try:
                fits[call.label] = estimator(ml.Roles(**roles), data, **options)
            except ml.InputError as refusal:
                refusals[call.label] = refusal
        return fits, refusals

    def code(self, without: Collection[str] = ()) -> str:
        lines = ["import mliv_nb as ml", "", self.source.code]
        if self.numeric:
            lines.append(f"data = data.astype({dict.fromkeys(self.numeric, 'float')!r})")
        definitions, calls = {}, []
        for call in (call for call in self.calls if call.label not in without):
            roles, options = self._arguments(call)
            variable = "deep_roles" if call.function == "deep" else "roles"
            listed = "".join(f"    {role}={names!r},\n" for role, names in roles.items())
            definitions[variable] = f"{variable} = ml.Roles(\n{listed})"
            given = "".join(f", {name}={value!r}" for name, value in options.items())
            calls.append(f"    {call.label!r}: ml.{call.function}({variable}, data{given}),")
        return "\n".join([*lines, *definitions.values(), "results = {", *calls, "}", "ml.compare(results)"])

    def describe(self) -> str:
        """A short line for the list of specifications tried."""

        def names(role: str) -> str:
            chosen = self.roles.get(role, [])
            return " + ".join(chosen[:6]) + (f" + {len(chosen) - 6} more" if len(chosen) > 6 else "")

        treated = names("treatments")
        if "instruments" in self.roles:
            treated = f"[{treated} ~ {names('instruments')}]"
        formula = f"{self.roles['outcome']} ~ {' + '.join(filter(None, [treated, names('controls')]))}"
        options = {name: value for call in self.calls for name, value in call.options.items()}
        types = {"categorical": self.roles.get("categorical"), "numeric": list(self.numeric)}
        options |= {name: columns for name, columns in types.items() if columns}
        return ", ".join([formula, *(f"{name}={value!r}" for name, value in options.items())])

    def _arguments(self, call: Call) -> tuple[dict[str, Any], dict[str, Any]]:
        """What is a control to the other methods is a covariate to a deep model."""
        if call.function != "deep":
            return self.roles, call.options
        roles = dict(self.roles)
        return roles, {"covariates": roles.pop("controls"), **call.options}
