"""Panels for linear IV."""

from mliv_widgets.panels.linear.validity import ValidityPanel
from mliv_widgets.panels.linear.weak import AndersonRubinPanel, WeakPanel

__all__ = ["AndersonRubinPanel", "ValidityPanel", "WeakPanel"]
