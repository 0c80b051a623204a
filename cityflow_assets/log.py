"""The log that users read: progress at INFO, and warnings."""

import logging

# Dagster copies this family of loggers into a run's event log, so core code need not import Dagster.
log = logging.getLogger("dagster.builtin.cityflow")
log.setLevel(logging.INFO)
