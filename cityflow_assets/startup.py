"""Keeps Python's own overhead out of short runs."""

import atexit
import gc


def spare_the_garbage_collector() -> None:
    """Importing Dagster makes half a million objects that live for ever.

    By default the collector walks them many times, and once more at exit: a third of a one-day run.
    """
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
