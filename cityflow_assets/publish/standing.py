"""How far each pipeline's figures can be trusted: how recent they are, and what has gone wrong with their loads."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from cityflow_assets.deliveries.journal import Delivery
from cityflow_assets.errors import CityFlowError
from cityflow_assets.model.query import Connection, Query
from cityflow_assets.publish.arrivals import Arrivals
from cityflow_assets.publish.load_faults import LoadFaults
from cityflow_assets.publish.marks import Marks
from cityflow_assets.publish.memo import Memo
from cityflow_assets.publish.notices import Notice, merged
from cityflow_assets.publish.open_store import OpenStore
from cityflow_assets.secrecy import without_values
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.steps import Pipeline

MOST_DELIVERIES = 5


@dataclass
class Standing:
    last_day: str = ""
    loaded_at: str = ""
    """In UTC."""
    notices: list[Notice] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    """The latest, newest first."""


def standings(
    db: Connection,
    settings: Settings,
    pipelines: Collection[Pipeline],
    loads: Marks,
    mistakes: Mapping[str, Sequence[str]],
    version: str,
) -> dict[str, Standing]:
    """Of the pipelines that have anything to tell. `mistakes` has those in each one's SQL and YAML."""
    # Loads of every taxi type count, whichever this run was for.
    store, checks = OpenStore(settings.model_copy(update={"taxi_types": ()}), db), Marks.of_checks(db)
    latest = {name: rest for name, *rest in Query.from_file(__file__, "latest_loads").run(db).fetchall()}
    memo, found = Memo(settings.cache / "page" / "standing.json", version), dict[str, Standing]()
    for pipeline in pipelines:
        own = [table for table in pipeline.tables if table.name in latest]
        # After a failure, raw rows can be newer than the reports.
        daily = [table for table in own if table.day and latest[table.name][0]]
        standing = found[pipeline.name] = Standing(
            last_day=latest[daily[-1].name][0] if daily and pipeline.source else "",
            loaded_at=max((latest[table.name][1] for table in daily[-1:] * bool(pipeline.source) or own), default=""),
        )
        try:
            _add_notices(standing, LoadFaults(pipeline, store, loads, checks), memo, settings)
        except Exception as error:
            # Whatever a file does to its reader, the reports are still published.
            cause = str(error) if isinstance(error, CityFlowError | OSError) else f"{type(error).__name__}: {error}"
            standing.notices.append(Notice("failed", f"Its state cannot be told. {cause}"))
    memo.save()
    for name, causes in mistakes.items():
        found.setdefault(name, Standing()).notices += [Notice("failed", cause) for cause in causes]
    for standing in found.values():
        # The page is mailed to people who have no use for this machine's paths.
        standing.notices = merged(
            each._replace(cause=without_values(each.cause.replace(f"{settings.home}/", "")).partition("\n")[0])
            for each in standing.notices
        )
    return {name: standing for name, standing in found.items() if standing != Standing()}


def _add_notices(standing: Standing, faults: LoadFaults, memo: Memo, settings: Settings) -> None:
    pipeline, circumstances = faults.pipeline, repr(faults.store.settings)
    if not pipeline.source:
        standing.notices = faults.notices(memo, {}, circumstances)
        return
    arrivals = Arrivals(pipeline, settings)
    standing.deliveries = sorted(arrivals.journal, key=lambda each: -each.number)[:MOST_DELIVERIES]
    intake = pipeline.intake.main
    if intake in faults.loads or intake in faults.checks:
        for each in faults.notices(memo, arrivals.marks(), digest(circumstances, str(arrivals.waiting))):
            standing.notices.append(each._replace(files=arrivals.files_of(each.days, each.part)))
    tried = {*faults.loads.by_month(intake), *faults.checks.by_month(intake)}
    causes = [each.cause for each in standing.notices]
    standing.notices += [each for each in arrivals.notices(tried) if not any(each.cause in cause for cause in causes)]
