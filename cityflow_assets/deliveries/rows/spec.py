"""What a `defs.yaml` may say. docs/your-own-source.md explains each attribute."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from cityflow_assets.core.documents import Document
from cityflow_assets.core.settings.deliveries import DeliveryRules
from cityflow_assets.core.settings.reading import ReadingRules
from cityflow_assets.core.tables import Strategy

Name = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ColumnSpec(Spec):
    name: Name
    type: str = "VARCHAR"
    description: str = ""
    not_null: bool = False
    unique: bool = False
    non_negative: bool = False
    accepted_values: list[str | int | bool] = []


class FileColumnSpec(ColumnSpec):
    aliases: list[str] = []
    vague_name: bool = False
    required: bool = False
    optional: bool = False
    prose: bool = False
    zero_padded: bool = False
    span: tuple[int, int] | None = None
    computed: bool = False
    ignore_case: bool = False


class CheckSpec(Spec):
    name: Name
    sql: str
    description: str = "The check's SELECT returns no rows."
    blocking: bool = True


class TableSpec(Spec):
    description: str = ""
    key: list[Name] = []
    totals: list[Name] = []
    checks: list[CheckSpec] = []


class ReportSpec(TableSpec):
    name: str = ""
    columns: list[ColumnSpec] = []
    sql: str | None = None
    python: str | None = None
    day: Name | None = None
    lookback: Annotated[int, Field(ge=0, le=3660)] = 0
    strategy: Strategy | None = None
    incremental_key: Name | None = None
    reconciles: dict[Name, Name] = {}
    ranking: tuple[Name, Name] | None = None
    view: bool = False
    helper: bool = False
    publish: bool = True
    settings: list[str] = []


class ExportSpec(Spec):
    sql: str
    title: str = ""


class SourceSpec(TableSpec, ReadingRules, DeliveryRules):
    name: Name
    columns: list[FileColumnSpec]
    table: Name | None = None
    path: str = "*"
    format: str | None = None
    header: bool = True
    member: str | None = None
    one_currency: bool = False
    date: Name | None = None
    day: Name = "day"
    key_spans_rows: bool = False
    key_spans_days: bool = False
    scope: Name | None = None
    version: Name | None = None
    inbox: str | None = None
    rules: dict[str, str] = {}
    transform: str | None = None
    source: str | None = None
    lag_days: int = 2
    reports: list[ReportSpec] = []
    exports: dict[Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*\.(csv|txt)$")], ExportSpec] = {}


class _Component(Spec):
    type: Literal["cityflow_assets.components.FileSource", "cityflow_assets.FileSource"]
    attributes: SourceSpec


def read_source(file: Path) -> tuple[SourceSpec, Document]:
    """Its attributes, and where they are written."""
    document = Document.read(file)
    return document.as_model(_Component).attributes, document.at("attributes")
