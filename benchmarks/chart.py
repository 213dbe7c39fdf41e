"""One chart: how far each figure is from its "must reach"."""

import math
from xml.sax.saxutils import escape

_ROW, _LEFT, _PER_DOUBLING, _TOP = 22, 400, 70, 46


def chart(figures):
    """SVG bars on a doubling scale. A bar to the right of the line is better than the target."""
    judged = [figure for figure in figures if figure.must]
    height, zero = _TOP + _ROW * len(judged) + 10, _LEFT + _PER_DOUBLING
    parts = [f'<rect width="900" height="{height}" fill="#fff"/>']
    for doublings in range(6):
        x, label = zero + doublings * _PER_DOUBLING, f"{2**doublings}x better" if doublings else "must reach"
        parts.append(f'<path d="M{x} {_TOP - 12}V{height - 8}" stroke="{"#ddd" if doublings else "#222"}"/>')
        parts.append(f'<text x="{x}" y="{_TOP - 20}" text-anchor="middle">{label}</text>')
    for row, figure in enumerate(judged):
        margin = figure.must / figure.value if figure.lower_is_better else figure.value / figure.must
        width, y = min(max(math.log2(margin), -1), 5.5) * _PER_DOUBLING, _TOP + row * _ROW
        colour = "#2a7ab0" if margin >= 1 else "#c0392b"
        parts.append(
            f'<text x="{_LEFT - 8}" y="{y + 8}" text-anchor="end">{escape(figure.name.replace("`", ""))}</text>'
        )
        parts.append(
            f'<rect x="{zero + min(width, 0):.0f}" y="{y - 3}" width="{abs(width):.0f}" height="14" fill="{colour}"/>'
        )
        parts.append(f'<text x="{zero + max(width, 0) + 6:.0f}" y="{y + 8}">{figure.shown}</text>')
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {height}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *parts, "</svg>\n"])
