"""A file in `lookups/` is an undated table. A YAML file of the same name may declare more about it."""

import re
import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.checks import HasRows
from cityflow_assets.core.days import NEW_YORK
from cityflow_assets.core.documents import Document, suggestion, text_of
from cityflow_assets.core.errors import BadData, CityFlowError, Mistake, Place
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Query, parquet_rows, quoted
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.settings.deliveries import CorrectionLimits
from cityflow_assets.core.settings.reading import DateOrder, Encoding, known_zone
from cityflow_assets.core.source import Handover, Listing, Origin, Request, Source
from cityflow_assets.core.sql_tree import Macro, macros_of
from cityflow_assets.core.steps import Build, Step
from cityflow_assets.core.tables import Column, Table
from cityflow_assets.deliveries.events import Extent
from cityflow_assets.deliveries.intake import Deliveries
from cityflow_assets.deliveries.journal import DeliveredFile
from cityflow_assets.deliveries.judge import Stored
from cityflow_assets.deliveries.landing.folder import LandedFile, digest_of, is_data
from cityflow_assets.deliveries.landing.folder import text_of as text_of_name
from cityflow_assets.deliveries.review import Review
from cityflow_assets.deliveries.rows.spec import ColumnSpec, TableSpec
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.deliveries.versions import Versions
from cityflow_assets.graph.catalog import Catalog
from cityflow_assets.graph.declared import column_of, declared_checks
from cityflow_assets.graph.reports import checks_in
from cityflow_assets.reader.inference import InferredColumn, free_name, infer_columns, require_readable, snake_case
from cityflow_assets.reader.layout import TRACE_COLUMNS, Field, OpenLayout

PIPELINE = "lookups"
READING_VERSION = "1"
"""Raise it when the same file would give other columns or rows."""
NOT_DATA = re.compile(r".*(\.(ya?ml|md|sql|py|bak|orig|swp)|[~#])|(readme|licen[cs]e)(\.(txt|rst))?", re.IGNORECASE)
SUFFIXES = re.compile(r"(\.(csv|tsv|txt|json|jsonl|ndjson|parquet|xls[xm]?|ods|tar))?\.\w+$", re.IGNORECASE)


class LookupSpec(TableSpec):
    """What a lookup's YAML may say. docs/your-own-source.md explains each attribute."""

    columns: list[ColumnSpec] = []  # noqa: RUF012 - pydantic copies it
    format: Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"] | None = None
    member: str | None = None
    sheet: str | None = None
    encoding: Encoding | None = None
    totals_rows: Literal["skip", "keep"] | None = None
    date_order: DateOrder | None = None
    decimal_mark: Literal[".", ","] | None = None
    time_zone: Annotated[str, AfterValidator(known_zone)] = NEW_YORK.key


def lookup_files(folder: Path) -> list[Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [file for file in files if is_data(file.name) and not NOT_DATA.fullmatch(file.name) and not file.is_dir()]


def all_lookup_files(settings: Settings) -> list[Path]:
    return [file for folder in settings.folders.of("Lookups") for file in lookup_files(folder)]


def lookup_name(file: Path) -> str:
    stem = SUFFIXES.sub("", file.name)
    name = snake_case(stem) or "_".join(re.findall(r"\w+", stem.lower()))
    return f"lookups.{name if name[:1].isalpha() else f'lookup_{name}'}"


class LookupVersions(Versions[str]):
    """A lookup is edited by hand, so a new version is held only if it loses over half its rows."""

    limits = CorrectionLimits(max_lost_share=0.5, max_lost_rows=0, max_total_factor=inf)
    only: str | None = None
    """The one file to look at, if not all."""

    @cached_property
    def listing(self) -> Listing[LandedFile]:
        files, cache = all_lookup_files(self.settings), self.journal.landing.cache
        return Listing({text_of_name(file.name): LandedFile(file.name, file.parent, cache) for file in files})

    def subject_of(self, name: str) -> str:
        return name

    def is_wanted(self, name: str) -> bool:
        return self.only in (None, name)

    def why_unread(self, name: str) -> str:
        return "" if name in self.folder else f"is not in {self.settings.folders.of('Lookups')[-1]}; put it there"

    def may_place(self, name: str) -> bool:
        return False

    def extent(self, file: DeliveredFile) -> Extent:
        try:
            return Extent(LookupFile(self.folder[file.name].path, file).read()["row_count"])
        except Mistake as error:
            raise BadData(str(error)) from None

    def obstacle(self, delivery: Delivery) -> str:
        is_only_one = sum(each.counts for each in self.journal.namesakes(delivery.name)) == 1
        return "it has no earlier version; delete the file" if is_only_one else super().obstacle(delivery)

    def faults(self) -> tuple[list[str], list[str]]:
        """A file that cannot be read is a mistake of its table."""
        return [], []


class Lookups(Deliveries[LookupVersions]):
    def judge(self, settings: Settings, handover: Handover, stored: Stored) -> LookupVersions:
        return LookupVersions(PIPELINE, settings, handover, stored)


def lookup_step(file: Path, settings: Settings, macros: Mapping[str, Macro] = {}) -> Step:
    """Reads the file unless it is cached. The step stores the version that stands now."""
    try:
        source = LookupFile(file, _standing_version(file, settings))
        columns = [InferredColumn(*each) for each in source.read()["columns"]]
    except OSError as error:
        if str(error.filename) != str(file):
            raise
        raise Mistake(Place(file), f"It cannot be read: {error.strerror}.") from None
    spec, document, text = source.spec, source.document, source.declaration
    checks = checks_in(spec, document, file.parent, macros)
    check_sql = [each.text for each in checks]
    table = _table(file, spec, document, columns, check_sql)
    for check, sql in zip(spec.checks, checks, strict=True):
        Catalog().bind(sql, f"The check {check.name}", [table], audited=table)
    statements = [each.statement for each in macros_of(checks)]
    version = digest(source.version, text, *check_sql, *statements)
    return Step({table: source.select}, source=source, daily=False, version=version, macros=statements)


def _standing_version(file: Path, settings: Settings) -> DeliveredFile:
    versions = LookupVersions(PIPELINE, settings, Handover(), Stored())
    name = versions.only = text_of_name(file.name)
    if name in versions.folder:
        current = Review(versions).of_everything().judge.current().get(name)
        if current and name not in versions.unreadable:
            if not (standing := versions.at_hand(current)):
                raise Mistake(Place(file), "It is held or taken back, and the copy of its earlier version is gone.")
            return standing
    versions.journal.offer(content := digest_of(file), file)
    return versions.journal.file(versions.journal.draft(name, content))


def _declaration_of(file: Path) -> Path:
    """It has the table's name, or else the file's."""
    stems = (lookup_name(file).partition(".")[2], SUFFIXES.sub("", file.name))
    candidates = [file.with_name(stem + suffix) for stem in stems for suffix in (".yaml", ".yml")]
    return next(filter(Path.exists, candidates), candidates[0])


def _declared_types(spec: LookupSpec, document: Document) -> dict[str, str]:
    types = {}
    for index, column in enumerate(spec.columns):
        try:
            if column.name in (each.name for each in spec.columns[:index]):
                raise CityFlowError(f"The column {column.name} is declared twice.")
            if "type" in column.model_fields_set:
                types[column.name] = Field(column.name, column_of(column).type).type
        except CityFlowError as error:
            raise Mistake(document.at("columns", index).place, str(error)) from None
    return types


def _table(
    file: Path, spec: LookupSpec, document: Document, columns: list[InferredColumn], check_sql: list[str]
) -> Table:
    names = [column.name for column in columns]
    declared = [column.name for column in spec.columns]
    for attribute, named in {"columns": declared, "key": spec.key, "totals": spec.totals}.items():
        for index, name in enumerate(named):
            if name not in names:
                hint = suggestion(name, names) or f" Its columns are {', '.join(names)}."
                raise Mistake(document.at(attribute, index).place, f"{file.name} has no column {name}.{hint}")
    checks = (HasRows(description="It has rows."), *declared_checks(spec, spec.columns, check_sql))
    described = {column.name: column.description for column in spec.columns}
    return Table(
        lookup_name(file),
        spec.description or f"The rows of lookups/{file.name}.",
        tuple(Column(name, kind, described.get(name) or f"The file's {header}.") for name, header, kind in columns),
        key=tuple(spec.key),
        totals=tuple(spec.totals),
        checks=checks,
        strategy="create+replace",
        inferred=True,
    )


class LookupFile(Source):
    """One version of the file at `path`, read as its YAML says."""

    def __init__(self, path: Path, file: DeliveredFile) -> None:
        self.path, self.file, yaml = path, file, _declaration_of(path)
        self.declaration = text_of(yaml) if yaml.exists() else ""
        self.document = Document.parse(self.declaration, Place(yaml, 1))
        self.spec = self.document.as_model(LookupSpec)
        reading = self.spec.model_dump(include=LookupSpec.model_fields.keys() - {*TableSpec.model_fields, "columns"})
        self.layout = OpenLayout(**reading, declared_in=yaml.name)
        self.declared_types = _declared_types(self.spec, self.document)
        self.version = digest(READING_VERSION, repr(self.layout), repr(self.declared_types))

    def contents(self, request: Request) -> Mapping[Slot, str]:
        return {Slot(None): self.file.digest}

    def origins(self, request: Request) -> Mapping[Slot, Origin]:
        versions = LookupVersions(PIPELINE, request.settings, Handover(), Stored())
        stored = request.ledger.entry(Table(lookup_name(self.path), "", ()), slot := Slot(None))
        return {slot: Origin(self.file.name, versions.events(self.file.name, None, stored, self.file.digest))}

    def read(self) -> dict[str, Any]:
        return self.file.fact("table", self.version, self._read)

    def select(self, build: Build) -> Query:
        return Query("select row_values.* from numbered", numbered=self.numbered_rows())

    def numbered_rows(self) -> Query:
        """Each row's member and line, and its columns in the struct `row_values`."""
        try:
            read = self.read()
            if not (self.file.cache_folder / read["rows"]).exists():
                read = self._read()
        except (Mistake, FileNotFoundError) as error:
            raise BadData(f"{self.path} changed or went after it was read; run again.") from error
        names = [name for name, *_ in read["columns"]]
        values = ", ".join(f"{quoted(name)} := {quoted(_staged_name(name, names))}" for name in names)
        return Query(
            f"select source_member, source_line, struct_pack({values}) as row_values from staged",
            staged=parquet_rows(self.file.cache_folder / read["rows"]),
        )

    def _read(self) -> dict[str, Any]:
        """From a copy with the digest, since the file itself may be saved again at any moment."""
        self.file.cache_folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".copy-", dir=self.file.cache_folder) as folder:
            copy = replace(self.file, locate=lambda: Path(folder, self.path.name))
            shutil.copyfile(self.file.path, copy.path)
            if digest_of(copy.path) != self.file.digest:
                raise Mistake(Place(self.path), "It changed while it was being read; run again.")
            try:
                columns = [
                    each._replace(type=self.declared_types.get(each.name, each.type))
                    for each in infer_columns(copy.path, self.layout)
                ]
                names = [column.name for column in columns]
                fields = [Field(_staged_name(name, names), kind, header=header) for name, header, kind in columns]
                rows, report = copy.staged(replace(self.layout, fields=fields))
            except BadData as error:
                raise Mistake(Place(self.path), str(error)) from None
        require_readable(rows, self.path)
        return {"columns": columns, "rows": rows.name, "row_count": report["rows"]}


def _staged_name(name: str, names: Collection[str]) -> str:
    """The reader keeps a few names for itself, such as `problem`."""
    return free_name(name, names) if name in TRACE_COLUMNS else name
