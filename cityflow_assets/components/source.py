"""A landing folder as the source of a raw table. Each file is a part of its days, and is replaced on its own."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

from cityflow_assets.components.beside import PythonIn
from cityflow_assets.components.parsing import Parsed, derived, layout_of, read, transformed
from cityflow_assets.components.spec import SourceSpec
from cityflow_assets.components.survey import OUTSIDE, PLACES, Contents, Placed, Survey
from cityflow_assets.days import FIRST_DAY, day_range
from cityflow_assets.errors import BadData, CityFlowError
from cityflow_assets.log import log
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import LandedFile, Landing
from cityflow_assets.warehouse.batch import WHOLE, Slot
from cityflow_assets.warehouse.engine import scratch
from cityflow_assets.warehouse.ledger import Ledger, as_query, digest
from cityflow_assets.warehouse.query import Query, literal_path, parquet_rows, quoted
from cityflow_assets.warehouse.steps import Build, Request, Source
from cityflow_assets.warehouse.tables import Table

READER_VERSION = "2"
"""Raise it when the same file would give other rows."""
NO_ROWS = "no rows"


@dataclass(frozen=True)
class FileAs(LandedFile):
    """A file under a name other than its own."""

    origin: Path

    @property
    def path(self) -> Path:
        return self.origin


class LandedRows(Source):
    """A subclass, named as `source` in a spec, can override `parse`, `version` and `fetch`."""

    def __init__(self, spec: SourceSpec, folder: Path, table: Table) -> None:
        self.spec, self.table = spec, table
        self.transform = PythonIn(folder, spec.transform) if spec.transform else None
        self.code = digest(READER_VERSION, self.transform.version if self.transform else "", str(spec.date))
        self._row_day = f"{quoted(spec.date) if spec.date else 'null'}::date"
        self._surveys: WeakKeyDictionary[Ledger, Survey] = WeakKeyDictionary()
        # By the identity of a running step's settings, which cannot be hashed.
        self._listings: dict[int, list[Contents] | None] = {}
        self._lock = Lock()
        layout_of(spec)
        if not self.transform and not spec.source and any(column.computed for column in spec.columns):
            raise CityFlowError("A computed column needs a transform.")

    def version(self, settings: Settings) -> str:
        """Changes whenever `parse` may give other rows for the same file."""
        return digest(self.code, repr(layout_of(self.spec, settings)), *(each.type for each in self.spec.columns))

    def parse(self, file: LandedFile, settings: Settings) -> Parsed:
        computed_date = any(each.computed and each.name == self.spec.date for each in self.spec.columns)
        parsed = read(file, layout_of(self.spec, settings), None if computed_date else self.spec.date)
        if not self.transform:
            return parsed
        rows = partial(transformed, parsed.path, file.name, self.spec, self.transform)
        path = derived(file, self.spec, self.version(settings), rows)
        return Parsed(path, parsed.dated or computed_date, parsed.warnings)

    def landing(self, settings: Settings) -> Landing:
        return Landing(settings, self.spec.name)

    def matches(self, name: str) -> bool:
        return any(fnmatchcase(each.lower(), self.spec.path.lower()) for each in (name, name.rpartition("/")[2]))

    def inspect(self, file: LandedFile, settings: Settings, version: str) -> Contents:
        # A name that the locale cannot decode is stored as what its bytes mean in UTF-8, or as their escapes.
        if (name := os.fsencode(file.name).decode("utf-8", "backslashreplace")) != file.name:
            file = FileAs(name, file.folder, file.cache, file.path)

        def count_rows() -> dict[str, Any]:
            parsed = self.parse(file, settings)
            with scratch() as db:
                counts = f"select source_member, {self._row_day}::varchar, count(*) from file_rows group by all"
                rows = Query(counts, file_rows=parquet_rows(parsed.path)).run(db).fetchall()
            return {"dated": parsed.dated, "counts": rows, "warnings": parsed.warnings}

        def facts() -> dict[str, Any]:
            try:
                return count_rows()
            except BadData as error:
                if self.transform:
                    # A user's function may fail for reasons outside the file, so that is not remembered.
                    raise
                return {"error": str(error)}

        try:
            known = file.fact("contents", version, facts)
        except BadData as error:
            known = {"error": str(error)}
        except PermissionError as error:
            known = {"error": f"{file.name} cannot be read: {error}."}
        if cause := known.get("error"):
            return Contents(file, version, error=cause if file.name in cause else f"{file.name}: {cause}")
        counts = [(member, _as_day(day), count) for member, day, count in known["counts"]]
        return Contents(file, version, known["dated"], counts, known["warnings"])

    def inspect_incoming(self, path: Path, name: str, settings: Settings) -> Contents:
        """With the cache of the name that the file is to land under, so that it is parsed only once."""
        landing = self.landing(settings)
        incoming = FileAs(name, landing.folder, landing.cache_of(name), path)
        return self.inspect(incoming, settings, self.version(settings))

    def survey(self, settings: Settings, ledger: Ledger) -> Survey:
        with self._lock:
            if ledger not in self._surveys:
                if (files := self._listings.get(id(settings))) is None:
                    version, landed = self.version(settings), self.landing(settings).files()
                    files = [self.inspect(file, settings, version) for file in landed if self.matches(file.name)]
                if id(settings) in self._listings:
                    self._listings[id(settings)] = files
                self._surveys[ledger] = Survey(files, ledger.entries(self.table))
            return self._surveys[ledger]

    @contextmanager
    def session(self, settings: Settings) -> Iterator[None]:
        self._listings[id(settings)] = None
        try:
            yield
        finally:
            self._listings.pop(id(settings), None)

    def look_again(self, settings: Settings) -> None:
        """For a `fetch` that has landed something."""
        with self._lock:
            if id(settings) in self._listings:
                self._listings[id(settings)] = None

    def unread(self, settings: Settings, chosen_parts: Collection[str]) -> list[str]:
        return [file.name for file in self.landing(settings).files() if not self.matches(file.name)]

    def errors(self, request: Request) -> list[str]:
        return self.survey(request.settings, request.ledger).errors

    def days(self, request: Request) -> Collection[date]:
        survey = self.survey(request.settings, request.ledger)
        days = {day for placed in survey.files.values() for day in placed.days} | request.ledger.days(self.table)
        if survey.files and not days:
            # Files that hold just a header stand for a day without rows.
            named = (placed.contents.path_day for placed in survey.files.values())
            days = {day for day in named if day and FIRST_DAY <= day <= survey.today} or {survey.today}
        return day_range(min(days), max(days)) if days else ()

    def contents(self, request: Request) -> dict[Slot, str]:
        survey = self.survey(request.settings, request.ledger)
        contents: dict[Slot, str] = {}
        for day in request.days:
            stored, files = request.ledger.entries(self.table, day), survey.by_day[day]
            # A file that was cleaned away, or cannot be read now, is left out and so keeps its rows.
            contents |= {slot: NO_ROWS for slot in stored if slot.part == WHOLE or slot.part in survey.files}
            contents |= dict.fromkeys(survey.renamed.intersection(stored), NO_ROWS)
            contents |= {Slot(day, name): str(placed.stamp(day)) for name, placed in files.items()}
            if not (stored or files):
                contents[Slot(day)] = NO_ROWS
        return contents

    def files(self, build: Build) -> list[str]:
        return [part for part in build.batch.parts if part != WHOLE]

    def count(self, build: Build, table: Table, day: date | None) -> int:
        assert day
        return sum(placed.dated_rows[day] + placed.filed_rows[day] for placed in self._placed(build, day).values())

    def rows_moved(self, build: Build, slot: Slot) -> bool:
        return self.survey(build.settings, build.ledger).is_unchanged(slot)

    def select(self, build: Build) -> Query:
        indexes: dict[str, int] = {}
        paths: list[str] = []
        places: list[dict[str, Any]] = []
        for day in build.batch.days:
            for name, placed in self._placed(build, day).items():
                if name not in indexes:
                    indexes[name] = len(paths)
                    paths.append(literal_path(self.parse(placed.contents.file, build.settings).path))
                places += [each | {"file_index": indexes[name]} for each in placed.places(day)]
                for warning in placed.contents.warnings if day == min(placed.days) else ():
                    log.warning("%s", warning)
        if not paths:
            return Query(f"select * from {self.table.sql_name} limit 0")
        file_rows = (
            f"select *, file_index, {self._row_day} as row_day from read_parquet($files, hive_partitioning = false)"
        )
        bindings: dict[str, Any] = {
            "file_rows": Query(file_rows, files=paths),
            "placed": as_query(PLACES, places),
            "outside": OUTSIDE,
            "first_partition": FIRST_DAY,
            "last_partition": self.survey(build.settings, build.ledger).today,
        }
        # Each kind is a scan of the files, so one that has no rows is left out.
        kinds = {kind: Query.beside(__file__, kind, **bindings) for kind in sorted({each["kind"] for each in places})}
        columns = ", ".join([f"row_day as {quoted(self.spec.day)}", *map(quoted, self.table.column_names[1:])])
        return Query(" union all ".join(f"select {columns} from {kind}" for kind in kinds), **kinds)

    def _placed(self, build: Build, day: date) -> dict[str, Placed]:
        parts = build.notes.get("parts") or build.notes.setdefault("parts", set(build.batch.parts))
        files = self.survey(build.settings, build.ledger).by_day[day]
        return {name: placed for name, placed in files.items() if name in parts}


def _as_day(text: str | None) -> date | None:
    # DuckDB knows years that Python does not, none of which is a partition.
    return None if text is None else date.fromisoformat(text) if len(text) == 10 else date.max
