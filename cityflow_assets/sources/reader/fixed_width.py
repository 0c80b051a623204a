"""Fixed-width text: each field is a span of characters."""

from collections.abc import Iterator
from pathlib import Path

from cityflow_assets.sources.reader.layout import Layout
from cityflow_assets.sources.reader.matching import by_position, fields_named
from cityflow_assets.sources.reader.table import Row, SourceTable, batched
from cityflow_assets.sources.reader.text import Lines, open_text


def read_fixed_width(path: Path, name: str, layout: Layout) -> Iterator[SourceTable]:
    match = by_position(layout)
    with open_text(path, name, layout) as file:
        yield SourceTable(name, batched(_rows(Lines(file, name), layout), match), match, encoding=file.encoding)


def _rows(lines: Lines, layout: Layout) -> Iterator[Row]:
    spans = [slice(*field.span) for field in layout.fields if field.span]
    # Editors strip trailing spaces, so a line need only reach its last required field.
    shortest = max((f.span[0] + 1 for f in layout.fields if f.span and f.required), default=0)
    headings: set[str] = set()
    in_heading = layout.header
    for line in lines:
        text = line.rstrip()
        if not text.strip("\x1a") or text in headings:
            continue
        cells = [text[span] for span in spans]
        is_underline = in_heading and not text.strip("-=+| ")
        is_first_without_digits = in_heading and not headings and not any(map(str.isdigit, text))
        if in_heading and (fields_named(cells, layout) or is_underline or is_first_without_digits):
            headings.add(text)
            continue
        in_heading = False
        problem = f"the line ends after {len(text)} characters" if len(text) < shortest else None
        yield lines.number, cells, problem, "\t".join(cells)
