"""A second process that parses small files into the cache. Their cost is Python's time, which threads cannot share."""

import pickle
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.settings import Settings
from cityflow_assets.deliveries.journal import DeliveredFile
from cityflow_assets.deliveries.rows.parsing import FileRows
from cityflow_assets.store.connections import budget_of

LEAST_FILES = 300
"""Fewer are parsed in the time that a process takes to start."""


@contextmanager
def parsing_from_the_end(files: Collection[DeliveredFile], source: FileRows, settings: Settings) -> Iterator[None]:
    """While the block parses them from the start. It goes the same way if the process fails, only more slowly."""
    may_help = len(files) >= LEAST_FILES and type(source).parse is FileRows.parse and budget_of(settings).threads > 1
    small = [replace(each, locate=partial(Path, each.path)) for each in files if may_help and each.is_small]
    if len(small) < LEAST_FILES:
        yield
        return
    with TemporaryFile() as task:
        pickle.dump((small, source.layout(settings)), task)
        task.seek(0)
        with subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=task, stderr=subprocess.DEVNULL) as process:
            try:
                yield
            finally:
                process.kill()


def _parse_all() -> None:
    files, layout = pickle.load(sys.stdin.buffer)
    for file in reversed(files):
        with suppress(BadData, OSError):
            file.staged(layout)


if __name__ == "__main__":
    _parse_all()
