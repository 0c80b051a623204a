"""The Python that a `defs.yaml` refers to."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cityflow_assets.errors import CityFlowError
from cityflow_assets.warehouse.ledger import digest


@dataclass(frozen=True)
class PythonIn:
    """`module:name`, where the module is a file in the folder or can be imported. It is loaded when first called."""

    folder: Path
    reference: str

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    @cached_property
    def version(self) -> str:
        return digest(self.reference, self._file.read_bytes().hex())

    @cached_property
    def _file(self) -> Path:
        module = self.reference.partition(":")[0]
        if (beside := self.folder / f"{module}.py").is_file():
            return beside
        try:
            found = importlib.util.find_spec(module)
        except (ImportError, ValueError):
            found = None
        if not (found and found.origin):
            raise CityFlowError(f"{self.reference} must be module:name, but there is no {beside}.")
        return Path(found.origin)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        module_name, _, name = self.reference.partition(":")
        if self._file == self.folder / f"{module_name}.py":
            spec = importlib.util.spec_from_file_location(f"cityflow_user_{self.version}", self._file)
            assert spec
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            # From the source itself: cached bytecode can miss an edit made within the same second.
            exec(compile(self._file.read_bytes(), self._file, "exec"), vars(module))
        else:
            module = importlib.import_module(module_name)
        if not callable(function := getattr(module, name, None)):
            raise CityFlowError(f"{self._file} has no function {name!r}.")
        return function
