"""The controls for the question, the columns' roles, the methods and their options."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets as w
import pandas as pd
import traitlets

from mliv_nb.errors import InputError, listing, one_of
from mliv_nb.inputs.formula import require_column
from mliv_widgets.workbench.catalogue import QUESTIONS, Option, Question
from mliv_widgets.workbench.pickers import Field, ManyColumns, Menu, OneColumn, heading, show
from mliv_widgets.workbench.plan import Call, Plan
from mliv_widgets.workbench.sources import Source


class Form:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change, self._columns, self._settled = on_change, list[str](), False
        self._asked = w.ToggleButtons(options=[(question.label, key) for key, question in QUESTIONS.items()])
        self._about = w.Label().add_class("mliv-help")
        self._roles = {"outcome": Field("", OneColumn())}
        self._roles |= {role: Field("", ManyColumns()) for role in ("treatments", "instruments", "controls")}
        self._types = {
            "categorical": Field(
                "As categories", ManyColumns(), "Numbers that are only codes, such as a region."
            ),
            "numeric": Field("As numbers", ManyColumns(), "Categories that are really amounts."),
        }
        self._methods: dict[str, w.Checkbox] = {}
        self._method_rows: dict[str, w.HBox] = {}
        self._options: dict[str, Field] = {}
        self._method_box, self._option_box = w.VBox(), w.Box().add_class("mliv-grid")
        columns = w.VBox([heading("Columns"), *self._roles.values(), *self._types.values()])
        sides = w.Box([columns, w.VBox([heading("Methods"), self._method_box])]).add_class("mliv-sides")
        self.view = w.VBox(
            [heading("Question"), self._asked, self._about, sides, heading("Options"), self._option_box]
        )
        for field in (self._roles | self._types).values():
            field.control.observe(self._changed, "value")
        self._asked.observe(self._ask, "value")
        self._build()

    @property
    def question(self) -> Question:
        return QUESTIONS[self._asked.value]

    @property
    def choices(self) -> dict[str, Any]:
        return {key: field.choice for key, field in self._fields.items()}

    @property
    def _fields(self) -> dict[str, Field]:
        return self._roles | self._types | self._options

    def offer(self, frame: pd.DataFrame) -> None:
        """Start again with this frame's columns."""
        self._settled, self._columns = False, [name for name in dict.fromkeys(frame) if name.strip()]
        categories_of_numbers = [
            name
            for name, values in frame.select_dtypes("category").items()
            if pd.to_numeric(values.cat.categories, errors="coerce").notna().all()
        ]
        for key, field in self._fields.items():
            if isinstance(field.control, OneColumn | ManyColumns):
                field.control.offer(categories_of_numbers if key == "numeric" else self._columns)
        show(self._types["numeric"], bool(categories_of_numbers))
        self._settled = True
        self._changed()

    def choose(self, question: str | None, methods: Sequence[str] | None, choices: dict[str, Any]) -> None:
        if question is not None:
            one_of("question", question, QUESTIONS)
            self._asked.value = question
        for key, value in choices.items():
            key = "controls" if key == "covariates" and self._asked.value == "varying" else key
            one_of("A choice for this question", key, self._fields)
            control = self._fields[key].control
            if isinstance(control, ManyColumns):
                value = tuple(require_column(name, self._columns) for name in _as_list(value))
            elif isinstance(control, OneColumn) and value is not None:
                require_column(value, self._columns)
            elif isinstance(control, w.Text):
                value = "" if value is None else str(value)
            try:
                self._fields[key].choice = value
            except (traitlets.TraitError, ValueError):
                raise InputError(f"{key}={value!r} is not one of the workbench's choices.") from None
        if methods is not None:
            for name in _as_list(methods):
                one_of("A method for these choices", name, self._offered_methods())
            for name, box in self._methods.items():
                box.value = name in _as_list(methods)
        if unused := [key for key in choices if key in self._options and key not in self._offered_options()]:
            raise InputError(f"The chosen methods and columns make no use of {listing(unused)}.")

    def plan(self, source: Source) -> Plan:
        question, choices = self.question, self.choices
        if missing := [question.roles[role][0].lower() for role in question.required if not choices[role]]:
            raise InputError(f"Choose the {' and the '.join(missing)} first.")
        if not self._chosen_methods():
            raise InputError("Tick at least one method.")
        roles = {role: list(choices[role]) for role in ("treatments", "instruments", "controls")}
        # A deep model conditions on the strata, so its baselines must too.
        strata = choices["strata"] if "strata" in self._offered_options() else ()
        strata = [name for name in strata if name not in roles["controls"]]
        roles["controls"] += strata
        used = [choices["outcome"], *(name for names in roles.values() for name in names)]
        categorical, numeric = ([name for name in choices[key] if name in used] for key in self._types)
        if both := set(categorical) & set(numeric):
            raise InputError(f"{listing(both)} is marked both as a category and as a number. Remove one.")
        roles["categorical"] = _as_list(categorical + strata)
        roles = {"outcome": choices["outcome"]} | {role: names for role, names in roles.items() if names}
        return Plan(source, roles, tuple(numeric), tuple(map(self._call, self._chosen_methods())))

    def _call(self, name: str) -> Call:
        method, arguments = self.question.methods[name], {}
        for key in self._offered_options():
            option = self.question.options[key]
            value = _read(option, self._options[key].choice)
            if key in method.options and (value != option.default or key == "seed"):
                arguments[option.argument or key] = list(value) if option.kind == "columns" else value
        return Call(method.label, name, arguments)

    def _offered_methods(self) -> list[str]:
        return [name for name, method in self.question.methods.items() if method.relevant(self.choices)]

    def _chosen_methods(self) -> list[str]:
        return [name for name in self._offered_methods() if self._methods[name].value]

    def _offered_options(self) -> list[str]:
        taken = {key for name in self._chosen_methods() for key in self.question.methods[name].options}
        return [
            key
            for key, option in self.question.options.items()
            if key in taken and option.relevant(self.choices)
        ]

    def _ask(self, _: object) -> None:
        self._build()
        self._changed()

    def _build(self) -> None:
        """Show the question's own labels, methods and options. The clusters belong to the data, so they stay."""
        question, cluster = self.question, self.choices.get("cluster")
        self._settled, self._about.value = False, question.help
        for role, (label, help) in question.roles.items():
            self._roles[role].describe(label, help)
        if self._asked.value == "varying":
            self._roles["instruments"].choice = ()  # another question's features are no instrument
        self._methods = {
            name: w.Checkbox(method.chosen, description=method.label, indent=False)
            for name, method in question.methods.items()
        }
        self._method_rows = {
            name: w.HBox([box, w.Label(question.methods[name].help).add_class("mliv-help")]).add_class(
                "mliv-method"
            )
            for name, box in self._methods.items()
        }
        self._options = {
            key: Field(option.label, _control(option, self._columns), option.help)
            for key, option in question.options.items()
        }
        self._options["cluster"].choice = cluster
        for control in [*self._methods.values(), *(field.control for field in self._options.values())]:
            control.observe(self._changed, "value")
        self._method_box.children = list(self._method_rows.values())
        self._option_box.children = list(self._options.values())
        self._settled = True

    def _changed(self, _: object = None) -> None:
        if self._settled:
            methods, options = self._offered_methods(), self._offered_options()
            for name, row in self._method_rows.items():
                show(row, name in methods)
            for key, field in self._options.items():
                show(field, key in options)
            self._on_change()


def _as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _control(option: Option, columns: Sequence[str]) -> w.Widget:
    if option.kind in ("column", "columns"):
        picker = OneColumn() if option.kind == "column" else ManyColumns()
        picker.offer(columns)
        return picker
    if option.kind == "menu":
        return Menu(option.menu.items())
    if option.kind == "switch":
        return w.Checkbox(option.default, indent=False)
    return w.IntText(option.default) if option.kind == "whole" else w.Text()


def _read(option: Option, value: Any) -> Any:
    if option.kind != "number":
        return value
    try:
        return float(value) if value.strip() else None
    except ValueError:
        raise InputError(f"{option.label!r} should be a number such as 1.5, not {value!r}.") from None
