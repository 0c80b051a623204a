"""The daily partitions that every asset shares."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import dagster as dg

from cityflow_assets.days import FIRST_DAY, NEW_YORK, day_range


class DailyPartitionsDefinition(dg.DailyPartitionsDefinition):
    """Every run lists all the days, which Dagster does by stepping through a cron schedule.

    The class keeps Dagster's name, since Dagster stores that with sets of partitions.
    """

    def get_partition_keys(
        self, current_time: datetime | None = None, dynamic_partitions_store: Any = None
    ) -> Sequence[str]:
        with dg.partition_loading_context(current_time, dynamic_partitions_store):
            last = self.get_last_partition_key()
        return list(map(str, day_range(self.start.date(), date.fromisoformat(last)))) if last else []


DAILY = DailyPartitionsDefinition(str(FIRST_DAY), timezone=NEW_YORK.key, end_offset=1)
