"""One SVG: a bar for each ratio that has a target, on a logarithmic axis."""

import math
from xml.sax.saxutils import escape

WIDTH, AXIS_LEFT, AXIS_RIGHT, TOP, PITCH = 760, 330, 710, 52, 15
MET, MISSED, INK, GRID = "#2b7bba", "#e08214", "#222", "#ddd"


def text(x, y, words, anchor="start", colour=INK):
    return (
        f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'
    )


def stroke(x1, y1, x2, y2, colour, width=1):
    ends = f'x1="{x1:.0f}" y1="{y1}" x2="{x2:.0f}" y2="{y2}"'
    return f'<line {ends} stroke="{colour}" stroke-width="{width}"/>'


def bar(line, y, place):
    low, high = map(place, line["spread"])
    colour = MISSED if line["ratio"] < line["target"] else MET
    yield text(AXIS_LEFT - 12, y + 4, f"{line['work']} / {line['against']}", "end")
    yield stroke(place(1), y, place(line["ratio"]), y, colour, 10)
    yield stroke(low, y, high, y, INK)
    yield stroke(place(line["target"]), y - 6, place(line["target"]), y + 6, INK, 2)
    yield text(WIDTH - 8, y + 4, f"{line['ratio']:.2f}", "end")


def chart_text(lines):
    marks = [math.log2(v) for line in lines for v in (1, line["target"], *line["spread"])]
    least, most = math.floor(min(marks)), math.floor(max(marks)) + 1
    bottom = TOP + PITCH * len(lines)

    def place(ratio):
        return AXIS_LEFT + (AXIS_RIGHT - AXIS_LEFT) * (math.log2(ratio) - least) / (most - least)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 24}" '
        'font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(
            8, 16, "The other side's time or memory, divided by tshard's: right of 1, tshard wins."
        ),
        text(8, 32, "The upright mark is the target, and the thin line the quartiles."),
        text(WIDTH - 70, 32, "■ met", "end", MET),
        text(WIDTH - 8, 32, "■ missed", "end", MISSED),
    ]
    for ratio in (2.0**power for power in range(least, most + 1)):
        parts.append(stroke(place(ratio), TOP - 10, place(ratio), bottom, GRID))
        parts.append(text(place(ratio), bottom + 14, f"{ratio:g}", "middle"))
    for index, line in enumerate(lines):
        parts += bar(line, TOP + PITCH * index, place)
    return "\n".join([*parts, "</svg>\n"])
