"""Files in, rows out: `cityflow run` for tests that look only at the tables and the messages."""

from cityflow_assets_tests.support import flags, run_unpublished


def load(name, *files, first=None, last=None, choice=None, fails=False):
    """Returns what the run printed, which ends with its errors."""
    return run_unpublished(name, *files, *flags(from_=first, to=last, as_=choice), fails=fails)
