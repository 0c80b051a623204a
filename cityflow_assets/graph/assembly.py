"""Puts the graph together from files. A part with a mistake is left out, with all that depends on it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from cityflow_assets.core.days import today
from cityflow_assets.core.documents import Document, suggestion
from cityflow_assets.core.errors import CityFlowError, Mistake, Place
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.sql_flow import flow_of
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.rows.spec import SourceSpec, read_source
from cityflow_assets.graph.catalog import AUDITED, Catalog, day_values, full_name
from cityflow_assets.graph.graph import Broken, Graph
from cityflow_assets.graph.lookups import PIPELINE, Lookups, lookup_name, lookup_step
from cityflow_assets.graph.report_steps import ReportSteps
from cityflow_assets.graph.reports import Report, checks_in, read_model, read_report, sql_in, table_name
from cityflow_assets.graph.sources import source_pipeline, table_names, write_export
from cityflow_assets.store.connections import is_interruption

MODELS = Pipeline("models", "Your own reports, from the SQL files in models/.", ())
LOOKUPS = Pipeline(PIPELINE, "The undated tables in lookups/.", (), deliveries=Lookups(PIPELINE))


@dataclass(frozen=True, eq=False)
class Part:
    """Tables that are made together from one place, once those that their SQL reads are known."""

    pipeline: str
    place: Place
    tables: Sequence[str]
    make: Callable[[], Sequence[Step]]
    sql: Sequence[Sql] = ()
    needs: Sequence[str] = ()

    @property
    def reads(self) -> list[str]:
        named = (full_name(name) for each in self.sql for name in each.names if name != AUDITED)
        return [name for name in dict.fromkeys([*self.needs, *named]) if name not in self.tables]


@dataclass
class Assembly:
    settings: Settings
    _catalog: Catalog = field(default_factory=Catalog)
    _parts: dict[str, Part] = field(default_factory=dict)
    """By the name of each of their tables."""
    _pipelines: dict[str, Pipeline] = field(default_factory=lambda: {each.name: each for each in (LOOKUPS, MODELS)})
    _shipped: set[str] = field(default_factory=set)
    """Pipelines that the tests bind, which spares every start the time."""
    _taken: dict[str, Place] = field(default_factory=dict)
    _exports: list[tuple[str, str, Sql, str, bool]] = field(default_factory=list)
    _reports: dict[Table, Report] = field(default_factory=dict)
    _broken: list[Broken] = field(default_factory=list)

    def add_pipeline(
        self, pipeline: Pipeline, place: Place, with_rules: Callable[[Mapping[str, str]], Sequence[Step]]
    ) -> None:
        """One that is declared in Python. `with_rules` gives its steps with the user's own rules."""
        with self._mistakes_of(pipeline.name):
            self._take([pipeline.name], place)
            self._pipelines[pipeline.name] = pipeline
            self._shipped.add(pipeline.name)
            assert pipeline.rule_rows
            rules = self._rules(pipeline.name, pipeline.rule_rows.name)

            def make() -> Sequence[Step]:
                assert pipeline.rule_rows
                steps = with_rules(self._own_rules(pipeline.name)) if rules else pipeline.steps
                return self._with_inputs(steps, pipeline.rejected, pipeline.rule_rows, rules, {})

            self._add(Part(pipeline.name, place, [each.name for each in pipeline.tables], make, list(rules.values())))

    def add_source(self, file: Path, *, is_shipped: bool = False) -> None:
        with self._mistakes_of(file.parent.name):
            spec, document = read_source(file)
            if spec.name in (MODELS.name, LOOKUPS.name):
                raise Mistake(document.at("name").place, f"The name {spec.name} is already taken.")
            self._take([spec.name], document.at("name").place)
            with self._mistakes_of(spec.name, table_names(spec)):
                self._add_source(spec, document, file.parent, is_shipped)

    def add_model(self, file: Path, origin: str) -> None:
        with self._mistakes_of(MODELS.name, [table_name(file.stem.lower())]):
            self._add_reports(MODELS.name, [read_model(file, origin)], lambda: ReportSteps(self._catalog), None)

    def add_lookup(self, file: Path) -> None:
        with self._mistakes_of(LOOKUPS.name, [lookup_name(file)]):
            self._add(Part(LOOKUPS.name, Place(file), [lookup_name(file)], lambda: [lookup_step(file, self.settings)]))

    def graph(self) -> Graph:
        made: dict[Step, str] = {}
        for part in self._in_order():
            with self._mistakes_of(part.pipeline, part.tables, part.reads, part.place):
                self._require_inputs(part.sql, part.reads, part.place)
                steps = part.make()
                for step in steps if part.pipeline not in self._shipped else ():
                    self._catalog.bind_declared(step, part.place)
                for step in steps:
                    self._catalog.add(step)
                    made[step] = part.pipeline
        exports: dict[str, dict[str, Any]] = {name: {} for name in self._pipelines}
        for name, file_name, sql, title, is_shipped in self._exports:
            with self._mistakes_of(name):
                self._require_inputs([sql], list(map(full_name, sql.names)), sql.place)
                if not is_shipped:
                    self._catalog.bind(sql, f"The export {file_name}")
                exports[name][file_name] = partial(write_export, file_name, Query(sql.text), title)
        pipelines = {
            name: replace(pipeline, steps=steps, exports=exports[name])
            for name, pipeline in sorted(self._pipelines.items(), key=lambda each: each[1] in (LOOKUPS, MODELS))
            if (steps := tuple(step for step, owner in made.items() if owner == name))
        }
        return Graph(pipelines, {step: pipelines[name] for step, name in made.items()}, self._reports, self._broken)

    def _add_source(self, spec: SourceSpec, document: Document, folder: Path, is_shipped: bool) -> None:
        raw, rejected, validated = table_names(spec)
        self._shipped.update([spec.name] * is_shipped)
        written = {reason: (condition, document.at("rules", reason).place) for reason, condition in spec.rules.items()}
        rules = self._rules(spec.name, raw, {} if is_shipped else written)
        checks = dict(zip((each.name for each in spec.checks), checks_in(spec, document, folder), strict=True))

        def make() -> Sequence[Step]:
            all_rules = spec.model_copy(update={"rules": spec.rules | self._own_rules(spec.name)})
            pipeline = self._pipelines[spec.name] = source_pipeline(
                all_rules, document, folder, [each.text for each in checks.values()]
            )
            return self._with_inputs(pipeline.steps, pipeline.rejected, pipeline.tables[0], rules, checks)

        def report_steps() -> ReportSteps:
            return ReportSteps(
                self._catalog, [self._catalog.tables[name] for name in (validated, rejected, raw)], is_shipped
            )

        self._pipelines[spec.name] = Pipeline(spec.name, "", ())
        self._add(
            Part(spec.name, document.place, (raw, rejected, validated), make, [*rules.values(), *checks.values()])
        )
        together, previous = list[Report](), raw
        for index, each in enumerate(spec.reports):
            with self._mistakes_of(spec.name, [table_name(each.name or Path(each.sql or "").stem)]):
                together.append(report := read_report(each, document.at("reports", index), folder))
                if not report.spec.helper:
                    reports, together, before, previous = together, [], previous, report.name
                    self._add_reports(spec.name, reports, report_steps, before if not reports[0].sql else raw)
        with self._mistakes_of(spec.name):
            if together:
                raise Mistake(
                    together[0].place("helper"), "A helper must be followed by the report that it is written with."
                )
        for name, export in spec.exports.items():
            with self._mistakes_of(spec.name):
                written_at = document.at("exports", name)
                # An export may take the place of its own pipeline's CSV, but of no other's.
                own = self._parts.get(f"reports.{name.removesuffix('.csv')}")
                if not (own and own.pipeline == spec.name):
                    self._take([name], written_at.place)
                sql = sql_in(folder, export.sql, written_at.at("sql"))
                self._exports.append((spec.name, name, sql, export.title, is_shipped))

    def _add_reports(
        self, pipeline: str, reports: Sequence[Report], steps: Callable[[], ReportSteps], needed: str | None
    ) -> None:
        def make() -> Sequence[Step]:
            step = steps().step(reports, self._catalog.tables.get(needed or ""))
            self._reports |= dict(zip(step.tables, reports, strict=True))
            return [step]

        names, last = [each.name for each in reports], reports[-1]
        if last.reads_itself and not (last.lists_columns and last.spec.strategy):
            raise Mistake(
                last.place(), f"{last.name} reads itself, so its rows would depend on how often it was built."
            )
        sql = [each for report in reports for each in (report.sql, *report.checks) if each]
        self._add(Part(pipeline, last.place("name"), names, make, sql, [needed] if needed else []))

    def _add(self, part: Part) -> None:
        files = [f"{name.removeprefix('reports.')}.csv" for name in part.tables if name.startswith("reports.")]
        self._take([*part.tables, *files], part.place)
        self._parts |= dict.fromkeys(part.tables, part)

    def _take(self, names: Sequence[str], place: Place) -> None:
        for name in (name for name in names if name in self._taken):
            raise Mistake(place, f"The name {name} is already taken, in {self._taken[name].file}.")
        self._taken |= dict.fromkeys(names, place)

    def _own_rules(self, pipeline: str) -> dict[str, str]:
        return dict(getattr(self.settings.section_of(pipeline), "rules", {}))

    def _rules(self, pipeline: str, table: str, written: Mapping[str, tuple[str, Place]] = {}) -> dict[str, Sql]:
        """Each rule as a SELECT over the rows that it judges: those of the YAML, and those of the settings."""
        own = {
            reason: (condition, self.settings.place_of(reason))
            for reason, condition in self._own_rules(pipeline).items()
        }
        rules = {}
        for reason, (condition, place) in {**written, **own}.items():
            try:
                rules[reason] = Sql(f"select *, ({condition}\n) as is_broken from {table.replace('.', '_')}", place)
            except Mistake as mistake:
                raise Mistake(place, f"The rule {reason!r} is not valid SQL: {mistake.message}") from None
        return rules

    def _with_inputs(
        self,
        steps: Sequence[Step],
        rejected: Table | None,
        judged: Table,
        rules: Mapping[str, Sql],
        checks: Mapping[str, Sql],
    ) -> list[Step]:
        """Binds a source's rules and checks, and makes its validation depend on the other tables that they read."""
        validation = next(step for step in steps if rejected in step.tables)
        own = [*(table for step in steps for table in step.tables), judged]
        for reason, sql in rules.items():
            subject = f"The rule {reason!r}"
            if (kind := self._catalog.bind(sql, subject, own, **day_values())[-1][1]) != "BOOLEAN":
                raise Mistake(sql.place, f"{subject} must be a condition, but gives {kind}.")
            tables = self._catalog.read_by(sql, own)
            reaches = flow_of(sql, tables, [each for each in tables.values() if each in own and each.day]).reaches
            for reach in (each for each in reaches.values() if each.back or each.ahead):
                raise Mistake(sql.place, f"{subject} has {reach.cause}, but rows are judged a month at a time.")
        for name, sql in checks.items():
            self._catalog.bind(sql, f"The check {name}", own, audited=validation.main, **day_values())
        read = (each for sql in (*rules.values(), *checks.values()) for each in self._catalog.read_by(sql).values())
        others, clock = self._catalog.with_tables_behind(read), any(each.uses_clock for each in rules.values())
        if not (others or clock):
            return list(steps)
        version = validation.version + str(today()) * clock
        deps = (*validation.deps, *others)
        wider = replace(validation, deps=deps, whole=frozenset(others), version=version, reads_clock=clock)
        return [wider if step is validation else step for step in steps]

    def _in_order(self) -> list[Part]:
        parts = list(dict.fromkeys(self._parts.values()))
        while True:
            inputs = {
                part: [self._parts[name] for name in part.reads if self._parts.get(name) in parts] for part in parts
            }
            try:
                return _stable_order(inputs)
            except CycleError as error:
                cycle: list[Part] = error.args[1][::-1]
                way = ", which reads ".join(f"{part.tables[-1]} ({part.place.file})" for part in cycle[1:-1])
                message = f"{cycle[0].tables[-1]} reads {way}, which reads it in turn. One of them must not."
                mistake = Mistake(cycle[0].place, message)
                self._broken += [Broken(mistake, part.pipeline, part.tables, part.reads) for part in cycle[1:]]
                parts = [part for part in parts if part not in cycle]

    def _require_inputs(self, sql: Sequence[Sql], names: Sequence[str], place: Place) -> None:
        for name in (name for name in names if name not in self._catalog.tables):
            for broken in (each for each in self._broken if name in each.tables):
                raise broken.mistake
            used = ((each, one) for each in sql for one in each.references if full_name(one.name) == name)
            for each, reference in used:
                place, name = each.place_of(reference.node["query_location"]), reference.name
                break
            similar = [full for full in self._parts if full.endswith(f".{name}")]
            hint = f" Name its schema too, as in {similar[-1]}." if similar else suggestion(name, self._parts)
            raise Mistake(place, f"There is no table {name}.{hint}")

    @contextmanager
    def _mistakes_of(
        self, pipeline: str, tables: Sequence[str] = (), reads: Sequence[str] = (), place: Place | None = None
    ) -> Iterator[None]:
        try:
            yield
        except Mistake as mistake:
            self._broken.append(Broken(mistake, pipeline, tables, reads))
        except Exception as error:
            # Whatever a user's SQL or Python brings about stops only its own tables.
            if not place or is_interruption(error):
                raise
            cause = str(error) if isinstance(error, CityFlowError) else f"It cannot be built: {error!r}"
            cause = "Its SQL is nested too deeply." if isinstance(error, RecursionError) else cause
            self._broken.append(Broken(Mistake(place, cause), pipeline, tables, reads))


def _stable_order(inputs: Mapping[Part, Sequence[Part]]) -> list[Part]:
    """Each part after its inputs, and otherwise in the order in which they were added."""
    sorter, ranks = TopologicalSorter(inputs), {part: rank for rank, part in enumerate(inputs)}
    order, ready = list[Part](), list[Part]()
    sorter.prepare()
    while ready := sorted([*ready, *sorter.get_ready()], key=ranks.__getitem__):
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order
