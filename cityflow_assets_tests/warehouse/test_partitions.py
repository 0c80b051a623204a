from datetime import UTC, datetime

import dagster as dg
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cityflow_assets.orchestration.partitions import DAILY

STOCK = dg.DailyPartitionsDefinition("2009-01-01", timezone="America/New_York", end_offset=1)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.datetimes(datetime(2008, 12, 1), datetime(2012, 1, 1), timezones=st.sampled_from([UTC, None])))
@example(datetime(2008, 12, 30))
@example(datetime(2009, 3, 9, 3, 59, tzinfo=UTC))
@example(datetime(2009, 11, 2, 4, 59, tzinfo=UTC))
def test_the_days_are_those_of_dagsters_own_definition(now):
    assert DAILY.get_partition_keys(now) == STOCK.get_partition_keys(now)


def test_an_asset_with_dagsters_own_definition_shares_the_partitions():
    assert {DAILY, STOCK} == {STOCK}
    stored = STOCK.subset_with_partition_keys(["2024-01-01"]).serialize()
    assert DAILY.can_deserialize_subset(stored, STOCK.get_serializable_unique_identifier(), type(STOCK).__name__)
