"""Says why days are stale: which file, setting or SQL differs from what the ledger has."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from cityflow_assets.days import by_month
from cityflow_assets.file_sources.filing import Stamp
from cityflow_assets.file_sources.source import NO_ROWS, LandedRows
from cityflow_assets.graph.graph import Graph
from cityflow_assets.model.batch import WHOLE, Batch, Slot
from cityflow_assets.warehouse.ledger import Inputs, Ledger, as_json
from cityflow_assets.warehouse.planner import Planner, Run
from cityflow_assets.warehouse.source import TO_FETCH
from cityflow_assets.warehouse.steps import Build, Pipeline, Request, Step
from cityflow_assets.warehouse.store import Store


@dataclass
class Causes:
    store: Store
    graph: Graph
    days: dict[tuple[Step, str], set[date]] = field(default_factory=dict)
    """By step and cause. An unpartitioned step has none."""
    _stale: dict[Step, set[date | None]] = field(default_factory=dict)
    _reread: set[str] = field(default_factory=set)

    def note(self, pipeline: Pipeline, run: Run, *, everything: bool) -> None:
        """Call this before a run starts."""
        planner = Planner(pipeline, self.store, steps=run.steps)
        parts = pipeline.chosen_parts(self.store.settings)
        for step, due in planner.stale(run.days, everything=everything).items():
            self._stale.setdefault(step, set()).update(due)
            self._reread = self._reread_files(step, planner.ledger)
            for month in by_month(filter(None, due)) if step.daily else [[]]:
                request = Request(step, self.store, self.store.settings, planner.ledger, month, parts)
                own: dict[date | None, list[str]] = {day: [] for day in month} or {None: []}
                for slot, inputs in step.inputs(request).items():
                    own[slot.day] += self._own_causes(pipeline, request, slot, inputs)
                for day, causes in own.items():
                    for cause in causes or [self._other_cause(step, planner.ledger, day, everything=everything)]:
                        self.days.setdefault((step, cause), set()).update([day] if day else [])

    def _own_causes(self, pipeline: Pipeline, request: Request, slot: Slot, inputs: Inputs) -> Iterator[str]:
        step, ledger = request.step, request.ledger
        stored = entry.inputs if (entry := ledger.entry(step.main, slot)) else None
        if step.source and (not stored or stored.source != inputs.source):
            yield self._source_cause(pipeline, request, slot, stored.source if stored else None, inputs.source)
        elif stored and stored.source != inputs.source:
            yield f"its file is now {step.origin}"
        if stored and stored.settings != inputs.settings:
            yield from _setting_causes(step, json.loads(stored.settings or "{}"), json.loads(inputs.settings))
        # A model that was built by day may now be built whole, or the other way round.
        earlier = stored or next(
            (each.inputs for each in ledger.entries(step.main, slot.day).values() if not step.source), None
        )
        if earlier and earlier.code != inputs.code:
            yield self._code_cause(pipeline, step)
        if entry and entry.pruned_at:
            yield "these days are pruned, and are loaded again"
        if ledger.refused(step.tables, slot):
            yield "its last load failed"

    def _other_cause(self, step: Step, ledger: Ledger, day: date | None, *, everything: bool) -> str:
        if not ledger.entries(step.main):
            return f"{step.origin} is new" if step.origin else "it has never been built"
        is_local = step.daily and not step.reads_other_days
        changing = (
            other for other, days in self._stale.items() if step.reads(other) and (not is_local or {day, None} & days)
        )
        if names := [other.main.name for other in changing]:
            return f"it depends on {', '.join(names)}"
        if day and not ledger.has_day(step.main, day):
            return "these days have never been built"
        return "a rebuild was asked for" if everything else "an input has been rebuilt since"

    def _source_cause(self, pipeline: Pipeline, request: Request, slot: Slot, old: str | None, new: str) -> str:
        if new.startswith(TO_FETCH):
            return f"its {f'{slot.part} ' * bool(slot.part)}data has to be downloaded"
        if not (files := ", ".join(self._files(request, slot))):
            return "no file has rows for these days" if new == NO_ROWS else "its source has changed"
        if slot.part in self._reread:
            section = self.store.settings.section_of(pipeline.name)
            given = ", ".join(sorted(getattr(section, "model_fields_set", set()) - {"rules"})) or "nothing"
            return f"its defs.yaml or the settings for reading its files have changed ([{pipeline.name}] sets {given})"
        if old is None or old == NO_ROWS:
            return f"{files} brings new rows"
        if isinstance(request.step.source, LandedRows):
            arrivals = [
                {each.landed_at for each in Stamp.parse(text)} if text != NO_ROWS else set() for text in (old, new)
            ]
            return f"{files} has changed" if arrivals[1] - arrivals[0] else f"rows of {files} are replaced or set aside"
        return f"{files} is read in another way" if old.split()[:1] == new.split()[:1] else f"{files} has changed"

    def _reread_files(self, step: Step, ledger: Ledger) -> set[str]:
        """Those that were read with other settings, columns or code. Their rows may now fall on other days."""
        if not isinstance(step.source, LandedRows):
            return set()
        version = step.source.version(self.store.settings)
        stored = ((slot.part, entry) for slot, entry in ledger.entries(step.main).items() if entry.row_count)
        return {name for name, entry in stored if not entry.inputs.source.endswith(f" {version}")}

    def _files(self, request: Request, slot: Slot) -> Collection[str]:
        step = request.step
        assert step.source
        batch = Batch((slot.day,) if slot.day else (), (slot.part or WHOLE,), step.main.part)
        with self.store.read() as db:
            return step.source.files(Build(step, request.settings, request.ledger, batch, db, request.chosen_parts))

    def _code_cause(self, pipeline: Pipeline, step: Step) -> str:
        reports = (self.graph.reports[table] for table in step.tables if table in self.graph.reports)
        files = list(dict.fromkeys(self._short(each.place().file) for each in reports))
        if files:
            cause = f"its SQL or columns have changed ({', '.join(files)})"
        elif pipeline.rejected in step.tables:
            cause = f"the rules or columns of {pipeline.name} have changed"
        else:
            cause = "its declaration or code has changed"
        return f"it reads the clock, or {cause}" if step.reads_clock else cause

    def _short(self, file: Path) -> str:
        home = self.store.settings.home
        return (file.relative_to(home) if file.is_relative_to(home) else file).as_posix()


def _setting_causes(step: Step, old: dict[str, object], new: dict[str, object]) -> Sequence[str]:
    names = {name.rpartition(".")[2]: name for name in step.settings}
    texts = {names.get(name, name): (as_json(old.get(name)), as_json(new.get(name))) for name in old | new}
    return [f"the setting {name} was {was} and is {now}" for name, (was, now) in texts.items() if was != now]
