"""The one way in which a declared table is written, inside a transaction: replace the rows, audit them, record them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cache

from cityflow_assets.core.batch import MOST_DAYS_BACK, WHOLE, Batch, Slot
from cityflow_assets.core.days import describe_days, month_of, next_month
from cityflow_assets.core.errors import BadData, CityFlowError, Transient
from cityflow_assets.core.ledger import Entry, Inputs, Ledger, as_json
from cityflow_assets.core.log import log
from cityflow_assets.core.query import Connection
from cityflow_assets.core.source import TO_FETCH, Request
from cityflow_assets.core.steps import Build, Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.audit import Audit, Finding, Measures, measure
from cityflow_assets.engine.keeping import keep_rows
from cityflow_assets.engine.plan import Plan, State, StepPlan
from cityflow_assets.engine.recording import record_checks, record_load
from cityflow_assets.engine.runs import Options
from cityflow_assets.store.base import Store
from cityflow_assets.store.connections import blaming
from cityflow_assets.store.strategies import incoming_rows


@dataclass
class Outcome:
    """How one load went. If it is neither stored nor has an error, it had nothing to be built from."""

    step: Step
    days: Sequence[date]
    """Empty for an unpartitioned step."""
    stored: Sequence[date | None] = ()
    """The days that now hold what was asked for, and any that changed with them. None is an unpartitioned table."""
    ledger: Ledger = field(default_factory=Ledger)
    """The loads of the stored days."""
    findings: Sequence[Finding] = ()
    error: CityFlowError | None = None
    lacks_input: bool = False
    """It was not tried, since a step that it reads stored nothing."""
    is_stopped: bool = False
    """It was not tried, since a step that it reads has failed."""

    def has_any(self, days: Sequence[date]) -> bool:
        """An unpartitioned step's outcome stands for all."""
        return not (self.days and days) or (self.days[0] <= days[-1] and days[0] <= self.days[-1])

    def weigh_inputs(self, done: Sequence["Outcome"]) -> bool:
        """Whether the steps that it reads have come far enough in this run. Notes why not."""
        step, are_stored = self.step, dict[Step, bool]()
        for each in (each for each in done if self._reads_days_of(each) and step.reads(each.step)):
            # A view stores nothing, so it only needs its tables to have rows.
            self.is_stopped |= bool(each.error or each.is_stopped) and (step.daily or not step.main.view)
            # A model with no days in this month is no obstacle to one that has other feeds too.
            is_idle = each.step.origin and each.step.daily and not (each.error or each.lacks_input)
            are_stored[each.step] = are_stored.get(each.step) or bool(each.stored or is_idle)
        self.lacks_input = self.is_stopped or not all(are_stored.values())
        return not self.lacks_input

    def _reads_days_of(self, other: "Outcome") -> bool:
        if not self.days or not self.step.whole.isdisjoint(other.step.tables):
            return True
        return other.has_any([self.days[0] - timedelta(min(self.step.lookback, MOST_DAYS_BACK)), self.days[-1]])


@dataclass
class Load:
    """One step's share of a transaction, which is mostly a month."""

    store: Store
    pipeline: Pipeline
    whole_plan: Plan
    options: Options
    run_id: str
    outcome: Outcome
    db: Connection | None = None
    """The transaction, once there is one."""
    is_downloading: bool = False
    _due: Mapping[Slot, Inputs] = field(default_factory=dict)

    @property
    def step(self) -> Step:
        return self.outcome.step

    @property
    def plan(self) -> StepPlan:
        return self.whole_plan.steps[self.step]

    def must_download(self) -> bool:
        contents = self.step.source.contents(self._request(None)).values() if self.step.source else ()
        return any(each.startswith(TO_FETCH) for each in contents)

    def provide(self) -> bool:
        """Has the source download what it lacks. Returns whether there is anything to load."""
        assert self.step.source
        request, self.is_downloading = self._request(None), True
        has_deliveries = self.step.source.provide(request)
        self.is_downloading = False
        return self.options.allow_empty or has_deliveries

    def write(self) -> None:
        """What is due is decided again here, so that it is true of the rows that are then read."""
        db, step, outcome = self.db, self.step, self.outcome
        assert db
        request = self._request(db, self._with_tied_days(db))
        outcome.ledger, self._due = request.ledger, self._due_slots(request)
        if self._due:
            self._write_slots(self._build(db, request, list(self._due)))
        blocked = self.plan.days(State.BLOCKED)
        stored = (day for day in request.days if outcome.ledger.has_day(step.main, day)) if step.daily else [None]
        outcome.stored = [day for day in stored if day not in blocked and (day or outcome.ledger.has(step.main))]

    def audit(self, db: Connection) -> list[Finding]:
        """A day whose last load failed, or whose inputs have changed since, keeps the verdicts that it has."""
        step, request = self.step, self._request(db)
        ledger, pruned = request.ledger, {day for table in step.direct_deps for day in request.ledger.pruned(table)}
        inputs = {slot: each for slot, each in step.inputs(request).items() if slot.day not in pruned}
        outdated = {
            slot.day
            for slot, each in inputs.items()
            if not _has_same_rows(ledger.entry(step.main, slot), each) or ledger.refused(step.tables, slot)
        }
        slots = {slot: each for slot, each in inputs.items() if slot.day not in outdated}
        if not slots or self.plan.is_edited:
            return []
        build = self._build(db, request, list(slots))
        findings = list(_findings(build, {table: measure(build, table) for table in step.tables}))
        record_checks(db, self.run_id, step, slots, findings)
        return findings

    def record_refusal(self, db: Connection, check: str) -> None:
        outcome = self.outcome
        slots = self._due or dict.fromkeys(map(Slot, outcome.days or (None,)))
        error = None if any(each.blocks for each in outcome.findings) else outcome.error
        record_checks(db, self.run_id, self.step, slots, outcome.findings, error, check)

    def _request(self, db: Connection | None, days: Sequence[date] | None = None) -> Request:
        step, settings, days = self.step, self.store.settings, self.outcome.days if days is None else days
        if step.daily and not self.options.download:  # A lookup may be downloaded even when days may not.
            settings = settings.model_copy(update={"offline": True})
        tables, span = (*step.deps, *step.tables), () if self.plan.is_edited else _ledger_span(step, days)
        ledger = Ledger.read(db, tables, *span) if db else self.store.ledger(tables, *span)
        return Request(self.store, settings, ledger, days, self.pipeline.chosen_parts(settings), db)

    def _with_tied_days(self, db: Connection) -> Sequence[date]:
        """Adds the days that must change together with these, or a moved row would be there twice or not at all."""
        step, wanted = self.step, set(self.outcome.days)
        ties = [set(tie) for tie in self.pipeline.tied_days(self.store.settings)] if wanted else []
        if not any(tie & wanted and tie - wanted for tie in ties):
            return self.outcome.days
        request = self._request(db, ())

        @cache
        def has_new_rows(day: date) -> bool:
            inputs = self._unsealed(step.inputs(replace(request, days=[day])))
            return not all(_has_same_rows(request.ledger.entry(step.main, slot), each) for slot, each in inputs.items())

        while reached := [tie for tie in ties if tie & wanted]:
            ties = [tie for tie in ties if not tie & wanted]
            for changing in (set(filter(has_new_rows, tie)) for tie in reached):
                # Where nothing is stored yet, no row can move.
                if changing & wanted and any(request.ledger.entries(step.main, day) for day in changing):
                    wanted |= changing
        return sorted(wanted)

    def _unsealed(self, inputs: Mapping[Slot, Inputs]) -> dict[Slot, Inputs]:
        """A source's slot is sealed only as long as it has no file, and is then not among its inputs."""
        withheld = () if self.step.source else (State.SEALED, State.BLOCKED)
        standings = self.plan.standings
        return {
            slot: each
            for slot, each in inputs.items()
            if slot not in standings or standings[slot].state not in withheld
        }

    def _due_slots(self, request: Request) -> dict[Slot, Inputs]:
        step, ledger = self.step, request.ledger
        inputs = step.inputs(request)
        accounted = {slot.day for slot in (*inputs, *self.plan.gone)} | self.plan.days(State.BLOCKED)
        if without := [
            day for day in request.days if day not in accounted and not (step.origin or self.plan.is_edited)
        ]:
            if never_loaded := [
                day for day in without if not ledger.entries(step.main, day, request.chosen_parts or None)
            ]:
                needed = step.day_feeds[0].name if step.deps else "its source"
                raise CityFlowError(f"{step.main.name} needs {needed} for {describe_days(never_loaded)} first.")
            log.warning("%s keeps its rows for %s: their source is gone.", step.main.name, describe_days(without))
        inputs = self._unsealed(inputs)
        if ledger.last_prune > self.whole_plan.ledger.last_prune:
            raise Transient("Rows were pruned after this run was planned; run again.")
        if not self.options.only_stale:
            return inputs
        stale = [
            slot
            for slot, each in inputs.items()
            if not step.is_stored(ledger, slot, each) or ledger.refused(step.tables, slot)
        ]
        days, parts = {slot.day for slot in stale}, {slot.part for slot in stale}
        return {slot: each for slot, each in inputs.items() if slot.day in days and slot.part in parts}

    def _build(self, db: Connection, request: Request, slots: Sequence[Slot]) -> Build:
        days = tuple(sorted({slot.day for slot in slots if slot.day}))
        batch = Batch(days, tuple(sorted({slot.part for slot in slots})) or (WHOLE,), self.step.main.part)
        source, own = self.step.source, replace(request, days=days, chosen_parts=batch.parts)
        options = request.chosen_parts, self.options.allow_empty, source.origins(own) if source else {}
        return Build(self.step, request.settings, request.ledger, batch, db, *options)

    def _write_slots(self, build: Build) -> None:
        step, db, due, outcome = self.step, build.db, self._due, self.outcome
        log.info("Building %s%s", step.title, f" for {describe_days(build.batch.days)}" * step.daily)
        if self.plan.is_edited or (step.main.view and not step.daily):
            with _blaming_the_data(build, step.main):
                self.store.reshape(db, step.tables)
        self.store.stage(db, step, build.batch)
        measured = {table: self._replace_rows(build, table) for table in step.tables}
        outcome.findings = list(_findings(build, measured))
        if blocking := [finding for finding in outcome.findings if finding.blocks]:
            raise BadData(_refusal(build, blocking, "An edit" if self.plan.is_edited else "A month"))
        outcome.ledger = record_load(self.store, build, due, measured, self.pipeline.name, self.run_id)
        record_checks(db, self.run_id, step, due, outcome.findings)

    def _replace_rows(self, build: Build, table: Table) -> dict[Slot, Measures]:
        select, expected = self.step.selects[table], None
        with _blaming_the_data(build, table):
            if select is None:
                # The audit may not need every column, and one that cannot be worked out would fail only when read.
                if self.step.is_editable:
                    build.batch.rows(table).run(build.db, inside="select max(hash(columns(*))) from ({})").fetchall()
            elif table.keeps_rows:
                keep_rows(self.store, build, table, incoming_rows(build, table, select), self._due)
            else:
                expected = self.store.write_rows(build, table, incoming_rows(build, table, select))
            measured = measure(build, table)
        inside = sum(each["row_count"] for each in measured.values())
        if expected is not None and expected != inside:
            raise BadData(
                f"{expected - inside} rows for {table.name} lie outside what is being written "
                f"({describe_days(build.batch.days)}), so none was stored."
            )
        return measured


def _has_same_rows(stored: Entry | None, inputs: Inputs) -> bool:
    """Whether a slot was built from the rows that it would now be built from."""
    return stored is not None and (stored.inputs.source, stored.inputs.upstream) == (inputs.source, inputs.upstream)


def _ledger_span(step: Step, days: Sequence[date]) -> tuple[date, ...]:
    """The whole months that the days lie in, unless the step needs all."""
    if not days or step.reads_other_days or (step.source and step.source.needs_whole_ledger):
        return ()
    return month_of(min(days)), next_month(max(days))


def _blaming_the_data(build: Build, table: Table) -> AbstractContextManager[None]:
    files = ", ".join(sorted({each.file for each in build.origins.values() if each.file}))
    return blaming(f"{table.name} cannot be built" + f" from {files}" * bool(files))


def _findings(build: Build, measured: Mapping[Table, Mapping[Slot, Measures]]) -> Iterator[Finding]:
    for table in build.step.tables:
        with _blaming_the_data(build, table):
            yield from Audit(build, table, measured).findings()


def _refusal(build: Build, blocking: Sequence[Finding], unit: str) -> str:
    bystanders = set(build.batch.days).difference(*(finding.failed for finding in blocking))
    held_back = f" {unit} is stored whole or not at all, so {describe_days(bystanders)} stayed as before."
    lines = [line for each in blocking for line in (each.describe(), *(f"  {as_json(row)}" for row in each.sample))]
    return "\n".join([lines[0] + held_back * bool(bystanders), *lines[1:]])
