"""The workbench, the lessons' panels and the ``mliv-nb`` command. Use it as ``import mliv_widgets as mw``."""

from importlib import import_module
from typing import Any

# Imported when first used, so that the Jupyter server and the command start without ipywidgets.
_HOME = {
    "Workbench": "workbench",
    "Panel": "panel",
    "Slider": "controls",
    "Menu": "controls",
    "Switch": "controls",
}
__all__ = list(_HOME)


def __getattr__(name: str) -> Any:
    if name in _HOME:
        return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
