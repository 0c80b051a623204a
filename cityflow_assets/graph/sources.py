"""Turns a source's spec into its raw, rejected and validated tables, and their steps."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from cityflow_assets.core import checks
from cityflow_assets.core.documents import Document, suggestion
from cityflow_assets.core.errors import CityFlowError, Mistake, Place
from cityflow_assets.core.query import Connection, Query
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.deliveries.rows.references import PythonIn
from cityflow_assets.deliveries.rows.source import LandedRows
from cityflow_assets.deliveries.rows.spec import FileColumnSpec, SourceSpec
from cityflow_assets.deliveries.rows.validation import rejections, validation_step
from cityflow_assets.graph.declared import checks_version, column_of, declared_checks
from cityflow_assets.reader.layout import NOT_COUNTED
from cityflow_assets.store.connections import blaming
from cityflow_assets.store.export import write_csv

TRACE = (
    Column("source_file", "VARCHAR", "The landed file."),
    Column("source_member", "VARCHAR", "The archive member or sheet, if any."),
    Column("source_line", "BIGINT", "The line on which the row starts, or its item number.", compression="bitpacking"),
    Column("source_row", "BIGINT", "The row's number in its file, from 1.", compression="bitpacking"),
)
LANDED_AT = Column(
    "landed_at", "TIMESTAMP", "When the file arrived, in UTC. It tells deliveries of one name apart.", compression="rle"
)
PROBLEM = Column("problem", "VARCHAR", "What could not be read, if anything.", compression="uncompressed")
REASON = Column("reason", "VARCHAR", "What could not be read, or the first rule that the row breaks.")
HARMLESS = ("superseded", NOT_COUNTED)


def table_names(spec: SourceSpec) -> tuple[str, str, str]:
    """Raw, rejected and validated."""
    name = spec.table or spec.name
    return f"raw.{name}", f"validated.rejected_{name}", f"validated.{name}"


def source_pipeline(spec: SourceSpec, written: Document, folder: Path, own_checks: Sequence[str]) -> Pipeline:
    """Without its reports. `folder` holds the files that the spec names, and `own_checks` has its checks' SQL."""
    _require_named_columns(spec, written)
    raw, rejected, validated = _source_tables(spec, own_checks, written.place)
    source: LandedRows = (PythonIn(folder, spec.source) if spec.source else LandedRows)(spec, folder, raw)
    steps = (
        Step({raw: source.select}, source=source, version=source.code, joins_months=True),
        validation_step(spec, raw, rejected, validated, checks_version(spec, spec.columns, own_checks)),
    )
    return Pipeline(
        spec.name, spec.description, steps, rejected=rejected, lag=timedelta(spec.lag_days), deliveries=source
    )


def _require_named_columns(spec: SourceSpec, written: Document) -> None:
    types = {column.name: column.type.upper() for column in spec.columns}
    for index, column in enumerate(spec.columns):
        try:
            column_of(column)
        except CityFlowError as error:
            raise Mistake(written.at("columns", index, "type").place, str(error)) from None
        if column.name == "file_index":  # It would hide DuckDB's column of that name.
            raise Mistake(written.at("columns", index).place, "file_index is reserved; make it another name's alias.")
    for attribute, names in (
        ("date", [spec.date]),
        ("key", spec.key),
        ("scope", [spec.scope]),
        ("version", [spec.version]),
        ("totals", spec.totals),
    ):
        for name in (name for name in names if name and name not in types):
            message = f"{attribute} names {name}, which is not among the columns.{suggestion(name, types)}"
            raise Mistake(written.at(attribute).place, message)
    if spec.date and types[spec.date] not in ("DATE", "TIMESTAMP"):
        raise Mistake(written.at("date").place, f"date must name a DATE or TIMESTAMP column, and {spec.date} is none.")
    if spec.day in types and (spec.day != spec.date or types[spec.day] != "DATE"):
        raise Mistake(written.at("day").place, f"{spec.day} is the partition column; give `day` another name.")
    if spec.version and (not spec.key or spec.version in spec.key):
        raise Mistake(written.at("version").place, f"version needs a key without {spec.version}.")
    if spec.key_spans_days and (fault := _why_key_cannot_span_days(spec)):
        raise Mistake(written.at("key_spans_days").place, f"key_spans_days {fault}.")


def _why_key_cannot_span_days(spec: SourceSpec) -> str:
    if not set(spec.key) - {spec.scope}:
        return "needs a key" + ", with a column other than the scope" * bool(spec.key)
    if spec.date in spec.key:
        return f"needs a key without {spec.date}, since a row with another date would have another key"
    return "cannot go with read_as: addition, which replaces no row" if spec.read_as == "addition" else ""


def _source_tables(spec: SourceSpec, own_checks: Sequence[str], place: Place) -> tuple[Table, Table, Table]:
    raw_name, rejected_name, validated_name = table_names(spec)
    day = Column(spec.day, "DATE", "The day under which the row is filed.")
    columns = (day, *(_file_column(each, spec.key) for each in spec.columns if each.name != spec.day), *TRACE)
    table = partial(Table, day=spec.day, time=spec.date, totals=tuple(spec.totals), place=place)
    raw = table(
        raw_name,
        f"Every row delivered to landing/{spec.name} that no later delivery has replaced, as it was read.",
        (*columns, LANDED_AT, PROBLEM),
        part="source_file",
        checks=(checks.HasRows(may_be_empty=True), checks.MatchesSource(), checks.UsualRows()),
    )
    rejected = table(
        rejected_name,
        f"Rows of {raw_name} that are unreadable, break a rule or give way to a later row of their file.",
        (*columns, REASON, LANDED_AT),
        checks=(checks.RejectRate(source=raw, harmless=HARMLESS),),
    )
    rejected = replace(rejected, sql=rejections(spec, raw, rejected).as_one_statement)
    reconciles = checks.Reconciles(
        "reconciles_with_raw",
        "Validated and rejected rows add up to the raw ones.",
        raw,
        {figure: figure for figure in ("row_count", *spec.totals)},
        plus=rejected,
    )
    own = declared_checks(spec, spec.columns, own_checks)
    # A day whose rows all give way to rows on other days is rightly left empty.
    may_empty_a_day = (*HARMLESS, "duplicate") if spec.key_spans_days else HARMLESS
    validated = table(
        validated_name,
        f"Rows of {raw_name} that pass every rule.",
        (*columns, LANDED_AT),
        checks=(checks.KeepsRows(rejected=rejected, harmless=may_empty_a_day), reconciles, *own),
    )
    return raw, rejected, validated


def _file_column(spec: FileColumnSpec, key: Collection[str]) -> Column:
    column = column_of(spec)
    if column.type == "VARCHAR":
        # An id has too many values for a dictionary, which takes long to find out.
        return replace(column, compression="zstd" if spec.name in key and not spec.ignore_case else "")
    return replace(column, compression={"DOUBLE": "alp", "BOOLEAN": ""}.get(column.type, "bitpacking"))


def write_export(name: str, rows: Query, title: str, db: Connection, path: Path, *, macros: Sequence[str]) -> None:
    with blaming(f"The export {name} cannot be written", CityFlowError):
        for statement in macros:
            db.execute(statement)
        write_csv(db, rows, path)
    if title:
        path.write_bytes(f"{title}\n".encode() + path.read_bytes())
