"""Finds which of a table's headers hold which field, by a known export's layout or by their names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from cityflow_assets.errors import BadData
from cityflow_assets.settings.reading import KnownExport, Skip
from cityflow_assets.sources.reader.layout import (
    CURRENCY,
    Field,
    Layout,
    header_key,
    headers_among,
    refuse_repeated,
    require_columns,
)
from cityflow_assets.sources.reader.quantities import price_header

INDEX_HEADER = re.compile(r"|index|unnamed\d+|indexlevel\d+")


@dataclass(frozen=True)
class Match:
    headers: dict[str, list[str]]
    """By field, its headers. A row takes its value from the first header under which it has one."""
    fields: dict[str, Field]
    """By header, the field that it holds."""
    must_agree: set[str] = field(default_factory=set)
    """Fields with several headers that may mean different things, such as Amount and Total."""
    export: KnownExport | None = None
    skips: list[tuple[list[str], Skip]] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    may_hold_dates: list[str] = field(default_factory=list)
    """With no date column, the others are read too, to see whether one holds dates."""
    date_parts: dict[str, list[str]] = field(default_factory=dict)
    """For a date field without a header of its own, the headers of its year, month and day."""
    terms: dict[str, dict[str, str]] = field(default_factory=dict)
    """By field and header, "plus" or "minus", if the export's layout adds or subtracts that header's values."""
    prices: dict[str, str] = field(default_factory=dict)
    """For an Amount header that could be a quantity, the header of the price."""
    received: list[str] = field(default_factory=list)
    """The header of the export's `received`, if the table has it."""
    currency: str = ""
    """The one that is stated above the header."""

    @cached_property
    def wanted(self) -> list[str]:
        """The headers whose cells are read."""
        skips = (headers for headers, _ in self.skips)
        return list(dict.fromkeys(chain(self.fields, *skips, self.may_hold_dates, self.prices.values(), self.received)))

    @property
    def supplied(self) -> set[str]:
        """The fields that have a header, or a default of the export's."""
        return {*self.headers, *self.date_parts, *(self.export.defaults if self.export else ())}


def by_position(layout: Layout) -> Match:
    return Match({field.name: [field.name] for field in layout.fields}, {f.name: f for f in layout.fields})


def match_table(headers: Sequence[str], layout: Layout, name: str) -> Match:
    """For a table whose headers are all known. Refuses one that lacks a column or repeats one."""
    match = match_headers(headers, layout)
    if layout.is_open:
        if len(match.fields) < len(headers):
            raise BadData(f"{name} has two columns with the same name.")
        return match
    for each in layout.sought:
        refuse_repeated(match.headers.get(each.name, ()), headers, each, name)
    require_columns(match.supplied, headers, layout, name)
    return match


def match_headers(headers: Sequence[str], layout: Layout, is_sparse: bool = False) -> Match:
    """`is_sparse` is for JSON, where each row may have other keys, so every header that fits a field is read."""
    if layout.is_open:
        typed = {each.header: each for each in layout.fields}
        every = {header: typed.get(header) or Field(header, "VARCHAR") for header in headers}
        return Match({each.name: [header] for header, each in every.items()}, every)
    keys = set(map(header_key, headers))
    export = next((each for each in layout.layouts if keys.issuperset(map(header_key, each.headers))), None)
    chosen, must_agree, terms = {}, set(), {}
    columns = dict(export.columns if export else {})
    if any(each.is_number and each.header and headers_among(headers, each.headers) for each in layout.fields):
        columns.pop(CURRENCY.name, None)  # The export's currency is that of its own amount, not of the user's.
    for each in layout.sought:
        names = columns.get(each.name)
        found = headers_among(headers, _spellings(each))
        if names and not (each.header and found):
            found = headers_among(headers, _listed(names))
            signed = (name.partition(" ") for name in _listed(names) if name.startswith(("plus ", "minus ")))
            terms[each.name] = {header: sign for sign, _, name in signed for header in headers_among(headers, [name])}
        elif found and not each.vague_name and header_key(found[0]) == header_key(each.name):
            found = found if is_sparse else found[:1]
        elif len(found) > 1:
            must_agree.add(each.name)
        if found:
            chosen[each.name] = found
    conditions = ((headers_among(headers, _listed(skip.header)), skip) for skip in (export.skip if export else ()))
    skips = [(found, skip) for found, skip in conditions if found]
    undated = [each for each in layout.fields if each.name == layout.date_field and each.name not in chosen]
    undated = [] if layout.ignore_other_dates else undated
    date_parts = {each.name: parts for each in undated if (parts := _date_parts(headers, each))}
    groups = (chosen, date_parts, terms)
    fields = {header: each for each in layout.sought for group in groups for header in group.get(each.name, ())}
    # A column without a header is ignored, unless it is the first: pandas saves its index there, which may be dates.
    others = [header for at, header in enumerate(headers) if header not in fields and (header.strip() or not at)]
    unknown = [header for header in others if not INDEX_HEADER.fullmatch(header_key(header))]
    may_hold_dates = others if undated and not date_parts else []
    amounts = [] if export else [found[0] for found in chosen.values() if _may_be_quantity(found, fields[found[0]])]
    prices = {header: price for header in amounts if (price := price_header(others))}
    received = headers_among(headers, [export.received]) if export and export.received else []
    return Match(
        chosen, fields, must_agree, export, skips, unknown, may_hold_dates, date_parts, terms, prices, received
    )


def _date_parts(headers: Sequence[str], field: Field) -> list[str]:
    """Year, Month and Day, if the field can be under Date; Order Year and so on, if it can be under Order Date."""
    for name in (header_key(name) for name in field.headers if "date" in header_key(name)):
        parts = [headers_among(headers, [name.replace("date", part)]) for part in ("year", "month", "day")]
        if all(parts):
            return [found[0] for found in parts]
    return []


def _may_be_quantity(headers: list[str], field: Field) -> bool:
    """Whether Amount is a number's only header, and no setting has named it."""
    return field.is_number and field.vague_name and not field.header and list(map(header_key, headers)) == ["amount"]


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def _spellings(field: Field) -> list[str]:
    return [*field.headers, *(f"{name} UTC" for name in field.headers if field.is_date)]


def fields_named(cells: Sequence[str], layout: Layout) -> set[str]:
    """The fields that a row would supply if it were the header."""
    return match_headers([cell for cell in cells if len(cell) < 200], layout).supplied
