"""The laws hold after any history of deliveries, edits and commands. TEST_HISTORIES=50 draws more of them."""

import json
import os
import random
from collections import Counter
from contextlib import nullcontext
from datetime import date, timedelta

import duckdb
import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.stores import open_store
from cityflow_assets_tests.graph.folder import model, shipped, write
from cityflow_assets_tests.publish.pages import carried
from cityflow_assets_tests.support import cityflow, query, snapshot

UNLUCKY = 13
SOURCE = f"""\
type: cityflow_assets.components.FileSource
attributes:
  name: a
  date: day
  key: [k]
  max_lost_share: 1
  max_total_factor: .inf
  columns: [{{name: day, type: DATE}}, {{name: k}}, {{name: v, type: BIGINT}}]
  checks: [{{name: lucky, sql: select * from audited where v = {UNLUCKY}}}]
"""
WITHOUT_IDS = """\
type: cityflow_assets.components.FileSource
attributes: {name: b, date: day, totals: [v], columns: [{name: day, type: DATE}, {name: k}, {name: v, type: BIGINT}]}
"""
POSITIVE = {"columns": [{"name": "v", "non_negative": True}]}
BY_DAY = {"day": "day"}
VERSIONS = {
    "daily": [
        ("select day, sum(v) as v from validated.a group by all", BY_DAY),
        ("select day, sum(v) as v, count(*) as n from validated.a group by all", BY_DAY | POSITIVE),
        ("select day, 60 - max(v) as v, min(k) as k from validated.a group by all", BY_DAY | POSITIVE),
        ("select day, sum(v * 2) as v from validated.a group by all", {}),
        ("select day, v from validated.a", BY_DAY | {"view": True}),
    ],
    "total": [
        ("select sum(v) as v from reports.daily", {}),
        ("select day, sum(sum(v)) over (order by day) as v from reports.daily group by day", BY_DAY | {"lookback": 1}),
        ("select max(v) - 80 as v from reports.daily", POSITIVE),
    ],
    "view": [
        ("select day, v from reports.daily", {"view": True} | POSITIVE),
        ("select day, v::varchar::tinyint as v from reports.daily", {"view": True}),
    ],
}
KEEPERS = {
    "appended": {"strategy": "append", "day": "day"},
    "merged": {"strategy": "merge", "key": ["k"]},
    "latest": {"strategy": "append"},
}
LATEST = " where day = (select max(day) from validated.a)"
LAST_OLD_DAY = date(2024, 1, 31)


class History:
    """Draws what a user does, and keeps its own account of the rows that should then stand."""

    def __init__(self, seed, folder):
        self.pick, self.folder, self.scratch = random.Random(seed), folder, duckdb.connect()
        self.free_days = self.pick.sample([date(2024, 1, 20) + timedelta(each) for each in range(50)], 50)
        self.files, self.earlier, self.versions = {}, [], {}
        """By name, the rows that stand. And those as they were before each delivery, with its file."""
        self.ever_stood, self.is_pruned, self.keys = set(), False, iter(range(10**6))
        shipped()
        write("pipelines/a/defs.yaml", SOURCE)
        write("pipelines/b/defs.yaml", WITHOUT_IDS)
        for name in VERSIONS:
            self.edit(name, 0)
        for name, header in KEEPERS.items():
            model(name, "select day, k, v from validated.a" + LATEST * (name == "latest"), **header)

    def steps(self, count):
        actions = (
            [self.add, self.add, self.add_two]
            + [self.correct, self.undo, self.edit] * 2
            + [self.run, self.run_range, self.prune]
        )
        routines = [self.add_under_one_name, self.send_redated, self.send_outdated, self.send_twice, self.cut_lookup]
        return [self.add, *self.pick.choices([*actions, *routines, self.land, self.drop], k=count), self.run]

    def add(self):
        name, rows = self._new_file()
        self.command("run", "a", self._deliver(self.folder / name, rows))

    def add_two(self):
        files = (self._new_file() for _ in range(2))
        self.command("run", "a", *[self._deliver(self.folder / name, rows) for name, rows in files])

    def add_under_one_name(self):
        name, rows = self._new_file()
        self.command("run", "a", self._deliver(self.folder / name, rows).replace(self.folder / "sales.csv"))
        self.earlier.clear()

    def send_redated(self):
        if rows := next((rows for rows in self.files.values() if self._is_open(rows)), None):
            self._send_by_mistake([(self.free_days[0], k, v) for _, k, v in rows])

    def send_outdated(self):
        """An export that was taken before a correction, and arrives after it."""
        before = self.correct()
        if before and self._is_open(before) and len(before) > 1:
            self._send_by_mistake(before[::-1])

    def send_twice(self):
        """Without ids: another batch under the same name, or the same one with other amounts under another name."""
        number = next(self.keys)
        rows = [(date(2023, 1, 1) + timedelta(2 * number + each % 2), f"shop {each}", 20 + each) for each in range(6)]
        self.command("run", "b", self._save(self.folder / f"b{number}.csv", rows))
        before = query("from validated.b order by all")
        name, shop = self.pick.choice([(f"b{number}.csv", "other "), (f"again{number}.csv", "")])
        path = self._save(self.folder / name, [(day, shop + k, v + 10) for day, k, v in rows])
        assert self.command("run", "b", path) and self.status()["b"]["held"]
        assert query("from validated.b order by all") == before != []
        self.check()
        cityflow("run", "b", path, "--as", "mistake", exit_code=None)

    def cut_lookup(self):
        lines = ["k,name", *(f"k{each},{next(self.keys)}" for each in range(20))]
        for kept in (lines, lines[:3], lines):
            write("lookups/names.csv", "\n".join(kept))
            self.run()
            assert query("select count(*) from lookups.names") == [(20,)]
            assert bool(self.status()["lookups"]["held"]) == (kept != lines)

    def land(self):
        """No run follows, so the tables are stale. A later one takes it in, which ends what can be undone here."""
        name, rows = self._new_file()
        self._deliver(load_settings().landing("a") / name, rows)
        self.earlier.clear()

    def correct(self):
        open_files = [name for name, rows in self.files.items() if self._is_open(rows) and name in self._ids()]
        if not open_files:
            return None
        rows = self.files[name := self.pick.choice(open_files)]
        days = sorted({day for day, *_ in rows})
        changed = [(day, k, self._value()) for day, k, _ in rows]
        if self.pick.random() < 0.5:
            how = ["--replaces", self._ids()[name]]
            changed = changed[1:] or changed
        elif len(days) == 1:
            how, changed = ["--as", "correction", "--from", days[0], "--to", days[0]], changed[1:] or changed
        else:
            how = ["--as", "correction"]
        self.command("run", "a", self._deliver(self.folder / name, changed), *how)
        return rows

    def undo(self):
        if self.earlier and self._is_open(self.files[self.earlier[-1][0]]):
            name, before = self.earlier.pop()
            if (number := self._ids().get(name)) and before != self.files:
                self.ever_stood -= set(self.files[name]) - set(before.get(name, ()))
                self.files = before
                cityflow("undo", "a", number, exit_code=None)

    def edit(self, name=None, version=None):
        name = name or self.pick.choice(list(VERSIONS))
        sql, header = self.versions[name] = VERSIONS[name][self.pick.randrange(len(VERSIONS[name])) * (version != 0)]
        is_settled = version is None and not self.status()["a"]["stale_tables"]
        model(name, sql, **header)
        if version is None:
            before = self._stored(name)
            self.pick.choice([self.run, self.run_range])()
            if f"reports.{name}" in {each["table"] for each in self.status()["models"]["failed_checks"]}:
                assert self._stored(name) == before or not is_settled

    def run(self):
        has_failed = self.command("run", *["--full-refresh"] * (self.pick.random() < 0.3))
        cityflow("status", "--check", exit_code=has_failed)

    def run_range(self):
        self.command("run", self.pick.choice(["--from", "--to"]), "2024-02-10")

    def prune(self):
        said = cityflow("prune", "a", "--before", LAST_OLD_DAY + timedelta(1), "--yes", exit_code=None)
        if "Nothing is pruned" not in said:
            self.is_pruned, self.free_days = True, [day for day in self.free_days if day > LAST_OLD_DAY]

    def drop(self):
        if not self.is_pruned:
            cityflow("drop", self.pick.choice([*VERSIONS, *KEEPERS]), "--yes", exit_code=None)

    def command(self, *arguments):
        """Now and then a dry run comes first, which must keep nothing and foretell the exit status."""
        foretold = None
        if self.pick.random() < 0.4 and self.files.keys() - {getattr(arguments[-1], "name", "")}:
            before = snapshot("raw", "validated", "meta")
            said = cityflow(*arguments, "--dry-run", exit_code=None)
            assert snapshot("raw", "validated", "meta") == before
            foretold = int("and fail." in said)
        return int("Error: " in cityflow(*arguments, exit_code=foretold))

    def status(self):
        return json.loads(cityflow("status", "--json"))

    def check(self):
        statuses = self.status().values()
        stale, sealed = ({name for each in statuses for name in each[key]} for key in ("stale_tables", "sealed_tables"))
        standing = [row for rows in self.files.values() for row in rows]
        self.ever_stood.update(standing)
        fresh, keepers = self._fresh_build(standing), {f"reports.{each}" for each in KEEPERS}
        rows = self._rows_of({*fresh, *keepers} - stale)
        for name in fresh.keys() - stale:
            assert self._counted(rows[name], name in sealed) == self._counted(fresh[name], name in sealed), name
        for name in keepers - stale:
            stored = self._counted(rows[name], name in sealed)
            assert max(stored.values(), default=1) == 1, name
            last_day = max((day for day, *_ in standing), default=None)
            returned = [row for row in standing if name != "reports.latest" or row[0] == last_day]
            assert set(self._counted(returned, name in sealed)) <= set(stored) <= self.ever_stood, name
        cityflow("report", exit_code=None)
        if (load_settings().published / "report.html").exists():
            has_failed = any(each["failed_checks"] for each in statuses)
            kinds = {each["kind"] for each in carried()["troubles"]}
            assert ("held" in kinds) == any(each["held"] for each in statuses)
            assert ("failed" in kinds) == has_failed and bool(kinds - {"held"}) == bool(stale), (kinds, stale)

    def _rows_of(self, names):
        selects = {name: f"select {'day, k, v' if name == 'validated.a' else '*'} from {name}" for name in names}
        with open_store(load_settings()).read() if names else nullcontext() as db:
            return {name: db.execute(sql).fetchall() for name, sql in selects.items()}

    def _fresh_build(self, rows):
        """A table that cannot be built has no rows to compare with, so it has to be marked."""
        with self.scratch.cursor() as db:
            for schema in ("validated", "reports"):
                db.execute(f"drop schema if exists {schema} cascade; create schema {schema}")
            db.execute("create table validated.a (day date, k varchar, v bigint)")
            for row in rows:
                db.execute("insert into validated.a values (?, ?, ?)", row)
            fresh = {"validated.a": rows}
            for name, (sql, _) in self.versions.items():
                try:
                    db.execute(f"create table reports.{name} as {sql}")
                    fresh[f"reports.{name}"] = db.execute(f"from reports.{name}").fetchall()
                except duckdb.ConversionException:
                    fresh[f"reports.{name}"] = [("cannot be built",)]
            return fresh

    def _counted(self, rows, is_sealed):
        """Sealed rows are kept as they are, so only the others are compared."""
        return Counter(row for row in rows if not is_sealed or (isinstance(row[0], date) and row[0] > LAST_OLD_DAY))

    def _new_file(self):
        days = [self.free_days.pop() for _ in range(self.pick.choice([1, 2]))]
        rows = [(day, f"k{next(self.keys)}", self._value()) for day in days for _ in range(2)]
        return f"{rows[0][1]}.csv", rows

    def _value(self):
        return self.pick.choices([self.pick.randrange(20, 70), -100, UNLUCKY], [30, 1, 1])[0]

    def _deliver(self, path, rows):
        self.earlier.append((path.name, self.files))
        self.files = self.files | {path.name: rows}
        return self._save(path, rows)

    def _send_by_mistake(self, rows):
        """It must change no table, whether it is held or not."""
        self.command("run", "a", path := self._save(self.folder / f"again{next(self.keys)}.csv", rows))
        self.check()
        if self.status()["a"]["held"]:
            cityflow("run", "a", path, "--as", "mistake", exit_code=None)

    def _save(self, path, rows):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(["day,k,v", *(",".join(map(str, row)) for row in rows)]))
        return path

    def _ids(self):
        """Of the delivery that stands for each file."""
        lines = [each for each in json.loads(cityflow("history", "a", "--json")) if each["id"]]
        undone = {each["undoes"] for each in lines}
        return {each["file"]: each["id"] for each in lines if not each["undoes"] and each["id"] not in undone}

    def _is_open(self, rows):
        return not self.is_pruned or all(day > LAST_OLD_DAY for day, *_ in rows)

    def _stored(self, name):
        """A table's columns and rows. Only a view's columns, since its rows follow its inputs."""
        kinds = query("select table_type from information_schema.tables where table_name = ?", name)
        columns = query("select column_name from information_schema.columns where table_name = ?", name)
        is_view = name == "view" or not kinds or not query("from meta.loads where table_name = ?", f"reports.{name}")
        return columns if is_view else (columns, query(f"from reports.{name} order by all"))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_HISTORIES", 1))))
def test_after_each_step_every_table_is_fresh_or_marked_and_all_displays_agree(seed, backend, tmp_path):
    history = History(f"{seed} {backend}", tmp_path)
    # A step costs twice as much in a lake.
    for step in history.steps(4 if backend == "lake" and not seed else 10):
        print(step.__name__)
        step()
        history.check()
