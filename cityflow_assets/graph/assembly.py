"""Binds the parts, inputs first, into the graph. One with a mistake stays in it and fails, with all that reads it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cityflow_assets.core.documents import suggestion
from cityflow_assets.core.errors import Mistake, NoSuchTable
from cityflow_assets.core.sql_tree import macros_of
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.graph.catalog import Catalog, full_name
from cityflow_assets.graph.files import LOOKUPS, MODELS, Files
from cityflow_assets.graph.graph import Graph
from cityflow_assets.graph.parts import Part, as_mistake, in_order, outline
from cityflow_assets.graph.reports import Report


@dataclass
class Assembly:
    files: Files
    python_tables: Callable[[], Mapping[str, Table]]
    """Those that Python assets have written. It is called only if SQL reads a table that no file declares."""
    _catalog: Catalog = field(default_factory=Catalog)
    _failing: dict[str, Step] = field(default_factory=dict)
    """By the name of each of their tables."""

    def graph(self) -> Graph:
        files, owners, reports = self.files, dict[Step, str](), dict[Table, Report]()
        loose = defaultdict[str, list[Mistake]](list)
        for part in in_order(files.parts, files.by_table):
            try:
                steps = self._make(part)
                reports.update(zip(steps[0].tables, part.reports, strict=True) if part.reports else ())
            except Exception as error:
                steps = self._failing_steps(part, mistake := as_mistake(error, part.place))
                loose[part.pipeline] += [] if steps else [mistake]
            owners |= dict.fromkeys(steps, part.pipeline)
        pipelines = {}
        for name in sorted(dict.fromkeys([*files.pipelines, *owners.values()]), key=(LOOKUPS.name, MODELS.name).count):
            if own := tuple(step for step, owner in owners.items() if owner == name):
                declared = files.pipelines.get(name) or Pipeline(name, "", ())
                pipelines[name] = (
                    Pipeline(name, declared.description, own)
                    if all(step.mistake for step in own)
                    else replace(declared, steps=own, exports=files.exports[name])
                )
        return Graph(pipelines, {step: pipelines[name] for step, name in owners.items()}, reports, loose)

    def _make(self, part: Part) -> Sequence[Step]:
        for mistake in filter(None, (part.mistake, *(each.mistake for each in macros_of(part.all_sql)))):
            raise mistake
        known, declared = self._catalog.tables, self.files.by_table
        for name in part.reads():
            if name not in known and name not in declared and name in self.python_tables():
                self._catalog.add_python_table(self.python_tables()[name])
        for name in (name for name in part.reads() if name not in known):
            raise (name in self._failing and self._failing[name].mistake) or self._no_such_table(part, name)
        steps = part.make(self._catalog)
        for step in steps if part.pipeline not in self.files.shipped else ():
            self._catalog.bind_declared(step, part.place)
        for step in steps:
            self._catalog.add(step)
        return steps

    def _failing_steps(self, part: Part, mistake: Mistake) -> Sequence[Step]:
        deps = []
        for name in part.reads():
            if name in self._failing or name in self._catalog.tables:
                deps.append(self._catalog.tables.get(name) or self._failing[name].main)
            elif name not in self.files.by_table:  # It may be that of a Python asset which has yet to run.
                key = tuple(name.removeprefix("public.").split("."))
                deps += (each.main for each in outline([name], None, daily=False, python_asset=key))
        steps = [replace(each, deps=tuple(deps), version=str(mistake), mistake=mistake) for each in part.outlines]
        self._failing |= {table.name: step for step in steps for table in step.tables}
        return steps

    def _no_such_table(self, part: Part, name: str) -> Mistake:
        texts = [*part.all_sql, *(body for macro in macros_of(part.all_sql) for body in macro.bodies)]
        uses = ((sql, each) for sql in texts for each in sql.references if full_name(each.name) == name)
        places = ((sql.place_of(each.node["query_location"]), each.name) for sql, each in uses)
        place, written = next(places, (part.place, name))
        others = [full for full in self.files.by_table if full not in part.tables]
        similar = [full for full in others if full.endswith(f".{written}")]
        hint = f" Name its schema too, as in {similar[-1]}." if similar else suggestion(written, others)
        hint = hint or " If a Python asset writes it, materialize that first." * ("." in written)
        return NoSuchTable(place, f"There is no table {written}.{hint}", name)
