"""A landing folder as a dry run sees it: the real files, under those that the dry run has written."""

from pathlib import Path

from cityflow_assets.core.settings import Settings
from cityflow_assets.deliveries.landing.folder import LandedFile, Landing, in_name_order


class DraftLanding(Landing):
    """`folder` is in the draft, so that even what a source's own `fetch` puts there is not kept."""

    def __init__(self, settings: Settings, pipeline: str, real: Landing) -> None:
        self._real = real
        self.folder, self.cache = settings.landing(pipeline), self._real.cache

    @property
    def real_folder(self) -> Path:
        return self._real.folder

    def listing(self, within: str = "") -> tuple[list[LandedFile], list[str]]:
        real, troubles = self._real.listing(within)
        files = {file.name: file for file in (*real, *super().listing(within)[0])}
        return in_name_order(files.values()), troubles

    def get(self, name: str) -> LandedFile | None:
        return super().get(name) or self._real.get(name)

    def owns(self, name: str) -> bool:
        return self._real.owns(name)

    def read(self, name: str) -> bytes:
        return super().read(name) if super().get(name) else self._real.read(name)
