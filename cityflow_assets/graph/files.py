"""Reads the files that hold definitions into parts. No SQL is bound here, and a mistake only marks its own part."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from cityflow_assets.core.documents import Document
from cityflow_assets.core.errors import Mistake, Place
from cityflow_assets.core.folders import SHIPPED
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.sql_tree import Macro, macros_of
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.landing.folder import is_data
from cityflow_assets.deliveries.rows.references import PythonIn
from cityflow_assets.deliveries.rows.spec import SourceSpec, Spec, read_source
from cityflow_assets.graph.catalog import Catalog
from cityflow_assets.graph.lookups import PIPELINE, Lookups, all_lookup_files, lookup_name, lookup_step
from cityflow_assets.graph.macros import read_macros
from cityflow_assets.graph.parts import Part, as_mistake, outline
from cityflow_assets.graph.report_steps import ReportSteps
from cityflow_assets.graph.reports import Report, checks_in, read_model, read_report, said_in, sql_in, table_name
from cityflow_assets.graph.rules import Rule, own_rules, rules_as_sql, with_inputs
from cityflow_assets.graph.sources import source_pipeline, table_names, write_export

MODELS = Pipeline("models", "Your own reports, from the SQL files in models/.", ())
LOOKUPS = Pipeline(PIPELINE, "The undated tables in lookups/.", (), deliveries=Lookups(PIPELINE))


class PipelineSpec(Spec):
    pipeline: str
    """`module:name` of a `Pipeline`."""


class _PythonComponent(Spec):
    type: Literal["cityflow_assets.components.PythonPipeline", "cityflow_assets.PythonPipeline"]
    attributes: PipelineSpec


def files_in(folder: Path) -> list[Path]:
    below = (file for file in folder.rglob("*") if is_data(file.relative_to(folder).as_posix()))
    return sorted(file for file in below if file.suffix != ".pyc" and not file.is_dir())


def sql_files_in(*folders: Path) -> list[Path]:
    return [file for folder in folders for file in files_in(folder) if file.suffix.lower() == ".sql"]


class Files:
    def __init__(self, settings: Settings) -> None:
        self.settings, folders = settings, settings.folders
        self.macros, mistakes = read_macros(sql_files_in(*folders.of("Macros")))
        self.parts = [Part(MODELS.name, each.place, mistake=each) for each in mistakes]
        self.by_table: dict[str, Part] = {}
        self.pipelines = {each.name: each for each in (LOOKUPS, MODELS)}
        """They get their steps once the parts are made."""
        self.exports: dict[str, dict[str, Any]] = defaultdict(dict)
        """By pipeline, those whose part has been made."""
        self.shipped: set[str] = set()
        """Pipelines that the tests bind, which spares every start the time."""
        self._taken: dict[str, Place] = {}
        for kind, folder in folders.components:
            if read := {"FileSource": self._read_source, "PythonPipeline": self._read_pipeline}.get(kind):
                read(folder / "defs.yaml")
        for file in all_lookup_files(settings):
            self._read_lookup(file)
        for folder in folders.of("Models"):
            for file in sql_files_in(folder):
                self._read_model(file, file.relative_to(folder.parent).as_posix())
        self.parts += map(_macro_part, self.macros.values())

    def _read_lookup(self, file: Path) -> None:
        with self._or_else(lambda: Part(LOOKUPS.name, Place(file))):
            if not (outlines := outline([lookup_name(file)], place := Place(file), daily=False)):
                raise Mistake(place, "Its name becomes a table's, so it must be in Latin letters.")
            self._add(Part(LOOKUPS.name, place, outlines, lambda _: [lookup_step(file, self.settings, self.macros)]))

    def _read_model(self, file: Path, origin: str) -> None:
        names, place = [table_name(file.stem.lower())], Place(file, 1)
        with self._or_else(lambda: Part(MODELS.name, place, _report_outline(names, said_in(file), place))):
            self._add_reports(MODELS.name, [read_model(file, origin, self.macros)])

    def _read_pipeline(self, file: Path) -> None:
        """One whose steps are declared in Python."""
        with self._or_else(lambda: Part(file.parent.name, Place(file, 1))):
            document = Document.read(file)
            reference, place = document.as_model(_PythonComponent).attributes.pipeline, document.at("attributes").place
            if not isinstance(pipeline := PythonIn(file.parent, reference).value, Pipeline):
                raise Mistake(place, f"{reference} must be a Pipeline.")
            if others := [each.name for each in pipeline.tables_needed if each not in pipeline.tables]:
                raise Mistake(place, f"Its steps read {others[0]}, which they do not write. A model can join the two.")
            self._take_pipeline(pipeline, place, file)
            outlines, own = list(map(_outline_of, pipeline.steps)), own_rules(self.settings, pipeline.name)
            with self._or_else(lambda: Part(pipeline.name, place, outlines)):
                rules = rules_as_sql(own, pipeline.rule_rows.name, self.macros) if pipeline.rule_rows else {}

                def make(catalog: Catalog) -> Sequence[Step]:
                    if not (rules and pipeline.rule_rows and pipeline.with_rules):
                        return pipeline.steps
                    steps = pipeline.with_rules({reason: each.condition for reason, each in own.items()})
                    return with_inputs(catalog, steps, pipeline.rejected, pipeline.rule_rows, rules, {})

                self._add(Part(pipeline.name, place, outlines, make, list(rules.values())))

    def _read_source(self, file: Path) -> None:
        with self._or_else(partial(_source_at_a_glance, file, set(self.pipelines))):
            spec, document = read_source(file)
            self._take_pipeline(Pipeline(spec.name, spec.description, ()), document.at("name").place, file)
            self._add_source(spec, document, file.parent)
            self._read_reports(spec, document, file.parent)
            for name in spec.exports:
                self._read_export(spec, name, document.at("exports", name), file.parent)

    def _add_source(self, spec: SourceSpec, document: Document, folder: Path) -> None:
        names, own = table_names(spec), own_rules(self.settings, spec.name)
        written = {
            reason: Rule(condition, document.at("rules", reason).place) for reason, condition in spec.rules.items()
        }
        rules = rules_as_sql(own if spec.name in self.shipped else written | own, names[0], self.macros)
        checks = checks_in(spec, document, folder, self.macros)
        for sql in (each for each in rules.values() if each.calls and spec.key_spans_days):
            raise Mistake(sql.place, "With key_spans_days, rules are applied as a file is read, and can call no macro.")

        def make(catalog: Catalog) -> Sequence[Step]:
            conditions = {reason: each.condition for reason, each in (written | own).items()}
            whole = spec.model_copy(update={"rules": conditions})
            made = self.pipelines[spec.name] = source_pipeline(whole, document, folder, [each.text for each in checks])
            by_name = dict(zip((each.name for each in spec.checks), checks, strict=True))
            return with_inputs(catalog, made.steps, made.rejected, made.tables[0], rules, by_name)

        place = document.place
        self._add(Part(spec.name, place, _source_outline(names, place), make, list(rules.values()), [checks]))

    def _read_reports(self, spec: SourceSpec, document: Document, folder: Path) -> None:
        raw, rejected, validated = table_names(spec)
        together, previous = list[Report](), raw
        for index, each in enumerate(spec.reports):
            entry = document.at("reports", index)
            with self._or_else(partial(_entry_at_a_glance, spec.name, entry, folder)):
                together.append(report := read_report(each, entry, folder, self.macros))
                if not report.spec.helper:
                    reports, together, before, previous = together, [], previous, report.name
                    self._add_reports(spec.name, reports, [validated, rejected, raw], raw if reports[0].sql else before)
        for place in (report.place("helper") for report in together[:1]):
            mistake = Mistake(place, "A helper must be followed by the report that it is written with.")
            self.parts.append(Part(spec.name, place, mistake=mistake))

    def _read_export(self, spec: SourceSpec, name: str, entry: Document, folder: Path) -> None:
        def make(catalog: Catalog) -> Sequence[Step]:
            if spec.name not in self.shipped:
                catalog.bind(sql, f"The export {name}")
            title, macros = spec.exports[name].title, [each.statement for each in sql.macros]
            self.exports[spec.name][name] = partial(write_export, name, Query(sql.text), title, macros=macros)
            return []

        with self._or_else(lambda: Part(spec.name, entry.place)):
            # An export may take the place of its own pipeline's CSV, but of no other's.
            own = self.by_table.get(f"reports.{name.removesuffix('.csv')}")
            if not (own and own.pipeline == spec.name):
                self._take([name], entry.place)
            sql = sql_in(folder, spec.exports[name].sql, entry.at("sql"), self.macros)
            self._add(Part(spec.name, sql.place, (), make, [sql]))

    def _add_reports(
        self, pipeline: str, reports: Sequence[Report], source_tables: Sequence[str] = (), needed: str = ""
    ) -> None:
        def make(catalog: Catalog) -> Sequence[Step]:
            steps = ReportSteps(catalog, [catalog.tables[name] for name in source_tables], pipeline in self.shipped)
            return [steps.step(reports, catalog.tables.get(needed))]

        last = reports[-1]
        if last.reads_itself and not (last.lists_columns and last.spec.strategy):
            message = f"{last.name} reads itself, so its rows would depend on how often it was built."
            raise Mistake(last.place(), message)
        outlines = _report_outline([each.name for each in reports], dict(last.spec), last.place())
        sql, checks = [each.sql for each in reports if each.sql], [each.checks for each in reports]
        self._add(Part(pipeline, last.place("name"), outlines, make, sql, checks, needed, reports))

    def _add(self, part: Part) -> None:
        files = [f"{name.removeprefix('reports.')}.csv" for name in part.tables if name.startswith("reports.")]
        self._take([*part.tables, *files], part.place)
        self._enter(part)

    def _enter(self, part: Part) -> None:
        self.parts.append(part)
        self.by_table |= dict.fromkeys(part.tables, part)

    def _take(self, names: Sequence[str], place: Place) -> None:
        for name in (name for name in names if name in self._taken):
            raise Mistake(place, f"The name {name} is already taken, in {self._taken[name].file}.")
        self._taken |= dict.fromkeys(names, place)

    def _take_pipeline(self, pipeline: Pipeline, place: Place, file: Path) -> None:
        if pipeline.name in (MODELS.name, LOOKUPS.name):
            raise Mistake(place, f"The name {pipeline.name} is already taken.")
        self._take([pipeline.name], place)
        self.pipelines[pipeline.name] = pipeline
        self.shipped.update([pipeline.name] * file.is_relative_to(SHIPPED))

    @contextmanager
    def _or_else(self, stand_in: Callable[[], Part]) -> Iterator[None]:
        """A mistake in the block becomes that of a part with the outlines of what the block was to add."""
        try:
            yield
        except Exception as error:
            part = stand_in()
            part.mistake = as_mistake(error, part.place)
            part.outlines = [step for step in part.outlines if not any(t.name in self.by_table for t in step.tables)]
            self._taken = dict.fromkeys(part.tables, part.place) | self._taken
            self._enter(part)


def _macro_part(macro: Macro) -> Part:
    """So that one that nothing calls is bound too."""

    def make(catalog: Catalog) -> Sequence[Step]:
        catalog.create_macros([*macros_of(macro.bodies), macro])
        return []

    return Part(MODELS.name, macro.place, (), make, macro.bodies)


def _source_at_a_glance(file: Path, taken: set[str]) -> Part:
    """Its name and its steps, as far as even a file with a mistake tells them."""
    name, table, place, reports = file.parent.name, None, Place(file, 1), list[Step]()
    with suppress(Mistake, AttributeError, TypeError):
        said = (attributes := Document.read(file).at("attributes")).value()
        name, table = str(said.get("name") or name), said.get("table")
        for index in range(len(said.get("reports", ()))):
            reports += _entry_at_a_glance(name, attributes.at("reports", index), file.parent).outlines
    own = _source_outline(table_names(SourceSpec.model_construct(name=name, table=table, columns=[])), place)
    if name in taken or not (own and name.isidentifier() and name.isascii()):
        return Part(file.parent.name if name in taken else name, place)
    return Part(name, place, [*own, *{step.main.name: step for step in reports}.values()])


def _entry_at_a_glance(pipeline: str, entry: Document, folder: Path) -> Part:
    outlines = []
    with suppress(Mistake, AttributeError, TypeError):
        file = Path(str(entry.value().get("sql")))
        said = (said_in(folder / file) if file.suffix == ".sql" else {}) | entry.value()
        if not said.get("helper"):
            outlines = _report_outline([table_name(said.get("name") or file.stem)], said, entry.place)
    return Part(pipeline, entry.place, outlines)


def _source_outline(names: Sequence[str], place: Place) -> list[Step]:
    return [*outline(names[:1], place, daily=True), *outline(names[1:], place, daily=True)]


def _report_outline(names: Sequence[str], said: dict[str, Any], place: Place) -> list[Step]:
    is_private = said.get("publish") is False
    return outline(names, place, daily=bool(said.get("day")), helpers=len(names) - 1, intermediate=is_private)


def _outline_of(step: Step) -> Step:
    tables = (Table(t.name, "", (), companion=t.companion, intermediate=t.intermediate) for t in step.tables)
    return Step(dict.fromkeys(tables), daily=step.daily)
