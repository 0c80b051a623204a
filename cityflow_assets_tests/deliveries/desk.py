"""Hands files to a pipeline and reads what its landing folder then amounts to, without a run."""

from collections import Counter
from pathlib import Path

from cityflow_assets.core.settings import load_settings
from cityflow_assets.core.source import Handover
from cityflow_assets.defs.registry import pipelines
from cityflow_assets.store.connections import scratch
from cityflow_assets.stores import open_store

WITH_IDS, WITHOUT_IDS = "date,order_id,store,amount", "date,store,amount"


def write(path, header, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in (header, *lines)))
    return path


def deliver(*files, pipeline="retail", **options):
    """Returns why files were refused or held, in one text."""
    settings = load_settings()
    declared, store = pipelines(settings)[pipeline], open_store(settings)
    turned_away = declared.deliveries.receive(store, Handover(tuple(map(Path, files)), **options))
    return "\n".join([*turned_away, *(() if files else intake(pipeline).survey().errors)])


def intake(pipeline="retail"):
    settings = load_settings()
    return pipelines(settings)[pipeline].source.review(open_store(settings)).of_everything()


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
