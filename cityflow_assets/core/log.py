"""The log that users read: progress at INFO, and warnings."""

import logging

from cityflow_assets.core.secrecy import without_values

log = logging.getLogger("cityflow")
log.setLevel(logging.INFO)
log.propagate = False


class _ToDagster(logging.Handler):
    """Dagster copies the loggers of this family into a run's event log, so core code need not import Dagster."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger("dagster.builtin.cityflow").log(record.levelno, "%s", without_values(record.getMessage()))


logging.getLogger("dagster.builtin.cityflow").setLevel(logging.INFO)
# Outside a run nothing else handles it, and Python would print each warning once more.
logging.getLogger("dagster.builtin.cityflow").addHandler(logging.NullHandler())
log.addHandler(_ToDagster())
