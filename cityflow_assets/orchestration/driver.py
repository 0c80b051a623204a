"""The one driver of runs: which to start next, how they are put to Dagster, and what is left after they end.

`cityflow run` executes its runs in its own process, `cityflow lake backfill` on a cluster, and a sensor through the
daemon. Dagster is not imported, so that a command with nothing to do ends quickly.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any, NamedTuple

from cityflow_assets.days import by_month
from cityflow_assets.warehouse.ledger import Ledger, record_loads
from cityflow_assets.warehouse.planner import Planner, Run
from cityflow_assets.warehouse.pruned import guard_shapes, unbuilt_closed_days
from cityflow_assets.warehouse.steps import Pipeline, Step
from cityflow_assets.warehouse.store import Store, retry_on_conflict
from cityflow_assets.warehouse.writer import Writer

FAILURES = "failures"
"""The metadata in which a failed op lists them."""


class Failure(NamedTuple):
    cause: str
    asset: str = ""
    """Empty if no one asset is at fault, as when a file cannot be read or the process is killed."""
    days: Sequence[date] = ()
    may_pass: bool = False

    def stops(self, step_name: str, days: Sequence[date]) -> bool:
        return self.asset.replace("/", ".") == step_name and not (days and set(days).isdisjoint(self.days))


TOLD_IN_FULL: ContextVar[list[Failure]] = ContextVar("told_in_full")
"""Where a run in this process leaves its failures for the terminal, with the values that Dagster must not keep."""


def encode_failures(failures: Iterable[Failure]) -> list[dict[str, Any]]:
    return [each._asdict() | {"days": list(map(str, each.days))} for each in failures]


def decode_failures(encoded: Iterable[Mapping[str, Any]]) -> list[Failure]:
    return [Failure(**each)._replace(days=list(map(date.fromisoformat, each["days"]))) for each in encoded]


def run_arguments(run: Run, config: Mapping[str, Any], log_level: str = "ERROR") -> dict[str, Any]:
    """What Dagster takes to start a run. The event log has all its lines, so the console need not."""
    span = {"start": run.days[0], "end": run.days[-1]} if run.days else {}
    return {
        "asset_selection": [table.name.split(".") for step in run.steps for table in step.assets],
        "tags": {f"dagster/asset_partition_range_{end}": str(day) for end, day in span.items()},
        "run_config": {
            "resources": {"warehouse": {"config": dict(config)}},
            "loggers": {"console": {"config": {"log_level": log_level}}},
        },
    }


def open_writer(store: Store, pipeline: Pipeline, run_id: str, **options: Any) -> Writer:
    """Declares the tables that the pipeline needs."""
    ledger = Ledger()
    if store.exists():
        with store.read() as db:
            if Ledger.any_pruned(db):
                ledger = Ledger.read(db, pipeline.tables_needed)
            if ledger.has_pruned and not options.get("allow_empty"):
                guard_shapes(db, pipeline, ledger, store.views(db))
    store.declare(pipeline.tables_needed)
    if ledger.has_pruned:
        retry_on_conflict(partial(_mark_closed_days, store, pipeline))
    tied_days = partial(pipeline.tied_days, store.settings)
    return Writer(
        store, run_id, pipeline.chosen_parts(store.settings), tied_days=tied_days, pipeline=pipeline.name, **options
    )


def _mark_closed_days(store: Store, pipeline: Pipeline) -> None:
    with store.transaction((), ()) as db:
        if loads := unbuilt_closed_days(pipeline, Ledger.read(db, pipeline.tables_needed)):
            record_loads(db, loads, any_stored=False)


Executor = Callable[[Sequence[Run]], Iterable[tuple[Run, Sequence[Failure]]]]
"""Executes runs, and yields each as it ends."""


@dataclass
class Driver:
    planner: Planner
    days: Sequence[date]
    everything: bool = False
    """Also what is up to date."""
    at_once: bool = False
    """The runs of a round go at the same time, so each is of one month."""
    failed: dict[Step, set[date | None]] = field(default_factory=dict)
    attempted: list[Run] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.ledger_before = self.planner.ledger

    def drive(self, execute: Executor) -> None:
        """A round can leave work for the next: a lookup that has just been downloaded makes other days stale."""
        while runs := self.next_runs():
            for run, failures in execute(runs):
                self._learn(run, failures)
            self.attempted += runs
            self.planner.look_again()

    def next_runs(self) -> list[Run]:
        """What is missing or stale, less what has been tried, has failed, or depends on what has."""
        runs = self._runs(self.days)
        rounds = self._monthly_rounds(runs) if self.at_once else [runs]
        untried = ([run for run in each if run.steps and run not in self.attempted] for each in rounds)
        return next(filter(None, untried), [])

    def _runs(self, days: Sequence[date]) -> list[Run]:
        return self.planner.runs(days, everything=self.everything, failed=self.failed, at_once=self.at_once)

    def _monthly_rounds(self, runs: Sequence[Run]) -> list[list[Run]]:
        """Lookups come first, and views last."""
        needed = list(dict.fromkeys(step for run in runs for step in run.steps))
        months = [
            Run(run.days, daily)
            for month in by_month(self.days)
            for run in self._runs(month)
            if (daily := [step for step in run.steps if step.daily and step in needed])
        ]
        independent = all(step.months_are_independent for step in needed if step.daily)
        first, last = (
            [step for step in needed if not step.daily and bool(step.deps) == late] for late in (False, True)
        )
        return [[Run([], first)], *([months] if independent else [[run] for run in months]), [Run([], last)]]

    def _learn(self, run: Run, failures: Sequence[Failure]) -> None:
        self.failures += failures
        # A failure of no one asset may have left any of the run's work undone.
        is_unexplained = any(not each.asset and (each.days or each.may_pass) for each in failures)
        for step in run.steps:
            for month in by_month(run.days) if step.daily else [[]]:
                if is_unexplained or any(each.stops(step.main.name, month) for each in failures):
                    self.failed.setdefault(step, set()).update(month or [None])
