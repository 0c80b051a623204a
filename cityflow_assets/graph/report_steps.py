"""Makes a step of a report: works out its columns and inputs, and whether building it by day equals a full build."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from cityflow_assets.core.checks import Reconciles
from cityflow_assets.core.days import today
from cityflow_assets.core.documents import suggestion
from cityflow_assets.core.errors import CityFlowError, Mistake
from cityflow_assets.core.query import Query, quoted
from cityflow_assets.core.sql_flow import Flow, flow_of
from cityflow_assets.core.sql_order import order_of
from cityflow_assets.core.sql_tree import Sql, macros_of
from cityflow_assets.core.steps import Select, Step
from cityflow_assets.core.tables import WHOLE_TABLE_STRATEGIES, Column, Table
from cityflow_assets.deliveries.rows.references import PythonIn
from cityflow_assets.graph.catalog import Catalog, day_values, full_name
from cityflow_assets.graph.declared import checks_version, column_of, declared_checks
from cityflow_assets.graph.reports import Report

STORED_AS = {"HUGEINT": "BIGINT", "ENUM": "VARCHAR", '"NULL"': "INTEGER"}
"""A sum of whole numbers is a HUGEINT, which Parquet and BI tools cannot hold."""


@dataclass(frozen=True)
class _Made:
    table: Table
    reads: list[Table]
    lookback: float = 0
    feeds: Collection[Table] = ()


@dataclass(frozen=True)
class ReportSteps:
    catalog: Catalog
    source_tables: Sequence[Table] = ()
    """Validated, rejected and raw, if the reports are those of a source."""
    is_shipped: bool = False
    """A shipped report lists its columns and a test binds it, which spares every start the time."""

    def step(self, reports: Sequence[Report], previous: Table | None) -> Step:
        """Of some helpers and the report that they are written with. One in Python reads the `previous` table."""
        made: dict[Report, _Made] = {}
        for report in reports:
            earlier = [each.table for each in made.values()]
            made[report] = self._make(report, earlier, earlier[-1] if earlier else previous, len(reports) == 1)
        tables, last = [each.table for each in made.values()], reports[-1]
        daily, lookback = tables[-1].day is not None, sum(each.lookback for each in made.values())
        read = [table for each in made.values() for table in each.reads if table not in tables]
        checked = [each for report in reports for sql in report.checks for each in self.catalog.read_by(sql).values()]
        deps = self.catalog.with_tables_behind([*read, *checked])
        by_day = {table for table in read if self.catalog.is_daily(table) and not table.view}
        whole = {table for table in deps if table not in by_day and self.catalog.writers[table].daily}
        sees_other_days = daily and bool(whole or lookback)
        selects = {each.table: _select(report, each.table, sees_other_days) for report, each in made.items()}
        # Python gets just the days being built.
        appends = any(table.strategy == "append" for table in tables)
        whole -= {table for report, each in made.items() if not report.sql for table in each.reads}
        versions = [select.version for select in selects.values() if isinstance(select, PythonIn)]
        adds_up = appends or any(report.reads_itself for report in reports)
        upstream = self.catalog.upstream(deps)
        for changing in (each.main for each in upstream if each.reads_clock and daily and adds_up):
            message = f"{last.name} would count its days again each day, since {changing.name} is built by the clock."
            raise Mistake(last.place("strategy"), f"{message} Choose another strategy, or leave the clock out.")
        reads_clock = not (adds_up or self.is_shipped) and any(each.sql and each.sql.uses_clock for each in reports)
        versions += [str(today())] * reads_clock
        versions += [last.spec.model_dump_json(exclude={"description", "ranking", "publish"})] * tables[-1].inferred
        versions += [
            checks_version(report.spec, report.spec.columns, [sql.text for sql in report.checks])
            for report, each in made.items()
            # A new version is an edit, which may cost a table that keeps rows those that only it has.
            if not (self.is_shipped or each.table.inferred or each.table.keeps_rows)
        ]
        own_sql, checks = [each.sql for each in reports if each.sql], [sql for each in reports for sql in each.checks]
        # Stored rows have to pass a check again when a macro or a later model that it uses changes.
        judging = [] if any(table.keeps_rows for table in tables) else checks
        versions += [each.statement for each in macros_of([*own_sql, *judging])]
        versions += [each.text for each in judging if each.line_places]
        feeds = [table for each in made.values() for table in each.feeds if table not in tables] or read[:1]
        return Step(
            selects,
            tuple(deps),
            daily=daily,
            settings=tuple(last.spec.settings),
            version="".join(versions),
            feeds=tuple(self.catalog.writers[table].main if table.companion else table for table in feeds),
            whole=frozenset(whole),
            lookback=lookback,
            behind_views=frozenset(deps)
            - {*read, *checked, *(self.catalog.writers[each].main for each in read if each.companion)},
            reads_clock=reads_clock,
            is_editable=not self.is_shipped,
            joins_months=len(own_sql) == len(reports) and not checks,
            sources=tuple(each.main.name for each in upstream if each.source),
            origin=last.origin,
            macros=[each.statement for each in macros_of([*own_sql, *checks])],
        )

    def table_and_select(self, report: Report, inputs: Sequence[Table]) -> "tuple[Table, Select | None]":
        """For a step that is declared in Python, which states its own dependencies."""
        table = self._make(report, inputs, None, may_be_whole=False).table
        table = replace(table, public=not any(each.is_private for each in inputs))
        return table, _select(report, table, sees_other_days=False)

    def _make(self, report: Report, earlier: Sequence[Table], previous: Table | None, may_be_whole: bool) -> _Made:
        spec, sql = report.spec, report.sql
        if not sql:
            assert previous
            table = self._table(report, tuple(map(column_of, spec.columns)), [previous], spec.day)
            return _Made(table, [previous])
        named = self.catalog.read_by(sql, earlier)
        own: list[Table] = []
        if report.reads_itself:
            # Only a report that lists its columns gets here, since no other can be bound to itself.
            own = [Table(report.name, "", tuple(map(column_of, spec.columns)))]
            named = self.catalog.read_by(sql, [*earlier, *own])
        ranks = {table: rank for rank, table in enumerate([*self.source_tables, *earlier])}
        reads = sorted(
            {each: None for each in named.values() if each not in own},
            key=lambda each: (not each.day, ranks.get(each, len(ranks))),
        )
        flow = flow_of(sql, named, filter(self.catalog.is_daily, reads))
        columns = self._columns(report, [*earlier, *own], reads, flow)
        _require_named_columns(report, columns)
        day, lookback, feeds = spec.day, 0.0, frozenset[Table]()
        by_batch = [each for each in sql.parameters if each["identifier"] in day_values() and not self.is_shipped]
        if day and not spec.view and spec.strategy not in WHOLE_TABLE_STRATEGIES and reads:
            # A whole build would add the rows of all days to those that are stored, and has no first and last day.
            may_be_whole &= not (own or by_batch or spec.strategy == "append")
            if flow.is_daily and (flow.day_of(day) or not may_be_whole):
                lookback, feeds = _reach(report, sql, flow)
            if self._is_built_whole(report, feeds) and (may_be_whole or by_batch):
                strategy = None if spec.strategy == "time_interval" else spec.strategy
                report, day, lookback = replace(report, spec=spec.model_copy(update={"strategy": strategy})), None, 0
        elif spec.lookback:
            raise Mistake(report.place("lookback"), "A lookback is only for a stored report that is built by day.")
        elif day and spec.view and may_be_whole and flow.is_daily and not self.is_shipped:
            # Its readers are built for the days of its feeds, so it must have no others.
            feeds = own_day.tables if (own_day := flow.day_of(day)) else feeds
            day = None if self._is_built_whole(report, feeds) else day
        bounds = flow.bounds if day and not lookback else []
        for parameter in (each for each in by_batch if each not in bounds):
            message = f"With ${parameter['identifier']} here, the rows would depend on which days are built together."
            raise Mistake(sql.place_of(parameter["query_location"]), f"{message} Leave it out.")
        table = self._table(report, columns, reads or list(self.source_tables[:1]), day)
        fields = {each.name: found for each in columns if (found := flow.find([each.name]))}
        # A shipped report's ORDER BY is only there to make its stored rows small.
        order = "" if self.is_shipped else order_of(sql, table.column_names)
        table = replace(
            table,
            origins={name: each.origins for name, each in fields.items()},
            copies=frozenset(name for name, each in fields.items() if each.is_copy),
            sums=frozenset(name for name, each in fields.items() if each.is_sum),
            order=order,
            sql=sql.text,
        )
        for check, check_sql in zip(spec.checks, report.checks, strict=True) if not self.is_shipped else ():
            self.catalog.bind(check_sql, f"The check {check.name}", [*earlier, table], audited=table, **day_values())
        return _Made(table, reads, lookback, sorted(feeds, key=lambda each: each.name))

    def _is_built_whole(self, report: Report, feeds: Collection[Table]) -> bool:
        """Where building by day has no days to go by, or could trip over a key that moves to another month."""
        spec = report.spec
        # Such a row would take the place of one on another day, which no later build of its own day could bring back.
        if spec.strategy == "merge" and spec.day not in spec.key:
            return True
        if spec.strategy == "delete+insert" and spec.day != spec.incremental_key:
            return True
        if report.origin:
            keys = [spec.key or [str(spec.day)], *([each.name] for each in spec.columns if each.unique)]
            return not feeds or any(spec.day not in key for key in keys)
        # A source's pipeline is run for its own days only.
        return not feeds or not all(set(self._sources_of(each)) <= set(self.source_tables) for each in feeds)

    def _sources_of(self, table: Table) -> list[Table]:
        step = self.catalog.writers.get(table)
        return (
            [table] if not step or step.source else [each for feed in step.day_feeds for each in self._sources_of(feed)]
        )

    def _columns(self, report: Report, own: Sequence[Table], reads: Sequence[Table], flow: Flow) -> tuple[Column, ...]:
        spec = report.spec
        assert report.sql
        if self.is_shipped:
            return tuple(_listed_columns(report, reads, flow))
        declared = {each.name: each for each in spec.columns}
        values = {name.rpartition(".")[2]: None for name in spec.settings} | dict(day_values() if spec.day else {})
        found = self.catalog.bind(report.sql, report.name, own, **values)
        names = [name.lower() for name, _ in found]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise Mistake(report.place(), f"The SELECT has two columns named {repeated[0]}; give one another name.")
        for index, name in enumerate(declared):
            if name not in names:
                message = f"The SELECT has no column {name}.{suggestion(name, names)}"
                raise Mistake(report.place("columns", index), message)
        if report.lists_columns:
            if (extra := [name for name in names if name not in declared]) and not spec.view:
                raise Mistake(report.place("columns"), f"The SELECT has a column {extra[0]}, which is not listed.")
            return tuple(map(column_of, spec.columns))
        columns = []
        for name, kind in found:
            inferred = Column(
                name,
                STORED_AS.get(kind.partition("(")[0] if kind.endswith(")") else kind, kind),
                _inherited_description(name, flow),
            )
            if given := declared.get(name.lower()):
                kind = column_of(given).type if "type" in given.model_fields_set else inferred.type
                inferred = Column(given.name, kind, given.description or inferred.description)
            columns.append(replace(inferred, name=name.lower()))
        return tuple(columns)

    def _table(self, report: Report, columns: Sequence[Column], reads: Sequence[Table], day: str | None) -> Table:
        spec = report.spec
        is_inferred = not (report.lists_columns or self.is_shipped)
        strategy = spec.strategy or ("time_interval" if day else "table")
        strategy = "create+replace" if is_inferred and strategy == "table" else strategy
        if strategy == "time_interval" and not day:
            raise Mistake(report.place("strategy"), f"{report.name} needs a day column for the strategy time_interval.")
        checks = list(declared_checks(spec, spec.columns, [each.text for each in report.checks]))
        if spec.reconciles:
            if not reads or (unknown := set(spec.reconciles.values()) - {"row_count", *reads[0].totals}):
                message = (
                    f"{', '.join(sorted(unknown))} must be row_count or among the totals of {reads[0].name}."
                    if reads
                    else "It reads no table to reconcile with."
                )
                raise Mistake(report.place("reconciles"), message)
            pairs = ", ".join(f"{own} its {theirs}" for own, theirs in spec.reconciles.items())
            description = f"The report's sums equal those of {reads[0].name}" + (
                "." if self.is_shipped else f": {pairs}."
            )
            checks.insert(0, Reconciles("reconciles", description, reads[0], spec.reconciles))
        try:
            return Table(
                report.name,
                spec.description or (f"The model {report.origin}." if report.origin else ""),
                tuple(columns),
                key=tuple(spec.key),
                day=None if strategy in WHOLE_TABLE_STRATEGIES else day,
                totals=tuple(name for name in dict.fromkeys((*spec.totals, *spec.reconciles)) if name != "row_count"),
                checks=tuple(checks),
                strategy=strategy,
                incremental_key=spec.incremental_key,
                view=_view(report) if spec.view else None,
                companion=spec.helper,
                intermediate=not spec.publish,
                ranking=spec.ranking,
                inferred=is_inferred,
                place=report.place(),
            )
        except CityFlowError as error:
            raise Mistake(report.place("strategy"), str(error)) from None


def _select(report: Report, table: Table, sees_other_days: bool) -> "Select | None":
    if not report.sql:
        return PythonIn(report.folder, str(report.spec.python))
    if table.view:
        return None
    rows = Query(report.sql.with_bindable_names(lambda name: name != table.name))
    if report.lists_columns:
        same = ", ".join(f"{name} as {name}" for name in map(quoted, table.column_names))
        rows = Query(f"select * replace ({same}) from selected_rows", selected_rows=rows)
    if table.day and sees_other_days:
        # A row without a day stays in, so that the writer refuses it.
        within = f"({quoted(table.day)} between $first_day and $last_day) is not false"
        return Query(f"select * from all_days where {within}", all_days=rows)
    return rows


def _listed_columns(report: Report, reads: Sequence[Table], flow: Flow) -> Iterator[Column]:
    """Without binding the SQL. A type or description that is left out is that of the input column of the same name."""
    inputs = {each.name: each for table in reversed(reads) for each in table.columns}
    for given in report.spec.columns:
        own = column_of(given)
        namesake = inputs.get(own.name, own)
        kind = own.type if "type" in given.model_fields_set else namesake.type
        yield Column(own.name, kind, own.description or _inherited_description(own.name, flow) or namesake.description)


def _require_named_columns(report: Report, columns: Sequence[Column]) -> None:
    spec, types = report.spec, {each.name: each.type for each in columns}
    for attribute in ("day", "key", "totals", "ranking", "incremental_key", "reconciles"):
        value = getattr(spec, attribute) or ()
        for name in {value} if isinstance(value, str) else set(value) - {"row_count"}:
            if name not in types:
                message = f"{attribute} names {name}, but {report.name} has no such column.{suggestion(name, types)}"
                raise Mistake(report.place(attribute), message)
    if spec.day and types[spec.day] != "DATE":
        raise Mistake(report.place("day"), f"The day must be a DATE, but {spec.day} is {types[spec.day]}: cast it.")


def _view(report: Report) -> Query:
    assert report.sql
    if aliases := [name for name in report.sql.names if "." not in name]:
        raise Mistake(report.place(), f"A view must name tables in full: {full_name(aliases[0])}.")
    for macro in report.sql.calls:
        raise Mistake(report.place("view"), f"A view cannot call {macro.name}, since the warehouse stores no macros.")
    return Query(report.sql.text)


def _reach(report: Report, sql: Sql, flow: Flow) -> tuple[float, frozenset[Table]]:
    """How many days back a row of the report looks, and the tables whose days it has."""
    spec, whole = report.spec, "Remove `day`, and it is built whole."
    if not (day := flow.day_of(str(spec.day))):
        raise Mistake(
            report.place("day"),
            f"{report.name} cannot be built by day: {spec.day} is not the day of the rows that it reads. {whole}",
        )
    reach = flow.reaches[day]
    place, refusal = sql.place_of(reach.position), f"{report.name} cannot be built by day: it has {reach.cause}"
    if reach.ahead:
        raise Mistake(place, f"{refusal}, so a later day can change an earlier one. {whole}")
    if reach.back and (not spec.lookback or spec.lookback < reach.back < inf):
        days = "the number of days that it looks back" if reach.back == inf else f"{reach.back:g}"
        raise Mistake(place, f"{refusal}, so it needs earlier days. Set `lookback` to {days}, or remove `day`.")
    return reach.back, day.tables


def _inherited_description(name: str, flow: Flow) -> str:
    origins: Mapping[Table, str] = dict(found.origins) if (found := flow.find([name])) and found.is_copy else {}
    return next((table.column(column).description for table, column in origins.items() if len(origins) == 1), "")
