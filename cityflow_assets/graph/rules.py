"""A source's rules and checks: bound to its tables, and made to depend on whatever else they read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cityflow_assets.core.days import today
from cityflow_assets.core.errors import Mistake, Place
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.sql_flow import flow_of
from cityflow_assets.core.sql_tree import Macros, Sql, macros_of
from cityflow_assets.core.steps import Step
from cityflow_assets.core.tables import Table
from cityflow_assets.graph.catalog import Catalog, day_values


class Rule(NamedTuple):
    condition: str
    place: Place


def own_rules(settings: Settings, pipeline: str) -> dict[str, Rule]:
    """Those of the settings, by their reasons."""
    rules = getattr(settings.section_of(pipeline), "rules", {})
    return {reason: Rule(condition, settings.place_of(reason)) for reason, condition in rules.items()}


def rules_as_sql(rules: Mapping[str, Rule], table: str, macros: Macros) -> dict[str, Sql]:
    """Each as a SELECT over the rows that it judges."""
    found = {}
    for reason, (condition, place) in rules.items():
        try:
            found[reason] = Sql(f"select *, ({condition}\n) as is_broken from {table.replace('.', '_')}", place, macros)
        except Mistake as mistake:
            raise Mistake(place, f"The rule {reason!r} is not valid SQL: {mistake.message}") from None
    return found


def with_inputs(
    catalog: Catalog,
    steps: Sequence[Step],
    rejected: Table | None,
    judged: Table,
    rules: Mapping[str, Sql],
    checks: Mapping[str, Sql],
) -> Sequence[Step]:
    validation = next(step for step in steps if rejected in step.tables)
    own = [*(table for step in steps for table in step.tables), judged]
    for reason, sql in rules.items():
        subject = f"The rule {reason!r}"
        if (kind := catalog.bind(sql, subject, own, **day_values())[-1][1]) != "BOOLEAN":
            raise Mistake(sql.place, f"{subject} must be a condition, but gives {kind}.")
        tables = catalog.read_by(sql, own)
        reaches = flow_of(sql, tables, [each for each in tables.values() if each in own and each.day]).reaches
        for reach in (each for each in reaches.values() if each.back or each.ahead):
            raise Mistake(sql.place, f"{subject} has {reach.cause}, but rows are judged a month at a time.")
    for name, sql in checks.items():
        catalog.bind(sql, f"The check {name}", own, audited=validation.main, **day_values())
    used = [*rules.values(), *checks.values()]
    others = catalog.with_tables_behind(each for sql in used for each in catalog.read_by(sql).values())
    clock, macros = any(each.uses_clock for each in rules.values()), [each.statement for each in macros_of(used)]
    wider = replace(
        validation,
        deps=(*validation.deps, *others),
        whole=validation.whole.union(others),
        version=validation.version + str(today()) * clock + "".join(macros),
        reads_clock=clock,
        macros=macros,
    )
    return [wider if step is validation else step for step in steps]
