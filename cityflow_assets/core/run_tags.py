"""What a Dagster run was asked for, from its tags and its config."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from cityflow_assets.core.days import day_range

RANGE_START, RANGE_END = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"


def days_of(tags: Mapping[str, str]) -> list[date]:
    first, last = (tags.get(end, tags.get("dagster/partition")) for end in (RANGE_START, RANGE_END))
    return day_range(date.fromisoformat(first), date.fromisoformat(last)) if first and last else []


def range_tags(days: Sequence[date]) -> dict[str, str]:
    return {RANGE_START: str(days[0]), RANGE_END: str(days[-1])} if days else {}


def warehouse_config(run_config: Mapping[str, Any]) -> Mapping[str, Any]:
    return ((run_config.get("resources") or {}).get("warehouse") or {}).get("config") or {}
