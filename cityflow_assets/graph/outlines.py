"""An outline is a step without columns or SQL. It stands in the graph for one that has a mistake."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cityflow_assets.core.documents import Document
from cityflow_assets.core.errors import Mistake, Place
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.rows.spec import SourceSpec
from cityflow_assets.graph.reports import said_in, table_name
from cityflow_assets.graph.sources import table_names

TABLE_NAME = re.compile(r"[a-z_]\w*\.\w+", re.ASCII)
"""Dagster takes no other letters."""


def outline(names: Sequence[str], place: Place, *, daily: bool, helpers: int = 0, **attributes: Any) -> list[Step]:
    """One step, of which the first tables are `helpers`. There is none if a name could be no table's."""
    if not all(map(TABLE_NAME.fullmatch, names)):
        return []
    tables = (Table(name, "", (), companion=n < helpers, place=place, **attributes) for n, name in enumerate(names))
    return [Step(dict.fromkeys(tables), daily=daily)]


def outline_of(step: Step) -> Step:
    tables = (
        Table(each.name, "", (), companion=each.companion, intermediate=each.intermediate) for each in step.tables
    )
    return Step(dict.fromkeys(tables), daily=step.daily)


def source_at_a_glance(file: Path) -> tuple[str, Callable[[], list[Step]]]:
    """Its name and its steps, as far as even a file with a mistake tells them."""
    name, table, place, entries = file.parent.name, None, Place(file, 1), list[Document]()
    with suppress(Mistake, AttributeError, TypeError):
        said = (attributes := Document.read(file).at("attributes")).value()
        name, table = str(said.get("name") or name), said.get("table")
        entries = [attributes.at("reports", index) for index in range(len(said.get("reports", ())))]

    def outlines() -> list[Step]:
        own = source_outline(table_names(SourceSpec.model_construct(name=name, table=table, columns=[])), place)
        reports = (step for each in entries for step in entry_outline(each, file.parent))
        return (
            [*own, *{step.main.name: step for step in reports}.values()]
            if own and name.isidentifier() and name.isascii()
            else []
        )

    return name, outlines


def source_outline(names: Sequence[str], place: Place) -> list[Step]:
    return [*outline(names[:1], place, daily=True), *outline(names[1:], place, daily=True)]


def entry_outline(entry: Document, folder: Path) -> list[Step]:
    with suppress(Mistake, AttributeError, TypeError):
        file = Path(str(entry.value().get("sql")))
        said = (said_in(folder / file) if file.suffix == ".sql" else {}) | entry.value()
        if not said.get("helper"):
            return report_outline([table_name(said.get("name") or file.stem)], said, entry.place)
    return []


def report_outline(names: Sequence[str], said: Mapping[str, Any], place: Place) -> list[Step]:
    is_private = said.get("publish") is False
    return outline(names, place, daily=bool(said.get("day")), helpers=len(names) - 1, intermediate=is_private)
