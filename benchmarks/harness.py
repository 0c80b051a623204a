"""What every benchmark needs: synthetic data, clean environments, timing, peak memory and tables."""

import compileall
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from hashlib import sha256
from pathlib import Path
from statistics import median

import psutil

import cityflow_assets
from cityflow_assets.demo import trips, zones

WORK = Path(__file__).resolve().parent / "work"
OWN_BIN = Path(sys.executable).parent
USUAL_MONTH_ROWS = 2_964_624  # As many as TLC's yellow 2024-01.
SAMPLE_SECONDS = 0.05
NO_NETWORK = {
    "CITYFLOW_OFFLINE": "1",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "DO_NOT_TRACK": "1",
    "SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true",
}

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    disk_bytes: int = 0


def measure(commands: Iterable[Command], folder: Path, env: Mapping[str, str]) -> Measurement:
    """Run commands in turn, in `folder`: their total wall time and the highest memory of any one.

    The caller's own settings for the tools are left out. A command that fails ends the benchmark.
    """
    os.sync()  # Or the command would share the disk with what the one before it wrote.
    tools = ("CITYFLOW_", "DAGSTER_", "DBT_", "SQLMESH_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(tools)}
    runs = [_measure_one(command, folder, {**inherited, **NO_NETWORK, **env}) for command in commands]
    return Measurement(sum(run.seconds for run in runs), max((run.peak_bytes for run in runs), default=0))


def _measure_one(command: Command, folder: Path, env: Mapping[str, str]) -> Measurement:
    samples = [0]
    finished = threading.Event()

    def watch(root: psutil.Process) -> None:
        while not finished.wait(SAMPLE_SECONDS):
            with suppress(psutil.Error):  # A process can end in the middle of a sample.
                samples.append(sum(each.memory_info().rss for each in [root, *root.children(recursive=True)]))

    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process:
            threading.Thread(target=watch, args=[psutil.Process(process.pid)], daemon=True).start()
        seconds = time.perf_counter() - start
        finished.set()
        if process.returncode:
            log.seek(0)
            sys.exit(f"{log.read()[-4000:]}\n{' '.join(map(str, command))} exited with {process.returncode}.")
    return Measurement(seconds, max(samples))


def typical(runs: Sequence[Measurement]) -> Measurement:
    """The median time and the most memory and disk."""
    return Measurement(
        median(run.seconds for run in runs), max(run.peak_bytes for run in runs), max(run.disk_bytes for run in runs)
    )


def synthetic_months(months: Iterable[date], rows: int, taxi_type: str = "yellow") -> list[Path]:
    """Trip files, kept until the generator changes."""
    generator = sha256(b"".join(Path(each).read_bytes() for each in (trips.__file__, zones.__file__))).hexdigest()[:8]
    folder = WORK / "synthetic" / f"{rows}-{generator}"
    return [
        next(folder.glob(f"{taxi_type}_*_{month:%Y-%m}.parquet"), None)
        or trips.write_month(folder, taxi_type, month, rows)
        for month in months
    ]


@contextmanager
def work_folder(prefix: str) -> Iterator[Path]:
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=WORK) as name:
        yield Path(name)


@contextmanager
def fresh_home(trip_files: Iterable[Path] = ()) -> Iterator[Path]:
    """A throwaway data folder that holds only links to `trip_files` and a synthetic zone lookup."""
    with work_folder("home-") as home:
        landing = zones.write_zone_lookup(home / "landing" / "trips").parent
        for file in trip_files:
            (landing / file.name).hardlink_to(file)
        yield home


def compile_cityflow() -> None:
    """An editable install has no bytecode until it is run, whereas pip compiles what it installs."""
    compileall.compile_dir(Path(cityflow_assets.__file__).parent, quiet=1)


def environment(name: str, requirements: Sequence[str]) -> Path:
    """The bin folder of a virtual environment, built again only when its requirements change."""
    folder = WORK / "environments" / name
    receipt, wanted = folder / "requirements.txt", "\n".join([f"# {sys.version}", *requirements])
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Installing {' '.join(requirements)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        pip = [str(folder / "bin" / "pip"), "--disable-pip-version-check", "--quiet"]
        subprocess.run([*pip, "install", "--compile", *requirements], check=True)
        receipt.write_text(wanted)
    return folder / "bin"


def versions(bin_folder: Path, packages: Sequence[str]) -> str:
    """Read from package metadata, because `dbt --version` asks the network for the latest one."""
    program = "import sys, importlib.metadata as m; print(*(f'{p} {m.version(p)}' for p in sys.argv[1:]), sep=', ')"
    return subprocess.check_output([bin_folder / "python", "-c", program, *packages], text=True).strip()


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.split(": ")[1] for line in lines if "model name" in line), platform.machine())
    return (
        f"{os.cpu_count()} cores of {processor}, {gigabytes(psutil.virtual_memory().total)} of memory, "
        f"{platform.system()}, Python {platform.python_version()}"
    )


def gigabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
