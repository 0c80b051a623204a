"""Reads the journal of formats 2 and 3, which had one line for each delivery and changed it in place."""

import json
from collections.abc import Iterator
from typing import Any

PRUNED = ".deliveries/pruned.json"
Line = dict[str, Any]


def upgraded(journal: bytes, pruned: bytes) -> bytes:
    """The events that lead to the same standing."""
    records = [json.loads(line) for line in journal.splitlines() if line.strip()]
    events = [event for record in records for event in _events(record)]
    if pruned:
        closed = json.loads(pruned)
        numbers = [each["number"] for each in records if each["landed_at"] in closed["arrivals"]]
        events.append({"pruned": {"deliveries": numbers, "days": closed["days"]}})
    return "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in events).encode()


def _events(record: Line) -> Iterator[Line]:
    def picked(*names: str) -> Line:
        return {name: record[name] for name in names if name in record}

    number, extent = record["number"], picked("row_count", "first_day", "last_day")
    yield {"arrived": picked("number", "name", "digest", "landed_at", "filing_day", "only_day")}
    revision = None
    for each in record.get("revisions", ()):
        # How many rows an earlier reading replaced was not kept.
        replaced = {"rows": dict.fromkeys(each.get("replaced", ()), 0)}
        was = {"reading": each["was"], "decided_by": each["was_decided_by"], "extent": extent, "replaced": replaced}
        yield {"read_as": {"delivery": number, "verdict": was, "revision": revision}}
        revision = {name: each.get(name) for name in ("id", "decided_at", "undoes")}
    replaced = {"rows": record.get("replaces", {}), "lines": record.get("replaced_lines", ())}
    verdict = picked("overlaps", "decided_by", "remark") | {
        "reading": record.get("reading", "held"),
        "extent": extent,
        "replaced": replaced | picked("tied_days", "moved_rows"),
        "basis": " ".join(record.get("sought_key", ())),
    }
    yield {"read_as": {"delivery": number, "verdict": verdict, "revision": revision}}
    if record.get("in_folder"):
        yield {"placed": {"name": record["name"], "delivery": number}}
    if picked("only_day", "server_version"):
        yield {"fetched": {"delivery": number, "on": record["filing_day"], **picked("server_version", "asked_days")}}
