"""Turns one landed file into typed Parquet, once: read it, then optionally transform it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from cityflow_assets.core.errors import BadData, CityFlowError
from cityflow_assets.core.files import replacing
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Connection, Query, parquet_rows, quoted
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.settings.reading import KnownExport, ReadingRules
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.deliveries.rows.filing import Contents
from cityflow_assets.deliveries.rows.keys import has_whole_key, key_of
from cityflow_assets.deliveries.rows.references import PythonIn
from cityflow_assets.deliveries.rows.spec import SourceSpec
from cityflow_assets.deliveries.rows.validation import last_of_each_key
from cityflow_assets.reader.layout import CURRENCY, TRACE_COLUMNS, Field, Layout, listed
from cityflow_assets.store.connections import blaming, scratch
from cityflow_assets.store.export import copy

READER_VERSION = "4"
"""Raise it when the same file would give other rows."""
_TRACE_TYPES = ("VARCHAR", "BIGINT", "BIGINT", "VARCHAR")


@dataclass(frozen=True)
class Parsed(Contents):
    """A file whose rows are yet to be counted."""

    path: Path
    """Parquet with the declared columns and the reader's trace columns."""

    def counted(self, counts: Any) -> Contents:
        return Contents(**{each.name: getattr(self, each.name) for each in fields(Contents)} | {"counts": counts})


class FileRows:
    def __init__(self, spec: SourceSpec, folder: Path, table: Table) -> None:
        self.spec, self.table = spec, table
        self.transform = PythonIn(folder, spec.transform) if spec.transform else None
        self.code = digest(READER_VERSION, self.transform.version if self.transform else "", str(spec.date))
        if spec.source and not (subclass := PythonIn(folder, spec.source)).is_shipped:
            self.code = digest(self.code, subclass.version)
        if spec.key_spans_days:
            # Which row of a key a file keeps depends on the key, the rules and the version.
            key = key_of(spec), has_whole_key(spec), str(spec.key_spans_rows)
            self.code = digest(self.code, *key, *spec.rules.values(), *filter(None, [spec.version]))
        self.row_day = f"{quoted(spec.date) if spec.date else 'null'}::date"
        self._last_layout: tuple[Settings | None, Layout] = None, layout_of(spec)
        if not self.transform and not spec.source and any(column.computed for column in spec.columns):
            raise CityFlowError("A computed column needs a transform.")

    def layout(self, settings: Settings) -> Layout:
        """Making one takes as long as reading a small file."""
        made_for, layout = self._last_layout
        if made_for is not settings:
            self._last_layout = settings, (layout := layout_of(self.spec, settings))
        return layout

    def version(self, settings: Settings) -> str:
        """Changes whenever `parse` may give other rows for the same file."""
        types = (each.type + " optional" * each.optional for each in self.spec.columns)
        return digest(self.code, repr(self.layout(settings)), *types)

    def parse(self, file: LandedFile, settings: Settings) -> Parsed:
        parsed = _read(file, layout := self.layout(settings))
        if not self.transform:
            return parsed
        rows = partial(_transformed, parsed.path, file.name, self.spec, self.transform)
        computes_date = bool(self.spec.date and not layout.date_field)
        path = derived(file, self.spec, self.version(settings), rows)
        return replace(parsed, path=path, dated=parsed.dated or computes_date)

    def rows_of(self, file: LandedFile, settings: Settings) -> Parsed:
        """The parsed file. With `key_spans_days`, the rows that give way to a later one have that as their problem."""
        parsed, spec = self.parse(file, settings), self.spec
        if not spec.key_spans_days:
            return parsed
        file_rows = parquet_rows(parsed.path)
        day = "" if spec.day == spec.date else f"{self.row_day} as {quoted(spec.day)},"
        as_raw = f"select *, {day} $source_file as source_file, null::timestamp as landed_at from file_rows"
        rows = partial(
            last_of_each_key, spec, self.table, file_rows, Query(as_raw, file_rows=file_rows, source_file=file.name)
        )
        version = digest(self.code, self.version(settings))
        return replace(parsed, path=derived(file, spec, version, rows, "last_of_key"))


def layout_of(spec: SourceSpec, settings: Settings | None = None) -> Layout:
    """The pipeline's section of the settings overrides its spec."""
    found = settings and settings.section_of(spec.name)
    section = found if isinstance(found, ReadingRules) else ReadingRules()
    given = {name: getattr(section, name) or getattr(spec, name) for name in ReadingRules.model_fields}
    headers = _by_column(getattr(section, "columns", {}), spec, f"[{spec.name}.columns]")
    in_file = [
        Field(
            each.name,
            each.type,
            tuple(each.aliases),
            each.required or each.name in headers,
            each.span,
            headers.get(each.name),
            default=getattr(section, f"default_{each.name}", None),
            default_setting=f"default_{each.name}" if hasattr(section, f"default_{each.name}") else None,
            vague_name=each.vague_name,
            prose=each.prose,
            zero_padded=each.zero_padded,
        )
        for each in spec.columns
        if not each.computed
    ]
    given["layouts"] = [_with_column_names(each, spec) for each in (*section.layouts, *spec.layouts)]
    return Layout(
        in_file,
        spec.format,
        spec.header,
        spec.member,
        date_field=spec.date if any(field.name == spec.date for field in in_file) else None,
        currency_field=replace(CURRENCY, header=headers.get(CURRENCY.name)) if spec.one_currency else None,
        settings_place=f"under [{spec.name}] in cityflow.toml",
        columns_place=f"under [{spec.name}.columns] in cityflow.toml" if spec.header else "",
        types_place="" if spec.name in Settings.model_fields else f"in the defs.yaml of {spec.name}",
        **given,
    )


def _with_column_names(export: KnownExport, spec: SourceSpec) -> KnownExport:
    place = f"The layout {export.name}"
    columns, defaults = _by_column(export.columns, spec, place), _by_column(export.defaults, spec, place)
    return export.model_copy(update={"columns": columns, "defaults": defaults})


def _by_column(values: Mapping[str, Any], spec: SourceSpec, place: str) -> dict[str, Any]:
    """Checks that each key is a column. `date` stands for the source's date column."""
    names = {each.name: each.name for each in spec.columns if not each.computed}
    if spec.date in names:
        names.setdefault("date", str(spec.date))
    if spec.one_currency:
        names[CURRENCY.name] = CURRENCY.name
    if unknown := [name for name in values if name not in names]:
        raise CityFlowError(f"{place} names {unknown[0]}, but the columns of {spec.name} are {', '.join(names)}.")
    return {names[name]: value for name, value in values.items() if value}


def _read(file: LandedFile, layout: Layout) -> Parsed:
    (path, report), date_column = file.staged(layout), layout.date_field
    dated = date_column in report["found"]
    warnings = [f"{file.name}: {listed(report['skipped_parts'])} not read."] if report["skipped_parts"] else []
    if date_column and not dated and report["unknown_columns"]:
        others = listed(report["unknown_columns"])
        warnings.append(f"{file.name} has no date column, so it is filed under one day; not read: {others}.")
    notes = [f"{file.name} is read as {name}." for name in report["layouts"]]
    if count := report["skipped_totals"]:
        notes.append(f"{file.name}: {count:,} totals row{'s' * (count > 1)} left out.")
    drops_times = any(each.name == date_column and each.type == "DATE" for each in layout.fields)
    versions = (each.version for each in layout.layouts if each.version and each.name in report["layouts"])
    return Parsed(
        path,
        dated=dated,
        has_times=dated and drops_times and report["has_times"],
        version_header=next(versions, None),
        found=report["found"],
        currency=report["currency"],
        warnings=warnings,
        notes=notes,
    )


def derived(
    file: LandedFile, spec: SourceSpec, version: str, rows: Callable[[Connection], Query], kind: str = "derived"
) -> Path:
    """Rows worked out from a file, in the declared types. They are kept until the file or `version` changes."""
    target = Path(f"{file.cache}.{kind}.{file.digest}.{version}.parquet")
    if target.exists():
        return target
    columns = [f"{quoted(each.name)}::{each.type} as {quoted(each.name)}" for each in spec.columns]
    columns += [f"{name}::{kind} as {name}" for name, kind in zip(TRACE_COLUMNS, _TRACE_TYPES, strict=True)]
    with (
        blaming(f"The rows made from {file.name} do not fit"),
        scratch() as db,
        replacing(target, durable=False) as draft,
    ):
        copy(db, Query(f"select {', '.join(columns)} from derived_rows", derived_rows=rows(db)), draft)
    file.forget(f"{kind}.*.parquet", keep=target)
    return target


def _transformed(rows: Path, name: str, spec: SourceSpec, function: Callable[[Any], Any], db: Connection) -> Query:
    """Give a user's function the readable rows. Rows that it leaves out are kept in raw, and rejected."""
    import pandas as pd

    given = parquet_rows(rows)
    readable = Query("select * exclude (source_member, source_line, problem) from given where problem is null")
    frame = readable.given(given=given).to_arrow(db).to_pandas(types_mapper=pd.ArrowDtype)
    # source_row is both the index and a column: selecting columns drops the column, and a merge drops the index.
    frame.index = frame["source_row"].to_numpy(dtype=int)
    numbers = frame.index.copy()
    try:
        result = function(frame)
    except Exception as error:
        raise BadData(f"{spec.transform} failed on {name} with {type(error).__name__}: {error}") from error
    if not isinstance(result, pd.DataFrame):
        raise BadData(f"{spec.transform} must return a DataFrame, not {type(result).__name__}.")
    if "source_row" not in result:
        result = result.assign(source_row=result.index)
    if not result["source_row"].isin(numbers).all():
        raise BadData(f"{spec.transform} must keep the index or the source_row column, which trace rows of {name}.")
    declared = [column.name for column in spec.columns]
    if missing := [column for column in declared if column not in result]:
        raise BadData(f"{spec.transform} returned no column {', '.join(missing)} for {name}.")
    returned = result[[*declared, "source_row"]].reset_index(drop=True)
    return Query.from_file(__file__, "transformed_rows", given=given, returned=returned)
