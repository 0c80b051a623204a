"""JSON: an array of objects, perhaps in an envelope, one object a line, or a single object. The content tells which."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.dates import is_recent_date
from cityflow_assets.reader.header import has_needed
from cityflow_assets.reader.layout import Field, Layout, excerpt, header_key, listed
from cityflow_assets.reader.matching import Match, match_headers, require_columns
from cityflow_assets.reader.table import Row, SourceTable, TextBatch, batched, cell_text
from cityflow_assets.reader.text import MAX_LINE_CHARS, Lines, open_text

MAX_DOCUMENT_CHARS = 256 * 2**20
MAX_NESTING = 64
BATCH_ITEMS = 8192
MOST_ENVELOPE_DATES = 5
# An empty list under one of these keys is a file with no rows. Under another, such as "errors", it is not.
LIST_NAMES = {"data", "events", "items", "orders", "recipes", "records", "results", "rows"}

DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)
NESTED = {dict, list}
SPACE = re.compile(r"\s*")
LONE_SURROGATE = re.compile("[\ud800-\udfff]")

# A line or item number, the value, and why it could not be parsed.
Item = tuple[int, Any, str | None]


def read_json(path: Path, name: str, layout: Layout) -> Iterator[SourceTable]:
    objects = _Objects(layout, name)
    with open_text(path, name, layout) as file:
        yield SourceTable(name, objects.batches(file), has_totals=False, encoding=file.encoding)


def _is_json_lines(file: TextIO) -> bool:
    head = list(islice(filter(str.strip, file.read(MAX_LINE_CHARS).split("\n", 100)[:100]), 20))
    file.seek(0)
    if not head or head[0].strip() == "{" or head[0].lstrip().startswith("["):
        return False
    return len(head) > 1 and any(isinstance(_parse_line(line), dict) for line in head if line[0] == "{")


def _parse_line(line: str) -> Any:
    """The line's value, or the error that it gave."""
    try:
        return DECODER.decode(line.strip().removesuffix(","))
    except (ValueError, ArithmeticError) as error:
        return error


def _line_items(lines: Lines) -> Iterator[Item]:
    for line in filter(str.strip, lines):
        value = _parse_line(line)
        problem = f"line: {excerpt(line.strip())} is not valid JSON" if isinstance(value, Exception) else None
        yield lines.number, value, problem


def _document_items(file: TextIO, objects: "_Objects") -> Iterator[Item]:
    name = objects.name
    text = "".join(islice(iter(lambda: file.read(2**20), ""), MAX_DOCUMENT_CHARS // 2**20 + 1))
    if len(text) > MAX_DOCUMENT_CHARS:
        raise BadData(
            f"{name} is larger than the limit of {MAX_DOCUMENT_CHARS // 2**20} MiB for one JSON document; "
            "JSON Lines has no such limit."
        )
    try:
        for number, value in enumerate(_values(text, objects), 1):
            yield number, value, None
    except (ValueError, ArithmeticError) as error:
        raise BadData(f"{name} is truncated or is not valid JSON ({error}).") from error


def _values(text: str, objects: "_Objects") -> Iterator[Any]:
    """Top-level values, and the items of top-level arrays one by one, so that only one is in memory at a time."""

    def skip_space(position: int) -> int:
        return SPACE.match(text, position).end()  # type: ignore[union-attr]

    at = skip_space(0)
    while at < len(text):
        if text[at] != "[":
            value, at = DECODER.raw_decode(text, at)
            yield from objects.unwrapped(value) if isinstance(value, dict) else [value]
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


class _Objects:
    """Reads objects as rows. They may differ in their keys, so a batch's headers are those that any of them has."""

    def __init__(self, layout: Layout, name: str) -> None:
        self.layout, self.name = layout, name
        # {"user": {"id": 7}} supplies user.id, not user. Only an optional or prose field takes a whole object as text.
        whole = (field for field in layout.fields if (field.prose or not field.required) and not layout.is_open)
        self.object_keys = {header_key(name) for field in whole if field.type == "VARCHAR" for name in field.headers}

    def items(self, file: TextIO) -> Iterator[Item]:
        """Each item, with its cells in place of its value."""
        try:
            values = _line_items(Lines(file, self.name)) if _is_json_lines(file) else _document_items(file, self)
            yield from ((line, self.cells(value), problem) for line, value, problem in values)
        except RecursionError:
            raise BadData(f"{self.name} nests JSON values more than the limit of {MAX_NESTING} deep.") from None

    def batches(self, file: TextIO) -> Iterator[TextBatch]:
        items = self.items(file)
        found: set[str] = set()
        all_headers: dict[str, None] = {}
        has_items, broken = False, ""
        while chunk := list(islice(items, BATCH_ITEMS)):
            has_items = True
            broken = broken or next((f" Line {line} is not valid JSON." for line, _, problem in chunk if problem), "")
            headers = dict.fromkeys(chain.from_iterable(cells or () for _, cells, _ in chunk))
            match = match_headers(list(headers), self.layout, is_sparse=True)
            found |= match.supplied
            all_headers |= headers
            yield from batched(self.rows(chunk, match), match)
        try:
            if has_items and not self.layout.is_open:
                require_columns(found, list(all_headers), self.layout, self.name)
        except BadData as error:
            raise BadData(f"{error}{broken}") from None

    def rows(self, chunk: list[Item], match: Match) -> Iterator[Row]:
        wanted = [(header, match.fields.get(header)) for header in match.wanted]
        for line, cells, problem in chunk:
            if cells is None:
                yield line, [None] * len(wanted), problem or "the item is not a JSON object", None
            else:
                yield line, [_text(cells.get(header), field) for header, field in wanted], None, None

    def cells(self, item: Any) -> dict[str, Any] | None:
        """An object's values, nested ones by their dotted path. None for anything else."""
        if not isinstance(item, dict):
            return None
        if NESTED.isdisjoint(map(type, item.values())):
            return item
        _limit_depth(item)
        return self.flattened(item, "")

    def flattened(self, item: dict[str, Any], prefix: str) -> dict[str, Any]:
        cells: dict[str, Any] = {}
        for key, value in item.items():
            if isinstance(value, dict):
                cells |= self.flattened(value, f"{prefix}{key}.")
            if not isinstance(value, dict) or header_key(prefix + key) in self.object_keys:
                cells[prefix + key] = value
        return cells

    def are_rows(self, values: Iterable[Any]) -> bool:
        headers = [header for value in islice(values, 100) for header in self.cells(value) or ()]
        match = match_headers(list(dict.fromkeys(headers)), self.layout, is_sparse=True)
        return bool(match.headers) and has_needed(match.supplied, self.layout)

    def unwrapped(self, document: dict[str, Any]) -> list[Any]:
        """The rows of a top-level object: itself, a list in it such as "data", or its values if it is keyed by id."""
        cells = self.cells(document) or {}
        lists = {path: value for path, value in cells.items() if isinstance(value, list)}
        if self.layout.is_open:
            return self.any_rows(document, lists)
        dates = _dates_among(cells)
        dated = {path: _enveloped(rows, dates | _dates_among({"key": path})) for path, rows in lists.items()}
        places = {excerpt(path): rows for path, rows in dated.items() if self.are_rows(rows)}
        if self.are_rows([document]):
            places["the outer object"] = [document]
        if len(places) > 1:
            raise BadData(f"{self.name} could have its rows in {' or in '.join(places)}; save only their list.")
        if places:
            return next(iter(places.values()))
        if all(isinstance(value, dict) for value in document.values()):
            keyed = [_enveloped([row], _dates_among({"key": key}))[0] for key, row in document.items()]
            if self.are_rows(keyed):
                return keyed
        # Nothing has the required fields. Return the likeliest rows, so that the error lists their keys.
        named = (value for path, value in lists.items() if path.rpartition(".")[2].lower() in LIST_NAMES)
        return max(named, key=len, default=[document])

    def any_rows(self, document: dict[str, Any], lists: dict[str, list[Any]]) -> list[Any]:
        """With no fields to go by: its one list of objects, its objects with their keys, or else itself."""
        places = [
            path
            for path, rows in lists.items()
            if any(isinstance(row, dict) for row in rows) or (not rows and path.lower() in LIST_NAMES)
        ]
        if len(places) > 1:
            raise BadData(f"{self.name} could have its rows in any of {listed(places)}; save only their list.")
        if places:
            return lists[places[0]]
        if all(isinstance(value, dict) for value in document.values()):
            label = "outer key" if any("key" in row for row in document.values()) else "key"
            return [{label: key} | row for key, row in document.items()]
        return [document]


def _dates_among(cells: dict[str, Any]) -> dict[str, Any]:
    dates = (cell for cell in cells.items() if isinstance(cell[1], str | int) and is_recent_date(str(cell[1])))
    return dict(islice(dates, MOST_ENVELOPE_DATES))


def _enveloped(rows: list[Any], dates: dict[str, Any]) -> list[Any]:
    """Copies the outer object's dates into each row, under "envelope", as the rows may have no date of their own."""
    return [{"envelope": dates} | row if dates and isinstance(row, dict) else row for row in rows]


def _text(value: Any, field: Field | None) -> str | None:
    if isinstance(value, list | dict):
        if not field:
            return None
        if isinstance(value, list) and field.type == "VARCHAR" and not field.prose:
            return "\n".join((_text(part, field) or "").strip() for part in value if part is not None)
        value = json.dumps(value, ensure_ascii=False, default=float)
    text = cell_text(value, bool(field and field.is_number))
    return text if text.isascii() else LONE_SURROGATE.sub("\ufffd", text)


def _limit_depth(value: list | dict, depth: int = 1) -> None:
    if depth > MAX_NESTING:
        raise RecursionError
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, (list, dict)):
            _limit_depth(part, depth + 1)
