"""How a run is put to Dagster, and how its failures come back. Dagster itself is not imported."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from datetime import date
from typing import Any

from cityflow_assets.core.run_tags import range_tags
from cityflow_assets.core.settings import Settings
from cityflow_assets.engine.runs import Failure, Options, Run

FAILURES = "failures"
"""The metadata in which a failed op lists them."""
TOLD_IN_FULL: ContextVar[list[Failure]] = ContextVar("told_in_full")
"""Where a run in this process leaves its failures for the terminal, with the values that Dagster must not keep."""


def command_config(options: Options, settings: Settings) -> dict[str, Any]:
    """The warehouse's config for a run of a command, which takes in the files and publishes by itself."""
    return options._asdict() | {"receive": False, "publish": False, "taxi_types": list(settings.taxi_types)}


def run_arguments(run: Run, config: Mapping[str, Any], log_level: str = "ERROR") -> dict[str, Any]:
    """What Dagster takes to start a run. The event log has all its lines, so the console need not."""
    return {
        "asset_selection": [table.name.split(".") for step in run.steps for table in step.assets],
        "tags": range_tags(run.days),
        "run_config": {
            "resources": {"warehouse": {"config": dict(config)}},
            "loggers": {"console": {"config": {"log_level": log_level}}},
        },
    }


def encode_failures(failures: Iterable[Failure]) -> list[dict[str, Any]]:
    return [each._asdict() | {"days": list(map(str, each.days))} for each in failures]


def decode_failures(encoded: Iterable[Mapping[str, Any]]) -> list[Failure]:
    return [Failure(**each)._replace(days=list(map(date.fromisoformat, each["days"]))) for each in encoded]
