"""Simulated data with a known answer. Each simulator returns ``.data``, ``.formula`` and ``.truth``."""

from importlib import import_module
from typing import Any

from mliv_nb.simulate.base import Sample as Sample

_FAMILIES = ["linear", "learned", "predicted", "structural"]


def __getattr__(name: str) -> Any:
    for family in _FAMILIES if not name.startswith("_") and name not in _FAMILIES else []:
        module = import_module(f"{__name__}.{family}")
        if name in module.__all__:
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [
        "Sample",
        *(name for family in _FAMILIES for name in import_module(f"{__name__}.{family}").__all__),
    ]
