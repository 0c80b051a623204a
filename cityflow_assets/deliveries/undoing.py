"""`cityflow undo`: takes a delivery back, or reverses the last decision on it. The run that follows stores the result.

An undo has an id of its own, so that asking for the same one twice does it once.
"""

from __future__ import annotations

import shlex
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from cityflow_assets.days import describe_days
from cityflow_assets.deliveries.journal import COUNTED, Delivery, Journal
from cityflow_assets.deliveries.limits import describe_ids
from cityflow_assets.errors import BadData, CityFlowError
from cityflow_assets.warehouse.history import Event
from cityflow_assets.warehouse.source import Choice

if TYPE_CHECKING:
    from cityflow_assets.deliveries.intake import Intake


def last_change(journal: Journal) -> Event | None:
    """The last event that changed which rows count. A download without days, of a zone file, came unasked."""
    asked_for = (each for each in journal if each.first_day or not each.server_version)
    return max(
        (event for each in asked_for for event in each.events if event.read_as in COUNTED or event.id != each.number),
        default=None,
    )


def default_id(pipeline: str, journal: Journal, unfinished: int | None) -> int:
    """`unfinished` is the id of an undo whose run did not succeed. Repeating its command must undo nothing else."""
    if not (last := last_change(journal)):
        raise CityFlowError(f"{pipeline} has no delivery to take back.")
    if not (unfinished and any(each.events[-1].undoes == unfinished for each in journal)):
        return last.id
    if last.undoes != unfinished:
        raise CityFlowError(
            f"The undo of {unfinished} did not end well, and {last.file} has come since. Give an id: "
            f"`cityflow undo {pipeline} {unfinished}` finishes that undo, and {last.id} undoes the last change."
        )
    return unfinished


def undo(intake: Intake, wanted: int) -> None:
    """Raises CityFlowError if it cannot be done. The intake must then not be committed."""
    history = f"`cityflow history {intake.pipeline}`"
    delivery = next((each for each in intake.journal if any(event.id == wanted for event in each.events)), None)
    if not delivery:
        raise CityFlowError(f"{intake.pipeline} has no delivery {wanted}; {history} lists them.")
    last, is_arrival = delivery.events[-1], wanted == delivery.number
    if not any(each.read_as in COUNTED for each in delivery.events):
        advice = " To drop it, run it with --as mistake." * (delivery.reading == "held")
        raise CityFlowError(f"{describe_ids([delivery])} was never loaded, so there is nothing to undo.{advice}")
    if last.undoes == wanted or (is_arrival and not delivery.counts):
        intake.warn(
            f"{wanted} was already undone, by {last.id}. `cityflow undo {intake.pipeline} {last.id}` reverses that."
        )
    elif not is_arrival and wanted != last.id:
        raise CityFlowError(
            f"{describe_ids([delivery])} has been decided on again since {wanted}; undo {last.id} first."
        )
    elif is_arrival or delivery.revisions[-1].was not in COUNTED:
        _require_no_obstacle(intake, delivery, "taken back")
        intake.decide(delivery, "mistake", undoes=wanted)
        for each in (each for each in intake.journal if each.reading == "repeat" and delivery.number in each.overlaps):
            intake.warn(f"{each.name} has the same rows as {delivery.name}, and is not loaded in its place.")
    else:
        _require_no_obstacle(intake, delivery, "restored")
        _restore(intake, delivery, wanted)


def _require_no_obstacle(intake: Intake, delivery: Delivery, action: str) -> None:
    if cause := _obstacle(intake, delivery):
        raise CityFlowError(f"{describe_ids([delivery])} cannot be {action}, since {cause}.")


def _obstacle(intake: Intake, delivery: Delivery) -> str:
    journal, number = intake.journal, delivery.number
    if days := intake.days_lacking_rows(delivery):
        return f"the rows of {describe_days(days)} are no longer stored"
    if not journal.file(delivery).is_at_hand:
        return f"its file is gone from {journal.landing.folder}" + ", so the undo could not be undone" * delivery.counts
    if not delivery.counts:
        return ""
    if successors := [each for each in journal if each.replaces.get(number, -1) >= delivery.row_count]:
        return f"{describe_ids(successors)} has replaced it; undo that first"
    return intake.obstacle_to_revoking(delivery)


def _restore(intake: Intake, delivery: Delivery, undone: int) -> None:
    """It is judged again, by the rules if they decided before and still do, and otherwise as it was read then."""
    revision, journal = delivery.revisions[-1], intake.journal
    choice = cast(Choice | None, revision.was)
    by_rules = None
    with suppress(BadData):
        by_rules = None if delivery.counts else intake.judge_by_rules(delivery)
    if by_rules and (newcomers := [journal[n] for n in by_rules.overlaps if not journal[n].counted_at(undone)]):
        command = f"cityflow run {intake.pipeline} {shlex.quote(str(journal.file(delivery).path))} --as"
        raise CityFlowError(
            f"{describe_ids([delivery])} cannot be restored, since it overlaps {describe_ids(newcomers)}, which has "
            f"been loaded since. Undo that first, or choose: {command} addition|correction"
        )
    rules_agree = by_rules and by_rules.counts and (by_rules.reading == revision.was or not by_rules.overlaps)
    if rules_agree and revision.was_decided_by != "user":
        choice = None
    intake.decide(delivery, choice, undoes=undone)
