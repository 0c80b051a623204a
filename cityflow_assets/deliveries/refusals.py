"""Why files were refused. They get no line in the journal, so this is kept in the cache, for the report page."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.sources.draft_landing import DraftLanding
from cityflow_assets.sources.landing import LandedFile


class Refusal(NamedTuple):
    """Of a FILE or a download."""

    name: str
    """That it would have landed under."""
    path: str
    cause: str
    after: int
    """The number of the latest delivery at the time."""

    def is_of(self, name: str) -> bool:
        """`name` may have more folders in front."""
        return f"/{name}".endswith(f"/{self.name}")


def remember_refusals(
    journal: Journal,
    folder: Mapping[str, LandedFile],
    unreadable: Mapping[str, str],
    given: Mapping[str, Path],
    refused: Mapping[str, str],
) -> None:
    """`unreadable` has the cause for files in the folder, and `refused` for some of those `given`; all are by name."""
    if isinstance(landing := journal.landing, DraftLanding):
        return  # A dry run shares the cache, and has refused nothing.
    causes = refused_in_folder(journal, folder) | dict(unreadable)
    landed = {name: [list(file.state), cause] for name, cause in causes.items() if (file := folder.get(name))}
    tried_again = [*given, *(path.absolute().as_posix() for path in given.values())]
    refusals = [each for each in refused_when_given(journal) if not any(map(each.is_of, tried_again))]
    latest = max((each.number for each in journal), default=0)
    refusals += [Refusal(name, str(given[name].absolute()), cause, latest) for name, cause in refused.items()]
    now = {"landed": landed, "refused": list(map(list, refusals))}
    if now != {"landed": {}, "refused": []} | landing.remembered("refusals"):
        landing.remember("refusals", now)


def refused_in_folder(journal: Journal, folder: Mapping[str, LandedFile]) -> dict[str, str]:
    """The cause by name, for the files that have not changed since."""
    known = journal.landing.remembered("refusals").get("landed", {}).items()
    return {name: cause for name, (state, cause) in known if (file := folder.get(name)) and list(file.state) == state}


def refused_when_given(journal: Journal) -> list[Refusal]:
    """Until a later delivery of the same name."""
    return [
        refusal
        for refusal in map(Refusal._make, journal.landing.remembered("refusals").get("refused", ()))
        if not any(each.number > refusal.after and refusal.is_of(each.name) for each in journal.namesakes(refusal.name))
    ]
