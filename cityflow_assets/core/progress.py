"""Progress bars, for work that takes long and is watched on a terminal. Anywhere else they show nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

DELAY_SECONDS = 1

_open_bars: list[tqdm[Any]] = []


@contextmanager
def progress_bar(label: str, **options: Any) -> Iterator[tqdm[Any]]:
    from tqdm import tqdm

    with tqdm(desc=label, disable=None, leave=False, delay=DELAY_SECONDS, dynamic_ncols=True, **options) as bar:
        shown = not bar.disable
        _open_bars.extend([bar] * shown)
        try:
            yield bar
        finally:
            if shown:
                _open_bars.remove(bar)


def has_bar() -> bool:
    return bool(_open_bars)


def clear_bars() -> None:
    """Makes room for a line of text. Each bar comes back with its next step."""
    for bar in list(_open_bars):
        bar.clear()
