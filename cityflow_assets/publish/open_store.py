"""A store that is already open for reading, so that the page's state and its figures come from one view of it."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

from cityflow_assets.model.query import Connection
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.store import Store


class OpenStore(Store):
    def __init__(self, settings: Settings, db: Connection) -> None:
        super().__init__(settings)
        self._db = db

    def exists(self) -> bool:
        return True

    def read(self) -> AbstractContextManager[Connection]:
        return nullcontext(self._db)

    def last_change(self) -> object:
        return None

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("Publishing only reads the warehouse.")

    declare = transaction = _refuse
