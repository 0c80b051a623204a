"""The columns and checks that a spec declares."""

import re
from collections.abc import Iterator, Sequence

import duckdb

from cityflow_assets.core import checks
from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.query import Query, parser
from cityflow_assets.core.tables import Column
from cityflow_assets.deliveries.rows.spec import ColumnSpec, TableSpec
from cityflow_assets.reader.layout import TYPES


def column_of(spec: ColumnSpec) -> Column:
    kind = spec.type.upper()
    # Asking DuckDB takes longer than loading all the rest.
    if kind not in TYPES and not re.fullmatch(r"DECIMAL\((18|38),\d\)", kind):
        try:
            with parser() as db:
                kind = str(db.dtype(spec.type))
        except duckdb.Error:
            raise CityFlowError(f"Column {spec.name} has the type {spec.type}, which DuckDB does not know.") from None
    return Column(spec.name, kind, spec.description)


def declared_checks(spec: TableSpec, columns: Sequence[ColumnSpec], selects: Sequence[str]) -> Iterator[checks.Check]:
    """`selects` has the SQL of each of the spec's own checks."""
    for column in columns:
        if column.not_null:
            yield checks.not_null(column.name, name=f"{column.name}_not_null")
        if column.unique:
            yield checks.unique(column.name, name=f"{column.name}_unique")
        if column.non_negative:
            yield checks.non_negative(column.name, name=f"{column.name}_not_negative")
        if column.accepted_values:
            yield checks.accepted_values(column.name, column.accepted_values)
    for check, select in zip(spec.checks, selects, strict=True):
        yield checks.NoRowsFrom(check.name, check.description, Query(select), blocking=check.blocking)


def checks_version(spec: TableSpec, columns: Sequence[ColumnSpec], selects: Sequence[str]) -> str:
    """Part of a step's version, so that stored rows have to pass a new check too."""
    named = (f"{each.name} {each.blocking}" for each in declared_checks(spec, columns, selects))
    return "".join([*named, *selects, *(str(each.accepted_values) for each in columns if each.accepted_values)])
