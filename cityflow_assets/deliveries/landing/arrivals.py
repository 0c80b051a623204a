"""Where a pipeline's files arrive: its landing folder, and an inbox that is only ever read."""

from dataclasses import replace
from pathlib import Path

from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.settings.deliveries import Inbox
from cityflow_assets.core.source import Listing
from cityflow_assets.deliveries.landing.draft import DraftLanding
from cityflow_assets.deliveries.landing.folder import INBOX, LandedFile, Landing, files_below, text_of


def open_landing(settings: Settings, pipeline: str) -> Landing:
    if settings.draft:
        return DraftLanding(settings, pipeline, open_landing(settings.with_draft(None), pipeline))
    if settings.lake.shared_landing and settings.lake.is_s3:
        from cityflow_assets.deliveries.landing.bucket import BucketLanding

        return BucketLanding(settings, pipeline)
    return Landing(settings, pipeline)


def arrivals(settings: Settings, pipeline: str, declared_inbox: str | None = None) -> Listing[LandedFile]:
    """An inbox's files are named as if it were the folder INBOX within the landing folder."""
    landing, section = open_landing(settings, pipeline), settings.section_of(pipeline)
    files, troubles = landing.listing()
    if inbox := (isinstance(section, Inbox) and section.inbox) or declared_inbox:
        try:
            found, more = _inbox_files(settings, landing, inbox)
        except Transient as error:
            found, more = [], [str(error)]
        own = (file for file in files if file.name.startswith(INBOX))
        more += [f"{file.name} in {landing.folder} could pass for a file of the inbox; move it." for file in own]
        files = [file for file in files if not file.name.startswith(INBOX)]
        files += [replace(file, name=INBOX + file.name, prefix=INBOX) for file in found]
        troubles += more
    return Listing({text_of(file.name): file for file in files}, troubles)


def _inbox_files(settings: Settings, landing: Landing, inbox: str) -> tuple[list[LandedFile], list[str]]:
    if inbox.startswith("s3://"):
        from cityflow_assets.deliveries.landing.bucket import files_in_inbox

        return files_in_inbox(inbox, settings, landing), []
    folder = (settings.home / Path(inbox).expanduser()).resolve()
    if folder.is_relative_to(settings.home / "landing") or settings.home.is_relative_to(folder):
        raise CityFlowError(f"The inbox {folder} must lie outside {settings.home / 'landing'}, and not contain it.")
    return files_below(folder, "", landing.cache)
