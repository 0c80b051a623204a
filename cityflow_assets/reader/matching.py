"""Finds which of a table's headers hold which field, by a known export's layout or by their names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.settings.reading import KnownExport, Skip
from cityflow_assets.reader.layout import CURRENCY, Field, Layout, header_key, listed

INDEX_HEADER = re.compile(r"|index|unnamed\d+|indexlevel\d+")
PRICE = re.compile(r"(unit|item|sales?|selling|retail)?price(each|per\w+|usd|eur|gbp)?")
QUANTITY = re.compile(r".*(qty|quantity).*|(units|items|pieces|pcs)(sold)?|count")


@dataclass
class Match:
    """What a table's headers hold."""

    fields: dict[str, Field] = field(default_factory=dict)  # By header.
    # By field, its headers. A row takes its value from the first header under which it has one.
    headers: dict[str, list[str]] = field(default_factory=dict)
    must_agree: set[str] = field(default_factory=set)  # Fields whose headers may differ in sense, as Amount and Total.
    date_parts: list[str] = field(default_factory=list)  # With no header for the date: its year, month and day.
    may_hold_dates: list[str] = field(default_factory=list)  # With neither: the headers to search for dates.
    prices: dict[str, str] = field(default_factory=dict)  # For an Amount that could be a quantity, the price's header.
    unknown: list[str] = field(default_factory=list)
    currency: str = ""  # The one that is stated above the header.
    export: KnownExport | None = None
    terms: dict[str, dict[str, str]] = field(default_factory=dict)  # By field and header, "plus" or "minus".
    skips: list[tuple[list[str], Skip]] = field(default_factory=list)
    received: list[str] = field(default_factory=list)

    @cached_property
    def wanted(self) -> list[str]:
        """The headers whose cells are read."""
        skips = (headers for headers, _ in self.skips)
        return list(dict.fromkeys(chain(self.fields, *skips, self.may_hold_dates, self.prices.values(), self.received)))

    @cached_property
    def found(self) -> set[str]:
        """The fields that have a header."""
        return {*self.headers, *(self.fields[header].name for header in self.date_parts)}

    @property
    def supplied(self) -> set[str]:
        return {*self.found, *(self.export.defaults if self.export else ())}


def by_position(layout: Layout) -> Match:
    return _one_each({each.name: each for each in layout.fields})


def _one_each(fields: dict[str, Field]) -> Match:
    return Match(fields, {each.name: [header] for header, each in fields.items()})


def match_table(headers: Sequence[str], layout: Layout, name: str) -> Match:
    """For a table whose headers are all known. Refuses one that lacks a column or repeats one."""
    match = match_headers(headers, layout)
    if layout.is_open:
        if len(match.fields) < len(headers):
            raise BadData(f"{name} has two columns with the same name.")
        return match
    for each in layout.sought:
        _refuse_repeated(match.headers.get(each.name, ()), headers, each, name)
    require_columns(match.supplied, headers, layout, name)
    return match


def match_headers(headers: Sequence[str], layout: Layout, is_sparse: bool = False) -> Match:
    """`is_sparse` is for JSON, where each row may have other keys, so every header that fits a field is read."""
    if layout.is_open:
        typed = {each.header: each for each in layout.fields}
        return _one_each({header: typed.get(header) or Field(header, "VARCHAR") for header in headers})
    keys = set(map(header_key, headers))
    export = next((each for each in layout.layouts if keys.issuperset(map(header_key, each.headers))), None)
    match, columns = Match(export=export), dict(export.columns if export else {})
    if any(each.is_number and each.header and headers_among(headers, each.headers) for each in layout.fields):
        columns.pop(CURRENCY.name, None)  # The export's currency is that of its own amount, not of the user's.
    elif header := columns.get(CURRENCY.name):
        # A header that also gives another column, as Amazon's marketplace does, goes by that column's other names too.
        columns[CURRENCY.name] = next((names for names in columns.values() if header in _listed(names)), header)
    needs_date = False
    for each in layout.sought:
        found, terms = headers_among(headers, _spellings(each)), {}
        if (names := _listed(columns.get(each.name, []))) and not (each.header and found):
            found = headers_among(headers, names)
            signed = (name.partition(" ") for name in names if name.startswith(("plus ", "minus ")))
            terms = {header: sign for sign, _, name in signed for header in headers_among(headers, [name])}
            match.terms[each.name] = terms
        elif found and not each.vague_name and header_key(found[0]) == header_key(each.name):
            found = found if is_sparse else found[:1]
        elif len(found) > 1:
            match.must_agree.add(each.name)
        if found:
            match.headers[each.name] = found
        elif each.name == layout.date_field and not layout.ignore_other_dates:
            found = match.date_parts = _date_parts(headers, each)
            needs_date = not found
        match.fields |= dict.fromkeys([*found, *terms], each)
    # A column without a header is ignored, unless it is the first: pandas saves its index there, which may be dates.
    others = [header for at, header in enumerate(headers) if header not in match.fields and (header.strip() or not at)]
    match.unknown = [header for header in others if not INDEX_HEADER.fullmatch(header_key(header))]
    match.may_hold_dates = others if needs_date else []
    if export:
        match.skips = [(found, skip) for skip in export.skip if (found := headers_among(headers, _listed(skip.header)))]
        match.received = headers_among(headers, [export.received or ""])
    elif not any(QUANTITY.fullmatch(header_key(header)) for header in others):
        prices = [header for header in others if PRICE.fullmatch(header_key(header))]
        amounts = [found[0] for found in match.headers.values() if _may_be_quantity(found, match.fields[found[0]])]
        match.prices = dict(zip(amounts, prices, strict=False))
    return match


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


def match_columns(headers: Sequence[str], fields: Sequence[Field], file_name: str) -> dict[str, str]:
    """The first header that could hold each field, by field name. Absent optional fields are left out."""
    matched = {}
    for each in fields:
        if candidates := headers_among(headers, each.headers):
            _refuse_repeated(candidates[:1], headers, each, file_name)
            matched[each.name] = candidates[0]
    require_columns(matched, headers, Layout(fields), file_name)
    return matched


def headers_among(headers: Iterable[str], names: Sequence[str]) -> list[str]:
    """The headers that spell one of the names, in the order of the names. An exact spelling goes first."""
    keys = list(dict.fromkeys(filter(None, map(header_key, names))))
    found = [header for header in headers if header_key(header) in keys]
    return sorted(found, key=lambda header: (keys.index(header_key(header)), header not in names))


def _refuse_repeated(chosen: Iterable[str], headers: Sequence[str], field: Field, file_name: str) -> None:
    for header in chosen:
        if len(alike := headers_among(headers, [header])) > 1:
            raise BadData(f"{file_name} has more than one column for {field.name}: {listed(alike)}.")


def require_columns(found: Iterable[str], headers: Sequence[str], layout: Layout, file_name: str) -> None:
    """Refuses a file that lacks a required field, or has none of the fields."""
    present = set(found)
    absent = [field for field in layout.fields if field.name not in present]
    missing = [field for field in absent if field.needs_header] or ([] if present else absent)
    if not missing:
        return
    message = (
        f"{file_name} has no column for {', '.join(field.headers[0] for field in missing)}; "
        f"its columns are {listed(headers) or 'not named'}."
    )
    if layout.columns_place:
        message += f" Name the header with {layout.header_setting(missing[0], 'HEADER')}."
    for each in (each for each in missing if each.default_setting):
        message += f' If the file has no {each.name}, set {each.default_setting} = "NAME" {layout.settings_place}.'
    raise BadData(message)
