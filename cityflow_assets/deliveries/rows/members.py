"""Refuses an archive or workbook if one of its members could be either an addition to another or its correction."""

from collections import Counter

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.query import Query
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.row_values import RowValues, sql


def require_agreeing_members(values: RowValues, filed: Filed, reading: str | None) -> None:
    """Otherwise validation would keep each id from the last member that has it, and all copies of rows without ids."""
    members_by_day = Counter(day for _, day, _, _ in filed.contents.counts)
    if max(members_by_day.values(), default=0) < 2:
        return
    # With `key_spans_days`, the rows that give way to a later member have that as their problem.
    unmarked = "select * replace (nullif(problem, 'superseded') as problem) from in_file"
    rows = values.hashed(Query(unmarked, in_file=values.holdings.rows([filed], whole=True)))
    with values.workspace() as db:
        # A summary would read every column to tell this.
        ((has_ids,),) = rows.run(db, inside="select 2 * count(id) > count(*) from ({})").fetchall()
        if has_ids and values.spec.totals and not (reading in ("correction", "update") or values.spec.version):
            pairs = sql("changed_in_members", hashed=rows).run(db).fetchall()
        elif not has_ids and reading != "addition":
            rows, _ = values.compared([filed], with_ids=False, whole=True)
            pairs = sql("repeated_in_members", hashed=rows).run(db).fetchall()
        else:
            return
    if pairs:
        fault = "have other totals for the same id" if has_ids else "have many of the same rows, and no ids"
        option = "correction to count only the later" if has_ids else "addition to count both"
        raise BadData(
            f"In {filed.delivery.name}, {' and '.join(pairs[0])} {fault}. Unpack it and give them as files of their "
            f"own, or run it with --as {option}."
        )
