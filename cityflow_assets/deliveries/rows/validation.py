"""Splits a file source's raw rows into rejected and validated ones. Keys are compared within a delivery only."""

from collections.abc import Mapping
from datetime import date

import duckdb

from cityflow_assets.core.query import Connection, Query, literal, quoted
from cityflow_assets.core.steps import Build, Select, Step
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.rows.keys import has_whole_key, key_of
from cityflow_assets.deliveries.rows.spec import SourceSpec

ROW = "source_file, landed_at, source_row"


def validation_step(spec: SourceSpec, raw: Table, rejected: Table, validated: Table, checks_version: str) -> Step:
    def rejected_rows(build: Build) -> Query:
        is_rare = spec.key_spans_rows and not spec.version
        days = _days_with_several_exports(build, raw) if is_rare else list(build.batch.days)
        rows = rejections(spec, raw, rejected, compares_keys=bool(days))
        return rows.given(searched_days=days, spans_rows=spec.key_spans_rows)

    kept = f"select {validated.column_list} from {raw.alias} anti join {rejected.alias} using ({ROW})"
    version = _replaced(spec, raw).text + " by member" * bool(spec.version and spec.key_spans_rows)
    selects: dict[Table, Select | None] = {rejected: rejected_rows, validated: Query(kept)}
    sees_its_batch = bool(spec.checks) or any("$" in each for each in spec.rules.values())
    return Step(selects, (raw,), version=version + checks_version, joins_months=not sees_its_batch)


def rejections(spec: SourceSpec, raw: Table, rejected: Table, *, compares_keys: bool = True) -> Query:
    sql = f"select {rejected.column_list} from judged where reason is not null"
    if spec.key and compares_keys:
        sql += f" union all select {rejected.column_list} from {raw.alias} join replaced using ({ROW})"
    return Query(sql, judged=_judged(spec, raw), replaced=_replaced(spec, raw))


def _replaced(spec: SourceSpec, raw: Table) -> Query:
    name = "lesser_versions" if spec.version else "superseded_rows" if spec.key_spans_rows else "repeated_rows"
    return Query.from_file(__file__, name, keyed=_keyed(spec, _judged(spec, raw)))


def last_of_each_key(spec: SourceSpec, raw: Table, file_rows: Query, as_raw: Query, db: Connection) -> Query:
    """For `key_spans_days`. Validation sees a month at a time, so the keys are compared when the file is read."""
    rules = {reason: broken for reason, broken in spec.rules.items() if _needs_only(as_raw, broken, db)}
    keyed = _keyed(spec, _judged(spec.model_copy(update={"rules": rules}), raw).given(**{raw.alias: as_raw}))
    if not spec.version:
        keyed = Query("select *, 0 as key_version from unversioned", unversioned=keyed)
    return Query.from_file(
        __file__, "last_of_each_key", keyed=keyed, file_rows=file_rows, spans_rows=spec.key_spans_rows
    )


def _needs_only(rows: Query, condition: str, db: Connection) -> bool:
    """A rule that reads another table can change while the file does not, so it has no say in which row is kept."""
    try:
        Query(f"select (\n{condition}\n) from own_rows limit 0", own_rows=rows).run(db)
    except (duckdb.CatalogException, duckdb.BinderException):
        return False
    return True


def _judged(spec: SourceSpec, raw: Table) -> Query:
    rules = {f"{column.name} is empty": f"{quoted(column.name)} is null" for column in spec.columns if column.required}
    return Query(f"select *, coalesce(problem, {first_broken_rule(rules | spec.rules)}) as reason from {raw.alias}")


def first_broken_rule(rules: Mapping[str, str]) -> str:
    """The arguments of a `coalesce`. Reasons stand in the SQL itself, so that rewording one rebuilds the rows."""
    return (
        ", ".join(f"case when (\n{broken}\n) then {literal(reason)} end" for reason, broken in rules.items()) or "null"
    )


def _keyed(spec: SourceSpec, judged: Query) -> Query:
    """The rows that break no rule and have a whole key."""
    version = f", {quoted(spec.version)} as key_version" if spec.version else ""
    return Query(
        f"select {quoted(spec.day)} as key_day, {key_of(spec)} as key_values, source_member, {ROW}{version}"
        f" from judged where reason is null and {has_whole_key(spec)}",
        judged=judged,
    )


def _days_with_several_exports(build: Build, raw: Table) -> list[date]:
    """Only an archive or a workbook has several, so most days are spared the search for superseded rows."""
    day = quoted(str(raw.day))
    exports = f"select distinct {day}, landed_at, source_member from {raw.alias} where source_member is not null"
    days = build.bind(Query(f"select distinct {day} from ({exports}) group by {day}, landed_at having count(*) > 1"))
    return [row[0] for row in days.run(build.db).fetchall()]
