"""A panel for the built book, which has no kernel: a slider that switches between ready-made pictures."""

from base64 import b64encode
from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple

BOOK_VARIABLE = "MLIV_NB_BOOK"  # set while the book is built
IMAGE_STYLE = "width:100%;max-width:860px;height:auto;background:white;border-radius:4px"

_SWITCH = (
    "const panel = this.closest('.mliv-frames');"
    "panel.querySelectorAll('.mliv-frame').forEach((frame, i) => {"
    " frame.hidden = i != this.value;"
    " if (!frame.hidden) panel.querySelector('output').textContent = frame.dataset.label; });"
)


class Frame(NamedTuple):
    label: str
    caption: str
    webp: bytes
    first: bool


def spread(values: Sequence[Any], current: Any, most: int) -> list[Any]:
    """About ``most`` evenly spaced values, with both ends and the current one among them."""
    places = {round(i * (len(values) - 1) / (most - 1)) for i in range(most)} | {list(values).index(current)}
    return [values[place] for place in sorted(places)]


def frames_html(question: str, label: str, frames: list[Frame], fixed: list[str]) -> str:
    start = next(place for place, frame in enumerate(frames) if frame.first)
    pictures = "".join(
        f'<div class="mliv-frame" data-label="{escape(frame.label)}"{"" if frame.first else " hidden"}>'
        f'<img src="data:image/webp;base64,{b64encode(frame.webp).decode()}" alt="{escape(frame.caption)}" '
        f'style="{IMAGE_STYLE}"><p>{escape(frame.caption)}</p></div>'
        for frame in frames
    )
    others = (
        f"<p><small>In JupyterLab these move too. {escape('; '.join(fixed))}.</small></p>" if fixed else ""
    )
    return (
        f'<div class="mliv-frames tex2jax_ignore mathjax_ignore"><p><b>{escape(question)}</b></p>'
        f'<label>{escape(label)} <input type="range" min="0" max="{len(frames) - 1}" value="{start}" '
        f'autocomplete="off" oninput="{_SWITCH}"> <output>{escape(frames[start].label)}</output></label>'
        f"{pictures}{others}</div>"
    )
