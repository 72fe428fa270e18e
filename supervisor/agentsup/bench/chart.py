"""The recovery benchmark's totals as an SVG chart."""

from collections.abc import Sequence
from html import escape

from .recovery import Row

_FONT = 'font-family="sans-serif" font-size="13"'
_LEFT = 130
_PANEL = 190
_BAR = 125
_TOP = 72
_ROW = 30


def svg(rows: Sequence[Row], caption: str) -> str:
    panels = {
        "Right outcome": [(row.right / row.trials, f"{row.right / row.trials:.0%}") for row in rows],
        "False successes": _shares([row.false_successes for row in rows]),
        "Finished steps repeated": _shares([row.repeated for row in rows]),
        "Processes left behind": _shares([row.orphans for row in rows]),
    }
    width = _LEFT + _PANEL * len(panels)
    height = _TOP + _ROW * len(rows) + 8
    parts = [f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>', _text(14, 24, caption)]
    parts += [_text(14, _TOP + _ROW * n + 14, row.strategy) for n, row in enumerate(rows)]
    for column, (title, bars) in enumerate(panels.items()):
        x = _LEFT + _PANEL * column
        parts.append(_text(x, _TOP - 14, title, "bold"))
        for n, (share, label) in enumerate(bars):
            y = _TOP + _ROW * n
            length = max(round(share * _BAR), 1)
            colour = "#1a7f37" if rows[n].strategy == "agentsup" else "#8c959f"
            parts.append(f'<rect x="{x}" y="{y}" width="{length}" height="19" fill="{colour}"/>')
            parts.append(_text(x + length + 6, y + 14, label))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {_FONT}>'
    return "\n".join([head, *parts, "</svg>\n"])


def _shares(counts: Sequence[int]) -> list[tuple[float, str]]:
    return [(count / max(*counts, 1), str(count)) for count in counts]


def _text(x: int, y: int, text: str, weight: str = "normal") -> str:
    return f'<text x="{x}" y="{y}" font-weight="{weight}" fill="#1f2328">{escape(text)}</text>'
