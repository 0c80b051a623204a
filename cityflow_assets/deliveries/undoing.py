"""`cityflow undo`: takes a delivery back, or reverses the last decision on it. The run that follows stores the result.

An undo has an id of its own, so that asking for the same one twice does it once.
"""

import shlex
from contextlib import suppress
from typing import cast

from cityflow_assets.core.errors import BadData, CityFlowError
from cityflow_assets.core.source import Choice, Declared, Event
from cityflow_assets.deliveries.events import COUNTED, Verdict
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.judge import Judge
from cityflow_assets.deliveries.messages import describe_ids
from cityflow_assets.deliveries.standing import Delivery


def last_change(journal: Journal) -> Event | None:
    """The last event that changed which rows count. A download without days, of a zone file, came unasked."""
    asked_for = (each for each in journal if each.first_day or not each.fetched)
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


def reversal(judge: Judge, wanted: int) -> tuple[Delivery, Declared | None]:
    """The delivery that an id belongs to, and how to read it in order to undo that; None if it is undone already."""
    delivery = next((each for each in judge.journal if any(event.id == wanted for event in each.events)), None)
    if not delivery:
        raise CityFlowError(
            f"{judge.pipeline} has no delivery {wanted}; `cityflow history {judge.pipeline}` lists them."
        )
    last, is_arrival, named = delivery.events[-1], wanted == delivery.number, describe_ids([delivery])
    if not any(each.read_as in COUNTED for each in delivery.events):
        advice = " To drop it, run it with --as mistake." * (delivery.reading == "held")
        raise CityFlowError(f"{named} was never loaded, so there is nothing to undo.{advice}")
    if last.undoes == wanted or (is_arrival and not delivery.counts):
        return delivery, None
    if not is_arrival and wanted != last.id:
        raise CityFlowError(f"{named} has been decided on again since {wanted}; undo {last.id} first.")
    was = None if is_arrival else delivery.earlier_verdict
    was = was if was and was.reading in COUNTED else None
    if cause := _obstacle(judge, delivery):
        raise CityFlowError(f"{named} cannot be {'restored' if was else 'taken back'}, since {cause}.")
    return delivery, _restoring(judge, delivery, was, wanted) if was else Declared("mistake")


def _obstacle(judge: Judge, delivery: Delivery) -> str:
    journal = judge.journal
    if days := judge.stored.lost_days(delivery):
        return f"the rows of {days} are no longer stored"
    if not journal.file(delivery).is_at_hand:
        return f"its file is gone from {journal.landing.folder}" + ", so the undo could not be undone" * delivery.counts
    if not delivery.counts:
        return ""
    if successors := [each for each in journal.successors(delivery) if each is not delivery]:
        return f"{describe_ids(successors)} has replaced it; undo that first"
    return judge.obstacle(delivery)


def _restoring(judge: Judge, delivery: Delivery, was: Verdict, undone: int) -> Declared:
    """It is judged again, by the rules if they decided before and still do, and otherwise as it was read then."""
    journal, by_rules = judge.journal, None
    with suppress(BadData):
        by_rules = None if delivery.counts else judge.judge_anew(delivery, Declared())
    if by_rules and (newcomers := [journal[n] for n in by_rules.overlaps if not _counted_at(journal[n], undone)]):
        command = f"cityflow run {judge.pipeline} {shlex.quote(str(journal.file(delivery).path))} --as"
        raise CityFlowError(
            f"{describe_ids([delivery])} cannot be restored, since it overlaps {describe_ids(newcomers)}, which has "
            f"been loaded since. Undo that first, or choose: {command} addition|correction"
        )
    rules_agree = (
        by_rules and by_rules.reading in COUNTED and (by_rules.reading == was.reading or not by_rules.overlaps)
    )
    if rules_agree and was.decided_by != "user":
        return Declared()
    return was.declared or Declared(cast(Choice, was.reading))


def _counted_at(delivery: Delivery, event_id: int) -> bool:
    return next((each.read_as for each in reversed(delivery.events) if each.id <= event_id), None) in COUNTED
