"""A whole cluster on free loopback ports: PostgreSQL, Redis, S3, Dagster and workers with folders of their own.

`python -m deploy.cluster` starts one to try out. The cluster tests and the workers benchmark use it too.
"""

import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import requests

HERE = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent
LOOPBACK = "127.0.0.1"
START_SECONDS = 180
BUCKET = "cityflow"


class Cluster:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack = folder, stack
        self.processes: dict[str, psutil.Popen] = {}
        self.url = ""
        self.settings = {
            "CITYFLOW_LAKE__SHARED_LANDING": "true",
            # The sensor and the schedule would build the same months as a backfill that lands its files.
            "CITYFLOW_AUTOMATION__WATCH_LANDING": "false",
            "CITYFLOW_AUTOMATION__DAILY": "false",
            "CITYFLOW_OFFLINE": "1",
            "DAGSTER_DISABLE_TELEMETRY": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        """The variables that all machines share."""

    def environment(self, machine: str) -> dict[str, str]:
        home = self.folder / machine
        if not home.exists():
            (home / "dagster").mkdir(parents=True)
            shutil.copy(HERE / "dagster.yaml", home / "dagster")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("CITYFLOW_", "DAGSTER_"))}
        return inherited | self.settings | {"CITYFLOW_HOME": str(home), "DAGSTER_HOME": str(home / "dagster")}

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def start_worker(self, name: str, core: int | None = None) -> None:
        """With a `core`, the worker is held to that one."""
        environment = self.environment(name) | ({} if core is None else {"CITYFLOW_THREADS": "1"})
        command = [BIN / "cityflow", "lake", "worker", "--name", name]
        pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
        signs = (" ready.", "Prepared for runs.")
        self._start(name, [*pinned, *command], lambda: all(each in self.log(name) for each in signs), env=environment)

    def kill(self, name: str) -> None:
        """End a process and all that it started, without warning, as a power cut would."""
        if (process := self.processes.pop(name, None)) is None:
            return
        family = [process]
        with suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()

    def start_postgres(self) -> None:
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if not initdb:
            sys.exit("PostgreSQL is not installed; `make cluster-servers` installs it.")
        programs, port, password = Path(initdb).resolve().parent, _free_port(), secrets.token_hex(16)
        # PostgreSQL refuses to run as root, and another user needs a folder outside the private one.
        user = "nobody" if os.geteuid() == 0 else None
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="cityflow-postgres-")))
        (folder / "password").write_text(password)
        if user:
            shutil.chown(folder, user)
            shutil.chown(folder / "password", user)
        setup = ["--username=dagster", "--auth=password", "--pwfile=password", "--encoding=UTF8", "--no-locale"]
        subprocess.run([initdb, *setup, "--no-sync", "data"], cwd=folder, user=user, check=True, stdout=subprocess.PIPE)
        command = [programs / "postgres", "-D", "data", "-h", LOOPBACK, "-p", port, "-k", ""]
        self._start("postgres", command, lambda: "ready to accept" in self.log("postgres"), cwd=folder, user=user)
        # Killed, it would leave its shared memory behind.
        self._stack.callback(self.processes["postgres"].wait)
        self._stack.callback(self.processes["postgres"].send_signal, signal.SIGQUIT)
        self.settings["POSTGRES_URL"] = f"postgresql+psycopg2://dagster:{password}@{LOOPBACK}:{port}/postgres"

    def start_redis(self) -> None:
        if not (program := shutil.which("redis-server")):
            sys.exit("Redis is not installed; `make cluster-servers` installs it.")
        port, password, config = _free_port(), secrets.token_hex(16), self.folder / "redis.conf"
        config.write_text(f'bind {LOOPBACK}\nport {port}\nrequirepass {password}\nsave ""\n')
        self._start("redis", [program, config], lambda: _listens(port))
        self.settings["REDIS_URL"] = f"redis://:{password}@{LOOPBACK}:{port}/0"

    def start_s3(self) -> None:
        port = _free_port()
        self._start("s3", [sys.executable, HERE / "s3_server.py", port], lambda: _listens(port))
        requests.put(f"http://{LOOPBACK}:{port}/{BUCKET}", timeout=60).raise_for_status()
        self.settings |= {
            "CITYFLOW_LAKE__URL": f"s3://{BUCKET}/lake",
            "CITYFLOW_LAKE__ENDPOINT": f"http://{LOOPBACK}:{port}",
            "CITYFLOW_LAKE__ACCESS_KEY_ID": "loopback",
            "CITYFLOW_LAKE__SECRET_ACCESS_KEY": secrets.token_hex(16),
        }

    def start_dagster(self) -> None:
        port = _free_port()
        self.url = f"http://{LOOPBACK}:{port}"

        def has_assets() -> bool:
            question = {"query": "{ assetNodes { id } }"}
            with suppress(requests.RequestException):
                return bool(
                    requests.post(f"{self.url}/graphql", json=question, timeout=60).json()["data"]["assetNodes"]
                )
            return False

        self._start(
            "dagster", [BIN / "cityflow", "ui", "--port", port], has_assets, env=self.environment("coordinator")
        )

    def _start(self, name: str, command: Sequence[object], is_ready: Callable[[], bool], **options: Any) -> None:
        with (self.folder / f"{name}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            # In a session of its own, so that Ctrl-C leaves the order of stopping to this program.
            process = psutil.Popen(
                list(map(str, command)), start_new_session=True, **{"cwd": self.folder, **streams, **options}
            )
        self.processes[name] = process
        self._stack.callback(self.kill, name)
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{name} did not start:\n{self.log(name)}")
            time.sleep(0.1)


@contextmanager
def running_cluster(settings: Mapping[str, str] | None = None) -> Iterator[Cluster]:
    """Everything but the workers. The lake is in S3 unless `settings` name another. Nothing outlasts the block."""
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cityflow-cluster-"))), stack)
        cluster.settings |= settings or {}
        cluster.start_postgres()
        cluster.start_redis()
        if "CITYFLOW_LAKE__URL" not in cluster.settings:
            cluster.start_s3()
        cluster.start_dagster()
        yield cluster


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return server.getsockname()[1]


def _listens(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


def main() -> None:
    with suppress(KeyboardInterrupt), running_cluster() as cluster:
        for name in ("worker-1", "worker-2"):
            cluster.start_worker(name)
        shared = cluster.settings | {"CITYFLOW_HOME": str(cluster.folder / "coordinator")}
        script = cluster.folder / "settings.sh"
        script.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in shared.items()))
        print(f"Dagster is at {cluster.url}. Ctrl-C stops the cluster and deletes its data. In another shell:")
        print(f"  . {script}\n  {BIN / 'cityflow'} lake backfill trips FILE... --dagster-url {cluster.url}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
