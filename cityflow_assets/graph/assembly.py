"""Puts the graph together from files. A part with a mistake stays in it and fails, with all that depends on it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from cityflow_assets.core.days import today
from cityflow_assets.core.documents import Document, suggestion
from cityflow_assets.core.errors import CityFlowError, Mistake, NoSuchTable, Place, Transient
from cityflow_assets.core.folders import SHIPPED
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.sql_flow import flow_of
from cityflow_assets.core.sql_tree import Macros, Sql, macros_of
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.rows.references import PythonIn
from cityflow_assets.deliveries.rows.spec import SourceSpec, Spec, read_source
from cityflow_assets.graph.catalog import Catalog, day_values, full_name
from cityflow_assets.graph.graph import Graph
from cityflow_assets.graph.lookups import PIPELINE, Lookups, lookup_name, lookup_step
from cityflow_assets.graph.macros import read_macros
from cityflow_assets.graph.outlines import (
    entry_outline,
    outline,
    outline_of,
    report_outline,
    source_at_a_glance,
    source_outline,
)
from cityflow_assets.graph.parts import Part, in_order
from cityflow_assets.graph.report_steps import ReportSteps
from cityflow_assets.graph.reports import Report, checks_in, read_model, read_report, said_in, sql_in, table_name
from cityflow_assets.graph.sources import source_pipeline, table_names, write_export
from cityflow_assets.store.connections import is_interruption

MODELS = Pipeline("models", "Your own reports, from the SQL files in models/.", ())
LOOKUPS = Pipeline(PIPELINE, "The undated tables in lookups/.", (), deliveries=Lookups(PIPELINE))


class PipelineSpec(Spec):
    pipeline: str
    """`module:name` of a `Pipeline`."""


class _PythonComponent(Spec):
    type: Literal["cityflow_assets.components.PythonPipeline", "cityflow_assets.PythonPipeline"]
    attributes: PipelineSpec


@dataclass
class Assembly:
    settings: Settings
    python_tables: Callable[[], Mapping[str, Table]] = dict
    """Those that Python assets have written. It is called only if SQL reads a table that no file declares."""
    _catalog: Catalog = field(default_factory=Catalog)
    _macros: Macros = field(default_factory=dict)
    _parts: dict[str, Part] = field(default_factory=dict)
    """By the name of each of their tables."""
    _pipelines: dict[str, Pipeline] = field(default_factory=lambda: {each.name: each for each in (LOOKUPS, MODELS)})
    _shipped: set[str] = field(default_factory=set)
    """Pipelines that the tests bind, which spares every start the time."""
    _taken: dict[str, Place] = field(default_factory=dict)
    _exports: list[tuple[str, str, Sql, str]] = field(default_factory=list)
    _reports: dict[Table, Report] = field(default_factory=dict)
    _failing: dict[str, Step] = field(default_factory=dict)
    """By the name of each of their tables."""
    _loose: dict[str, list[Mistake]] = field(default_factory=lambda: defaultdict(list))

    def add_macros(self, files: Sequence[Path]) -> None:
        """Before any SQL that may call them."""
        self._macros, self._loose[MODELS.name] = read_macros(files)

    def add_pipeline(self, file: Path) -> None:
        """One whose steps are declared in Python."""
        with self._mistakes_of(file.parent.name, Place(file, 1)):
            document = Document.read(file)
            reference, place = document.as_model(_PythonComponent).attributes.pipeline, document.at("attributes").place
            if not isinstance(pipeline := PythonIn(file.parent, reference).value, Pipeline):
                raise Mistake(place, f"{reference} must be a Pipeline.")
            if others := [each.name for each in pipeline.tables_needed if each not in pipeline.tables]:
                raise Mistake(place, f"Its steps read {others[0]}, which they do not write. A model can join the two.")
            self._take_pipeline(pipeline, place, file)
            outlines = list(map(outline_of, pipeline.steps))
            with self._mistakes_of(pipeline.name, place, lambda: outlines):
                rules = self._rules(pipeline.name, pipeline.rule_rows.name) if pipeline.rule_rows else {}

                def make() -> Sequence[Step]:
                    if not (rules and pipeline.rule_rows and pipeline.with_rules):
                        return pipeline.steps
                    steps = pipeline.with_rules(self._own_rules(pipeline.name))
                    return self._with_inputs(steps, pipeline.rejected, pipeline.rule_rows, rules, {})

                self._add(Part(pipeline.name, place, outlines, make, list(rules.values())))

    def add_source(self, file: Path) -> None:
        name, outlines = source_at_a_glance(file)
        is_taken = name in self._pipelines
        with self._mistakes_of(file.parent.name if is_taken else name, Place(file, 1), list if is_taken else outlines):
            spec, document = read_source(file)
            self._take_pipeline(Pipeline(spec.name, spec.description, ()), document.at("name").place, file)
            self._add_source(spec, document, file.parent)

    def add_model(self, file: Path, origin: str) -> None:
        def outlines() -> list[Step]:
            return report_outline([table_name(file.stem.lower())], said_in(file), Place(file, 1))

        with self._mistakes_of(MODELS.name, Place(file, 1), outlines):
            report = read_model(file, origin, self._macros)
            self._add_reports(MODELS.name, [report], lambda: ReportSteps(self._catalog), None)

    def add_lookup(self, file: Path) -> None:
        with self._mistakes_of(LOOKUPS.name, place := Place(file)):
            if not (outlines := outline([lookup_name(file)], place, daily=False)):
                raise Mistake(place, "Its name becomes a table's, so it must be in Latin letters.")
            self._add(Part(LOOKUPS.name, place, outlines, lambda: [lookup_step(file, self.settings, self._macros)]))

    def graph(self) -> Graph:
        made: dict[Step, str] = {}
        for part in in_order(self._parts):
            made |= dict.fromkeys(self._steps_of(part), part.pipeline)
        exports = self._bound_exports()
        for macro in self._macros.values():
            with self._mistakes_of(MODELS.name, macro.place):
                self._require_inputs(macro.bodies, [name for each in macro.bodies for name in each.names], macro.place)
                self._catalog.create_macros([*macros_of(macro.bodies), macro])
        pipelines = {}
        for name in sorted(dict.fromkeys([*self._pipelines, *made.values()]), key=(LOOKUPS.name, MODELS.name).count):
            if steps := tuple(step for step, owner in made.items() if owner == name):
                declared = self._pipelines.get(name) or Pipeline(name, "", ())
                is_lost = all(step.mistake for step in steps)
                own = replace(declared, steps=steps, exports=exports[name])
                pipelines[name] = Pipeline(name, declared.description, steps) if is_lost else own
        return Graph(pipelines, {step: pipelines[name] for step, name in made.items()}, self._reports, self._loose)

    def _steps_of(self, part: Part) -> Sequence[Step]:
        try:
            with _as_mistake(part.place):
                if part.mistake:
                    raise part.mistake
                self._require_inputs(part.all_sql, part.reads(), part.place)
                steps = part.make()
                for step in steps if part.pipeline not in self._shipped else ():
                    self._catalog.bind_declared(step, part.place)
        except Mistake as mistake:
            deps = tuple(filter(None, (self._input_of_failing_part(name) for name in part.reads())))
            steps = [replace(each, deps=deps, version=str(mistake), mistake=mistake) for each in part.outlines]
            self._failing |= {table.name: step for step in steps for table in step.tables}
        else:
            for step in steps:
                self._catalog.add(step)
        return steps

    def _input_of_failing_part(self, name: str) -> Table | None:
        """One that nothing declares may be that of a Python asset which has yet to run."""
        if failing := self._failing.get(name):
            return failing.main
        if name in self._parts or name in self._catalog.tables:
            return self._catalog.tables.get(name)
        key = tuple(name.removeprefix("public.").split("."))
        return next((each.main for each in outline([name], Place(Path()), daily=False, python_asset=key)), None)

    def _bound_exports(self) -> dict[str, dict[str, Any]]:
        exports: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, file_name, sql, title in self._exports:
            with self._mistakes_of(name, sql.place):
                self._require_inputs([sql], list(map(full_name, sql.names)), sql.place)
                if name not in self._shipped:
                    self._catalog.bind(sql, f"The export {file_name}")
                macros = [each.statement for each in sql.macros]
                exports[name][file_name] = partial(write_export, file_name, Query(sql.text), title, macros=macros)
        return exports

    def _add_source(self, spec: SourceSpec, document: Document, folder: Path) -> None:
        raw, rejected, validated = names = table_names(spec)
        is_shipped = spec.name in self._shipped
        written = {reason: (condition, document.at("rules", reason).place) for reason, condition in spec.rules.items()}
        rules = self._rules(spec.name, raw, {} if is_shipped else written)
        checks = checks_in(spec, document, folder, self._macros)
        for sql in (each for each in rules.values() if each.calls and spec.key_spans_days):
            raise Mistake(sql.place, "With key_spans_days, rules are applied as a file is read, and can call no macro.")

        def make() -> Sequence[Step]:
            all_rules = spec.model_copy(update={"rules": spec.rules | self._own_rules(spec.name)})
            pipeline = self._pipelines[spec.name] = source_pipeline(
                all_rules, document, folder, [each.text for each in checks]
            )
            by_name = dict(zip((each.name for each in spec.checks), checks, strict=True))
            return self._with_inputs(pipeline.steps, pipeline.rejected, pipeline.tables[0], rules, by_name)

        def report_steps() -> ReportSteps:
            return ReportSteps(
                self._catalog, [self._catalog.tables[name] for name in (validated, rejected, raw)], is_shipped
            )

        outlines = source_outline(names, document.place)
        self._add(Part(spec.name, document.place, outlines, make, list(rules.values()), [checks]))
        together, previous = list[Report](), raw
        for index, each in enumerate(spec.reports):
            entry = document.at("reports", index)
            with self._mistakes_of(spec.name, entry.place, partial(entry_outline, entry, folder)):
                together.append(report := read_report(each, entry, folder, self._macros))
                if not report.spec.helper:
                    reports, together, before, previous = together, [], previous, report.name
                    self._add_reports(spec.name, reports, report_steps, before if not reports[0].sql else raw)
        for report in together[:1]:
            message = "A helper must be followed by the report that it is written with."
            self._loose[spec.name].append(Mistake(report.place("helper"), message))
        for name, export in spec.exports.items():
            with self._mistakes_of(spec.name, (written_at := document.at("exports", name)).place):
                # An export may take the place of its own pipeline's CSV, but of no other's.
                own = self._parts.get(f"reports.{name.removesuffix('.csv')}")
                if not (own and own.pipeline == spec.name):
                    self._take([name], written_at.place)
                sql = sql_in(folder, export.sql, written_at.at("sql"), self._macros)
                self._exports.append((spec.name, name, sql, export.title))

    def _add_reports(
        self, pipeline: str, reports: Sequence[Report], steps: Callable[[], ReportSteps], needed: str | None
    ) -> None:
        def make() -> Sequence[Step]:
            step = steps().step(reports, self._catalog.tables.get(needed or ""))
            self._reports |= dict(zip(step.tables, reports, strict=True))
            return [step]

        last = reports[-1]
        if last.reads_itself and not (last.lists_columns and last.spec.strategy):
            raise Mistake(
                last.place(), f"{last.name} reads itself, so its rows would depend on how often it was built."
            )
        outlines = report_outline([each.name for each in reports], dict(last.spec), last.place())
        sql, checks = [each.sql for each in reports if each.sql], [each.checks for each in reports]
        selects = {each.name: each.sql for each in reports if each.sql and each.holds_just_its_select}
        self._add(Part(pipeline, last.place("name"), outlines, make, sql, checks, [needed] if needed else [], selects))

    def _add(self, part: Part) -> None:
        files = [f"{name.removeprefix('reports.')}.csv" for name in part.tables if name.startswith("reports.")]
        self._take([*part.tables, *files], part.place)
        self._parts |= dict.fromkeys(part.tables, part)

    def _take(self, names: Sequence[str], place: Place) -> None:
        for name in (name for name in names if name in self._taken):
            raise Mistake(place, f"The name {name} is already taken, in {self._taken[name].file}.")
        self._taken |= dict.fromkeys(names, place)

    def _take_pipeline(self, pipeline: Pipeline, place: Place, file: Path) -> None:
        if pipeline.name in (MODELS.name, LOOKUPS.name):
            raise Mistake(place, f"The name {pipeline.name} is already taken.")
        self._take([pipeline.name], place)
        self._pipelines[pipeline.name] = pipeline
        self._shipped.update([pipeline.name] * file.is_relative_to(SHIPPED))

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
                select = f"select *, ({condition}\n) as is_broken from {table.replace('.', '_')}"
                rules[reason] = Sql(select, place, self._macros)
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
        """Binds a source's rules and checks, and makes its validation depend on the tables and macros that they use."""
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
        used = [*rules.values(), *checks.values()]
        others = self._catalog.with_tables_behind(each for sql in used for each in self._catalog.read_by(sql).values())
        clock, macros = any(each.uses_clock for each in rules.values()), [each.statement for each in macros_of(used)]
        if not (others or clock or macros):
            return list(steps)
        wider = replace(
            validation,
            deps=(*validation.deps, *others),
            whole=frozenset(others),
            version=validation.version + str(today()) * clock + "".join(macros),
            reads_clock=clock,
            macros=macros,
        )
        return [wider if step is validation else step for step in steps]

    def _require_inputs(self, sql: Sequence[Sql], names: Sequence[str], place: Place) -> None:
        for mistake in filter(None, (each.mistake for each in macros_of(sql))):
            raise mistake
        missing = [name for name in names if name not in self._catalog.tables]
        for name in (name for name in missing if name not in self._parts and name in self.python_tables()):
            self._catalog.add_python_table(self.python_tables()[name])
        for name in (name for name in missing if name not in self._catalog.tables):
            if (failing := self._failing.get(name)) and failing.mistake:
                raise failing.mistake
            texts = [*sql, *(body for macro in macros_of(sql) for body in macro.bodies)]
            used = ((each, one) for each in texts for one in each.references if full_name(one.name) == name)
            written = name
            for each, reference in used:
                place, written = each.place_of(reference.node["query_location"]), reference.name
                break
            others = [full for full, part in self._parts.items() if set(part.sql).isdisjoint(sql)]
            similar = [full for full in others if full.endswith(f".{written}")]
            hint = f" Name its schema too, as in {similar[-1]}." if similar else suggestion(written, others)
            hint = hint or " If a Python asset writes it, materialize that first." * ("." in written)
            raise NoSuchTable(place, f"There is no table {written}.{hint}", name)

    @contextmanager
    def _mistakes_of(
        self, pipeline: str, place: Place, outlines: Callable[[], Sequence[Step]] = list
    ) -> Iterator[None]:
        """A mistake in the block becomes that of the outlined tables, or else one of the pipeline that no table has."""
        try:
            with _as_mistake(place):
                yield
        except Mistake as mistake:
            free = [each for each in outlines() if self._parts.keys().isdisjoint(table.name for table in each.tables)]
            part = Part(pipeline, place, free, mistake=mistake)
            self._parts |= dict.fromkeys(part.tables, part)
            for name in part.tables:
                self._taken.setdefault(name, place)
            self._loose[pipeline] += [] if free else [mistake]


@contextmanager
def _as_mistake(place: Place) -> Iterator[None]:
    """Whatever a user's SQL or Python brings about stops only its own tables."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Mistake | Transient) or is_interruption(error):
            raise
        cause = str(error) if isinstance(error, CityFlowError) else f"It cannot be built: {error!r}"
        raise Mistake(place, "Its SQL is nested too deeply." if isinstance(error, RecursionError) else cause) from None
