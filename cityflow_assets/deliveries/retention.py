"""The landing folder's side of `cityflow prune`: the files that go, and the days that take no more rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import lru_cache

from pydantic import TypeAdapter

from cityflow_assets.deliveries.journal import FOLDER, Delivery, Journal, kept_name, list_name
from cityflow_assets.sources.landing import LandedFile, Landing
from cityflow_assets.warehouse.store import Conflict

CLOSED = f"{FOLDER}/pruned.json"
PRUNED_KEYS = f"{FOLDER}/pruned-keys"
FORMAT_1_VERSIONS = ".superseded"
"""Where format 1 put a file when another of its name arrived."""


@dataclass(frozen=True)
class Closed:
    """A file source's day may come from many files. Once some of them are gone, it cannot be put together again."""

    days: Mapping[date, set[str]] = field(default_factory=dict)
    """Each with digests of the rows that it had."""
    arrivals: frozenset[datetime] = frozenset()
    """Of the deliveries whose files are gone."""

    def covers(self, delivery: Delivery) -> bool:
        return delivery.landed_at in self.arrivals


_CODEC = TypeAdapter(Closed)
_parsed = lru_cache(maxsize=8)(_CODEC.validate_json)


def closed_in(landing: Landing) -> Closed:
    return _parsed(text) if (text := landing.read(CLOSED)) else Closed()


def close(landing: Landing, days: Mapping[date, set[str]], before: date) -> None:
    text, known = landing.read(CLOSED), closed_in(landing)
    arrivals = known.arrivals.union(each.landed_at for each in old_deliveries(Journal(landing), before))
    if not landing.swap(CLOSED, text, _CODEC.dump_json(Closed({**known.days, **days}, arrivals))):
        raise Conflict(f"Another machine is pruning {landing.folder}; run again.")


def old_deliveries(journal: Journal, before: date) -> list[Delivery]:
    """A held one is still to be decided on, and one with a later row is needed whole."""
    return [each for each in journal if each.reading != "held" and each.last_day and each.last_day < before]


def old_files(journal: Journal, before: date) -> Iterator[LandedFile]:
    """The landed files, kept copies and lists of replaced lines that only the old deliveries need."""
    landing, old = journal.landing, {each.number: each for each in old_deliveries(journal, before)}
    needed = {kept_name(each.digest, each.name) for each in journal if each.number not in old}
    names = {kept_name(each.digest, each.name) for each in old.values() if each.digest} - needed
    for each in old.values():
        names.update(map(list_name, each.replaced_lines if each.replaces.keys() <= old.keys() else ()))
        # The folder may have a newer file under that name.
        if each.in_folder and (landed := landing.get(each.name)) and landed.digest == each.digest:
            yield landed
    yield from filter(None, map(landing.get, sorted(names)))
    digests = {each.digest for each in old.values()}
    yield from (file for file in landing.listing(FORMAT_1_VERSIONS)[0] if file.digest in digests)
