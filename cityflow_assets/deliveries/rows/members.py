"""Refuses an archive or workbook if one of its members could be either an addition to another or its correction."""

from collections import Counter

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.query import Query
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.row_values import RowValues


def require_agreeing_members(values: RowValues, filed: Filed, reading: str | None) -> None:
    """Otherwise validation would keep each id from the last member that has it, and all copies of rows without ids."""
    members_by_day = Counter(day for _, day, _, _ in filed.contents.counts)
    if max(members_by_day.values(), default=0) < 2:
        return
    has_ids = values.profile(filed).has_ids
    if (
        (reading in ("correction", "update") or values.spec.version or not values.totals)
        if has_ids
        else reading == "addition"
    ):
        return
    rows = values.as_delivered(filed, with_ids=has_ids)
    with values.workspace() as db:
        found = Query.from_file(__file__, "changed_in_members" if has_ids else "repeated_in_members", hashed=rows)
        pairs = found.run(db).fetchall()
    if pairs:
        fault = "have other totals for the same id" if has_ids else "have many of the same rows, and no ids"
        option = "correction to count only the later" if has_ids else "addition to count both"
        raise BadData(
            f"In {filed.delivery.name}, {' and '.join(pairs[0])} {fault}. Unpack it and give them as files of their "
            f"own, or run it with --as {option}."
        )
