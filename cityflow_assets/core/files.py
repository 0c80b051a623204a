"""Replacing a file so that readers see the old one or the new one, never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden path to write. It takes the target's place if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid4().hex}.draft")
    try:
        yield draft
        if durable:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        try:
            draft.replace(target)
        except PermissionError as error:  # Windows cannot replace a file that is open.
            raise PermissionError(error.errno, f"{target.name} is protected, or open in another program") from error
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Remove what killed writers left. The caller holds the lock that those writers take."""
    for draft in folder.glob(".*.draft*"):
        draft.unlink(missing_ok=True)
