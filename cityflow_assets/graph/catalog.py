"""The tables that are known so far while the graph is put together, and SQL bound against empty copies of them."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cache, cached_property
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from cityflow_assets.core.batch import Batch
from cityflow_assets.core.checks import NoRowWhere
from cityflow_assets.core.errors import Mistake, Place
from cityflow_assets.core.query import Connection, Query, empty_database, quoted, quoted_table
from cityflow_assets.core.sql_tree import Macro, Sql
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Table
from cityflow_assets.store.connections import STORAGE_VERSION

AUDITED = "audited"
"""The name under which a check sees the rows that it judges."""
USUAL_TYPE = re.compile(r"VARCHAR|BOOLEAN|DATE|TIMESTAMP|DOUBLE|FLOAT|[A-Z]*INT(EGER)?|DECIMAL\([\d,]+\)")


def full_name(name: str) -> str:
    """`validated.trips` for that or for its alias, `validated_trips`."""
    return name if "." in name else name.replace("_", ".", 1)


class Catalog:
    def __init__(self) -> None:
        self.tables: dict[str, Table] = {}
        self.writers: dict[Table, Step] = {}
        self._upstream: dict[Step, list[Step]] = {}
        self._created: set[tuple[str, Table]] = set()

    def add(self, step: Step) -> None:
        self.tables |= {table.name: table for table in step.tables}
        self.writers |= dict.fromkeys(step.tables, step)
        self._upstream[step] = [step, *self.upstream(step.deps)]

    def add_python_table(self, table: Table) -> None:
        """It may have been written for any days, so whatever reads it depends on all of them."""
        self.add(Step({table: None}, daily=True))

    def read_by(self, sql: Sql, own: Iterable[Table] = ()) -> dict[str, Table]:
        """By the name that the SQL uses. `own` are tables of its step, which are not in the catalog yet."""
        beside = {table.name: table for table in own}
        found = {name: beside.get(full_name(name)) or self.tables.get(full_name(name)) for name in sql.names}
        return {name: table for name, table in found.items() if table}

    def is_daily(self, table: Table) -> bool:
        """Whether its rows of a day change only with that day's load."""
        step = self.writers.get(table)
        return bool(table.day) and not table.monthly and table.strategy == "time_interval" and (not step or step.daily)

    def with_tables_behind(self, tables: Iterable[Table]) -> list[Table]:
        """A view changes with the tables that it reads, and a companion with its step's asset. Those come first."""
        found: list[Table] = []
        for table in tables:
            step = self.writers[table]
            if table.view:
                found += [*self.with_tables_behind(step.deps), *step.tables[: step.tables.index(table)]]
            found += [table, *[step.main] * table.companion]
        return list(dict.fromkeys(found))

    def upstream(self, tables: Iterable[Table]) -> list[Step]:
        """The steps of these tables, and of all that they are built from."""
        return list(dict.fromkeys(step for table in tables for step in self._upstream[self.writers[table]]))

    def bind(self, sql: Sql, subject: str, own: Iterable[Table] = (), **values: Any) -> list[tuple[str, str]]:
        """The names and types of a SELECT's columns. A check has its table as `audited` among the values."""
        self._create_tables(sql, own)
        self.create_macros(sql.macros, own)
        if audited := values.pop(AUDITED, None):
            self._db.execute(f"create or replace view {AUDITED} as {no_rows(audited)}")
        try:
            return [row[:2] for row in Query(sql.text, **values).run(self._db, inside="describe {}").fetchall()]
        except duckdb.Error as error:
            raise _as_mistake(error, sql, subject) from None

    def create_macros(self, macros: Iterable[Macro], own: Iterable[Table] = ()) -> None:
        for macro in macros:
            if macro.mistake:
                raise macro.mistake
            for body in macro.bodies:
                self._create_tables(body, own)
            try:
                self._db.execute(macro.statement)
            except duckdb.Error as error:
                message = _as_mistake(error, macro.bodies[0], f"The macro {macro.name}").message
                raise Mistake(macro.place, message) from None

    def _create_tables(self, sql: Sql, own: Iterable[Table]) -> None:
        for name, table in self.read_by(sql, own).items():
            if (name, table) not in self._created:
                schema = f"create schema if not exists {quoted(table.schema)}"
                self._db.execute(f"{schema}; create or replace view {quoted_table(name)} as {no_rows(table)}")
                self._created.add((name, table))

    def bind_declared(self, step: Step, place: Place) -> None:
        """The columns of a step's tables must have types that can be stored, and that suit their sums and checks."""
        for table in step.tables:
            for each in (each for each in table.columns if not _can_be_stored(each.type)):
                message = f"The column {each.name} has the type {each.type}, which cannot be stored: cast it."
                raise Mistake(place, message)
            for column in (*table.totals, *(table.ranking or ())[1:]):
                sql = Sql(f"select sum({quoted(column)}) from {AUDITED}", place)
                self.bind(sql, f"The sum of {table.name}.{column}", audited=table)
            for check in (each for each in step.checks_of(table) if isinstance(each, NoRowWhere)):
                offenders = check.offenders(table)
                subject = f"The check {check.name} of {table.name}"
                self.bind(Sql(offenders.sql, place), subject, audited=table, **offenders.bindings)

    @cached_property
    def _db(self) -> Connection:
        return empty_database().execute("set errors_as_json = true")


def day_values() -> Mapping[str, Any]:
    """What the SELECT of a daily table may refer to."""
    return Batch((date.today(),)).values


def no_rows(table: Table) -> str:
    return f"select {', '.join(f'null::{each.type} as {quoted(each.name)}' for each in table.columns)} where false"


@cache
def _can_be_stored(kind: str) -> bool:
    """In memory DuckDB takes types that the warehouse's format lacks, so only a file can tell."""
    if USUAL_TYPE.fullmatch(kind):
        return True
    config: dict[str, Any] = {"storage_compatibility_version": STORAGE_VERSION, "autoinstall_known_extensions": False}
    with TemporaryDirectory() as folder, duckdb.connect(f"{folder}/trial.duckdb", config=config) as db:
        try:
            db.execute(f"begin; create table trial (value {kind})")
        except (duckdb.ProgrammingError, duckdb.NotSupportedError):
            return False
    return True


def _as_mistake(error: duckdb.Error, sql: Sql, subject: str) -> Mistake:
    try:
        told = json.loads(str(error)[str(error).index("{") :])
    except ValueError:
        told = {"exception_message": str(error)}
    position = max(0, int(told.get("position", 0)) - len("describe \n"))
    lines = [line.strip() for line in told["exception_message"].splitlines()[:2] if not line.strip().endswith(":")]
    return Mistake(sql.place_of(position), f"{subject} cannot be built. {' '.join(lines)}".strip())
