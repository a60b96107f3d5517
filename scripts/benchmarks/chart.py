"""An SVG bar chart of results. It has no background, and its colours read on light and dark pages alike."""

from html import escape

from .results import Row, contestant_names, rounded

WIDTH, BARS_LEFT, BARS_WIDTH = 780, 250, 340
BAR_HEIGHT, BAR_PITCH, ROW_GAP, LEGEND_HEIGHT = 14, 18, 18, 40
INK, ACCENT, PEER_COLOURS = "#768390", "#e2622b", ["#8c9bab", "#5b84b1", "#6a9f8b"]


def text(x: float, middle: float, content: str, size: int = 13, fill: str = INK, style: str = "") -> str:
    y = middle + 0.35 * size
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}" fill="{fill}" {style}>{escape(content)}</text>'


def bar(x: float, middle: float, width: float, fill: str) -> str:
    y = middle - BAR_HEIGHT / 2
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{max(width, 2):.1f}" height="{BAR_HEIGHT}" rx="3" fill="{fill}"/>'


def draw(labelled: list[tuple[str, Row]], subject: str) -> str:
    """Each row has a scale of its own, and ends with `subject`'s lead over the best peer."""
    names = contestant_names([row for _, row in labelled], subject)
    colours = {name: PEER_COLOURS[(i - 1) % len(PEER_COLOURS)] for i, name in enumerate(names)} | {subject: ACCENT}
    shapes, x, top = [], BARS_LEFT, LEGEND_HEIGHT
    for name in names:
        shapes += [bar(x, 14, BAR_HEIGHT, colours[name]), text(x + 20, 14, name)]
        x += 44 + 7 * len(name)

    for label, row in labelled:
        medians = row.medians()
        height = BAR_PITCH * max(len(medians), 2)
        middle = top + height / 2
        caption = f"{row.unit}, {'more' if row.more_is_better else 'less'} is better"
        shapes += [
            text(BARS_LEFT - 16, middle - 9, label, 14, style='text-anchor="end" font-weight="600"'),
            text(BARS_LEFT - 16, middle + 9, caption, 11, style='text-anchor="end"'),
            text(WIDTH - 24, middle, row.lead(subject), 22, ACCENT, 'text-anchor="end" font-weight="700"'),
        ]
        for index, name in enumerate(name for name in names if name in medians):
            y, width = top + BAR_PITCH * (index + 0.5), BARS_WIDTH * medians[name] / max(medians.values())
            shapes += [bar(BARS_LEFT, y, width, colours[name]), text(BARS_LEFT + width + 8, y, rounded(medians[name]))]
        top += height + ROW_GAP

    size = f'width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}"'
    font = 'font-family="system-ui, Helvetica, Arial, sans-serif"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *shapes, "</svg>\n"])
