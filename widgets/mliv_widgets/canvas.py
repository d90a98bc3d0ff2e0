"""One matplotlib figure, reused for every picture of a panel. A new figure would take twice as long."""

from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from mliv_nb.results.plots import PALETTE

WIDTH, HEIGHT, DPI = 8.6, 3.3, 110  # inches, and dots an inch


class Canvas:
    """Axes side by side on white, so that they read in a dark theme too. Margins are fixed, for speed."""

    def __init__(self, columns: int, margins: dict[str, float]) -> None:
        self.figure = Figure(figsize=(WIDTH, HEIGHT), dpi=DPI, facecolor="white")
        self._renderer = FigureCanvasAgg(self.figure)
        self._columns = columns
        self._margins = {"left": 0.085, "right": 0.98, "bottom": 0.16, "top": 0.9, "wspace": 0.3} | margins

    def blank(self) -> list[Axes]:
        if len(self.figure.axes) == self._columns:
            for ax in self.figure.axes:
                ax.clear()
        else:  # the first picture, or the last one added a colour bar
            self.figure.clear()
            self.figure.subplots(1, self._columns, gridspec_kw=self._margins)
        for ax in self.figure.axes:
            ax.set_prop_cycle(color=PALETTE)
            ax.spines[["top", "right"]].set_visible(False)
            ax.locator_params(nbins=6)  # ticks are most of the cost of a picture
            ax.title.set_fontsize("medium")
        return self.figure.axes

    def encode(self, kind: str = "png") -> bytes:
        self._renderer.draw()
        picture = Image.frombuffer("RGBA", self._renderer.get_width_height(), self._renderer.buffer_rgba())
        options = {"compress_level": 1} if kind == "png" else {"quality": 85, "method": 2}
        picture.convert("RGB").save(buffer := BytesIO(), kind, **options)
        return buffer.getvalue()
