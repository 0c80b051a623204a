"""Turns one landed file into typed Parquet, once: read it, then optionally transform it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from cityflow_assets.components.spec import SourceSpec
from cityflow_assets.errors import BadData
from cityflow_assets.files import replacing
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import LandedFile
from cityflow_assets.sources.reader.layout import TRACE_COLUMNS, Field, Layout, listed
from cityflow_assets.warehouse.engine import is_machine_trouble, scratch
from cityflow_assets.warehouse.query import Connection, Query, parquet_rows, quoted


@dataclass(frozen=True)
class Parsed:
    path: Path
    """Parquet with the declared columns and the reader's trace columns."""
    dated: bool = True
    warnings: Sequence[str] = ()


def layout_of(spec: SourceSpec, settings: Settings | None = None) -> Layout:
    """A shipped pipeline's section of the settings overrides its spec."""
    section = getattr(settings, spec.name, None)
    headers = {spec.date if name == "date" else name: text for name, text in getattr(section, "columns", ()) if text}
    fields = [
        Field(
            each.name,
            each.type,
            tuple(each.aliases),
            each.required or each.name in headers,
            each.span,
            headers.get(each.name),
        )
        for each in spec.columns
        if not each.computed
    ]
    ways = {name: getattr(section, name, None) or getattr(spec, name) for name in ("date_order", "decimal_mark")}
    place = f"under [{spec.name}] in cityflow.toml" if hasattr(section, "date_order") else "in defs.yaml"
    return Layout(fields, spec.format, spec.header, spec.member, settings_place=place, **ways)


def read(file: LandedFile, layout: Layout, date_column: str | None) -> Parsed:
    path, report = file.staged(layout)
    dated = date_column in report["found"]
    warnings = [f"{file.name}: {listed(report['skipped_parts'])} not read."] if report["skipped_parts"] else []
    if date_column and not dated and report["unknown_columns"]:
        others = listed(report["unknown_columns"])
        warnings.append(f"{file.name} has no date column, so it is filed under one day; not read: {others}.")
    return Parsed(path, dated, warnings)


def derived(file: LandedFile, spec: SourceSpec, version: str, rows: Callable[[Connection], Query]) -> Path:
    """Rows worked out from a file, in the declared types. They are kept until the file or `version` changes."""
    target = Path(f"{file.cache}.derived.{file.digest}.{version}.parquet")
    if target.exists():
        return target
    columns = [f"{quoted(each.name)}::{each.type} as {quoted(each.name)}" for each in spec.columns]
    columns += [f"{name}::{kind} as {name}" for name, kind in zip(TRACE_COLUMNS, _TRACE_TYPES, strict=True)]
    try:
        with scratch() as db, replacing(target, durable=False) as draft:
            typed = Query(f"select {', '.join(columns)} from derived_rows", derived_rows=rows(db), target=str(draft))
            typed.run(db, inside="copy ({}) to $target (format parquet)")
    except duckdb.Error as error:
        if is_machine_trouble(error):
            raise
        raise BadData(f"The rows made from {file.name} do not fit: {str(error).splitlines()[0]}") from error
    for outdated in set(target.parent.glob(f"{file.cache.name}.derived.*.parquet")) - {target}:
        outdated.unlink(missing_ok=True)
    return target


_TRACE_TYPES = ("VARCHAR", "BIGINT", "BIGINT", "VARCHAR")


def transformed(rows: Path, name: str, spec: SourceSpec, function: Callable[[Any], Any], db: Connection) -> Query:
    """Give a user's function the readable rows. Those that it leaves out stay, to be rejected."""
    import pandas as pd

    given = parquet_rows(rows)
    readable = Query("select * exclude (source_member, source_line, problem) from given where problem is null")
    frame = readable.given(given=given).to_arrow(db).to_pandas(types_mapper=pd.ArrowDtype)
    # Both as the index and as a column, since selecting columns loses the one and merging the other.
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
    return Query.beside(__file__, "transformed_rows", given=given, returned=returned)
