"""Rejected rows are counted by cause, in a run's summary and on the report page."""

from cityflow_assets.core.query import Query


def with_causes(rows: Query) -> Query:
    """Adds `cause`, which is a row's `reason` less the value that it quotes, and that `value`."""
    return Query.from_file(__file__, "with_causes", reasoned_rows=rows)
