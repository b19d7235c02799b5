"""A bar chart as SVG."""

from html import escape

from .figure import show

WIDTH, LABELS, LONGEST_BAR, ROW = 720, 170, 470, 20
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .heading { font-weight: 600 }
.page { fill: #fff } .bar { fill: #afb8c1 } .first { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .bar { fill: #57606a } .first { fill: #4493f8 }
}
"""


def bar_chart(title: str, groups: dict[str, dict[str, float]], unit: str) -> str:
    """Each group has its own scale, and its first bar stands out."""
    y = ROW + 4
    shapes = [f'<text x="12" y="{y}">{escape(title)}</text>']
    for heading, values in groups.items():
        y += ROW + 12
        shapes.append(f'<text class="heading" x="12" y="{y}">{escape(heading)}</text>')
        for position, (name, value) in enumerate(values.items()):
            y += ROW
            length = max(1, round(LONGEST_BAR * value / max(values.values())))
            kind = "bar" if position else "first"
            shapes += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect class="{kind}" x="{LABELS}" y="{y - 12}" width="{length}" height="15"/>',
                f'<text x="{LABELS + length + 6}" y="{y}">{show(value, unit)}</text>',
            ]
    size = f'width="{WIDTH}" height="{y + ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} viewBox="0 0 {WIDTH} {y + ROW}">'
    page = f'<title>{escape(title)}</title><style>{STYLE}</style><rect class="page" {size}/>'
    return "\n".join([head, page, *shapes, "</svg>\n"])
