"""Settings: `cityflow.toml` in the dg project and in the data folder, overridden by `CITYFLOW_*` variables."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ByteSize, Field, PrivateAttr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from cityflow_assets.core.errors import CityFlowError, Place
from cityflow_assets.core.folders import Folders, Project, find_folders, find_project
from cityflow_assets.core.settings.automation import Automation, Mail
from cityflow_assets.core.settings.lake import Lake, S3Access
from cityflow_assets.core.settings.pipelines import Files, PipelineSections
from cityflow_assets.core.settings.section import comma_separated

TaxiType = Literal["yellow", "green", "fhvhv", "fhv"]
ShippedPipeline = Literal["trips", "retail", "tolls", "events", "bikes", "recipes"]
LEAST_MEMORY = 100_000_000
FILE_NAME = "cityflow.toml"
DEMO_SETTINGS = "# Made by `cityflow demo`.\nsynthetic = true\noffline = true\n"

said_by_definitions: dict[Path, dict[str, Any]] = {}
"""By data folder, the arguments of `cityflow_defs`. They hold for the ticks and runs of the process that called it."""


class Settings(BaseSettings, PipelineSections):
    model_config = SettingsConfigDict(
        env_prefix="CITYFLOW_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        use_attribute_docstrings=True,
    )

    home: Path = Path("data")
    """The data folder. Only `CITYFLOW_HOME` can set it."""
    pipelines: Annotated[tuple[ShippedPipeline, ...], NoDecode, BeforeValidator(comma_separated)] = get_args(
        ShippedPipeline
    )
    """The shipped pipelines that exist. With `[]`, only your own do. `bikes` brings `trips`, whose zones it needs."""
    offline: bool = False
    """Forbid every download."""
    synthetic: bool = False
    """Mark everything published from this folder as generated data. The demo sets it."""
    owner: str | None = Field(None, pattern=r"^(team:\w+|[^@\s]+@[^@\s]+\.[^@\s]+)$")
    """Owner of the assets in Dagster: a mail address or `team:name`."""
    memory_limit: ByteSize | None = Field(None, ge=LEAST_MEMORY)
    """Memory that DuckDB may use before it spills to disk, in bytes or as `2GB`. Unset: 250 MB per thread, from
    500 MB up to half the machine's."""
    threads: int | None = Field(None, ge=1)
    """DuckDB's threads. Unset: one per core, and one per 125 MB of `memory_limit` at most."""
    lock_timeout_seconds: float = Field(600, ge=0)
    """How long to wait for an outside program that holds the warehouse open."""
    retries: int = Field(1, ge=0)
    """How often an unattended run tries again after a transient failure."""
    retry_delay_seconds: float = Field(300, ge=0)
    """The pause before each such try."""

    tlc_url: str = "https://d37ci6vzurychx.cloudfront.net"
    """The server that TLC's files are downloaded from."""
    taxi_types: Annotated[tuple[TaxiType, ...], NoDecode, BeforeValidator(comma_separated)] = ()
    """Taxi types to load. Unset: those landed or stored for the month, else for other months, else yellow."""
    max_trip_hours: float = Field(24, gt=0, allow_inf_nan=False)
    """A longer trip is rejected as `excessive_duration`."""
    max_trip_miles: float = Field(500, gt=0, allow_inf_nan=False)
    """A longer trip is rejected as `implausible_distance`."""
    max_reject_rate: float = Field(0.1, ge=0, le=1)
    """The share of a day's rows that may be rejected without a warning."""

    allow_partial: Annotated[tuple[str, ...], NoDecode, BeforeValidator(comma_separated)] = ()
    """Tables that may be built without the pruned days of what they read, such as `reports.taxi_vs_bike`."""
    keep_doubtful_rows: Annotated[tuple[str, ...], NoDecode, BeforeValidator(comma_separated)] = ()
    """Tables that [keep earlier rows](your-own-source.md#write-strategies), and are to keep them too where nothing
    tells whether an undo or an edit takes them out."""

    automation: Automation = Automation()
    mail: Mail = Mail()
    lake: Lake = Lake()
    inboxes: S3Access = S3Access()
    sources: dict[str, Files] = {}
    """How your own sources' files are read, by name. `[meters]` is short for `[sources.meters]`."""

    _draft: Path | None = PrivateAttr(None)
    _project: Project | None = PrivateAttr(None)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The file's values arrive as arguments, and variables win over them.
        return env_settings, init_settings

    @property
    def draft(self) -> Path | None:
        """In a dry run, the folder that takes all that would be kept, and its locks."""
        return self._draft

    def with_draft(self, folder: Path | None) -> Self:
        copy = self.model_copy()
        copy._draft = folder
        return copy

    @property
    def project(self) -> Project | None:
        return self._project

    @property
    def folders(self) -> Folders:
        """Those that hold definitions, as they are now."""
        chosen = {*self.pipelines, *["trips"] * ("bikes" in self.pipelines)}
        return find_folders(self.home, self.project, filter(chosen.__contains__, get_args(ShippedPipeline)))

    @property
    def warehouse(self) -> Path:
        return self.home / "warehouse.duckdb"

    @property
    def published(self) -> Path:
        return self.home / "published"

    @property
    def cache(self) -> Path:
        """Holds only what can be worked out again from the landing files."""
        return self.home / "cache"

    @property
    def dagster_home(self) -> Path:
        return Path(os.environ.get("DAGSTER_HOME") or self.home / "dagster").expanduser().resolve()

    def section_of(self, pipeline: str) -> object:
        return self.sources.get(pipeline, getattr(self, pipeline, None))

    def place_of(self, key: str) -> Place:
        """The first line of cityflow.toml that sets this key, if any."""
        setting, files = re.compile(rf"{re.escape(key)}['\"]?\s*="), _files(self.home, self.project)
        for file in filter(Path.is_file, reversed(files)):
            for number, line in enumerate(file.read_text("utf-8-sig").splitlines(), 1):
                if setting.search(line):
                    return Place(file, number)
        return Place(files[0])

    def landing(self, pipeline: str) -> Path:
        return (self.draft or self.home) / "landing" / pipeline


def data_folder() -> Path:
    if given := os.environ.get("CITYFLOW_HOME"):
        return Path(given).expanduser().resolve()
    return ((project.root if (project := find_project()) else Path()) / "data").resolve()


def is_demo(home: Path) -> bool:
    """That folder is no part of a project, whose settings could send synthetic rows to a real lake."""
    return (home / FILE_NAME).is_file() and DEMO_SETTINGS in (home / FILE_NAME).read_text("utf-8", errors="replace")


def load_settings(**overrides: Any) -> Settings:
    """Read the settings afresh. `overrides` come from a command's options or a run's config."""
    home, written = data_folder(), dict[str, Any]()
    project = None if is_demo(home) else find_project()
    files = _files(home, project)
    file = " or ".join(map(str, list(filter(Path.is_file, files)) or files[:1]))
    try:
        for each in filter(Path.is_file, files):
            written = _merged(written, tomllib.loads(each.read_text("utf-8-sig")))
        if "home" in written:
            raise CityFlowError(f"{file} cannot set home; use CITYFLOW_HOME.")
        if unknown := written.keys() - Settings.model_fields.keys():
            own = {each.name for each in find_folders(home, project, ()).of("FileSource", "PythonPipeline")}
            for name in own & unknown:
                written["sources"] = {**written.get("sources", {}), name: written.pop(name)}
        settings = Settings(**written)
        settings._project = project
        for name, value in {"home": home, **said_by_definitions.get(home, {}), **overrides}.items():
            Settings.__pydantic_validator__.validate_assignment(settings, name, value)
    except ValidationError as error:
        mistake = error.errors()[0]
        name = ".".join(part for part in mistake["loc"] if isinstance(part, str))
        if mistake["type"] == "extra_forbidden":
            raise CityFlowError(f"There is no setting {name}; see {file} and CITYFLOW_* variables.") from None
        # The value stays out of the message, since it may be a secret.
        raise CityFlowError(f"The setting {name} is not valid: {mistake['msg']}.") from None
    except (ValueError, TypeError) as error:
        raise CityFlowError(f"The settings in {file} or CITYFLOW_* cannot be read: {error}.") from None
    return settings


def _files(home: Path, project: Project | None) -> list[Path]:
    """A project's is in git, and the data folder's overrides it on one machine."""
    return [folder / FILE_NAME for folder in dict.fromkeys([project.root if project else home, home])]


def _merged(base: Any, over: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return base | {name: _merged(base.get(name), value) for name, value in over.items()}
