"""Makes the plan, by comparing each slot's stored fingerprint with the one that a build would give it now."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import cache

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.checks import HasRows, UsualRows
from cityflow_assets.core.days import FIRST_DAY, by_month, day_range, describe_days, today
from cityflow_assets.core.errors import in_words
from cityflow_assets.core.ledger import FailedCheck, Inputs, Ledger, as_json
from cityflow_assets.core.source import TO_FETCH, Readable, Request, Survey
from cityflow_assets.core.steps import Pipeline, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.engine.audit import unusual_days
from cityflow_assets.engine.causes import why_stale
from cityflow_assets.engine.edits import CONSENT, objection_to_edit
from cityflow_assets.engine.plan import Marks, Plan, Scope, Standing, State, StepPlan
from cityflow_assets.graph.graph import Graph

ALL = Slot(None)


def make_plan(graph: Graph, store: Readable, scope: Scope, ledger: Ledger | None = None) -> Plan:
    steps = graph.upstream([*scope.steps, *scope.watched])
    ledger = ledger or store.ledger(table for step in steps for table in (*step.deps, *step.tables))
    return _Planner(graph, store, scope, ledger).plan(steps)


def whole_plan(graph: Graph, store: Readable) -> Plan:
    """How everything stands. Of a pipeline that is not in use, only what another reads is wanted."""
    ledger = store.ledger(graph.tables.values())
    used = {each for each in graph.pipelines.values() if is_in_use(each, store, ledger)}
    needed = graph.needed_for((step for each in used for step in each.steps), used.__contains__)
    scope = Scope({*needed, *(step for step in graph.steps if step.daily)}, watched=graph.steps)
    return make_plan(graph, store, scope, ledger)


def is_in_use(pipeline: Pipeline, store: Readable, ledger: Ledger) -> bool:
    """A source is not in use until it has a file or stored days."""
    if not pipeline.source or ledger.entries(pipeline.intake.main):
        return True
    days, unsettled = _survey(pipeline, store, ledger, None)
    return bool(days or unsettled.errors)


def source_days(
    pipeline: Pipeline, store: Readable, ledger: Ledger, first: date | None = None, last: date | None = None
) -> list[date]:
    """The days that `--from` and `--to` ask for. An open end goes as far as the data does."""
    assert pipeline.deliveries
    if first and last:
        return day_range(first, last)
    parts = pipeline.chosen_parts(store.settings)
    known = set(pipeline.deliveries.survey(Request(store, store.settings, ledger, (), parts)).days)
    # Downstream tables too, since they may still hold a day that raw has given up.
    known = known.union(*(ledger.days(step.main, parts or None) for step in pipeline.steps if step.main.day))
    within = sorted(day for day in known if (first or FIRST_DAY) <= day <= (last or today()))
    return within or [day for day in (first, last) if day]


def _survey(
    pipeline: Pipeline, store: Readable, ledger: Ledger, asked: Collection[date] | None
) -> tuple[list[date], Survey]:
    try:
        assert pipeline.deliveries
        days = source_days(pipeline, store, ledger) if asked is None else sorted(asked)
        request = Request(
            store, store.settings, ledger, () if asked is None else days, pipeline.chosen_parts(store.settings)
        )
        return days, pipeline.deliveries.survey(request)
    except Exception as error:  # Whatever a file does to its reader, the other pipelines are still planned.
        return sorted(asked or ()), Survey(errors=[in_words(error)])


class _Planner:
    def __init__(self, graph: Graph, store: Readable, scope: Scope, stored: Ledger) -> None:
        self.graph, self.store, self.scope, self.stored = graph, store, scope, stored
        self.wanted = stored.copy()
        """As it will be once all that is due has been built."""
        self.plans: dict[str, StepPlan] = {}
        """By the name of each table."""
        self._survey = cache(lambda pipeline: _survey(pipeline, store, stored, scope.days.get(pipeline)))
        self._own_days = cache(lambda pipeline: set(_survey(pipeline, store, stored, None)[0]))
        self._is_in_use = cache(lambda pipeline: is_in_use(pipeline, store, stored))

    def plan(self, steps: Sequence[Step]) -> Plan:
        for step in steps:
            self.plans |= dict.fromkeys((table.name for table in step.tables), self._plan_step(step))
        pipelines = {self.graph.steps[step] for step in self.scope.steps if step.daily}
        receiving = (each for each in self.graph.pipelines.values() if each.takes_files_for(self.scope.steps))
        return Plan(
            self.stored,
            self.wanted,
            {step: self.plans[step.main.name] for step in steps},
            {each: self._survey(each)[0] for each in pipelines if each.source},
            {each: self._survey(each)[1] for each in receiving},
        )

    def _plan_step(self, step: Step) -> StepPlan:
        if step.mistake:
            state = State.FAILED if all(each.columns for each in step.deps) else State.BLOCKED
            standings, cause = {ALL: Standing(state, str(step.mistake))}, f"{step.main.name} has a mistake"
            return StepPlan(standings, (), {ALL: cause}, {}, (), is_edited=False)
        stopped = _inherited(step, {table: self._plan_of(table).stopped for table in step.deps})
        gone = _inherited(step, {table: self._plan_of(table).gone for table in step.direct_deps})
        is_edited, objection = self._edit(step, gone)
        asked = self._asked_days(step, is_edited)
        attempts = self.stored.failed_attempts(step.tables)
        refused = {each.day for attempt in attempts for each in attempt if each.is_refusal}
        inputs, errors = self._inputs(step, asked | refused)
        holding = (each for each in attempts if _still_holds(step, each, inputs, errors))
        failures = [each for attempt in holding if not self._may_be_mended(step, attempt) for each in attempt]
        failed = _refused_slots(failures, inputs) | {slot: in_words(error) for slot, error in errors.items()}
        standings = {
            slot: standing
            for slot in (*inputs, *errors)
            if (slot.day in asked or slot in failed)
            and (standing := self._standing(step, slot, inputs.get(slot), failed, stopped, gone))
        }
        if is_edited and step in self.scope.steps and not (inputs or stopped) and self.stored.has(step.main):
            objection = objection or "what it now reads has no days. `cityflow drop` removes its old rows"
        blocked = (each.cause for each in standings.values() if each.state is State.BLOCKED)
        if is_edited and (objection := objection or next(blocked, "")):
            unsealed = [slot for slot, each in standings.items() if each.state is not State.SEALED]
            standings |= dict.fromkeys(unsealed or [ALL], Standing(State.BLOCKED, objection))
        due = [slot for slot in (*inputs, *errors) if slot.day in asked and self._is_due(step, slot, standings)]
        self.wanted.expect(step.assets, {slot: inputs[slot] for slot in due if slot in inputs})
        own_stops = self._own_stops(step, standings.keys() - due, standings, asked)
        if is_edited and not due and (own_stops or not step.reads_clock) and self.stored.has(step.main):
            # Its readers are bound to the new columns, on sealed days too.
            own_stops[ALL] = next(iter(own_stops.values()), f"the edit of {step.main.name} has not been built")
        return StepPlan(
            standings | self._left_over(step, asked, inputs, errors, stopped, standings),
            {slot.day for slot in due},
            own_stops | stopped,
            self._gone(step, gone),
            self._with_unusual_days(step, [each for each in failures if not each.passed]),
            is_edited,
            list(errors.values()),
        )

    def _with_unusual_days(self, step: Step, failures: Sequence[FailedCheck]) -> list[FailedCheck]:
        """Earlier releases recorded that check's verdicts with each load."""
        return [each for each in failures if each.check_name != UsualRows.name] + [
            FailedCheck(found.table.name, found.check.name, day, own.figures.get("part"), False, as_json(own.figures))
            for found in unusual_days(step, self.stored)
            for day, own in found.verdicts.items()
        ]

    def _may_be_mended(self, step: Step, attempt: Sequence[FailedCheck]) -> bool:
        """A key that holds across days can be refused for another day's rows, which may have changed since."""
        if not (any(each.is_refusal for each in attempt) and any(map(step.has_key_across_days, step.tables))):
            return False
        return any(each.loaded_at > attempt[0].checked_at for each in self.stored.entries(step.main).values())

    def _plan_of(self, table: Table) -> StepPlan:
        """Of a Python asset's table, only the ledger knows."""
        if table.name in self.plans:
            return self.plans[table.name]
        failures = (each for attempt in self.stored.failed_attempts([table]) for each in attempt)
        failed = {
            Slot(each.day): f"{table.name} has failed"
            for each in failures
            if each.is_refusal and not each.passed
            # A day that was asked for in vain is nobody's input.
            if each.check_name != HasRows.name or self.stored.entries(table, each.day)
        }
        return StepPlan({}, (), failed, {}, (), is_edited=False)

    def _asked_days(self, step: Step, is_edited: bool) -> set[date | None]:
        pipeline = self.graph.steps[step]
        if step not in self.scope.steps:
            return set()
        if not step.daily:
            return {None}
        if not is_edited and (pipeline.source or not step.deps):
            return set(self._survey(pipeline)[0] if pipeline.source else self.scope.days.get(pipeline, ()))
        had = self._days_had(step)
        return set(had if is_edited else had.intersection(self.scope.days.get(pipeline, had)))

    def _days_had(self, step: Step) -> set[date]:
        return set().union(*map(self.wanted.stored_days, (*step.day_feeds, step.main)))

    def _edit(self, step: Step, gone: Marks) -> tuple[bool, str]:
        """Whether new SQL has yet to take the place of the stored table's, and why it may not."""
        if not step.is_opaque and (taken := next(filter(self.stored.is_of_python_asset, step.tables), None)):
            return True, f"a Python asset has written {taken.name}. Choose another name, or `cityflow drop` that table"
        if not step.is_editable:
            return False, ""
        entries, sealed = self.stored.entries(step.main), {slot.day for slot in gone if slot.day}
        old = [slot for slot, each in entries.items() if each.inputs.code != step.code or step.daily != bool(slot.day)]
        if len(old) < len(entries) and all(slot.day in sealed for slot in old):
            return False, ""
        # A view has its SQL only once it has been built.
        if not (step.main.view or any(each.run_id for each in entries.values())):
            return False, ""
        if not (sealed and entries):
            return True, ""
        is_all_sealed = self._days_had(step) <= sealed
        objection = objection_to_edit(self.store, self.stored, step, sealed, is_all_sealed=is_all_sealed)
        return bool(objection) or not is_all_sealed, objection

    def _inputs(self, step: Step, days: Collection[date | None]) -> tuple[dict[Slot, Inputs], dict[Slot, Exception]]:
        """A source goes by what is stored, and any other step by what its inputs are about to be."""
        ledger, settings = self.stored if step.source else self.wanted, self.store.settings
        parts = self.graph.steps[step].chosen_parts(settings)
        inputs, errors = dict[Slot, Inputs](), dict[Slot, Exception]()
        for month in by_month(filter(None, days)) if step.daily else [[]] * bool(days):
            try:
                inputs |= step.inputs(Request(self.store, settings, ledger, month, parts))
            except Exception as error:  # As in `_survey`.
                errors |= dict.fromkeys(map(Slot, month or (None,)), error)
        return inputs, errors

    def _standing(
        self, step: Step, slot: Slot, inputs: Inputs | None, failed: Marks, stopped: Marks, gone: Marks
    ) -> Standing | None:
        entry = self.stored.entry(step.main, slot)
        is_current = inputs is not None and step.is_stored(self.stored, slot, inputs)
        # Whatever its own file is called.
        has_same_figures = bool(entry and inputs and entry.inputs[1:] == inputs[1:])
        if gone and _on_own_day(slot, gone):
            if has_same_figures:
                return Standing(State.SEALED)
            kept = "stays as it was built" if entry and entry.run_id else "has no rows"
            return Standing(State.SEALED, f"{kept} for {{days}}, which are pruned")
        if gone and step.main.name not in self.store.settings.allow_partial and (cause := _met(step, slot, gone)):
            if has_same_figures:
                return Standing(State.SEALED)
            return Standing(State.BLOCKED, f"{cause}. {CONSENT.format(step.main.name)}")
        # A view stores nothing, so it only needs its tables to have loaded.
        if stopped and (cause := _met(step, slot, stopped)) and not self._is_view_of_loaded_tables(step):
            return Standing(State.BLOCKED, cause)
        if slot in failed and not (is_current and not failed[slot]):
            return Standing(State.FAILED, failed[slot] or "the rest of its month failed")
        if is_current or not inputs:
            return None
        return Standing(State.STALE, why_stale(step, slot, self.stored, inputs, self.wanted))

    def _is_view_of_loaded_tables(self, step: Step) -> bool:
        lacking = (table for table in step.deps if not table.companion and not self.wanted.has(table))
        return not step.daily and bool(step.main.view) and not any(self._plan_of(each).stopped for each in lacking)

    def _is_due(self, step: Step, slot: Slot, standings: Mapping[Slot, Standing]) -> bool:
        scope, standing = self.scope, standings.get(slot)
        if slot.day in scope.given_up.get(step, ()):
            return False
        if standing:
            return standing.state is State.STALE or (standing.state is State.FAILED and scope.retries)
        return step in scope.forced and slot.day not in scope.done.get(step, ())

    def _own_stops(
        self, step: Step, unbuilt: Iterable[Slot], standings: Mapping[Slot, Standing], asked: Collection[date | None]
    ) -> dict[Slot, str]:
        pipeline, given_up = self.graph.steps[step], self.scope.given_up.get(step, ())
        stops = {slot: standings[slot].cause for slot in unbuilt if standings[slot].state is State.BLOCKED}
        failed = [
            slot
            for slot in unbuilt
            if slot.day in given_up
            # A day that was asked for in vain, and has no rows in any file, is nobody's input.
            or (standings[slot].state is State.FAILED and (slot.day in asked or self._has_day(pipeline, slot)))
        ]
        days = describe_days(slot.day for slot in failed if slot.day)
        stops |= dict.fromkeys(failed, f"{step.main.name} has failed" + f" for {days}" * bool(days))
        if not stops and self._has_never_loaded(step):
            stops[ALL] = f"{step.main.name} has never loaded"
        return stops

    def _has_day(self, pipeline: Pipeline, slot: Slot) -> bool:
        return not (slot.day and pipeline.source) or slot.day in self._own_days(pipeline)

    def _has_never_loaded(self, step: Step) -> bool:
        """The tables of a pipeline that has never been given a file are simply empty."""
        if self.wanted.has(step.main) or (step.daily and step.deps and not any(map(self.wanted.has, step.day_feeds))):
            return False
        return not self._is_all_pruned(step) and self._is_in_use(self.graph.steps[step])

    def _is_all_pruned(self, step: Step) -> bool:
        days = {slot.day for table in step.day_feeds for slot in self.wanted.entries(table)} if step.daily else set()
        return bool(days) and days <= {slot.day for table in step.day_feeds for slot in self._plan_of(table).gone}

    def _left_over(
        self,
        step: Step,
        asked: Collection[date | None],
        inputs: Collection[Slot],
        errors: Collection[Slot],
        stopped: Marks,
        standings: Collection[Slot],
    ) -> dict[Slot, Standing]:
        """What cannot be told slot by slot: rows whose file is gone, and tables that wait for an input."""
        if step.source:
            parts = self.graph.steps[step].chosen_parts(self.store.settings) or None
            stored = self.stored.entries(step.main, None, parts) if asked else {}
            kept = (slot for slot, each in stored.items() if each.row_count and slot.day in asked)
            return {slot: Standing(State.SEALED) for slot in kept if not (slot in inputs or Slot(slot.day) in errors)}
        if stopped and not standings and step in self.scope.steps:
            return {ALL: Standing(State.STALE, next(iter(stopped.values())))}
        return {}

    def _gone(self, step: Step, inherited: Marks) -> Marks:
        if not self.stored.has_pruned:
            return {}
        entries = self.wanted.entries(step.main)
        unbuilt = (slot for slot in inherited if slot.day and slot not in entries)
        slots = [*(slot for slot, entry in entries.items() if entry.pruned_at), *unbuilt]
        cause = f"{step.main.name} is pruned for {describe_days(slot.day for slot in slots if slot.day)}"
        return dict.fromkeys(slots, cause)


def _inherited(step: Step, marks: Mapping[Table, Marks]) -> dict[Slot, str]:
    """The marks of a step's inputs, on the step's own slots."""
    found: dict[Slot, str] = {}
    for table, own in marks.items():
        for slot, cause in own.items():
            is_by_day = step.daily and table not in step.whole
            found.setdefault((slot if step.shares_parts_with(table) else Slot(slot.day)) if is_by_day else ALL, cause)
    return found


def _on_own_day(slot: Slot, marks: Marks) -> bool:
    return bool(slot.day) and (slot in marks or Slot(slot.day) in marks)


def _met(step: Step, slot: Slot, marks: Marks) -> str:
    """The cause of a mark on anything that the slot reads."""
    if own := marks.get(slot) or marks.get(Slot(slot.day)) or marks.get(ALL):
        return own
    earlier = (cause for each, cause in marks.items() if _is_within(each, slot, step.lookback))
    return next(earlier, "") if step.lookback else ""


def _is_within(earlier: Slot, slot: Slot, days: float) -> bool:
    return bool(earlier.day and slot.day and 0 < (slot.day - earlier.day).days <= days)


def _still_holds(
    step: Step, attempt: Sequence[FailedCheck], inputs: Mapping[Slot, Inputs], errors: Collection[Slot]
) -> bool:
    """A refusal lapses when anything that it was tried with changes, such as when its file is taken back."""
    if not (refusals := [each for each in attempt if each.is_refusal and not each.passed]):
        return not any(each.is_refusal for each in attempt)
    if tried := {Slot(each.day, each.part or ""): each.tried for each in attempt if each.tried}:
        return all(slot in inputs and step.attempt_at(inputs[slot]) == own for slot, own in tried.items())
    # It failed before its fingerprint was known.
    landed = (slot for slot, each in inputs.items() if not each.source.startswith(TO_FETCH))
    at_hand = {(slot.day, part) for slot in (*landed, *errors) for part in (slot.part, None)}
    return not step.source or any((each.day, each.part) in at_hand for each in refusals)


def _refused_slots(failures: Iterable[FailedCheck], slots: Iterable[Slot]) -> dict[Slot, str]:
    """Each with the check that failed. That is empty if the slot was only refused along with others."""
    causes: dict[tuple[date | None, str | None], str] = defaultdict(str)
    for each in (each for each in failures if each.is_refusal):
        causes[each.day, each.part] = causes[each.day, each.part] or "its last load failed" * (not each.passed)
    keys = ((slot, (slot.day, part)) for slot in slots for part in (None, slot.part)) if causes else ()
    return {slot: causes[key] for slot, key in keys if key in causes}
