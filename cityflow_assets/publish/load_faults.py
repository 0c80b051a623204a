"""The failed checks and stale loads of a pipeline. A month is looked at again only when something in it has changed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date
from typing import Any

from cityflow_assets.days import by_month
from cityflow_assets.model.tables import Table
from cityflow_assets.publish.marks import UNDATED, Marks, first_day, last_day
from cityflow_assets.publish.memo import Memo
from cityflow_assets.publish.notices import Notice, merged
from cityflow_assets.warehouse.ledger import FailedCheck, Inputs, Ledger, digest
from cityflow_assets.warehouse.planner import Planner
from cityflow_assets.warehouse.steps import TO_FETCH, Pipeline, Request, Step
from cityflow_assets.warehouse.store import Store

STALE_CAUSES = Inputs(
    source="A delivery has changed these days since they were loaded.",
    settings="A setting has changed since {} was built.",
    code="The definition of {} has changed since it was built.",
    upstream="{} is older than what it is built from.",
)
NOT_BUILT = "{} has not been built yet."


@dataclass(frozen=True)
class LoadFaults:
    pipeline: Pipeline
    store: Store
    loads: Marks
    checks: Marks

    def notices(self, memo: Memo, deliveries: Mapping[str, str], circumstances: str) -> list[Notice]:
        """`deliveries` changes with those of a month, and `circumstances` with what else may make any day stale."""
        found = memo.by_month(self.pipeline.name, self._keys(deliveries, circumstances), self._look)
        notices, examples = [], dict[str, str]()
        for kind, cause, example, part, days in (each for month in found.values() for each in month or ()):
            cause = cause.replace("{}", examples.setdefault(cause, example), bool(example))
            notices.append(Notice(kind, cause, days=tuple(map(date.fromisoformat, days)), part=part))
        return merged(notices)

    def _keys(self, deliveries: Mapping[str, str], circumstances: str) -> dict[str, str]:
        steps, loads = self.pipeline.steps, self.loads
        daily = [step for step in steps if step.daily]
        read = [table for step in daily for table in (*step.deps, *step.tables)]
        own, checks = loads.by_month(*dict.fromkeys(read)), self.checks.by_month(*self.pipeline.tables)
        common = digest(circumstances, deliveries.get(UNDATED, ""), *(step.code for step in steps))
        wide = loads.whole(*(table for step in daily if step.reads_other_days for table in step.deps))
        keys = {
            month: digest(
                common, wide, own.get(UNDATED, ""), *(each.get(month, "") for each in (own, checks, deliveries))
            )
            for month in {*own, *checks}
        }
        # A lookup's file is quick to look at, and has no journal.
        files = [str(step.inputs(self._request(step, Ledger(), []))) for step in steps if _is_lookup(step)]
        return keys | {UNDATED: digest(common, checks.get(UNDATED, ""), loads.whole(*self._undated_tables()), *files)}

    def _look(self, months: Sequence[str]) -> dict[str, list[Any]]:
        found: dict[str, dict[tuple[str, str, str], tuple[str, set[str]]]] = {}
        for kind, cause, example, part, day in (*self._of_undated(UNDATED in months), *self._of_daily(months)):
            part = part if self.pipeline.parts_setting else ""
            month = found.setdefault(str(day)[:7] if day else UNDATED, {})
            month.setdefault((kind, cause, part), (example, set()))[1].update([str(day)] if day else [])
        return {
            month: [[kind, cause, example, part, sorted(days)] for (kind, cause, part), (example, days) in own.items()]
            for month, own in found.items()
        }

    def _of_undated(self, is_due: bool) -> Iterator[tuple[Any, ...]]:
        if is_due and (steps := [step for step in self.pipeline.steps if not step.daily]):
            ledger = self.store.ledger(self._undated_tables())
            for step in steps:
                yield from self._failures(step, ledger)
                yield from self._stale(step, ledger, []) if step.main in self.loads else ()

    def _of_daily(self, months: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        steps = [step for step in self.pipeline.steps if step.daily]
        if not (steps and (months := list(filter(None, months)))):
            return
        is_wide = any(step.reads_other_days for step in steps)
        span = () if is_wide else (first_day(months[0]), last_day(months[-1]))
        ledger = self.store.ledger({table for step in steps for table in (*step.deps, *step.tables)}, *span)
        # Days that were never loaded are missing, not stale.
        tables = (
            [step.main for step in steps] if self.pipeline.source else [each for s in steps for each in s.day_feeds]
        )
        stored = {slot.day for table in set(tables) for slot in ledger.entries(table) if slot.day}
        failures = [each for step in steps for each in self._failures(step, ledger)]
        yield from failures
        told = {(part, day) for kind, *_, part, day in failures if kind == "failed"}
        for days in (each for each in by_month(stored) if str(each[0])[:7] in months):
            for step in (each for each in steps if self.pipeline.source or each.main in self.loads):
                for *notice, part, day in self._stale(step, ledger, days):
                    # In a source, what follows a failed or stale step is stale for the same reason.
                    if not (self.pipeline.source and told & {(part, day), ("", day)}):
                        told.add((part if self.pipeline.parts_setting else "", day))
                        yield *notice, part, day

    def _failures(self, step: Step, ledger: Ledger) -> Iterator[tuple[Any, ...]]:
        if ledger.failures:
            # Of all taxi types, whichever this run was for.
            store = copy(self.store)
            store.settings = store.settings.model_copy(update={"taxi_types": ()})
            for each in Planner(self.pipeline, store, ledger).failed_checks(step):
                part = each.part if each.part and self.pipeline.parts_setting else ""
                yield "failed" if each.blocking else "warning", *_cause_and_figures(step, each), part, each.day

    def _stale(self, step: Step, ledger: Ledger, days: Sequence[date]) -> Iterator[tuple[Any, ...]]:
        chosen = self.pipeline.chosen_parts(self.store.settings)
        for slot, inputs in step.inputs(self._request(step, ledger, days)).items():
            entry = ledger.entry(step.main, slot)
            if inputs.source.startswith(TO_FETCH) or ledger.refused(step.tables, slot):
                continue
            if entry:
                # A view always shows the stored rows.
                now = inputs._replace(upstream=entry.inputs.upstream) if step.main.view else inputs
                changes = zip(STALE_CAUSES, now, entry.inputs, strict=True)
                cause = next((text for text, new, old in changes if new != old), "")
            else:
                cause = (STALE_CAUSES.source if step.source else NOT_BUILT) * (not chosen or slot.part in chosen)
            if cause:
                yield "stale", cause.format(step.main.name), "", slot.part, slot.day

    def _undated_tables(self) -> list[Table]:
        steps = (step for step in self.pipeline.steps if not step.daily)
        return [table for step in steps for table in (*step.tables, *(() if step.main.view else step.deps))]

    def _request(self, step: Step, ledger: Ledger, days: Sequence[date]) -> Request:
        return Request(step, self.store, self.store.settings, ledger, days)


def _is_lookup(step: Step) -> bool:
    return step.main.schema == "lookups"


def _cause_and_figures(step: Step, failure: FailedCheck) -> tuple[str, str]:
    """The cause has a place for the figures, which differ from day to day."""
    if failure.cause:
        return failure.cause, ""
    checks = (check for table in step.tables if table.name == failure.table_name for check in step.checks_of(table))
    rule = next((f" It expects: {each.description}" for each in checks if each.name == failure.check_name), "")
    figures = ", ".join(f"{name} {value}" for name, value in json.loads(failure.figures).items())
    example = f"{failure.day}: {figures}" if failure.day else figures or "no figures"
    return f"The check {failure.check_name} of {failure.table_name} failed ({{}}).{rule}", example
