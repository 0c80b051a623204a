"""A part is what one file or entry declares, before its SQL is bound. This puts parts in the order of their inputs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from cityflow_assets.core.errors import CityFlowError, Mistake, Place, Transient
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Table
from cityflow_assets.graph.catalog import AUDITED, Catalog, full_name
from cityflow_assets.graph.reports import Report
from cityflow_assets.store.connections import is_interruption

TABLE_NAME = re.compile(r"[a-z_]\w*\.\w+", re.ASCII)
"""Dagster takes no other letters."""


@dataclass(eq=False)
class Part:
    """Tables that are made together, once those that their SQL reads are known. An export or a macro has none."""

    pipeline: str
    place: Place
    outlines: Sequence[Step] = ()
    """Its steps without their columns, which stand for it in the graph if it has a mistake."""
    make: Callable[[Catalog], Sequence[Step]] = lambda _: []
    sql: Sequence[Sql] = ()
    checks: Sequence[list[Sql]] = ()
    """The lists that `make` reads them from. They change if a check reads a table that is built from this part."""
    needs: str = ""
    """A table that it reads, whatever its SQL does."""
    reports: Sequence[Report] = ()
    mistake: Mistake | None = None

    @property
    def tables(self) -> list[str]:
        return [table.name for step in self.outlines for table in step.tables]

    @property
    def all_sql(self) -> list[Sql]:
        return [*self.sql, *(each for checks in self.checks for each in checks)]

    def reads(self, *, with_checks: bool = True) -> list[str]:
        sql = self.all_sql if with_checks else self.sql
        named = (full_name(name) for each in sql for name in each.names if name != AUDITED)
        return [name for name in dict.fromkeys([self.needs, *named]) if name and name not in self.tables]


def outline(names: Sequence[str], place: Place | None, *, daily: bool, helpers: int = 0, **more: Any) -> list[Step]:
    """One step, of which the first tables are `helpers`. There is none if a name could be no table's."""
    if not all(map(TABLE_NAME.fullmatch, names)):
        return []
    tables = (Table(name, "", (), companion=n < helpers, place=place, **more) for n, name in enumerate(names))
    return [Step(dict.fromkeys(tables), daily=daily)]


def as_mistake(error: Exception, place: Place) -> Mistake:
    """Whatever a user's SQL or Python brings about stops only its own tables."""
    if isinstance(error, Transient) or is_interruption(error):
        raise error
    if isinstance(error, Mistake):
        return error
    cause = str(error) if isinstance(error, CityFlowError) else f"It cannot be built: {error!r}"
    return Mistake(place, "Its SQL is nested too deeply." if isinstance(error, RecursionError) else cause)


def in_order(parts: Sequence[Part], by_table: Mapping[str, Part]) -> list[Part]:
    """Each after its inputs. Those that read each other get that as their mistake."""
    cut = set[tuple[Part, Part]]()

    def cycle_free(*, with_checks: bool) -> list[Part]:
        while True:
            read = {part: map(by_table.get, part.reads(with_checks=with_checks)) for part in parts}
            inputs = {part: [each for each in read[part] if each and (part, each) not in cut] for part in parts}
            try:
                return _stable_order(inputs)
            except CycleError as error:
                cycle: list[Part] = error.args[1][::-1]
                edges = list(pairwise(cycle))
                if not (with_checks and any(_works_out_in_checks(*edge) for edge in edges)):
                    _fail(cycle)
                    cut.update(edges)

    cycle_free(with_checks=False)
    return cycle_free(with_checks=True)


def _works_out_in_checks(part: Part, later: Part) -> bool:
    """A check sees rows before they are committed, so it has to work out for itself what would be built from them."""
    has_changed = False
    selects = {each.name: each.sql for each in later.reports if each.sql and each.holds_just_its_select}
    for checks in part.checks if not later.mistake else ():
        for name, select in selects.items():
            for index, check in enumerate(checks):
                if any(full_name(each.name) == name for each in check.references):
                    checks[index], has_changed = check.with_cte(name, select), True
    return has_changed


def _fail(cycle: Sequence[Part]) -> None:
    way = ", which reads ".join(f"{part.tables[-1]} ({part.place.file})" for part in cycle[1:-1])
    mistake = Mistake(
        cycle[0].place, f"{cycle[0].tables[-1]} reads {way}, which reads it in turn. One of them must not."
    )
    for part in cycle:
        part.mistake = part.mistake or mistake


def _stable_order(inputs: Mapping[Part, Sequence[Part]]) -> list[Part]:
    """Each part after its inputs, and otherwise in the order in which they were added."""
    sorter, ranks = TopologicalSorter(inputs), {part: rank for rank, part in enumerate(inputs)}
    order, ready = list[Part](), list[Part]()
    sorter.prepare()
    while ready := sorted([*ready, *sorter.get_ready()], key=ranks.__getitem__):
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order
