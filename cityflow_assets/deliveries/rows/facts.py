"""What has been worked out about a pipeline's files. It is kept in one file of the cache, as thousands open slowly."""

from typing import TypeVar

from cityflow_assets.deliveries.landing.folder import Landing

T = TypeVar("T")


class Facts(dict[str, T]):
    """The values are dataclasses that JSON can hold. They are only added to, and hold for one `version`."""

    def __init__(self, landing: Landing, kind: type[T], version: str) -> None:
        self._landing, self._name, self._version = landing, kind.__name__.lower(), version
        super().__init__({key: kind(**each) for key, each in landing.remembered(self._name).get(version, {}).items()})
        self._saved = len(self)

    def save(self) -> None:
        if len(self) != self._saved:
            self._saved = len(self)
            self._landing.remember(self._name, {self._version: {key: vars(each) for key, each in self.items()}})
