"""For a source with `key_spans_days`: finds the earlier rows whose ids a delivery has on other days."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from cityflow_assets.deliveries.journal import Delivery
from cityflow_assets.deliveries.limits import Change
from cityflow_assets.file_sources.comparison import sql, with_total_names, workspace
from cityflow_assets.file_sources.filing import Filed
from cityflow_assets.file_sources.row_values import RowValues
from cityflow_assets.model.query import Connection, Query, records
from cityflow_assets.warehouse.export import copy


@dataclass(frozen=True)
class Moves:
    rows: Mapping[int, int]
    """How many rows leave each earlier delivery."""
    lines: str
    """The file that lists them."""
    days: frozenset[date]
    """The days that have to change together."""
    sums: Mapping[str, Any]
    """The count and totals of the rows that leave."""
    new_sums: Mapping[str, Any]
    """The count and totals of the whole new delivery."""
    change: Change

    def added_to(self, delivery: Delivery) -> Delivery:
        """The delivery, with these rows among those that it replaces."""
        return replace(
            delivery,
            reading="update" if delivery.reading == "addition" else delivery.reading,
            overlaps=tuple(dict.fromkeys((*delivery.overlaps, *self.rows))),
            replaces={**delivery.replaces, **{n: delivery.replaces.get(n, 0) + rows for n, rows in self.rows.items()}},
            replaced_lines=(*delivery.replaced_lines, self.lines),
            tied_days=tuple(sorted({*delivery.tied_days, *self.days})),
            moved_rows=delivery.moved_rows + sum(self.rows.values()),
        )


def find_moves(values: RowValues, new: Filed, earlier: Iterable[Filed]) -> Moves | None:
    """Rows on the day that the new delivery has for their id are left to the comparison."""
    searched = [each for each in earlier if each.row_count and values.profile(new).may_share_ids(values.profile(each))]
    if not searched or values.holdings.is_replaced_whole(new.delivery):
        return None
    hashed, _ = values.compared([new, *searched], with_ids=True, whole=False)
    with workspace(values) as db:
        moving = sql("moving_rows", hashed=hashed, new=new.delivery.number)
        moving.run(db, inside="create temp table moving as ({})")
        counts = db.execute("select delivery, day, count(*) from moving where not is_new group by all").fetchall()
        if not counts:
            return None
        lines = values.holdings.journal.new_list()
        copy(db, Query("select distinct delivery, member, line from moving where not is_new"), lines)
        days = {day for (day,) in db.execute("select distinct day from moving").fetchall()}
        rows: dict[int, int] = {}
        for number, day, count in sorted(counts):
            rows[number] = rows.get(number, 0) + count
            if count == (left := values.holdings.filed[number]).rows[day]:
                # If that delivery is not built yet, this day will not change, and cannot link its ties to these.
                days.update(left.delivery.tied_days)
        leaving = Query("select *, true as is_taken from moving where not is_new")
        sums, new_sums = (
            _sums(db, values, each) for each in (leaving, values.compared([new], with_ids=True, whole=True)[0])
        )
        (found,) = records(sql("change", judged=leaving, fresh=Query("from moving where is_new")).run(db))
    after = with_total_names(found, values.totals)
    totals = {name: (float(sums[name]), float(after[name])) for name in values.totals}
    change = Change(sums["row_count"], found["lost"], totals, spoils_rows=bool(found["bad_rows"]))
    return Moves(rows, lines.name, frozenset(days), sums, new_sums, change)


def _sums(db: Connection, values: RowValues, rows: Query) -> dict[str, Any]:
    (sums,) = records(Query("select sum(columns('^total_')) from summed", summed=rows).run(db))
    return with_total_names(sums, values.totals)
