"""A data folder remembers each lake that it has used, so that one that goes missing is not taken for a new one."""

import json
import os

from cityflow_assets.core.errors import Transient
from cityflow_assets.core.files import replacing
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.settings import Settings


class KnownLake:
    """The id of the lake that was found at the configured url."""

    def __init__(self, settings: Settings) -> None:
        lake, self._published = settings.lake, settings.published
        # The url is not resolved, so that it finds the same record after a link breaks or the data folder moves.
        self._url = os.path.normpath(str(lake.url))
        endpoint = (lake.endpoint or "").rstrip("/") if lake.is_s3 else ""
        self._file = settings.home / "known-lakes" / f"{digest(self._url, endpoint)}.json"

    def expected_id(self) -> str | None:
        """None if no lake was ever found there."""
        return json.loads(self._file.read_bytes())["id"] if self._file.exists() else None

    def confirm(self, expected: str | None, found: str | None, place: str) -> None:
        """Remember a lake that is seen for the first time. Raise if a known lake is missing or replaced."""
        if found and not expected:
            with replacing(self._file) as draft:
                draft.write_text(json.dumps({"url": self._url, "id": found}))
        elif found != expected:
            problem = "is not the one that this data folder has used" if found else "has gone missing"
            choice = "use this one" if found else "start an empty one"
            raise Transient(
                f"The lake at {place} {problem}. Mount or restore it, or correct the url. To {choice} on purpose, "
                f"delete {self._file}; the next run then replaces the reports in {self._published}."
            )
