"""The bar chart of docs/performance.md."""

from collections.abc import Mapping
from html import escape
from pathlib import Path

_FILE = Path(__file__).parents[1] / ".cache" / "backlog.svg"
_LABELS, _BARS, _ROW = 220, 420, 30


def draw(rates: Mapping[str, float]) -> Path:
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LABELS + _BARS + 70}" '
        f'height="{_ROW * (len(rates) + 1) + 16}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LABELS}" y="22" font-weight="bold">Ended instances cleaned a second</text>',
    ]
    for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda pair: -pair[1]), 1):
        top, width = row * _ROW + 8, _BARS * rate / max(rates.values())
        colour = "#1f6feb" if name == "bpm-cleanup" else "#9aa4b1"
        parts += [
            f'<text x="{_LABELS - 8}" y="{top + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{width:.1f}" height="21" fill="{colour}"/>',
            f'<text x="{_LABELS + width + 6:.1f}" y="{top + 15}">{rate:,.0f}</text>',
        ]
    _FILE.write_text("\n".join([*parts, "</svg>\n"]))
    return _FILE
