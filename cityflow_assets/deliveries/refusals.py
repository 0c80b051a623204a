"""Why files were refused. They get no line in the journal, so this is kept in the cache, for the report page."""

from collections.abc import Mapping, Sequence

from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.limits import IS_HELD


def remember_refusals(
    journal: Journal, unreadable: Mapping[str, str], turned_away: Sequence[str], *, any_given: bool
) -> None:
    """`unreadable` has the cause for files in the folder, and `turned_away` those for FILEs and downloads."""
    landing = journal.landing
    before = landing.remembered("refusals")
    known = before.get("landed", {}) | {
        name: [list(file.state), cause] for name, cause in unreadable.items() if (file := landing.get(name))
    }
    landed = {name: each for name, each in known.items() if (file := landing.get(name)) and list(file.state) == each[0]}
    given = before.get("given")
    if any_given or turned_away:
        causes = [each for each in turned_away if IS_HELD not in each]
        given = [len(journal), causes] if causes else None
    if (landed, given) != (before.get("landed", {}), before.get("given")):
        landing.remember("refusals", {"landed": landed, "given": given})


def refused_in_folder(journal: Journal) -> dict[str, str]:
    """The cause by name, for the files that have not changed since."""
    landing = journal.landing
    known = landing.remembered("refusals").get("landed", {}).items()
    return {name: cause for name, (state, cause) in known if (file := landing.get(name)) and list(file.state) == state}


def refused_when_given(journal: Journal) -> list[str]:
    """The causes for the FILEs of the last run that had any, until there is another delivery."""
    delivery_count, causes = journal.landing.remembered("refusals").get("given") or (0, [])
    return causes if delivery_count == len(journal) else []
