"""A data folder remembers each lake that it has used, so that one that goes missing is not taken for a new one."""

import json
import os

from cityflow_assets.core.errors import Transient
from cityflow_assets.core.files import replacing
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.settings import Settings

ANY_LAKE = ""
"""Stands for the id of a lake that was used before ids were recorded."""


class KnownLake:
    """The id of the lake that was found at the configured url."""

    def __init__(self, settings: Settings) -> None:
        lake, self._published = settings.lake, settings.published
        # The url is not resolved, so that it finds the same record after a link breaks or the data folder moves.
        self._url = os.path.normpath(str(lake.url))
        endpoint = (lake.endpoint or "").rstrip("/") if lake.is_s3 else ""
        self._file = settings.home / "known-lakes" / f"{digest(self._url, endpoint)}.json"
        if _has_published_from_a_lake(settings) and not self._file.parent.exists():
            self._record(ANY_LAKE)
        self._file.parent.mkdir(parents=True, exist_ok=True)

    def expected_id(self) -> str | None:
        """None if no lake was ever found there."""
        try:
            return json.loads(self._file.read_bytes())["id"]
        except FileNotFoundError:
            return None

    def confirm(self, expected: str | None, found: str | None, place: str) -> None:
        """Remember a lake that is seen for the first time. Raise if a known lake is missing or replaced."""
        if found and not expected:
            self._record(found)
        elif found != expected:
            problem = "is not the one that this data folder has used" if found else "has gone missing"
            choice = "use this one" if found else "start an empty one"
            raise Transient(
                f"The lake at {place} {problem}. Mount or restore it, or correct the url. To {choice} on purpose, "
                f"delete {self._file}; the next run then replaces the reports in {self._published}."
            )

    def _record(self, lake_id: str) -> None:
        with replacing(self._file) as draft:
            draft.write_text(json.dumps({"url": self._url, "id": lake_id}))


def _has_published_from_a_lake(settings: Settings) -> bool:
    """Release 0.2.1 recorded no lakes. The cache is checked too, since `lake import` leaves the warehouse there."""
    used_a_lake = (settings.cache / ".lake").exists() or not settings.warehouse.exists()
    return used_a_lake and (settings.published / "reports.duckdb").exists()
