"""A report as its author wrote it: a model's file, or an entry under a source's `reports`."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cityflow_assets.core.documents import Document, text_of
from cityflow_assets.core.errors import Mistake, Place
from cityflow_assets.core.sql_tree import Macros, Sql
from cityflow_assets.core.tables import WHOLE_TABLE_STRATEGIES
from cityflow_assets.deliveries.rows.spec import ReportSpec, TableSpec
from cityflow_assets.graph.catalog import full_name

HEADER = re.compile(r"\s*/\*\s*---[^\n]*\n(.*?)^\s*---\s*\*/", re.DOTALL | re.MULTILINE)
NAME = re.compile(r"((raw|validated|reports)\.)?[a-z_][a-z0-9_]*")


@dataclass(frozen=True, eq=False)
class Report:
    spec: ReportSpec
    sql: Sql | None
    """None for one in Python."""
    checks: list[Sql]
    folder: Path
    documents: list[Document]
    """Its entry in a source's YAML and its header, as far as it has them."""
    origin: str = ""
    """For a model, its path from the folder that holds the models."""
    lists_columns: bool = False
    """Otherwise they are inferred, and `columns` only says more about some of them."""

    @property
    def name(self) -> str:
        return table_name(self.spec.name)

    @property
    def reads_itself(self) -> bool:
        return self.sql is not None and self.name in map(full_name, self.sql.names)

    @property
    def holds_just_its_select(self) -> bool:
        return not self.reads_itself and self.spec.strategy in (None, "time_interval", *WHOLE_TABLE_STRATEGIES)

    def place(self, *path: str | int) -> Place:
        """Of an attribute, or else of the report."""
        own = (each for each in self.documents if path and path[0] in each.value())
        document = next(own, None)
        return document.at(*path).place if document else self.sql.place if self.sql else self.documents[0].place


def table_name(name: str) -> str:
    return name if "." in name else f"reports.{name}"


def read_model(file: Path, origin: str, macros: Macros | None = None) -> Report:
    sql, header = _read_sql_file(file, macros := macros or {})
    spec = header.as_model(ReportSpec)
    if unsuitable := spec.model_fields_set & {"name", "sql", "python", "helper", "settings"}:
        raise Mistake(header.at(min(unsuitable)).place, f"A model's header cannot have {min(unsuitable)}.")
    spec = spec.model_copy(update={"name": file.stem.lower()})
    return _named(Report(spec, sql, checks_in(spec, header, file.parent, macros), file.parent, [header], origin))


def read_report(spec: ReportSpec, entry: Document, folder: Path, macros: Macros) -> Report:
    """What its entry does not say comes from the header of its SQL file."""
    if (spec.sql is None) == (spec.python is None):
        raise Mistake(entry.place, f"The report {spec.name} needs either sql or python.")
    documents, sql, checks, lists_columns = [entry], None, checks_in(spec, entry, folder, macros), bool(spec.columns)
    if spec.sql and spec.sql.endswith(".sql"):
        sql, header = _read_sql_file(_existing(folder, spec.sql, entry.at("sql")), macros)
        in_header = header.as_model(ReportSpec)
        own = {"name": in_header.name or Path(spec.sql).stem} | {
            name: getattr(spec, name) for name in spec.model_fields_set
        }
        checks = checks if "checks" in own else checks_in(in_header, header, folder, macros)
        spec, documents = in_header.model_copy(update=own), [entry, header]
    elif spec.sql:
        sql = Sql(spec.sql, entry.at("sql").place, macros)
    elif not spec.columns:
        raise Mistake(entry.place, f"The report {spec.name} is in Python, so it needs its columns.")
    return _named(Report(spec, sql, checks, folder, documents, lists_columns=lists_columns))


def checks_in(spec: TableSpec, document: Document, folder: Path, macros: Macros) -> list[Sql]:
    written = ((each.sql, document.at("checks", index, "sql")) for index, each in enumerate(spec.checks))
    return [sql_in(folder, sql, entry, macros) for sql, entry in written]


def sql_in(folder: Path, sql: str, written: Document, macros: Macros) -> Sql:
    """A SELECT, or the name of the file that holds one."""
    if sql.endswith(".sql"):
        return _read_sql_file(_existing(folder, sql, written), macros)[0]
    return Sql(sql, written.place, macros)


def said_in(file: Path) -> dict[str, Any]:
    """What the header of a SQL file says, as far as even one with a mistake tells."""
    with suppress(Mistake, OSError):
        if (header := HEADER.match(text_of(file))) and isinstance(
            said := Document.parse(header[1], Place(file)).value(), dict
        ):
            return said
    return {}


def _existing(folder: Path, name: str, written: Document) -> Path:
    if not (folder / name).is_file():
        raise Mistake(written.place, f"There is no file {name} in {folder}.")
    return folder / name


def _read_sql_file(file: Path, macros: Macros) -> tuple[Sql, Document]:
    text, start = text_of(file), Place(file, 1)
    if not (header := HEADER.match(text)):
        if re.match(r"\s*/\*\s*---\s*\n\s*\w+:", text):
            raise Mistake(start, "Its header must end with a line that reads --- */.")
        return Sql(text, start, macros), Document(None, start)
    document = Document.parse(header[1], start.below(text.count("\n", 0, header.start(1))))
    return Sql(text[header.end() :], start.below(text.count("\n", 0, header.end())), macros), document


def _named(report: Report) -> Report:
    if not NAME.fullmatch(name := report.spec.name):
        message = f"The name {name!r} must be in snake_case, and in the schema raw, validated or reports."
        raise Mistake(report.place("name"), message)
    return report
