"""The controls that a panel declares. A ``slow`` one feeds ``prepare`` and waits for the Run button."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ipywidgets as widgets


@dataclass(frozen=True)
class Control:
    label: str
    values: Sequence[Any]
    value: Any
    slow: bool = False

    def text(self, value: Any) -> str:
        return f"{value:,g}" if isinstance(value, int | float) else str(value)

    def build(self) -> widgets.ValueWidget:
        raise NotImplementedError

    def likely_next(self, old: Any, new: Any) -> list[Any]:
        """The value one step on from a move, then the one a step back."""
        before, place = (list(self.values).index(value) for value in (old, new))
        step = 1 if place > before else -1
        return [self.values[near] for near in (place + step, place - step) if 0 <= near < len(self.values)]

    def _choices(self, kind: type) -> widgets.ValueWidget:
        options = [(self.text(value), value) for value in self.values]
        style, layout = {"description_width": "170px"}, {"width": "410px", "max_width": "98%"}
        return kind(options=options, value=self.value, description=self.label, style=style, layout=layout)


class Slider(Control):
    """Steps through ``values``, starting at ``value``."""

    def build(self) -> widgets.ValueWidget:
        return self._choices(widgets.SelectionSlider)


class Menu(Control):
    """Picks one of ``values``, starting at ``value``."""

    def build(self) -> widgets.ValueWidget:
        return self._choices(widgets.Dropdown)


class Switch(Control):
    """On or off."""

    def __init__(self, label: str, value: bool = False, slow: bool = False) -> None:
        super().__init__(label, [False, True], value, slow)

    def text(self, value: Any) -> str:
        return "on" if value else "off"

    def build(self) -> widgets.ValueWidget:
        return widgets.Checkbox(self.value, description=self.label, indent=False, layout={"width": "410px"})


def steps(first: float, last: float, step: float) -> list[float]:
    """Evenly spaced slider values, ends included, without rounding noise."""
    return [round(first + i * step, 10) for i in range(round((last - first) / step) + 1)]
