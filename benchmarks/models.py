"""100 small models on a synthetic lookup, beside dbt-duckdb: `python -m benchmarks.models`.

They form ten chains of ten. dbt gets the same SQL as table models, and the lookup as a seed.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import duckdb

from benchmarks import harness
from benchmarks.peers.contenders import CONTENDERS

CHAINS, DEPTH, ROWS, REPEATS = 10, 10, 1_000, 3
LEAF = f"m_0_{DEPTH - 1}"
DBT_PROJECT = "name: small\nprofile: small\nmodels: {small: {+materialized: table}}\n"
DBT_PROFILE = "small: {target: only, outputs: {only: {type: duckdb, path: warehouse.duckdb, threads: 4}}}\n"


def models(leaf_step: int) -> Iterator[tuple[str, str]]:
    for chain in range(CHAINS):
        for level in range(DEPTH):
            name, source = f"m_{chain}_{level}", f"reports.m_{chain}_{level - 1}" if level else "lookups.numbers"
            step = leaf_step if name == LEAF else chain
            yield name, f"select k % {ROWS - level} as k, sum(v + {step})::bigint as v from {source} group by all"


def write_project(folder: Path, *, for_dbt: bool, leaf_step: int = 0) -> None:
    files = {
        f"{'seeds' if for_dbt else 'lookups'}/numbers.csv": "k,v\n" + "".join(f"{n},{n % 7}\n" for n in range(ROWS))
    }
    for name, sql in models(leaf_step):
        files[f"models/{name}.sql"] = re.sub(r"(?:reports|lookups)\.(\w+)", r"{{ ref('\1') }}", sql) if for_dbt else sql
    files |= {"dbt_project.yml": DBT_PROJECT, "profiles.yml": DBT_PROFILE} if for_dbt else {}
    for name, text in files.items():
        if not ((file := folder / name).exists() and file.read_text() == text):
            file.parent.mkdir(exist_ok=True)
            file.write_text(text)


def one_turn(*, for_dbt: bool) -> tuple[dict[str, float], int]:
    """The seconds of each case, and the leaf's sum at the end."""
    program = CONTENDERS["dbt" if for_dbt else "cityflow"].install() / ("dbt" if for_dbt else "cityflow")
    with harness.work_folder("models-") as folder:

        def seconds(*arguments: str) -> float:
            return harness.measure([[program, *arguments]], folder, {"CITYFLOW_HOME": str(folder)}).seconds

        build = "build" if for_dbt else "run"
        write_project(folder, for_dbt=for_dbt)
        # Untimed: each tool's caches, which a project in daily use has.
        seconds("parse" if for_dbt else "check")
        times = {"from cold": seconds(build), "with nothing to do": seconds(build)}
        write_project(folder, for_dbt=for_dbt, leaf_step=1)
        times["after a change to one leaf"] = seconds(build)
        write_project(folder, for_dbt=for_dbt, leaf_step=2)
        times["the same, with dbt told which"] = seconds(build, *(("--select", LEAF) if for_dbt else ()))
        times["`cityflow check`; `dbt compile`"] = seconds("compile" if for_dbt else "check")
        with duckdb.connect(folder / "warehouse.duckdb", read_only=True) as db:
            return times, db.sql(f"select sum(v) from {'main' if for_dbt else 'reports'}.{LEAF}").fetchall()[0][0]


def main() -> None:
    turns = [(one_turn(for_dbt=False), one_turn(for_dbt=True)) for _ in range(REPEATS)]
    if any(own[1] != dbt[1] for own, dbt in turns):
        raise SystemExit("The two tools give different figures.")
    rows = []
    for case in turns[0][0][0]:
        own, dbt = (median(turn[index][0][case] for turn in turns) for index in (0, 1))
        rows.append((case, f"{own:.2f} s", f"{dbt:.2f} s ({dbt / own:.2f})"))
    print(harness.markdown_table(("100 small models", "CityFlow", "dbt-duckdb"), rows), harness.hardware(), sep="\n")


if __name__ == "__main__":
    main()
