"""Remembers what each published file was made from, so that only outdated ones are written again."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cityflow_assets.core.files import replacing


class Manifest:
    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, folder / ".manifest.json"
        self._entries: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self._entries = json.loads(self._file.read_bytes())
        self._saved = dict(self._entries)

    @property
    def names(self) -> set[str]:
        return set(self._entries)

    def version(self, name: str) -> Any:
        """What the file was made from; None if it has since been deleted or changed."""
        with suppress(FileNotFoundError, KeyError):
            if self._entries[name]["stamp"] == self._stamp(name):
                return self._entries[name]["version"]
        return None

    def contents(self, name: str) -> dict[str, Any]:
        """What its writer noted, with which to keep a part of it the next time."""
        return self._entries[name].get("contents", {}) if self.version(name) is not None else {}

    def refresh(self, name: str, version: Any, write: Callable[[Path], None]) -> None:
        if self.version(name) != version:
            with self.writing(name, version) as draft:
                write(draft)

    @contextmanager
    def writing(self, name: str, version: Any, contents: dict[str, Any] | None = None) -> Iterator[Path]:
        """Yield a path to write, which then takes the file's place. The writer may fill in `contents` meanwhile."""
        with replacing(self.folder / name) as draft:
            yield draft
        self._entries[name] = {"version": version, "stamp": self._stamp(name), "contents": contents or {}}

    def keep_only(self, names: Collection[str]) -> None:
        """Delete the other files that were published, unless someone has changed them since."""
        for name in self._entries.keys() - names:
            if self.version(name) is None:
                del self._entries[name]
            else:
                self.delete(name)

    def delete(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
        del self._entries[name]

    def save(self) -> None:
        if self._entries == self._saved:
            return
        # If this is lost, the stamps no longer match and the files are written again.
        with replacing(self._file, durable=False) as draft:
            draft.write_text(json.dumps(self._entries))

    def _stamp(self, name: str) -> list[int]:
        stat = (self.folder / name).stat()
        return [stat.st_size, stat.st_mtime_ns]
