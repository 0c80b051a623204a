"""Results that are kept in the cache until their key changes, so that publishing costs what has changed."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cityflow_assets.core.files import remove_drafts, replacing


class Memo:
    """Results are JSON values. A new `version` forgets them all."""

    def __init__(self, file: Path, version: str) -> None:
        self._file, self._version = file, version
        self._known: dict[str, list[Any]] = {}
        self._used: dict[str, list[Any]] = {}
        with suppress(OSError, ValueError):
            known_version, known = json.loads(file.read_bytes())
            self._known = known if known_version == version else {}

    def get(self, name: str, key: str, compute: Callable[[], Any]) -> Any:
        return self.by_month(name, {"": key}, lambda _: {"": compute()})[""]

    def by_month(
        self, name: str, keys: Mapping[str, str], compute: Callable[[Sequence[str]], Mapping[str, Any]]
    ) -> dict[str, Any]:
        """`compute` gets the months whose key has changed, in order, and may leave out those that have nothing."""
        known = {month: self._known.get(f"{name} {month}", [None]) for month in sorted(keys)}
        due = [month for month, (key, *_) in known.items() if key != keys[month]]
        found = compute(due) if due else {}
        known |= {month: [keys[month], found.get(month)] for month in due}
        self._used |= {f"{name} {month}": entry for month, entry in known.items()}
        return {month: result for month, (_, result) in known.items()}

    def last(self, name: str) -> Any:
        """What `get` gave the last time, whatever its key was."""
        return self._known.get(f"{name} ", [None, None])[1]

    def save(self) -> None:
        """Keeps only what has been asked for. The caller holds the lock of the published files."""
        if self._used != self._known:
            remove_drafts(self._file.parent)
            with suppress(OSError), replacing(self._file, durable=False) as draft:
                draft.write_text(json.dumps([self._version, self._used]))
