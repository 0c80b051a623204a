"""How each tool is installed, made ready and run. Every command starts in a fresh data folder."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from importlib.metadata import version
from itertools import groupby
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Command, Measurement


@dataclass(frozen=True)
class Days:
    first: date
    last: date

    def by_month(self) -> list["Days"]:
        days = (self.first + timedelta(n) for n in range((self.last - self.first).days + 1))
        months = ([*month] for _, month in groupby(days, lambda day: (day.year, day.month)))
        return [Days(month[0], month[-1]) for month in months]


@dataclass(frozen=True)
class Contender:
    title: str
    packages: list[str]
    commands: Callable[[Days], list[list[str]]]
    # Untimed: what a project in daily use has behind it, such as parse caches and empty state tables.
    prepare: list[str] | None = None
    # A peer's folder beside this file. Without one, the tool runs in CityFlow's own environment.
    project: str | None = None
    dagster_home: bool = False

    def install(self) -> Path:
        if self.project:
            return harness.environment(self.project, [*self.packages, f"duckdb=={version('duckdb')}"])
        harness.compile_cityflow()
        return harness.OWN_BIN

    def versions(self) -> str:
        return harness.versions(self.install(), [*(name.split("==")[0] for name in self.packages), "duckdb"])

    def run(self, home: Path, days: Days) -> Measurement:
        bin_folder = self.install()
        env = {
            "CITYFLOW_HOME": str(home),
            "FIRST_DAY": str(days.first),
            "LAST_DAY": str(days.last),
            "SQLMESH_HOME": str(home / ".sqlmesh"),
            "MAX_FORK_WORKERS": "1",  # Forking to parse four models would only add to SQLMesh's memory.
        }
        if self.dagster_home:
            env["DAGSTER_HOME"] = str(home / "dagster")
        if self.project:
            shutil.copytree(Path(__file__).parent / self.project, home, dirs_exist_ok=True)

        def measure(commands: list[list[str]]) -> Measurement:
            resolved: list[Command] = [[bin_folder / program, *arguments] for program, *arguments in commands]
            return harness.measure(resolved, home, env)

        if self.prepare:
            measure([self.prepare])
        return measure(self.commands(days))


def materialize(module: str, selection: str, days: Days) -> list[str]:
    options = ["-m", module, "--select", selection, "--partition-range", f"{days.first}...{days.last}"]
    return ["dagster", "asset", "materialize", *options]


PREPARE_INSTANCE = (
    "import os, pathlib; from cityflow_assets.instance import prepare; "
    "prepare(pathlib.Path(os.environ['DAGSTER_HOME']))"
)

CONTENDERS = {
    "cityflow": Contender(
        "CityFlow, `cityflow run`",
        ["cityflow", "dagster"],
        lambda days: [["cityflow", "run", "trips", "--from", str(days.first), "--to", str(days.last)]],
    ),
    "cityflow-dagster": Contender(
        "CityFlow, dagster CLI",
        ["cityflow", "dagster"],
        lambda days: [materialize("cityflow_assets.definitions", "group:trips", days)],
        prepare=["python", "-c", PREPARE_INSTANCE],
        dagster_home=True,
    ),
    "dbt": Contender(
        "dbt-duckdb",
        # dbt-core 1.12 downloads a binary while it installs.
        ["dbt-core==1.11.*", "dbt-duckdb==1.11.*"],
        lambda days: [["dbt", "build"]],
        prepare=["dbt", "parse"],
        project="dbt",
    ),
    "sqlmesh": Contender(
        "SQLMesh",
        ["sqlmesh==0.236.*"],
        lambda days: [
            [
                "sqlmesh",
                "plan",
                "--auto-apply",
                "--no-prompts",
                f"--execution-time={days.last + timedelta(1)}",
            ]
        ],
        prepare=["sqlmesh", "migrate"],
        project="sqlmesh",
    ),
}
