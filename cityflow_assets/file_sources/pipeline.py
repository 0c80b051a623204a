"""Turns a spec into a pipeline's tables and steps."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import duckdb

from cityflow_assets.errors import CityFlowError
from cityflow_assets.file_sources.references import PythonIn, sql_in
from cityflow_assets.file_sources.source import LandedRows
from cityflow_assets.file_sources.spec import ColumnSpec, FileColumnSpec, ReportSpec, SourceSpec, TableSpec
from cityflow_assets.file_sources.validation import validation_step
from cityflow_assets.model import checks
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.model.tables import WHOLE_TABLE_STRATEGIES, Column, Table
from cityflow_assets.sources.reader.layout import NOT_COUNTED, TYPES
from cityflow_assets.warehouse.engine import is_machine_trouble, scratch
from cityflow_assets.warehouse.export import write_csv
from cityflow_assets.warehouse.steps import Pipeline, Select, Step, views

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


def build_pipeline(spec: SourceSpec, folder: Path, others: Collection[Table] = ()) -> Pipeline:
    """`folder` holds the files that the spec names. Its reports may also read the `others`."""
    raw, rejected, validated = _source_tables(spec, folder)
    source: LandedRows = (PythonIn(folder, spec.source) if spec.source else LandedRows)(spec, folder, raw)
    steps = (
        Step({raw: source.select}, source=source, version=source.code),
        validation_step(spec, raw, rejected, validated),
        *_report_steps(spec.reports, folder, [validated, rejected, raw], others),
    )
    return Pipeline(
        spec.name,
        spec.description,
        steps,
        rejected=rejected,
        lag=timedelta(spec.lag_days),
        exports={
            name: partial(_export, name, sql_in(folder, each.sql), each.title) for name, each in spec.exports.items()
        },
    )


def _source_tables(spec: SourceSpec, folder: Path) -> tuple[Table, Table, Table]:
    name, types = spec.table or spec.name, {column.name: column.type.upper() for column in spec.columns}
    if spec.date and types.get(spec.date) not in ("DATE", "TIMESTAMP"):
        raise CityFlowError(f"date must name a DATE or TIMESTAMP column, and {spec.date} is none.")
    if spec.day in types and (spec.day != spec.date or types[spec.day] != "DATE"):
        raise CityFlowError(f"{spec.day} is the partition column; give `day` another name.")
    if missing := set(spec.key) - types.keys():
        raise CityFlowError(f"The key names {', '.join(sorted(missing))}, which is not among the columns.")
    if spec.scope and spec.scope not in types:
        raise CityFlowError(f"The scope is {spec.scope}, which is not among the columns.")
    day = Column(spec.day, "DATE", "The day under which the row is filed.")
    columns = (day, *(_file_column(each, spec.key) for each in spec.columns if each.name != spec.day), *TRACE)
    table = partial(Table, day=spec.day, totals=tuple(spec.totals))
    raw = table(
        f"raw.{name}",
        f"Every row delivered to landing/{spec.name} that no later delivery has replaced, as it was read.",
        (*columns, LANDED_AT, PROBLEM),
        part="source_file",
        checks=(checks.HasRows(may_be_empty=True), checks.MatchesSource(), checks.UsualRows()),
    )
    rejected = table(
        f"validated.rejected_{name}",
        f"Rows of raw.{name} that are unreadable, break a rule or give way to a later row of their file.",
        (*columns, REASON, LANDED_AT),
        checks=(checks.RejectRate(source=raw, harmless=HARMLESS),),
    )
    reconciles = checks.Reconciles(
        "reconciles_with_raw",
        "Validated and rejected rows add up to the raw ones.",
        raw,
        {figure: figure for figure in ("row_count", *spec.totals)},
        plus=rejected,
    )
    own = _checks(spec, spec.columns, folder)
    validated = table(
        f"validated.{name}",
        f"Rows of raw.{name} that pass every rule.",
        tuple(column for column in columns if column.name not in ("source_member", "source_line")),
        checks=(checks.KeepsRows(rejected=rejected, harmless=HARMLESS), reconciles, *own),
    )
    return raw, rejected, validated


def _report_steps(
    reports: Sequence[ReportSpec], folder: Path, own: list[Table], others: Collection[Table]
) -> Iterator[Step]:
    selects: dict[Table, Select | None] = {}
    upstream: list[Table] = []
    whole_views: dict[Table, list[Table]] = {}
    for report in reports:
        if (report.sql is None) == (report.python is None):
            raise CityFlowError(f"The report {report.name} needs either sql or python.")
        function = PythonIn(folder, report.python) if report.python else None
        query = sql_in(folder, report.sql or "")
        reads = _tables_read(query, [*own, *others]) if report.sql else own[-1:]
        table = _report_table(report, folder, query, reads or own[:1])
        reads = _with_tables_behind(reads, [*own, *others])
        own = [*own, table]
        if report.view and not report.day:
            whole_views[table] = reads
            continue
        selects[table] = (
            None if report.view else function or _within_batch(_with_every_column(query, table), table, reads)
        )
        upstream += [each for each in reads if each not in selects and each not in upstream]
        if not report.helper:
            yield Step(
                selects,
                tuple(upstream),
                daily=table.day is not None,
                settings=tuple(report.settings),
                version=function.version if function else "",
            )
            selects, upstream = {}, []
    if selects:
        raise CityFlowError("A helper must be followed by the report that it is written with.")
    if whole_views:
        read = dict.fromkeys(table for reads in whole_views.values() for table in reads if table not in whole_views)
        yield views(*whole_views, deps=tuple(read))


def _tables_read(query: Query, known: Sequence[Table]) -> list[Table]:
    """Daily ones first, since a step has the days of its first upstream table."""
    words = set(re.findall(r"[\w.]+", re.sub(r'--.*|"', "", query.sql.lower())))
    words |= {word.partition(".")[0] for word in words}
    return sorted((each for each in known if words & {each.name, each.alias}), key=lambda each: each.day is None)


def _with_tables_behind(reads: Sequence[Table], known: Sequence[Table]) -> list[Table]:
    """A view exists, and changes, with the tables behind it, so they come before it."""
    tables: list[Table] = []
    for table in reads:
        if table.view:
            rest = [each for each in known if each != table]
            tables += _with_tables_behind(_tables_read(table.view, rest), rest)
        tables.append(table)
    return list(dict.fromkeys(tables))


def _with_every_column(query: Query, table: Table) -> Query:
    """Fails if the SELECT lacks a declared column, which would otherwise be stored as null."""
    same = ", ".join(f"{name} as {name}" for name in map(quoted, table.column_names))
    return Query(f"select * replace ({same}) from selected_rows", selected_rows=query)


def _within_batch(query: Query, table: Table, reads: Sequence[Table]) -> Query:
    """A SELECT from a table's full name sees all its days, of which only those being built are wanted."""
    if table.day and any(each.day and query.mentions(each.name) for each in reads):
        return Query(
            f"select * from all_days where {quoted(table.day)} between $first_day and $last_day", all_days=query
        )
    return query


def _report_table(report: ReportSpec, folder: Path, query: Query, reads: Sequence[Table]) -> Table:
    if not re.fullmatch(r"((raw|validated|reports)\.)?[a-z_][a-z0-9_]*", report.name):
        raise CityFlowError(f"{report.name!r} must be a snake_case name, in the schema raw, validated or reports.")
    strategy = report.strategy or ("time_interval" if report.day else "table")
    if strategy == "time_interval" and not report.day:
        raise CityFlowError(f"The report {report.name} needs a day column for the strategy time_interval.")
    if unknown := set(report.reconciles.values()) - {"row_count", *reads[0].totals}:
        raise CityFlowError(f"{', '.join(sorted(unknown))} must be row_count or among the totals of {reads[0].name}.")
    description = f"The report's sums equal those of {reads[0].name}."
    reconciles = [checks.Reconciles("reconciles", description, reads[0], report.reconciles)] * bool(report.reconciles)
    return Table(
        report.name if "." in report.name else f"reports.{report.name}",
        report.description,
        tuple(map(_column, report.columns)),
        key=tuple(report.key),
        day=None if strategy in WHOLE_TABLE_STRATEGIES else report.day,
        totals=tuple(name for name in dict.fromkeys((*report.totals, *report.reconciles)) if name != "row_count"),
        checks=(*reconciles, *_checks(report, report.columns, folder)),
        strategy=strategy,
        incremental_key=report.incremental_key,
        view=query if report.view else None,
        companion=report.helper,
        ranking=report.ranking,
    )


def _column(spec: ColumnSpec) -> Column:
    kind = spec.type.upper()
    # Asking DuckDB takes longer than loading all the rest.
    if kind not in TYPES and not re.fullmatch(r"DECIMAL\((18|38),\d\)", kind):
        try:
            with scratch() as db:
                kind = str(db.dtype(spec.type))
        except duckdb.Error:
            raise CityFlowError(f"Column {spec.name} has the type {spec.type}, which DuckDB does not know.") from None
    return Column(spec.name, kind, spec.description)


def _file_column(spec: FileColumnSpec, key: Collection[str]) -> Column:
    column = _column(spec)
    if column.type == "VARCHAR":
        # An id has too many values for a dictionary, which takes long to find out.
        return replace(column, compression="zstd" if spec.name in key and not spec.ignore_case else "")
    return replace(column, compression={"DOUBLE": "alp", "BOOLEAN": ""}.get(column.type, "bitpacking"))


def _checks(spec: TableSpec, columns: Sequence[ColumnSpec], folder: Path) -> Iterator[checks.Check]:
    for column in columns:
        if column.not_null:
            yield checks.not_null(column.name, name=f"{column.name}_not_null")
        if column.unique:
            yield checks.unique(column.name, name=f"{column.name}_unique")
        if column.non_negative:
            yield checks.non_negative(column.name, name=f"{column.name}_not_negative")
        if column.accepted_values:
            yield checks.accepted_values(column.name, column.accepted_values)
    for check in spec.checks:
        yield checks.NoRowsFrom(check.name, check.description, sql_in(folder, check.sql), blocking=check.blocking)


def _export(name: str, rows: Query, title: str, db: Connection, path: Path) -> None:
    try:
        write_csv(db, rows, path)
    except duckdb.Error as error:
        if is_machine_trouble(error):
            raise
        raise CityFlowError(f"The export {name} cannot be written: {str(error).splitlines()[0]}") from error
    if title:
        path.write_bytes(f"{title}\n".encode() + path.read_bytes())
