"""JSON: an array of objects, one object a line, or a single object. The content tells which."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Field, Layout, match_present, quoted, require_columns
from cityflow_assets.sources.reader.table import Row, Table, batched, cell_text, unknown_columns
from cityflow_assets.sources.reader.text import MAX_LINE_CHARS, Lines, open_text

MAX_DOCUMENT_CHARS = 256 * 2**20
MAX_NESTING = 64

DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)
SPACE = re.compile(r"\s*")
LONE_SURROGATE = re.compile("[\ud800-\udfff]")

# A line or item number, the value, and why it could not be parsed.
Item = tuple[int, Any, str | None]


def read_json(path: Path, name: str, layout: Layout) -> Iterator[Table]:
    with open_text(path, name) as file:
        items = _line_items(Lines(file, name)) if _is_json_lines(file, name) else _document_items(file, name)
        table = Table(name, has_totals=False, favours_point=True)
        table.batches = batched(_rows(items, table, layout), [field.name for field in layout.fields])
        yield table


def _is_json_lines(file: TextIO, name: str) -> bool:
    head = list(islice(filter(str.strip, file.read(MAX_LINE_CHARS).split("\n", 100)[:100]), 20))
    file.seek(0)
    if not head or head[0].strip() == "{" or head[0].lstrip().startswith("["):
        return False
    return len(head) > 1 and any(isinstance(_parse_line(line, name), dict) for line in head if line[0] == "{")


def _parse_line(line: str, name: str) -> Any:
    """The line's value, or the error that it gave."""
    try:
        return DECODER.decode(line.strip().removesuffix(","))
    except (ValueError, ArithmeticError) as error:
        return error
    except RecursionError:
        raise _too_deep(name) from None


def _line_items(lines: Lines) -> Iterator[Item]:
    for line in filter(str.strip, lines):
        value = _parse_line(line, lines.name)
        problem = f"{quoted(line.strip())} is not valid JSON" if isinstance(value, Exception) else None
        yield lines.number, value, problem


def _document_items(file: TextIO, name: str) -> Iterator[Item]:
    text = "".join(islice(iter(lambda: file.read(2**20), ""), MAX_DOCUMENT_CHARS // 2**20 + 1))
    if len(text) > MAX_DOCUMENT_CHARS:
        raise BadData(
            f"{name} is larger than the limit of {MAX_DOCUMENT_CHARS // 2**20} MiB for one JSON document; "
            "JSON Lines has no such limit."
        )
    try:
        for number, value in enumerate(_values(text), 1):
            yield number, value, None
    except (ValueError, ArithmeticError) as error:
        raise BadData(f"{name} is truncated or is not valid JSON ({error}).") from error
    except RecursionError:
        raise _too_deep(name) from None


def _values(text: str) -> Iterator[Any]:
    """Top-level values, and the items of top-level arrays one by one, so that they are never all held."""

    def skip_space(position: int) -> int:
        return SPACE.match(text, position).end()  # type: ignore[union-attr]

    at = skip_space(0)
    while at < len(text):
        if text[at] != "[":
            value, at = DECODER.raw_decode(text, at)
            yield value
        else:
            at = skip_space(at + 1)
            while not text.startswith("]", at):
                value, at = DECODER.raw_decode(text, at)
                yield value
                at = skip_space(at)
                if text.startswith(",", at):
                    at = skip_space(at + 1)
                elif not text.startswith("]", at):
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
            at += 1
        at = skip_space(at)


def _rows(items: Iterator[Item], table: Table, layout: Layout) -> Iterator[Row]:
    """Objects may differ in their keys, so the table's columns are those that any of them has."""
    found: dict[str, str] = {}
    unknown: dict[str, None] = {}
    keys: list[str] = []
    matched: dict[str, str] = {}
    number = 0
    for number, item, problem in items:
        if not isinstance(item, dict):
            yield number, [None] * len(layout.fields), problem or "the item is not a JSON object"
            continue
        if _is_too_deep(item):
            raise _too_deep(table.name)
        if list(item) != keys:
            keys = list(item)
            matched = match_present(keys, layout.fields, table.name)
            found |= matched
            unknown |= dict.fromkeys(unknown_columns(keys, matched))
        yield number, [_text(item.get(matched.get(field.name)), field) for field in layout.fields], None
    table.found, table.unknown = list(found), list(unknown)
    if number:
        require_columns(found, [*found.values(), *unknown], layout.fields, table.name)


def _text(value: Any, field: Field) -> str:
    if isinstance(value, list) and field.type == "VARCHAR":
        return "\n".join(_text(part, field).strip() for part in value if part is not None)
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=float)
    text = cell_text(value, field.is_number)
    return text if text.isascii() else LONE_SURROGATE.sub("\ufffd", text)


def _is_too_deep(value: list | dict, depth: int = 1) -> bool:
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, (list, dict)) and (depth == MAX_NESTING or _is_too_deep(part, depth + 1)):
            return True
    return False


def _too_deep(name: str) -> BadData:
    return BadData(f"{name} nests JSON values more than the limit of {MAX_NESTING} deep.")
