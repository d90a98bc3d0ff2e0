"""Estimate on your own data with controls, then leave with the code."""

from mliv_widgets.workbench.bench import Workbench

__all__ = ["Workbench"]
