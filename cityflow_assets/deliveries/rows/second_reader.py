"""A second process that parses small files into the cache. Their cost is Python's time, which threads cannot share."""

import pickle
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, Popen
from tempfile import TemporaryFile

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.settings import Settings
from cityflow_assets.deliveries.journal import DeliveredFile
from cityflow_assets.deliveries.rows.parsing import FileRows
from cityflow_assets.reader.layout import Layout
from cityflow_assets.store.connections import budget_of

LEAST_FILES = 300
"""Fewer are parsed in the time that a process takes to start."""


@contextmanager
def parsing_from_the_end(files: Collection[DeliveredFile], source: FileRows, settings: Settings) -> Iterator[None]:
    """While the block parses them from the start. It goes the same way if the process fails, only more slowly."""
    with ExitStack() as running:
        with suppress(OSError):
            if small := _worth_sharing(files, source, settings):
                process = running.enter_context(_start(small, source.layout(settings)))
                running.callback(process.kill)
        yield


def _worth_sharing(files: Collection[DeliveredFile], source: FileRows, settings: Settings) -> list[DeliveredFile]:
    small = [each for each in files if each.is_small]
    is_plain = type(source).parse is FileRows.parse
    return small if len(small) >= LEAST_FILES and is_plain and budget_of(settings).threads > 1 else []


def _start(files: Collection[DeliveredFile], layout: Layout) -> Popen[bytes]:
    with TemporaryFile() as task:
        # A file's own `locate` cannot be pickled.
        pickle.dump(([replace(each, locate=partial(Path, each.path)) for each in files], layout), task)
        task.seek(0)
        return Popen([sys.executable, "-P", "-m", __name__], stdin=task, stderr=DEVNULL)


def _parse_all() -> None:
    files, layout = pickle.load(sys.stdin.buffer)
    for file in reversed(files):
        with suppress(BadData, OSError):
            file.staged(layout)


if __name__ == "__main__":
    _parse_all()
