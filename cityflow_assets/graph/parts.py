"""A part is what one file or entry declares, before its SQL is bound. This puts parts in the order of their inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from cityflow_assets.core.errors import Mistake, Place
from cityflow_assets.core.sql_tree import Sql
from cityflow_assets.core.steps import Step
from cityflow_assets.graph.catalog import AUDITED, full_name


@dataclass(eq=False)
class Part:
    """Tables that are made together from one place, once those that their SQL reads are known."""

    pipeline: str
    place: Place
    outlines: Sequence[Step]
    """Its steps without their columns, which stand for it in the graph if it has a mistake."""
    make: Callable[[], Sequence[Step]] = list
    sql: Sequence[Sql] = ()
    checks: Sequence[list[Sql]] = ()
    """The lists that `make` reads them from. They change if a check reads a table that is built from this part."""
    needs: Sequence[str] = ()
    selects: Mapping[str, Sql] = field(default_factory=dict)
    """Of its tables that hold just what their SELECT gives."""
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
        return [name for name in dict.fromkeys([*self.needs, *named]) if name not in self.tables]


def in_order(by_table: Mapping[str, Part]) -> list[Part]:
    """Each after its inputs. Those that read each other get that as their mistake."""
    parts, cut = list(dict.fromkeys(by_table.values())), set[tuple[Part, Part]]()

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
    for checks in part.checks if not later.mistake else ():
        for name, select in later.selects.items():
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
