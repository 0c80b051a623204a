"""Says why a slot is stale. Status, the page, dry runs and the history all use these words."""

import json

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.ledger import Inputs, Ledger
from cityflow_assets.core.source import TO_FETCH
from cityflow_assets.core.steps import Step

FIRST_BUILD, NEW_INPUTS = "first build", "inputs changed"
SOURCE_CHANGED, CODE_CHANGED = "file or its reading changed", "SQL or code changed"
TO_DOWNLOAD = "it has to be downloaded"


def why_stale(step: Step, slot: Slot, stored: Ledger, new: Inputs, wanted: Ledger | None = None) -> str:
    """With the ledger that is `wanted`, it also names the files and tables behind the cause."""

    def naming(cause: str, *names: str | None) -> str:
        return f"{cause} ({', '.join(filter(None, names))})" if wanted and any(names) else cause

    if wanted and new.source.startswith(TO_FETCH):
        return TO_DOWNLOAD
    # A model may have been built by day, and now be built whole, or the other way round.
    others = stored.entries(step.main, slot.day).values() if not step.source else ()
    if not (entry := stored.entry(step.main, slot) or next((each for each in others if step.is_editable), None)):
        return naming(FIRST_BUILD, slot.part if step.source else "")
    old = entry.inputs
    before, after = (
        (json.loads(each.settings or "{}") for each in (old, new)) if old.settings != new.settings else ({}, {})
    )
    causes = [
        *[naming(SOURCE_CHANGED, step.origin or entry.source_file or slot.part)] * (old.source != new.source),
        *(f"{name} changed from {was} to {after[name]}" for name, was in before.items() if after.get(name, was) != was),
        *[naming(CODE_CHANGED, step.origin, "it reads the clock" * step.reads_clock)] * (old.code != new.code),
    ]
    if causes or old == new:
        return ", ".join(causes) or ("built again" if step.has_judged(entry) else "checks changed")
    day = None if step.reads_other_days else slot.day
    newer = (
        table.name
        for table in step.direct_deps
        if wanted and any(each.loaded_at > entry.loaded_at for each in wanted.entries(table, day).values())
    )
    return naming(NEW_INPUTS, *newer)
