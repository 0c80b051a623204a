"""The SELECTs that split a file source's raw rows into rejected and validated ones."""

from cityflow_assets.components.spec import SourceSpec
from cityflow_assets.warehouse.query import Query, quoted
from cityflow_assets.warehouse.tables import Table


def rejected_rows(spec: SourceSpec, raw: Table) -> Query:
    rules = {f"{column.name} is empty": f"{quoted(column.name)} is null" for column in spec.columns if column.required}
    # Reasons stand in the SQL itself, so that rewording one rebuilds the rows.
    cases = [f"case when (\n{broken}\n) then {_literal(reason)} end" for reason, broken in (rules | spec.rules).items()]
    key = {
        column.name: f"lower({quoted(column.name)})" if column.ignore_case else quoted(column.name)
        for column in spec.columns
        if column.name in spec.key
    }
    judged = Query(f"select *, coalesce({', '.join(['problem', *cases])}) as reason from {raw.alias}")
    broken = Query("select * exclude (landed_at, problem) from judged where reason is not null", judged=judged)
    if not key:
        return broken
    keyed = Query(
        f"select {quoted(spec.day)} as key_day, row({', '.join(key.values())}) as key_values, source_file, source_row,"
        " source_member, landed_at from judged"
        f" where reason is null and {' and '.join(f'{each} is not null' for each in key.values())}",
        judged=judged,
    )
    exports = Query(f"select distinct {quoted(spec.day)} as key_day, source_file, source_member from {raw.alias}")
    replaced = Query.beside(
        __file__, "superseded_rows" if spec.key_spans_rows else "repeated_rows", keyed=keyed, exports=exports
    )
    return Query(
        "select * from broken union all by name"
        f" select * exclude (landed_at, problem) from {raw.alias} join replaced using (source_file, source_row)",
        broken=broken,
        replaced=replaced,
    )


def validated_rows(raw: Table, rejected: Table) -> Query:
    return Query(
        f"select * exclude (landed_at, problem) from {raw.alias}"
        f" anti join {rejected.alias} using (source_file, source_row)"
    )


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
