"""How far each pipeline's figures can be trusted: how recent they are, and what has gone wrong with their loads."""

from dataclasses import dataclass, field

from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.engine.plan import Plan
from cityflow_assets.engine.planning import whole_plan
from cityflow_assets.errors import in_words
from cityflow_assets.graph.graph import Graph
from cityflow_assets.model.query import Connection, Query
from cityflow_assets.publish.arrivals import Arrivals
from cityflow_assets.publish.load_faults import load_faults
from cityflow_assets.publish.notices import Notice, merged
from cityflow_assets.publish.open_store import OpenStore
from cityflow_assets.secrecy import without_values
from cityflow_assets.settings import Settings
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


def plan_of(graph: Graph, settings: Settings, db: Connection) -> Plan:
    """Loads of every taxi type count, whichever this run was for."""
    return whole_plan(graph, OpenStore(settings.model_copy(update={"taxi_types": ()}), db))


def standings(db: Connection, settings: Settings, graph: Graph, plan: Plan) -> dict[str, Standing]:
    """Of the pipelines that have anything to tell."""
    latest = {name: rest for name, *rest in Query.from_file(__file__, "latest_loads").run(db).fetchall()}
    found: dict[str, Standing] = {}
    for pipeline in graph.pipelines.values():
        own = [table for table in pipeline.tables if table.name in latest]
        # After a failure, raw rows can be newer than the reports.
        daily = [table for table in own if table.day and latest[table.name][0]]
        standing = found[pipeline.name] = Standing(
            last_day=latest[daily[-1].name][0] if daily and pipeline.source else "",
            loaded_at=max((latest[table.name][1] for table in daily[-1:] * bool(pipeline.source) or own), default=""),
        )
        standing.notices = merged(load_faults(plan, pipeline))
        try:
            if pipeline.source:
                _add_arrivals(standing, pipeline, plan, settings)
        except Exception as error:  # Whatever a file does to its reader, the reports are still published.
            standing.notices.append(Notice("failed", f"Its state cannot be told. {in_words(error)}"))
    for name, causes in graph.mistakes_by_pipeline.items():
        found.setdefault(name, Standing()).notices += [Notice("failed", cause) for cause in causes]
    for standing in found.values():
        # The page is mailed to people who have no use for this machine's paths.
        standing.notices = merged(
            each._replace(cause=without_values(each.cause.replace(f"{settings.home}/", "")).partition("\n")[0])
            for each in standing.notices
        )
    return {name: standing for name, standing in found.items() if standing != Standing()}


def _add_arrivals(standing: Standing, pipeline: Pipeline, plan: Plan, settings: Settings) -> None:
    arrivals, intake = Arrivals(pipeline, settings), pipeline.intake
    standing.deliveries = sorted(arrivals.journal, key=lambda each: -each.number)[:MOST_DELIVERIES]
    standing.notices = [each._replace(files=arrivals.files_of(each.days, each.part)) for each in standing.notices]
    tried = {*plan.ledger.stored_days(intake.main), *(each.day for each in plan.steps[intake].failures)}
    causes = [each.cause for each in standing.notices]
    own = arrivals.notices({str(day)[:7] for day in tried})
    standing.notices += [each for each in own if not any(each.cause in cause for cause in causes)]
    unsettled, causes = plan.unsettled[pipeline], [each.cause for each in standing.notices]
    standing.notices += [Notice("failed", each) for each in unsettled.errors if each not in (*causes, *unsettled.held)]
