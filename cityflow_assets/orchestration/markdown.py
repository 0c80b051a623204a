"""Tables and charts in the Markdown that the Dagster UI shows."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from html import escape
from math import isfinite
from typing import Any

import dagster as dg

from cityflow_assets.explain.markdown import escaped, table

MOST_COLUMNS = 120


def bar_chart(title: str, bars: Sequence[tuple[Any, Any]]) -> dg.MetadataValue:
    """A small SVG image, which is the only kind of chart that the UI's Markdown shows.

    It is narrow, with the texts above the bars, since the UI's table cuts off what does not fit its cell.
    """
    longest = max((abs(value) for _, value in bars if isfinite(value)), default=0) or 1
    shapes = [f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>']
    for index, (label, value) in enumerate(bars):
        top, width = 42 + 34 * index, round(340 * abs(value) / longest) if isfinite(value) else 0
        number = f"{round(value, 4) if isinstance(value, float) else value:,}"
        shapes.append(
            f'<text x="10" y="{top}">{escape(_short(label, 54 - len(number)))}</text>'
            f'<text x="350" y="{top}" text-anchor="end">{number}</text>'
            f'<rect x="10" y="{top + 5}" width="{width}" height="10" fill="{"#d55e00" if value < 0 else "#0072b2"}"/>'
        )
    return _image("Bar chart", 34 + 34 * len(bars), shapes)


def column_chart(title: str, counts: Mapping[date, int], days_each: int) -> dg.MetadataValue:
    """Of the latest days that fit."""
    last = max(counts, default=date.min)
    shown = {day: count for day, count in counts.items() if (last - day).days < MOST_COLUMNS * days_each}
    first, highest = min(shown, default=last), max(shown.values(), default=0)
    per_day = 340 / ((last - first).days + days_each)
    shapes = [
        f'<text x="10" y="20" font-weight="bold">{title}</text>'
        f'<text x="350" y="20" text-anchor="end">at most {highest:,}</text>'
        f'<text x="10" y="146">{first}</text><text x="350" y="146" text-anchor="end">{last}</text>'
    ]
    columns = (
        f"M{10 + per_day * ((day - first).days + days_each / 2):.1f} 130v-{100 * count / (highest or 1):.0f}"
        for day, count in shown.items()
    )
    shapes.append(f'<path d="{"".join(columns)}" stroke="#0072b2" stroke-width="{0.8 * per_day * days_each:.1f}"/>')
    return _image(title, 154, shapes)


def _image(title: str, height: int, shapes: Iterable[str]) -> dg.MetadataValue:
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="360" height="{height}" font-size="12"'
        f' font-family="sans-serif"><rect width="100%" height="100%" fill="#fff"/>{"".join(shapes)}</svg>'
    )
    return dg.MetadataValue.md(f"![{title}](data:image/svg+xml;base64,{b64encode(svg.encode()).decode()})")


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> dg.MetadataValue:
    if not rows:
        return dg.MetadataValue.md("No rows.")
    names = list(rows[0])
    cells = ([_cell(row.get(name)) for name in names] for row in rows)
    return dg.MetadataValue.md(table(list(map(_cell, names)), cells))


def _cell(value: object) -> str:
    if not isinstance(value, str | list | dict):
        return "" if value is None else str(value)
    return escaped(_short(value, 80))


def _short(value: object, most: int) -> str:
    """One line, without the control characters that XML forbids."""
    text = "".join(filter(str.isprintable, " ".join(str(value).split())))
    return text if len(text) <= most else text[: most - 1] + "…"
