"""Ways to use the product from a test, on the data folder that the `home` fixture has set."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from unittest import mock

import dagster as dg
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import requests
from click.testing import CliRunner

from cityflow_assets.cli import main, runner
from cityflow_assets.core.query import literal
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.definitions import defs
from cityflow_assets.engine.execution import execute_directly
from cityflow_assets.instance import open_instance
from cityflow_assets.store.connections import connect
from cityflow_assets.store.duckdb_file import LOCK
from cityflow_assets.store.locks import locked
from cityflow_assets.stores import open_store

BIN = Path(sys.executable).parent
PROJECT = Path(__file__).parent.parent


def cityflow(*arguments, exit_code=0, dagster=False):
    """Run the command in this process, and return all that it printed. None accepts any exit code.

    It makes no Dagster runs, and so leaves no history of them, unless `dagster` is set.
    """
    with nullcontext() if dagster else mock.patch.object(runner, "execute_in_dagster", execute_directly):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert exit_code in (None, result.exit_code), result.output
    return result.output


def run_unpublished(*arguments, fails=False):
    """`cityflow run`, without the cost of publishing. None accepts a failure as well as a success."""
    with mock.patch.dict(os.environ, CITYFLOW_LAKE__PUBLISH="false"):
        return cityflow("run", *arguments, exit_code=None if fails is None else int(fails))


def flags(**values):
    """Those that are given, as a command takes them: `flags(to=day)` is `--to day`."""
    return [each for name, given in values.items() if given for each in (f"--{name.rstrip('_')}", given)]


def spawn(program, *arguments, **options):
    """Start `cityflow`, `dagster` or `dg` as a process of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([BIN / program, *map(str, arguments)], **pipes | options)


def finish(process, exit_code=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == exit_code, output
    return output


def materialize(selection, first=None, last=None, *, definitions=None, tags=None, **config):
    """A Dagster run on the data folder's instance, as the UI or the dagster CLI would make it."""
    job = dg.define_asset_job("selected", selection)
    merged = dg.Definitions.merge(definitions or defs(), dg.Definitions(jobs=[job]))
    ends = {"start": first, "end": last or first} if first else {}
    with open_instance(load_settings().dagster_home) as instance:
        return merged.resolve_job_def("selected").execute_in_process(
            run_config={
                "resources": {"warehouse": {"config": config}},
                "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
            },
            instance=instance,
            tags={f"dagster/asset_partition_range_{end}": str(day) for end, day in ends.items()} | (tags or {}),
            raise_on_error=False,
        )


@cache
def _reader():
    return connect(Settings.model_construct())


@contextmanager
def reading():
    """As the store's `read`. To start DuckDB anew for each look at the file would take a tenth of a test's time."""
    settings = load_settings()
    if settings.lake.url or not settings.warehouse.exists():
        with open_store(settings).read() as db:
            yield db
        return
    with locked(settings.home, LOCK):
        _reader().execute(f"attach {literal(str(settings.warehouse))} as warehouse (read_only)")
        try:
            with _reader().cursor() as db:
                yield db.execute("use warehouse")
        finally:
            _reader().execute("detach warehouse")


def query(sql, *parameters):
    with reading() as db:
        return db.execute(sql, parameters).fetchall()


def value(sql, *parameters):
    ((only,),) = query(sql, *parameters)
    return only


def snapshot(*schemas):
    """Every row of every table and view, to compare one warehouse with another."""
    names = query(
        "select table_schema || '.' || table_name from information_schema.tables where list_contains(?, table_schema)",
        list(schemas or ("raw", "validated", "reports")),
    )
    with reading() as db:
        return {name: db.execute(f"from {name} order by all").fetchall() for (name,) in names}


def trip(pickup="2024-01-01 08:00", minutes=10, fare=10.0, **columns):
    """One synthetic row under TLC's names. Its total is its fare plus 2, with the fare's sign."""
    start = datetime.fromisoformat(pickup) if pickup else None
    return {
        "VendorID": 1,
        "tpep_pickup_datetime": start,
        "tpep_dropoff_datetime": start + timedelta(minutes=minutes) if start and minutes is not None else None,
        "passenger_count": 1.0,
        "trip_distance": 2.0,
        "PULocationID": 10,
        "DOLocationID": 20,
        "payment_type": 1,
        "fare_amount": fare,
        "tip_amount": 0.0,
        "total_amount": None if fare is None else fare + (2 if fare >= 0 else -2),
    } | columns


def daily_trips(month="2024-01", days=(1, 2, 3), per_day=2, fare=10.0):
    return [trip(f"{month}-{day:02} {hour:02}:00", fare=fare) for day in days for hour in range(per_day)]


def land_trips(rows, month="2024-01", taxi_type="yellow", folder=None):
    """Write rows as a TLC month, by default straight into the landing folder."""
    table = pa.Table.from_pylist(rows)
    if taxi_type == "green":
        table = table.rename_columns([name.replace("tpep", "lpep") for name in table.column_names])
    path = (folder or load_settings().landing("trips")) / f"{taxi_type}_tripdata_{month}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
    return path


def landed(file):
    """A file of the landing folder or, if it was given, its note."""
    return file if file.exists() else file.parent / ".given" / f"{file.name}.note"


def clean_away(file):
    """Delete a landed file, and the copies that were kept of it."""
    for each in (landed(file), *file.parent.glob(f".deliveries/*/{file.name}")):
        each.unlink()


def files_in(folder):
    return {path for path in folder.rglob("*") if "__pycache__" not in path.parts}


def wait_for(condition, seconds=120, pause=0.1):
    """Poll until the condition gives something. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(pause)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def running_ui(program=BIN / "cityflow", **options):
    """`cityflow ui`, with its daemon. Yields its address once the definitions are loaded."""
    port, home = free_port(), load_settings().home
    home.mkdir(parents=True, exist_ok=True)
    with (home / "ui.log").open("w") as log:
        process = psutil.Popen([program, "ui", "--port", str(port)], stdout=log, stderr=log, **options)
    url = f"http://127.0.0.1:{port}"

    def has_assets():
        assert process.poll() is None, (home / "ui.log").read_text()
        with suppress(requests.RequestException):
            return graphql(url, "{ assetNodes { id } }")["assetNodes"]

    try:
        wait_for(has_assets, pause=0.5)
        yield url
    finally:
        family = [process, *process.children(recursive=True)] if process.poll() is None else []
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(family, timeout=30)


def graphql(url, text, **variables):
    answer = requests.post(f"{url}/graphql", json={"query": text, "variables": variables}, timeout=60).json()
    assert "errors" not in answer, answer
    return answer["data"]


_browsers = []


@contextmanager
def browser():
    """Headless Chromium that can reach only loopback and local files. Blocks within the block share it."""
    import pytest
    from playwright.sync_api import sync_playwright

    if _browsers:
        yield _browsers[0]
        return
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        pytest.skip("Chromium is not installed")
    arguments = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=arguments) as new:
        _browsers.append(new)
        try:
            yield new
        finally:
            _browsers.clear()


@contextmanager
def browser_page(**options):
    with browser() as chromium, chromium.new_page(**{"viewport": {"width": 1500, "height": 950}} | options) as page:
        yield page
