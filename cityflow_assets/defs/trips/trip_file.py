"""One month's file of one taxi type: what it holds, and a query that reads it under CityFlow's names."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

from cityflow_assets.core.days import month_of
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Query, literal_path, parquet_rows, quoted
from cityflow_assets.defs.trips.coordinates import (
    COORDINATES_VERSION,
    early_fields,
    in_todays_codes,
    names_coordinates,
    with_zones,
)
from cityflow_assets.defs.trips.tlc_columns import (
    CABS,
    MONEY,
    TAXI_TYPES,
    TLC_COLUMNS,
    TODAYS_COLUMNS,
    UNREADABLE,
    TlcColumn,
)
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.reader.layout import TRACE_COLUMNS, Field, Layout, header_key
from cityflow_assets.reader.matching import match_columns
from cityflow_assets.store.connections import scratch

FILE_NAME = re.compile(
    rf"({'|'.join(TAXI_TYPES)})_tripdata_(20\d\d-(?:0[1-9]|1[0-2]))\.(parquet|csv|csv\.gz)", re.IGNORECASE
)
READER_VERSION = digest("1", *(f"{column.name} {column.aliases} {column.required_for}" for column in TODAYS_COLUMNS))
"""Raise the number when a change to this module changes the rows that it reads."""
SURVEY_VERSION = 2
"""Raise it when the cached survey of a file gains or changes a key."""
SYNTHETIC = " synthetic"
"""How the content of a generated file ends, so that the ledger tells generated rows when the file is gone."""
TIME_AS_TLC_WRITES_IT = "____-__-__ __:__:__"
TELLTALE_HEADERS = {"tpep_pickup_datetime": "yellow", "lpep_pickup_datetime": "green", "hvfhs_license_num": "fhvhv"}
"""Headers that only one taxi type's files have."""
FHVHV_CHARGES = (
    "tolls_amount",
    "bcf",
    "sales_tax",
    "congestion_surcharge",
    "airport_fee",
    "cbd_congestion_fee",
    "tip_amount",
)


def parse_name(name: str) -> tuple[date, str] | None:
    """The month and taxi type that a file's name stands for."""
    match = FILE_NAME.fullmatch(Path(name).name)
    return (date.fromisoformat(f"{match[2]}-01"), match[1].lower()) if match else None


@dataclass(frozen=True)
class TripFile:
    landed: LandedFile
    month: date
    taxi_type: str

    @property
    def name(self) -> str:
        return self.landed.name

    @cached_property
    def has_coordinates(self) -> bool:
        """Whether it has coordinates in place of zones. For Parquet, this takes far less time than the survey."""
        return self.taxi_type in CABS and self.landed.fact("coordinates", COORDINATES_VERSION, self._find_coordinates)

    def content(self, shapes: LandedFile | None) -> str:
        """Changes whenever the stored rows would: with the file and, if it has coordinates, with the zone shapes."""
        if not self.has_coordinates:
            return self.landed.digest + SYNTHETIC * self.landed.fact("synthetic", "1", self._is_synthetic)
        return f"{self.landed.digest} {digest(self._version, shapes.digest if shapes else '')}"

    @cached_property
    def survey(self) -> dict[str, Any]:
        """The file's columns and its rows per day, counted apart from any load. Raises BadData."""
        return self.landed.fact("survey", f"{self._version} {SURVEY_VERSION}", self._survey)

    @cached_property
    def is_readable(self) -> bool:
        try:
            return bool(self.survey)
        except BadData:
            return False

    @cached_property
    def rows_by_day(self) -> dict[date, int]:
        return {date.fromisoformat(day): rows for day, rows in self.survey["rows_by_day"].items()}

    @property
    def stray_count(self) -> int:
        return self.survey["rows"] - sum(self.rows_by_day.values())

    def warnings(self) -> list[str]:
        unknown = self.survey["unknown"]
        lacking = [
            column.name
            for column in TLC_COLUMNS
            if self.taxi_type in column.expected_for and column.name not in self.survey["headers"]
        ]
        return [
            *([f"{self.name} has unknown columns, which are not loaded: {', '.join(unknown)}."] if unknown else []),
            *([f"{self.name} has no column for {', '.join(lacking)}, which stays null."] if lacking else []),
        ]

    @property
    def columns_on_demand(self) -> list[str]:
        found = [each.name for each in TLC_COLUMNS if each.on_demand and each.name in self.survey["headers"]]
        return found + [UNREADABLE.name] * self.survey["has_unreadable"]

    def rows(self) -> Query:
        """Every row, with every column of raw.trips but the day. A file with coordinates has null zones here."""
        headers = self.survey["headers"]
        values = {column.name: self._typed(column, headers.get(column.name)) for column in TLC_COLUMNS}
        if self.taxi_type == "fhvhv":
            charges = " + ".join(f"coalesce({values[name]}, 0)" for name in FHVHV_CHARGES)
            values["total_amount"] = f"try_cast({values['fare_amount']}::decimal(18,2) + {charges} as {MONEY})"
        cases = " ".join(f"when {each} then {text}" for each, text in self._unreadable_cases(self.survey).items())
        values[UNREADABLE.name] = f"case {cases} end" if self.survey["has_unreadable"] else "null::varchar"
        own = self.taxi_type  # Several files are read in one query, so their parameters need their own names.
        return Query(
            f"select ${own}_type as taxi_type, ${own}_name as source_file, file_row_number + 1 as source_row, "
            + ", ".join(f"{value} as {name}" for name, value in values.items())
            + f" from read_parquet(${own}_path, file_row_number = true, hive_partitioning = false,"
            + " can_have_nan = true)",
            **{f"{own}_type": own, f"{own}_name": self.name, f"{own}_path": literal_path(self._parquet)},
        )

    def rows_with_zones(self, shapes: LandedFile | None) -> Query:
        """The rows as they are stored. Raises BadData if they need the zone shapes, and those are missing."""
        return with_zones(self.rows(), self.landed, shapes) if self.has_coordinates else self.rows()

    @property
    def _version(self) -> str:
        return digest(READER_VERSION, COORDINATES_VERSION) if self.has_coordinates else READER_VERSION

    @property
    def _is_parquet(self) -> bool:
        return self.name.lower().endswith(".parquet")

    @cached_property
    def _parquet(self) -> Path:
        return self.landed.staged(self._layout)[0] if self.survey["staged"] else self.landed.path

    def _typed(self, column: TlcColumn, header: str | None) -> str:
        if header is None:
            return f"null::{column.type}"
        source = f"read_parquet.{quoted(header)}"
        value = f"try_cast({in_todays_codes(column.name, source) if self.has_coordinates else source} as {column.type})"
        # NaN is how some tools save a missing number.
        return f"nullif({value}, 'nan'::double)" if column.type == "DOUBLE" else value

    def _unreadable_cases(self, columns: dict[str, Any]) -> dict[str, str]:
        """Maps each SQL condition that finds an unreadable value to the SQL for that row's `unreadable_value`."""
        headers, is_staged = columns["headers"], columns["staged"]
        # The reader has already tried each value in the type of its field.
        tried = {(field.name, field.type) for field in self._layout.fields if is_staged}
        untried = (each for each in TLC_COLUMNS if each.name in headers and (each.name, each.type) not in tried)
        overflows = dict(_overflow(each, headers[each.name]) for each in untried if _can_overflow(each))
        return ({"problem is not null": "problem"} if is_staged else {}) | overflows

    def _is_synthetic(self) -> bool:
        marks = "select 1 from parquet_kv_metadata($path) where key = 'cityflow.synthetic'"
        try:
            with scratch() as db:
                return self._is_parquet and bool(Query(marks, path=literal_path(self.landed.path)).run(db).fetchall())
        except duckdb.Error:
            return False

    def _find_coordinates(self) -> bool:
        """Try today's layout. If a column is missing, the error lists the file's headers, which show coordinates."""
        try:
            if self._is_parquet:
                match_columns(list(self._parquet_types), self._todays_layout.fields, self.name)
            else:
                self.landed.staged(self._todays_layout)
        except (BadData, duckdb.Error) as error:
            return names_coordinates(str(error))
        return False

    @cached_property
    def _parquet_types(self) -> dict[str, str]:
        with scratch() as db:
            path = literal_path(self.landed.path)
            schema = db.execute("describe from read_parquet(?, hive_partitioning = false)", [path]).fetchall()
        return {name: type for name, type, *_ in schema}

    @cached_property
    def _layout(self) -> Layout:
        todays = self._todays_layout
        return Layout(tuple(early_fields(todays.fields))) if self.has_coordinates else todays

    @cached_property
    def _todays_layout(self) -> Layout:
        columns = [column for column in TODAYS_COLUMNS if not column.parts or self.taxi_type in column.parts]
        foreign = {header for header, taxi_type in TELLTALE_HEADERS.items() if taxi_type != self.taxi_type}
        fields = [
            Field(
                each.name,
                each.type,
                tuple(alias for alias in each.aliases if alias not in foreign),
                self.taxi_type in each.required_for,
            )
            for each in columns
        ]
        return Layout(tuple(fields))

    def _survey(self) -> dict[str, Any]:
        try:
            path, columns = self._columns()
            self._refuse_other_types(" ".join(columns["unknown"]))
            return self._count(path, columns)
        except duckdb.Error as error:
            raise BadData(f"{self.name} is truncated, corrupt or not a Parquet file.") from error
        except BadData as error:
            self._refuse_other_types(str(error))
            raise

    def _refuse_other_types(self, headers: str) -> None:
        for header, taxi_type in TELLTALE_HEADERS.items():
            if taxi_type != self.taxi_type and header_key(header) in header_key(headers):
                raise BadData(
                    f"{self.name} is named as {self.taxi_type}, but has the column {header} of {taxi_type} trips; "
                    "rename it."
                ) from None

    def _columns(self) -> tuple[Path, dict[str, Any]]:
        """Typed Parquet is read where it lies. Anything else is parsed once, into the cache."""
        if self._is_parquet:
            types = self._parquet_types
            headers = match_columns(list(types), self._layout.fields, self.name)
            typed = (field for field in self._layout.fields if field.name in headers and field.type != "VARCHAR")
            # DuckDB cannot number the rows of a file that already has a column named file_row_number.
            is_numbered = "file_row_number" in map(str.lower, types)
            as_text = {headers[field.name]: field for field in typed if types[headers[field.name]] == "VARCHAR"}
            if not is_numbered and (not as_text or self._are_plain_times(as_text)):
                unknown = [name for name in types if name not in headers.values() and not name.startswith("__index")]
                return self.landed.path, {"headers": headers, "unknown": unknown, "staged": False}
        path, report = self.landed.staged(self._layout)
        if self.name.lower().endswith(".csv") and _ends_inside_a_row(self.landed.path, path):
            raise BadData(f"{self.name} is truncated: it ends in the middle of a row.")
        headers = {name: name for name in report["found"] if name not in TRACE_COLUMNS}
        return path, {"headers": headers, "unknown": report["unknown_columns"], "staged": True}

    def _are_plain_times(self, as_text: dict[str, Field]) -> bool:
        """The Parquet files of 2009 and 2010 hold times as text, in a spelling that needs no reader."""
        if not (self.has_coordinates and all(field.is_date for field in as_text.values())):
            return False
        searches = [
            (field.name, f"{quoted(name)} not like '{TIME_AS_TLC_WRITES_IT}'") for name, field in as_text.items()
        ]
        return not _names_matched(self.landed.path, searches)

    def _count(self, path: Path, columns: dict[str, Any]) -> dict[str, Any]:
        headers = {name: quoted(header) for name, header in columns["headers"].items()}
        days = f"select try_cast({headers['pickup_datetime']} as date), count(*) from file_rows group by 1"
        with scratch() as db:
            counts = Query(days, file_rows=parquet_rows(path)).run(db).fetchall()
        required = [field for field in self._layout.fields if field.required]
        filled = _names_matched(
            path, [(each.name, f"try_cast({headers[each.name]} as {each.type}) is not null") for each in required]
        )
        if counts and (empty := [field.name for field in required if field.name not in filled]):
            raise BadData(f"{self.name} has no values in the required column {columns['headers'][empty[0]]}.")
        by_day = {str(day): rows for day, rows in counts if isinstance(day, date) and month_of(day) == self.month}
        if counts and not by_day:
            raise BadData(f"{self.name} has no trip that was picked up in {self.month:%Y-%m}; is it misnamed?")
        unreadable = _names_matched(path, [(UNREADABLE.name, each) for each in self._unreadable_cases(columns)])
        total = sum(rows for _, rows in counts)
        return columns | {"rows": total, "rows_by_day": by_day, "has_unreadable": bool(unreadable)}


def _names_matched(parquet: Path, searches: Sequence[tuple[str, str]]) -> list[str]:
    """The names whose condition some row meets. Each has its own scan, which can stop at the first match."""
    scans = " union ".join(
        f"(select '{name}' from read_parquet($path, hive_partitioning = false) where {condition} limit 1)"
        for name, condition in searches
    )
    with scratch() as db:
        return sorted(name for (name,) in Query(scans, path=literal_path(parquet)).run(db).fetchall()) if scans else []


def _ends_inside_a_row(csv: Path, staged: Path) -> bool:
    """A truncated CSV file nearly always ends in a line that has no line break and cannot be read."""
    with csv.open("rb") as file, scratch() as db:
        file.seek(-1, os.SEEK_END)
        last = Query("select arg_max_null(problem, source_row) from staged", staged=parquet_rows(staged))
        return file.read() not in b"\r\n" and last.run(db).fetchall()[0][0] is not None


def _can_overflow(column: TlcColumn) -> bool:
    return not column.is_code and column.type in (MONEY, "SMALLINT", "INTEGER")


def _overflow(column: TlcColumn, header: str) -> tuple[str, str]:
    source = f"read_parquet.{quoted(header)}"
    # The cheap range test comes first, so that few rows need the cast.
    condition = (
        f"({source} < -32767 or {source} > 32767) and try_cast({source} as {column.type}) is null"
        f" and not isnan({source}::double)"
    )
    return condition, f"'{column.name}: ' || {source}"
