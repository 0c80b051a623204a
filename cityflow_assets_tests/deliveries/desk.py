"""Hands files to a pipeline and reads what its landing folder then amounts to, without a run."""

from collections import Counter
from pathlib import Path

from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.source import Handover
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.store.connections import scratch
from cityflow_assets.stores import open_store

WITH_IDS, WITHOUT_IDS = "date,order_id,store,amount", "date,store,amount"
SHIPPED = dict.fromkeys(("retail", "events", "trips"))


def write(path, header, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in (header, *lines)))
    return path


def intake_of(pipeline, settings):
    """A shipped source is the same in every data folder, and putting a graph together takes longer than a delivery."""
    if pipeline not in SHIPPED:
        return pipelines(settings)[pipeline].deliveries
    SHIPPED[pipeline] = SHIPPED[pipeline] or pipelines(settings)[pipeline].deliveries
    return SHIPPED[pipeline]


def deliver(*files, pipeline="retail", **options):
    """Returns why files were refused or held, in one text."""
    settings = load_settings()
    handover = Handover(tuple(map(Path, files)), **options)
    turned_away = intake_of(pipeline, settings).receive(open_store(settings), handover)
    return "\n".join([*turned_away, *(() if files else intake(pipeline).survey().errors)])


def intake(pipeline="retail"):
    settings = load_settings()
    return intake_of(pipeline, settings).review(open_store(settings)).of_everything()


def standing(columns, pipeline="retail"):
    """The readable rows that count, as a multiset."""
    holdings = intake(pipeline).judge.holdings
    if not (filed := [each for each in holdings.filed.values() if each.stamps]):
        return Counter()
    with scratch() as db:
        return Counter(
            holdings.rows(filed).run(db, inside=f"select {columns} from ({{}}) where problem is null").fetchall()
        )


def total():
    return sum(amount * copies for (amount,), copies in standing("coalesce(amount, 0)").items())
