"""Why FILEs and downloads were refused. They get no line in the journal, so the cache has this for the displays."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.landing.draft import DraftLanding


class Refusal(NamedTuple):
    name: str
    """That it would have landed under."""
    path: str
    cause: str
    after: int
    """The number of the latest delivery at the time."""

    def is_of(self, name: str) -> bool:
        """`name` may have more folders in front."""
        return f"/{name}".endswith(f"/{self.name}")


def remember_refusals(journal: Journal, given: Mapping[str, tuple[Path, str]]) -> None:
    """`given` has the path of each file that was tried, by its name, and the cause if it was refused."""
    if not given or isinstance(journal.landing, DraftLanding):  # A dry run shares the cache, and has refused nothing.
        return
    tried, known = [*given, *(path.absolute().as_posix() for path, _ in given.values())], refused_when_given(journal)
    latest = max((each.number for each in journal), default=0)
    refusals = [each for each in known if not any(map(each.is_of, tried))]
    refusals += [Refusal(name, str(path.absolute()), cause, latest) for name, (path, cause) in given.items() if cause]
    if refusals != known:
        journal.landing.remember("refusals", {"refused": refusals})


def refused_when_given(journal: Journal) -> list[Refusal]:
    """Until a later delivery of the same name."""
    return [
        refusal
        for refusal in map(Refusal._make, journal.landing.remembered("refusals").get("refused", ()))
        if not any(each.number > refusal.after and refusal.is_of(each.name) for each in journal.namesakes(refusal.name))
    ]
