"""The panel of the lesson on your own data."""

from mliv_widgets.panels.own_data.fishing import FishingPanel

__all__ = ["FishingPanel"]
