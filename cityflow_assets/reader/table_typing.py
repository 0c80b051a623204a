"""Turns one table's cells into the layout's typed fields, and refuses a table that cannot be trusted."""

from dataclasses import replace
from functools import reduce
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.columns import NEEDS_TYPE, ColumnReader, arrow_type, column_reader
from cityflow_assets.reader.currencies import Currencies
from cityflow_assets.reader.dates import is_recent_date
from cityflow_assets.reader.doubts import Rivals, refuse_garbled, refuse_quantities, unread_dates
from cityflow_assets.reader.exports import RepeatedTotals, is_local_time, skipped, with_mark
from cityflow_assets.reader.layout import NOT_COUNTED, Field, Layout, excerpt, header_key
from cityflow_assets.reader.matching import Match
from cityflow_assets.reader.table import NO_TEXT, SAMPLE_ROWS, SourceTable, TextBatch, among
from cityflow_assets.reader.totals import MISMATCH, Totals


class Findings:
    """What one pass over a table found out, for the next pass."""

    def __init__(self) -> None:
        self.ways: dict[tuple[str, str], int] = {}  # By field and header, the date order or decimal mark.
        self.totals_above: set[int] = set()  # The lines of totals that stand above their rows.


class TableTyping:
    def __init__(self, table: SourceTable, layout: Layout, findings: Findings, currencies: Currencies) -> None:
        self.table, self.layout, self.ways, self.currencies = table, layout, findings.ways, currencies
        self.columns: dict[tuple[str, str], ColumnReader] = {}
        self.rivals: dict[tuple[str, str], Rivals] = {}
        self.matches = [table.match] if table.match else []
        self.holds_dates: dict[str, bool] = {}  # By unknown header.
        self.repeated_totals = RepeatedTotals(layout)
        self.counted_rows = self.skipped_totals = 0
        self.too_narrow = ""
        found = [field for field in layout.fields if table.match and field.name in table.match.found]
        self.totals = Totals(found, layout, table.name, findings.totals_above) if table.has_totals else None

    def typed(self, batch: TextBatch, is_last: bool) -> list[pa.Array]:
        """The fields, lines and problems of the batch's rows, without its totals rows."""
        if not self.table.match:
            self.matches.append(batch.match)
        self.seek_dates(batch)
        refuse_garbled(self.table, batch)
        if not self.columns and is_local_time(batch, self.layout.date_field):
            self.layout = replace(self.layout, time_zone="UTC")
        skips = [skipped([batch.cells[each] for each in headers], skip) for headers, skip in batch.match.skips]
        read = {field.name: self.net(field, batch) for field in self.layout.sought}
        values = {name: typed for name, (typed, _) in read.items()}
        if not self.counted_rows:
            refuse_quantities(self.table, batch, values, self.layout)
        unreadable = [problems for _, problems in read.values() if problems is not None]
        problems = reduce(pc.coalesce, [batch.problems, *skips, *unreadable])
        count = len(problems)
        totals, mismatched = self.totals.find(batch, values, is_last) if self.totals else ([], [])
        if totals or mismatched:
            problems = pc.if_else(among(totals + mismatched, count), MISMATCH, problems)
        if unreadable and not self.too_narrow and (narrow := pc.starts_with(problems, NEEDS_TYPE)).true_count:
            row = pc.index(narrow, True).as_py()
            self.too_narrow = f"line {batch.lines[row]} has {problems[row].as_py().removeprefix(NEEDS_TYPE)}"
        for field in (field for field in self.layout.fields if field.is_number):
            for why_not_counted in (self.other_currencies, self.repeated_totals.find):
                if (reasons := why_not_counted(field, batch, values, problems)) is not None:
                    # The number becomes null, so that a sum over the raw table leaves it out too.
                    values[field.name] = pc.if_else(pc.is_null(reasons), values[field.name], None)
                    problems = pc.coalesce(problems, reasons)
        arrays = [self.filled(field, values[field.name], batch.match) for field in self.layout.fields]
        arrays += [batch.lines, problems]
        self.skipped_totals += len(totals)
        self.counted_rows += count - len(totals) - pc.starts_with(problems, NOT_COUNTED).true_count
        return [array.filter(pc.invert(among(totals, count))) for array in arrays] if totals else arrays

    def net(self, field: Field, batch: TextBatch) -> tuple[pa.Array, pa.Array | None]:
        """The field's values, with those that the export's layout adds or subtracts, such as refunds."""
        values, problems = self.read(field, batch)
        for header, sign in batch.match.terms.get(field.name, {}).items():
            term, unreadable = self.column(field, header, batch.match).read(batch.cells[header])
            if field.is_number:
                values = _adjusted(values, term, sign)
            elif field.type == "VARCHAR" and sign == "plus":
                values = with_mark(values, term)
            if unreadable is not None:
                problems = unreadable if problems is None else pc.coalesce(problems, unreadable)
        return values, problems

    def read(self, field: Field, batch: TextBatch) -> tuple[pa.Array, pa.Array | None]:
        """Each row's value under the first of the field's headers that has one, and why it has none."""
        if field.name == self.layout.date_field and (parts := batch.match.date_parts):
            return self.column(field, parts[0], batch.match).read(_joined_date(*map(batch.cells.get, parts)))
        headers = batch.match.headers.get(field.name, [])
        read = [self.column(field, header, batch.match).read(batch.cells[header]) for header in headers]
        if len(read) < 2:
            return read[0] if read else (pa.nulls(len(batch.lines), arrow_type(field)), None)
        if field.name in batch.match.must_agree:
            for (one, (first, _)), (other, (second, _)) in combinations(zip(headers, read, strict=True), 2):
                new = Rivals(field, self.layout, (one, other), is_sparse=not self.table.match)
                self.rivals.setdefault((one, other), new).compare(first, second, batch.lines)
        values = pc.coalesce(*(typed for typed, _ in read))
        if not (unreadable := [each for _, each in read if each is not None]):
            return values, None
        # Another header's value mends an unreadable one, but not one that the type would alter.
        problems = pc.coalesce(*unreadable)
        return values, pc.if_else(pc.or_(pc.is_null(values), pc.starts_with(problems, NEEDS_TYPE)), problems, NO_TEXT)

    def column(self, field: Field, header: str, match: Match) -> ColumnReader:
        if (key := (field.name, header)) not in self.columns:
            export = match.export
            layout = replace(self.layout, date_order=export.date_order) if export and export.date_order else self.layout
            is_utc = (header_key(header).endswith("utc") and not layout.is_open) or bool(export and export.utc)
            self.columns[key] = column_reader(field, layout, self.table.favours_point, is_utc, self.ways.get(key))
        return self.columns[key]

    def other_currencies(
        self, field: Field, batch: TextBatch, values: dict[str, pa.Array], problems: pa.Array
    ) -> pa.Array | None:
        headers, nothing = batch.match.headers, pa.nulls(len(problems), pa.string())
        spelled = [each for each in headers.get(field.name, ()) if not self.columns[field.name, each].is_plain]
        currency = self.layout.currency_field
        named = values[currency.name].cast(pa.string()) if currency and currency.name in headers else nothing
        if not spelled and named is nothing and not batch.match.currency:
            return None
        text = pc.coalesce(*(batch.cells[header].cast(pa.string()) for header in spelled), nothing)
        counts = pc.and_(pc.is_null(problems), pc.is_valid(values[field.name]))
        named = pc.if_else(counts, named.fill_null(""), NO_TEXT)
        return self.currencies.others(field.name, text, named, batch.match.currency, batch.lines)

    def filled(self, field: Field, values: pa.Array, match: Match) -> pa.Array:
        default = field.default or (match.export.defaults.get(field.name) if match.export else None)
        if default is None:
            return values
        return values.fill_null(self.column(field, "", match).read(pa.array([default]))[0][0])

    def seek_dates(self, batch: TextBatch) -> None:
        for header in batch.match.may_hold_dates:
            if header not in self.holds_dates and (sample := batch.cells[header].drop_null()[:SAMPLE_ROWS]):
                dates = sum(map(is_recent_date, sample.cast(pa.string()).to_pylist()))
                self.holds_dates[header] = dates > len(sample) / 2

    def settle(self) -> bool:
        """Refuses a table that cannot be trusted. False if early rows were misread, so the file must be read again."""
        is_right = False not in [column.settle(self.table.name) for column in self.columns.values()]
        self.ways |= {key: column.way for key, column in self.columns.items()}
        if is_right and self.too_narrow:
            raise BadData(f"In {self.table.name}, {self.too_narrow}.")
        for field in () if self.layout.is_open else self.layout.fields:
            self.require_values(field)
        for rivals in self.rivals.values() if is_right else ():
            rivals.settle(self.table.name)
        dated = [header for header, holds in self.holds_dates.items() if holds]
        if dated and not any(self.layout.date_field in match.found for match in self.matches):
            raise unread_dates(self.table, dated, self.layout)
        return is_right and (not self.totals or self.totals.settle())

    def require_values(self, field: Field) -> None:
        columns = [column for column in self.columns.values() if column.field == field]
        if any(column.readable for column in columns) or not self.counted_rows:
            return
        unreadable = next((column for column in columns if column.unreadable), None)
        if unreadable and (field.required or field.is_date):
            lost = ", so its dates are lost or misspelled" if field.is_date else ""
            raise BadData(
                f"{self.table.name} has no value in column {field.name} that is {unreadable.kind}{lost} "
                f"(the first is {excerpt(unreadable.unreadable)})."
            )
        if field.required:
            setting = field.default_setting
            remedy = f'; set {setting} = "NAME" {self.layout.settings_place}' if setting else ""
            raise BadData(f"{self.table.name} has no values in the required column {field.name}{remedy}.")


def _adjusted(values: pa.Array, term: pa.Array, sign: str) -> pa.Array:
    # Arrow gives a sum one more digit, which DECIMAL(38, s) does not have.
    wide = pa.decimal256(50, values.type.scale) if pa.types.is_decimal(values.type) else values.type
    operation = pc.add_checked if sign == "plus" else pc.subtract_checked
    return operation(values.cast(wide), term.fill_null(0).cast(wide)).cast(values.type)


def _joined_date(*parts: pa.Array) -> pa.Array:
    """A year, a month and a day as one text, such as 2024-March-1. pandas may have saved 2024 as 2024.0."""
    year, month, day = (pc.replace_substring_regex(each.cast(pa.string()), r"\.0*$", "") for each in parts)
    year = pc.replace_substring_regex(year, r"^(\d\d)$", r"20\1")
    return pc.binary_join_element_wise(year, month, day, "-", null_handling="replace")
