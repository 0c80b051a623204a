"""Splits a file source's raw rows into rejected and validated ones."""

from datetime import date

from cityflow_assets.components.spec import SourceSpec
from cityflow_assets.warehouse.query import Query, quoted
from cityflow_assets.warehouse.steps import Build, Step
from cityflow_assets.warehouse.tables import Table


def validation_step(spec: SourceSpec, raw: Table, rejected: Table, validated: Table) -> Step:
    judged = _judged(spec, raw)
    replaced = Query.beside(
        __file__, "superseded_rows" if spec.key_spans_rows else "repeated_rows", keyed=_keyed(spec, judged)
    )
    broken = f"select {_columns(rejected)} from judged where reason is not null"
    replaced_too = (
        f"{broken} union all select {_columns(rejected)} from {raw.alias} join replaced using (source_file, source_row)"
    )

    def rejected_rows(build: Build) -> Query:
        days = _days_with_several_exports(build, raw) if spec.key_spans_rows else list(build.batch.days)
        sql = replaced_too if spec.key and days else broken
        return Query(sql, judged=judged, replaced=replaced.given(searched_days=days))

    kept = f"select {_columns(validated)} from {raw.alias} anti join {rejected.alias} using (source_file, source_row)"
    return Step({rejected: rejected_rows, validated: Query(kept)}, (raw,), version=replaced.text)


def _judged(spec: SourceSpec, raw: Table) -> Query:
    rules = {f"{column.name} is empty": f"{quoted(column.name)} is null" for column in spec.columns if column.required}
    # Reasons stand in the SQL itself, so that rewording one rebuilds the rows.
    cases = [f"case when (\n{broken}\n) then {_literal(reason)} end" for reason, broken in (rules | spec.rules).items()]
    return Query(f"select *, coalesce({', '.join(['problem', *cases])}) as reason from {raw.alias}")


def _keyed(spec: SourceSpec, judged: Query) -> Query:
    """The rows that break no rule and have a whole key."""
    key = [f"{'lower' * each.ignore_case}({quoted(each.name)})" for each in spec.columns if each.name in spec.key]
    whole = " and ".join(["reason is null", *(f"{each} is not null" for each in key)])
    return Query(
        f"select {quoted(spec.day)} as key_day, row({', '.join(key)}) as key_values,"
        f" source_file, source_member, source_row, landed_at from judged where {whole}",
        judged=judged,
    )


def _days_with_several_exports(build: Build, raw: Table) -> list[date]:
    """Most days have one, and are spared the search for superseded rows."""
    day = quoted(str(raw.day))
    exports = f"select distinct {day}, source_file, source_member from {raw.alias}"
    days = build.bind(Query(f"select {day} from ({exports}) group by 1 having count(*) > 1"))
    return [row[0] for row in days.run(build.db).fetchall()]


def _columns(table: Table) -> str:
    return ", ".join(map(quoted, table.column_names))


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
