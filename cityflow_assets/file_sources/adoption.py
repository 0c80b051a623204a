"""Rebuilds a missing journal from the raw table: each stored file becomes a delivery, and no figure changes.

The journal is missing in a data folder of format 1, and after the landing folder has been deleted.
"""

from __future__ import annotations

import shlex
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cityflow_assets.deliveries.journal import Delivery
from cityflow_assets.deliveries.limits import counted, describe_names
from cityflow_assets.deliveries.retention import FORMAT_1_VERSIONS
from cityflow_assets.errors import BadData
from cityflow_assets.file_sources.filing import Stamp
from cityflow_assets.file_sources.holdings import StoredRows
from cityflow_assets.file_sources.judging import Judge
from cityflow_assets.file_sources.row_values import has_whole_key, key_of
from cityflow_assets.model.query import Connection, Query, quoted
from cityflow_assets.warehouse.export import copy
from cityflow_assets.warehouse.ledger import Ledger

if TYPE_CHECKING:
    from cityflow_assets.file_sources.intake import RowIntake


def adopt(intake: RowIntake, judge: Judge, stored: StoredRows) -> None:
    with stored() as db:
        if db is None:
            return
        deliveries = _stored_deliveries(intake, db)
        replacements = _replacements(intake, db, deliveries) if deliveries and intake.source.spec.key else {}
    for delivery in deliveries:
        delivery = _with_its_file(intake, replace(delivery, **replacements.get(delivery.number, {})))
        intake.record(replace(delivery, remark=_remark_on_new_rules(intake, judge, delivery)))
    for file in intake.landing.listing(FORMAT_1_VERSIONS)[0] if deliveries else ():
        delivery = intake.offered(file.path, file.name.split("/", 2)[-1])
        try:
            verdict = intake.judge(delivery, None)
        except BadData:
            continue
        if verdict.reading == "addition" and verdict.row_count:
            remark = (
                f"was replaced by a file of its name, and its {counted(verdict.row_count, 'row')} may be missing. "
                f"To choose: {_command(intake, file.path)} addition|mistake"
            )
            intake.record(replace(delivery, reading="mistake", decided_by="warehouse", remark=remark))


def _stored_deliveries(intake: RowIntake, db: Connection) -> list[Delivery]:
    table = intake.source.table
    digests = {
        (slot.part, stamp.landed_at): stamp.digest
        for slot, entry in Ledger.read(db, [table]).entries(table).items()
        if entry.row_count
        for stamp in Stamp.parse(entry.inputs.source)
    }
    day = quoted(str(table.day))
    stored = f"select landed_at, source_file, count(*), min({day}), max({day}) from {table.sql_name}"
    return [
        Delivery(
            number,
            name,
            digests.get((name, landed_at), ""),
            landed_at,
            filing_day=first,
            reading="addition",
            decided_by="warehouse",
            row_count=row_count,
            first_day=first,
            last_day=last,
        )
        for number, (landed_at, name, row_count, first, last) in enumerate(
            db.execute(f"{stored} group by all order by all").fetchall(), start=1
        )
    ]


def _replacements(intake: RowIntake, db: Connection, deliveries: list[Delivery]) -> dict[int, dict[str, Any]]:
    """Format 1 rejected a row when a later file had its key. Record that as an update, by the later file's number."""
    source, spec = intake.source, intake.source.spec
    keyed = Query(
        f"select {quoted(spec.day)} as key_day, {key_of(spec)} as key_values, {has_whole_key(spec)} as has_whole_key,"
        f" landed_at, source_file, source_member, source_line, source_row from {source.table.sql_name}"
    )
    rejected = Query(
        f"select {quoted(spec.day)} as key_day, source_file, source_row, reason"
        f" from validated.{quoted(f'rejected_{source.table.short_name}')}"
    )
    names, times = zip(*((each.name, each.landed_at) for each in deliveries), strict=True)
    lines = Query.from_file(
        __file__, "superseded_by", keyed=keyed, rejected=rejected, names=list(names), times=list(times)
    )
    lines.run(db, inside="create or replace temp table superseded as ({})")
    found: dict[int, dict[str, Any]] = {}
    counts = "select replacer, histogram(delivery) from superseded group by replacer"
    for number, replaces in db.execute(counts).fetchall():
        target = intake.journal.new_list()
        own = Query("select distinct delivery, member, line from superseded where replacer = $number", number=number)
        copy(db, own, target)
        found[number] = {"reading": "update", "replaces": replaces, "replaced_lines": (target.name,)}
    return found


def _with_its_file(intake: RowIntake, delivery: Delivery) -> Delivery:
    """Link the delivery to the landed file if all of that file's rows are stored. If not, the file counts as new."""
    landed = intake.folder.get(delivery.name)
    if landed and landed.digest == delivery.digest:
        intake.journal.offer(landed.digest, landed.path)
        try:
            if intake.holdings.read(delivery, whole=True).row_count == delivery.row_count:
                return replace(delivery, in_folder=True)
        except BadData:
            pass
    return replace(delivery, digest="")


def _remark_on_new_rules(intake: RowIntake, judge: Judge, delivery: Delivery) -> str:
    """A remark on how today's rules would read the delivery; empty if they give the same figures."""
    unjudged = replace(delivery, replaces={}, replaced_lines=())
    try:
        verdict = judge.judge(intake.holdings.read_or_recover(unjudged), None, has_its_day=True)
    except BadData as error:
        return f"is stored, but would now be refused: {error}"
    replaced = delivery.row_count if verdict.reading == "repeat" else sum(verdict.replaces.values())
    if verdict.reading == "held":
        finding = f"would now be held: {verdict.remark}"
    elif replaced != sum(delivery.replaces.values()):
        others = describe_names(
            map(intake.journal.__getitem__, {*verdict.overlaps, *delivery.replaces} - {delivery.number})
        )
        rows = counted(sum(delivery.replaces.values()), "row")
        finding = f"replaces {rows} of {others or 'its own'}, and would now replace {replaced:,}"
    else:
        return ""
    if not delivery.in_folder:
        return f"{finding}."
    return f"{finding}. To choose: {_command(intake, intake.folder[delivery.name].path)} addition|correction|mistake"


def _command(intake: RowIntake, path: object) -> str:
    return f"cityflow run {intake.pipeline} {shlex.quote(str(path))} --as"
