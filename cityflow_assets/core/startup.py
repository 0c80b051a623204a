"""Keeps Python's own overhead out of short runs."""

import atexit
import gc
from functools import cache
from importlib import import_module


@cache
def spare_the_garbage_collector() -> None:
    """Importing Dagster makes half a million objects that live for ever.

    By default the collector walks them many times, and once more at exit: a third of a one-day run.
    """
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


@cache
def import_dagster() -> None:
    """All that a run needs of it, without the collector walking those objects even once."""
    gc.disable()
    try:
        for module in ("cityflow_assets.definitions", "cityflow_assets.instance.local"):
            import_module(module)
        gc.freeze()
    finally:
        gc.enable()
