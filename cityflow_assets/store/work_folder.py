"""Temporary folders that do not outlast a kill for long."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout


@contextmanager
def work_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    folder = parent / uuid4().hex
    with FileLock(folder.with_suffix(".lock"), thread_local=False):
        folder.mkdir()
        try:
            yield folder
        finally:
            _remove(folder)


def remove_abandoned(parent: Path) -> None:
    """Removes the folders of killed processes, which it knows by their free locks."""
    for folder in parent.glob("*/"):
        with suppress(Timeout), FileLock(folder.with_suffix(".lock"), blocking=False):
            _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.with_suffix(".lock").unlink()
