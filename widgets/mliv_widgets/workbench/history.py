"""Every specification tried in this kernel. It lives in the module, so that rerunning a cell cannot erase it."""

from dataclasses import dataclass
from html import escape

import pandas as pd

from mliv_nb.results.comparison import Comparison
from mliv_nb.results.table import estimate_cells
from mliv_widgets.workbench.plan import Plan


@dataclass
class Attempt:
    data: str
    specification: str
    code: str
    result: str = "Running"


_attempts: list[Attempt] = []


def record(plan: Plan) -> Attempt:
    _attempts.append(Attempt(plan.source.label, plan.describe(), plan.code()))
    return _attempts[-1]


def summarise(comparison: Comparison) -> str:
    lines = []
    for (method, term), row in comparison.to_frame().iterrows():
        estimate, _, interval, _ = estimate_cells(row)
        lines.append(f"{method}, {term}: {estimate} {interval}")
    return "\n".join(lines)


def to_frame() -> pd.DataFrame:
    frame = pd.DataFrame(map(vars, _attempts), columns=["data", "specification", "result", "code"])
    return frame.set_axis(frame.index + 1)


def to_html() -> str:
    if not _attempts:
        return ""
    rows = "".join(
        f"<tr><td>{number}</td><td>{escape(attempt.data)}</td><td><details>"
        f"<summary>{escape(attempt.specification)}</summary><pre>{escape(attempt.code)}</pre></details></td>"
        f'<td class="mliv-lines">{escape(attempt.result)}</td></tr>'
        for number, attempt in reversed(list(enumerate(_attempts, 1)))
    )
    return (
        f"<h4>Specifications tried: {len(_attempts)}</h4>"
        '<p class="mliv-help">An interval picked from many tries covers less than 95%. Report them all.</p>'
        '<div class="mliv-history"><table><thead><tr><th></th><th>Data</th>'
        f"<th>Specification (click for its code)</th><th>Result</th></tr></thead><tbody>{rows}</tbody></table></div>"
    )
