"""Why files were refused. They get no line in the journal, so this is kept in the cache, for the report page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.limits import IS_HELD
from cityflow_assets.sources.draft_landing import DraftLanding


class Refusal(NamedTuple):
    """Of a FILE or a download."""

    cause: str
    name: str
    """That of the delivery which it would have followed; empty if there is none."""
    after: int
    """The number of the latest delivery at the time."""


def remember_refusals(
    journal: Journal, unreadable: Mapping[str, str], turned_away: Sequence[str], given: Sequence[Path]
) -> None:
    """`unreadable` has the cause for files in the folder, and `turned_away` those for FILEs and downloads."""
    if isinstance(landing := journal.landing, DraftLanding):
        return  # A dry run shares the cache, and has refused nothing.
    causes = refused_in_folder(journal) | dict(unreadable)
    landed = {name: [list(file.state), cause] for name, cause in causes.items() if (file := landing.get(name))}
    tried_again = {"", *(file.name.lower() for file in given)} if given else set()
    refusals = {each.cause: each for each in refused_when_given(journal) if each.name.lower() not in tried_again}
    for cause in (each for each in turned_away if IS_HELD not in each):
        name = max((each.base_name for each in journal if each.counts and each.base_name in cause), key=len, default="")
        refusals[cause] = Refusal(cause, name, max((each.number for each in journal), default=0))
    now = {"landed": landed, "given": list(map(list, refusals.values()))}
    if now != {"landed": {}, "given": []} | landing.remembered("refusals"):
        landing.remember("refusals", now)


def refused_in_folder(journal: Journal) -> dict[str, str]:
    """The cause by name, for the files that have not changed since."""
    landing = journal.landing
    known = landing.remembered("refusals").get("landed", {}).items()
    return {name: cause for name, (state, cause) in known if (file := landing.get(name)) and list(file.state) == state}


def refused_when_given(journal: Journal) -> list[Refusal]:
    """Until a later delivery of the same name; for a new name, until any later delivery."""
    return [
        refusal
        for refusal in map(Refusal._make, journal.landing.remembered("refusals").get("given", ()))
        if all(each.number <= refusal.after for each in (journal.namesakes(refusal.name) if refusal.name else journal))
    ]
