"""The failed checks and stale loads of a pipeline. A month is looked at again only when something in it has changed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from cityflow_assets.days import by_month
from cityflow_assets.model.tables import Table
from cityflow_assets.publish.marks import UNDATED, Marks, first_day, last_day
from cityflow_assets.publish.memo import Memo
from cityflow_assets.publish.notices import Kind, Notice, merged
from cityflow_assets.publish.open_store import OpenStore
from cityflow_assets.warehouse.ledger import FailedCheck, Inputs, Ledger, digest
from cityflow_assets.warehouse.planner import Planner
from cityflow_assets.warehouse.source import TO_FETCH
from cityflow_assets.warehouse.steps import Pipeline, Request, Step

STALE_CAUSES = Inputs(
    source="A delivery has changed these days since they were loaded.",
    settings="A setting has changed since {} was built.",
    code="The definition of {} has changed since it was built.",
    upstream="{} is older than what it is built from.",
)
NOT_BUILT = "{} lacks rows that no run has built yet."


class _Fault(NamedTuple):
    kind: Kind
    part: str
    day: date | None
    cause: str
    figures: str = ""


@dataclass(frozen=True)
class LoadFaults:
    pipeline: Pipeline
    store: OpenStore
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
        """For each month, the faults that are alike as one list: kind, cause, the first one's figures, part, days."""
        alike: dict[tuple[str, str, str, str], list[_Fault]] = {}
        for each in (*(self._of_undated() if UNDATED in months else ()), *self._of_daily(list(filter(None, months)))):
            alike.setdefault((str(each.day or UNDATED)[:7], each.kind, each.cause, each.part), []).append(each)
        found: dict[str, list[Any]] = {}
        for (month, kind, cause, part), own in alike.items():
            days = sorted({str(each.day) for each in own if each.day})
            found.setdefault(month, []).append([kind, cause, own[0].figures, part, days])
        return found

    def _of_undated(self) -> Iterator[_Fault]:
        if steps := [step for step in self.pipeline.steps if not step.daily]:
            ledger = self.store.ledger(self._undated_tables())
            for step in steps:
                yield from self._failures(step, ledger)
                yield from self._stale(step, ledger, []) if step.main in self.loads else ()

    def _of_daily(self, months: Sequence[str]) -> Iterator[_Fault]:
        steps, is_source = [step for step in self.pipeline.steps if step.daily], bool(self.pipeline.source)
        if not (steps and months):
            return
        is_wide = any(step.reads_other_days for step in steps)
        span = () if is_wide else (first_day(months[0]), last_day(months[-1]))
        ledger = self.store.ledger({table for step in steps for table in (*step.deps, *step.tables)}, *span)
        failures = [each for step in steps for each in self._failures(step, ledger)]
        yield from failures
        told = {(each.part, each.day) for each in failures if each.kind == "failed"}
        # Days that were never loaded are missing, not stale.
        tables = {table for step in steps for table in ([step.main] if is_source else step.day_feeds)}
        stored = {slot.day for table in tables for slot in ledger.entries(table) if slot.day}
        for days in (each for each in by_month(stored) if str(each[0])[:7] in months):
            for step in (each for each in steps if is_source or each.main in self.loads):
                for each in self._stale(step, ledger, days):
                    # In a source, what follows a failed or stale step is stale for the same reason.
                    if not (is_source and told & {(each.part, each.day), ("", each.day)}):
                        told.add((each.part, each.day))
                        yield each

    def _failures(self, step: Step, ledger: Ledger) -> Iterator[_Fault]:
        for each in Planner(self.pipeline, self.store, ledger).failed_checks(step):
            kind: Kind = "failed" if each.blocking else "warning"
            yield _Fault(kind, self._part(each.part), each.day, *_cause_and_figures(step, each))

    def _stale(self, step: Step, ledger: Ledger, days: Sequence[date]) -> Iterator[_Fault]:
        for slot, inputs in step.inputs(self._request(step, ledger, days)).items():
            if inputs.source.startswith(TO_FETCH) or ledger.refused(step.tables, slot):
                continue
            if entry := ledger.entry(step.main, slot):
                # A view always shows the stored rows.
                now = inputs._replace(upstream=entry.inputs.upstream) if step.main.view else inputs
                changes = zip(STALE_CAUSES, now, entry.inputs, strict=True)
                cause = next((text for text, new, old in changes if new != old), "")
            else:
                cause = NOT_BUILT
            if cause:
                yield _Fault("stale", self._part(slot.part), slot.day, cause.format(step.main.name))

    def _part(self, part: str | None) -> str:
        """A file source's parts are its files, which a notice names anyway."""
        return part if part and self.pipeline.parts_setting else ""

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
