"""Labelled controls, and column pickers that stay usable with hundreds of columns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import ipywidgets as w
import traitlets

SEARCH_ABOVE = 25  # columns


class Field(w.HBox):
    """A label, a control, and one line of help beneath the control."""

    def __init__(self, label: str, control: w.Widget, help: str = "") -> None:
        self.control, self._label, self._help = control, w.Label(), w.Label()
        self._label.add_class("mliv-label")
        self._help.add_class("mliv-help")
        super().__init__([self._label, w.VBox([control, self._help]).add_class("mliv-control")])
        self.add_class("mliv-field")
        self.describe(label, help)

    @property
    def choice(self) -> Any:
        return self.control.choice if isinstance(self.control, Menu) else self.control.value

    @choice.setter
    def choice(self, choice: Any) -> None:
        setattr(self.control, "choice" if isinstance(self.control, Menu) else "value", choice)

    def describe(self, label: str, help: str) -> None:
        self._label.value, self._help.value = label, help
        show(self._help, bool(help))
        # The control's own label, hidden by style.css, is the one that a screen reader announces.
        named = self.control.children[0] if isinstance(self.control, w.Box) else self.control
        named.description = label


def show(widget: w.DOMWidget, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


class Menu(w.Dropdown):
    """Its `choice` may be None, which a plain dropdown would show as a blank."""

    def __init__(self, entries: Iterable[tuple[str, Any]] = ()) -> None:
        super().__init__()
        self.fill(entries)

    def fill(self, entries: Iterable[tuple[str, Any]]) -> None:
        self.entries = tuple(entries)
        self.index = None
        self.options = [(label, place) for place, (label, _) in enumerate(self.entries)]
        self.index = 0 if self.entries else None

    @property
    def choice(self) -> Any:
        return self.entries[self.value or 0][1] if self.entries else None

    @choice.setter
    def choice(self, choice: Any) -> None:
        self.value = [value for _, value in self.entries].index(choice)


class OneColumn(Menu):
    def offer(self, columns: Sequence[str]) -> None:
        self.fill([("(none)", None), *((name, name) for name in columns)])


class ManyColumns(w.HBox):
    """Its value is a tuple of names. The menu also adds a numbered family, such as z1 to z140, in one go."""

    value = traitlets.Tuple()

    def __init__(self) -> None:
        self._menu = Menu().add_class("mliv-menu")
        self._search = w.Combobox(placeholder="Search", continuous_update=False).add_class("mliv-menu")
        self._tags = w.TagsInput(allow_duplicates=False).add_class("mliv-tags")
        self._clear = w.Button().add_class("mliv-small")
        super().__init__([self._menu, self._search, self._clear, self._tags])
        self.add_class("mliv-many")
        traitlets.link((self, "value"), (self._tags, "value"), transform=(list, tuple))
        self._menu.observe(lambda _: self._add(self._menu.choice), "value")
        self._search.observe(
            lambda change: self._add([change.new] if change.new in self._search.options else []), "value"
        )
        self._clear.on_click(lambda _: self.set_trait("value", ()))
        self.observe(self._count, "value")
        show(self._clear, False)

    def offer(self, columns: Sequence[str]) -> None:
        self.value, self._search.options = (), list(columns)
        families = defaultdict(list)
        for name in columns:
            families[re.sub(r"\d+$", "", name)].append(name)
        groups = [(f"All {len(f)}: {f[0]} to {f[-1]}", f) for f in families.values() if len(f) > 2]
        self._menu.fill([("Add a column", []), *groups, *((name, [name]) for name in columns)])
        show(self._search, len(columns) > SEARCH_ABOVE)

    def _count(self, _: object) -> None:
        self._clear.description = f"Clear {len(self.value)}"
        show(self._clear, len(self.value) > 3)

    def _add(self, names: list[str] | None) -> None:
        if names:
            self.value = tuple(dict.fromkeys([*self.value, *names]))
            self._menu.index, self._search.value = 0, ""


def heading(text: str) -> w.HTML:
    return w.HTML(f"<h4>{text}</h4>")


def say(widget: w.HTML, html: str) -> None:
    """Set a message, which takes no room when empty."""
    widget.value = html
    show(widget, bool(html))
