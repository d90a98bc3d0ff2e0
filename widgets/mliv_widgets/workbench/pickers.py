"""Labelled controls, and column pickers that stay usable with hundreds of columns."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import ipywidgets as w
import traitlets


class Field(w.HBox):
    """A label, a control, and one line of help beneath the control."""

    def __init__(self, label: str, control: w.Widget, help: str = "") -> None:
        self.control, self._label, self._help = control, w.Label(), w.Label()
        self._label.add_class("mliv-label")
        self._help.add_class("mliv-help")
        super().__init__([self._label, w.VBox([control, self._help]).add_class("mliv-control")])
        self.add_class("mliv-field")
        self.describe(label, help)

    def describe(self, label: str, help: str) -> None:
        self._label.value, self._help.value = label, help
        show(self._help, bool(help))
        # The control's own label, hidden by style.css, is the one that a screen reader announces.
        named = self.control.children[0] if isinstance(self.control, w.Box) else self.control
        named.description = label


def show(widget: w.DOMWidget, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


class OneColumn(w.Dropdown):
    """Its value is a column's name, or None."""

    def offer(self, columns: Sequence[str]) -> None:
        self.options = [("(none)", None), *((name, name) for name in columns)]
        self.index = 0


class ManyColumns(w.HBox):
    """Pick from a menu, or type to search. Its value is a tuple of names.

    The menu also adds a numbered family, such as z1 to z140, in one go.
    """

    value = traitlets.Tuple()

    def __init__(self) -> None:
        self._menu = w.Dropdown().add_class("mliv-menu")
        self._tags = w.TagsInput(allow_duplicates=False, placeholder="or type a name").add_class("mliv-tags")
        self._clear = w.Button(description="Clear").add_class("mliv-small")
        super().__init__([self._menu, self._tags, self._clear])
        traitlets.link((self, "value"), (self._tags, "value"), transform=(list, tuple))
        self._menu.observe(self._add, "value")
        self._clear.on_click(lambda _: self.set_trait("value", ()))
        self.observe(lambda _: show(self._clear, len(self.value) > 3), "value")
        show(self._clear, False)

    def offer(self, columns: Sequence[str]) -> None:
        self.value = ()
        self._tags.allowed_tags = list(columns)
        families = defaultdict(list)
        for name in columns:
            families[re.sub(r"\d+$", "", name)].append(name)
        groups = [(f"All {len(f)}: {f[0]} to {f[-1]}", tuple(f)) for f in families.values() if len(f) > 2]
        self._menu.options = [("Add a column", ()), *groups, *((name, (name,)) for name in columns)]
        self._menu.index = 0

    def _add(self, change: Any) -> None:
        if change.new:
            self.value = tuple(dict.fromkeys(self.value + change.new))
            self._menu.index = 0


def heading(text: str) -> w.HTML:
    return w.HTML(f"<h4>{text}</h4>")


def say(widget: w.HTML, html: str) -> None:
    """Set a message, which takes no room when empty."""
    widget.value = html
    show(widget, bool(html))
