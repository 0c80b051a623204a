"""The Python that a `defs.yaml` refers to."""

import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import digest
from cityflow_assets.deliveries.landing.folder import is_data


@dataclass(frozen=True)
class PythonIn:
    """`module:name`, where the module is a file in the folder or can be imported. It is loaded when first called."""

    folder: Path
    reference: str

    def __call__(self, *arguments: Any) -> Any:
        if not callable(self.value):
            raise CityFlowError(f"{self._file} has no function {self.reference.partition(':')[2]!r}.")
        return self.value(*arguments)

    @cached_property
    def version(self) -> str:
        """Changes with the module, and with the files beside it, any of which it may import or read."""
        # A top-level module has only other packages beside it.
        has_folder = self._is_beside or "." in self._module or self._file.name == "__init__.py"
        try:
            beside = _files_beside(self._file) if has_folder and not self.is_shipped else ()
            return digest(self.reference, self._file.read_bytes().hex(), *beside)
        except OSError as error:
            raise CityFlowError(f"{error.filename}, of {self.reference}, cannot be read: {error.strerror}.") from None

    @property
    def is_shipped(self) -> bool:
        return self._module.startswith("cityflow_assets.")

    @property
    def _module(self) -> str:
        return self.reference.partition(":")[0]

    @property
    def _is_beside(self) -> bool:
        return self._file == self.folder / f"{self._module}.py"

    @cached_property
    def _file(self) -> Path:
        if (beside := self.folder / f"{self._module}.py").is_file():
            return beside
        try:
            found = importlib.util.find_spec(self._module)
        except (ImportError, ValueError):
            found = None
        if not (found and found.origin):
            raise CityFlowError(f"{self.reference} must be module:name, but there is no {beside}.")
        return Path(found.origin)

    @cached_property
    def value(self) -> Any:
        """None if the module has no such name."""
        if self._is_beside:
            _forget_helpers(self.folder)
            spec = importlib.util.spec_from_file_location(f"cityflow_user_{self.version}", self._file)
            assert spec
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            # From the source itself: cached bytecode can miss an edit made within the same second.
            exec(compile(self._file.read_bytes(), self._file, "exec"), vars(module))
        else:
            module = importlib.import_module(self._module)
        return getattr(module, self.reference.partition(":")[2], None)


def _files_beside(module: Path) -> Iterator[str]:
    """The name and digest of each, other than those that declare tables, which have fingerprints of their own."""
    below = {file.relative_to(module.parent).as_posix(): file for file in sorted(module.parent.rglob("*"))}
    files = {name: file for name, file in below.items() if is_data(name) and file.is_file() and file != module}
    naming = (file.read_text("latin-1") for file in files.values() if file.match("defs.yaml") or file.match("*.sql"))
    sql_stems = re.findall(r"([\w.-]+)\.sql\b", "\n".join(naming))
    declarations = {"defs.yaml", *(stem + suffix for stem in sql_stems for suffix in (".sql", ".yaml", ".yml"))}
    for name, file in files.items():
        if file.name not in declarations and not name.endswith((".test.yaml", ".test.yml", ".pyc")):
            with file.open("rb") as content:
                yield f"{name} {hashlib.file_digest(content, 'sha256').hexdigest()}"


def _forget_helpers(folder: Path) -> None:
    """A process that outlives an edit would otherwise import them as they were."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and not name.startswith("cityflow_user_") and Path(file).parent == folder:
            del sys.modules[name]
