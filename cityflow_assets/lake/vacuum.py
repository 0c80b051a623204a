"""Deletes the lake's own files that no log needs any longer."""

import time
from concurrent.futures import ThreadPoolExecutor

from cityflow_assets.lake.log import COMMITS, OWN_PATH, TABLES, Log
from cityflow_assets.lake.table_logs import TableLogs
from cityflow_assets.sources.objects import REQUESTS_AT_ONCE


def vacuum(log: Log, table_logs: TableLogs, keep_hours: int) -> int:
    """Those that were superseded, or left by a killed run, longer ago than this. Returns their number."""
    table_logs.catch_up(check_all=True)
    # The files are listed before the logs are read, so that one that is committed in between counts as in use.
    written = log.objects.times(TABLES) | log.objects.times(f"{COMMITS}/catalog")
    old = {path for path, at in written.items() if OWN_PATH.fullmatch(path) and at <= time.time() - keep_hours * 3600}
    if not old or (in_use := log.in_use(keep_hours)) is None:
        return 0
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return sum(pool.map(log.objects.delete, old - in_use - table_logs.in_use(keep_hours)))
