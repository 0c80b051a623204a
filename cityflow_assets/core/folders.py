"""Where definitions are: in CityFlow itself, in the data folder, and in the dg project around the working folder.

A project is searched as `dg` searches it, but without Dagster, whose import would triple a run with nothing to do.
"""

import ast
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

SHIPPED = Path(__file__).resolve().parent.parent / "defs"
PROJECT_VARIABLE = "CITYFLOW_PROJECT"
COMPONENT_TYPE = re.compile(r"""^type:\s*['"]?cityflow_assets\.(?:components\.)?(\w+)""", re.MULTILINE)


class Component(NamedTuple):
    kind: str
    """The name of its class in `cityflow_assets.components`."""
    folder: Path


@dataclass(frozen=True)
class Project:
    root: Path
    import_root: Path
    package: Path
    defs: Path
    module: str
    """The one that has its `Definitions`."""

    @property
    def components(self) -> list[Component]:
        return list(_components_in(self.defs))

    @property
    def calls_cityflow_defs(self) -> bool:
        return any(_uses(file.read_bytes(), "cityflow_defs") for file in self.package.rglob("*.py") if file.is_file())


@dataclass(frozen=True)
class Folders:
    components: Sequence[Component]
    for_new_sources: Path

    def of(self, *kinds: str) -> list[Path]:
        return [each.folder for each in self.components if each.kind in kinds]


def find_folders(home: Path, project: Project | None, shipped: Iterable[str]) -> Folders:
    """In the data folder, a folder's name says what a `defs.yaml` says elsewhere."""
    components = [
        *(each for name in shipped for each in _components_in(SHIPPED / name)),
        *(
            Component(_kind_of(file) or "FileSource", file.parent)
            for file in sorted(home.glob("pipelines/*/defs.yaml"))
        ),
        *(Component(kind, home / kind.lower()) for kind in ("Macros", "Lookups", "Models")),
        *(project.components if project else ()),
    ]
    return Folders(list(dict.fromkeys(components)), project.defs if project else home / "pipelines")


def find_project() -> Project | None:
    """CityFlow's own checkout is a dg project too, whose components are the shipped ones."""
    start = Path(os.environ.get(PROJECT_VARIABLE) or ".").expanduser().resolve()
    for root in (start, *start.parents):
        config = _toml(root / "dg.toml") or _toml(root / "pyproject.toml").get("tool", {}).get("dg", {})
        if config.get("directory_type") == "project" and (name := config.get("project", {}).get("root_module")):
            return _project(root, name, config["project"]) if name != "cityflow_assets" else None
    return None


def _project(root: Path, name: str, config: dict[str, Any]) -> Project:
    base = root / "src" if (root / "src").is_dir() else root
    package = base.joinpath(*name.split("."))
    usual = "definitions" if (package / "definitions").is_dir() and not (package / "defs").is_dir() else "defs"
    defs = base.joinpath(*(config.get("defs_module") or f"{name}.{usual}").split("."))
    return Project(root, base, package, defs, config.get("code_location_target_module") or f"{name}.definitions")


def _uses(source: bytes, name: str) -> bool:
    """An import alone is no use, unless it gives another name."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)) if name.encode() in source else ():
            is_renamed = isinstance(node, ast.alias) and node.name == name and node.asname
            if is_renamed or name in (getattr(node, "id", None), getattr(node, "attr", None)):
                return True
    return False


def _toml(file: Path) -> dict[str, Any]:
    """Another tool's file that cannot be read is left for that tool to report."""
    with suppress(OSError, ValueError):
        return tomllib.loads(file.read_text("utf-8-sig"))
    return {}


def _components_in(folder: Path) -> Iterator[Component]:
    """As in Dagster, a folder that is a component is not searched for more."""
    if (file := folder / "defs.yaml").is_file():
        if kind := _kind_of(file):
            yield Component(kind, folder)
        if b"DefsFolderComponent" not in file.read_bytes():
            return
    for each in sorted(folder.iterdir()) if folder.is_dir() else ():
        if each.is_dir() and not each.name.startswith((".", "__pycache__")):
            yield from _components_in(each)


def _kind_of(file: Path) -> str:
    """From the text, so that a file with a mistake further down is still found."""
    with suppress(OSError):
        if found := COMPONENT_TYPE.search(file.read_text("utf-8-sig", errors="replace")):
            return found[1]
    return ""
