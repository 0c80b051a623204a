"""Decides, from measured overlaps alone, which earlier rows a delivery replaces and what is in doubt."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from cityflow_assets.core.days import ONE_DAY
from cityflow_assets.deliveries.messages import counted


@dataclass(frozen=True)
class Counts:
    """Of one earlier delivery beside the new one. The numbers count the earlier one's rows, except `offered`."""

    number: int
    row_count: int
    shared: int
    """Readable rows on the days, and in the scopes (such as stores), that both deliveries cover."""
    offered: int
    """The new delivery's readable rows on those days and in those scopes."""
    first_shared_day: date
    last_day_in_scope: date
    repeated: int
    repeated_without_id: int
    gone: int
    """Rows, readable or not and on any day, that the new delivery does not repeat."""
    gone_without_id: int
    twins: int
    """Rows that equal a new row which has already been paired with another earlier row."""
    changed: int
    """Rows for whose id the new delivery has other values."""
    changed_here_only: int
    """The changed rows whose id no other earlier delivery has."""
    mended: int
    """Unreadable rows for whose id the new delivery has other values."""
    moved: int
    beyond_span: int
    """Rows in the new delivery's scopes and date range, on a day that it skips or has only for other scopes."""
    has_unchanged_day: bool
    its_last_row_is_gone: bool
    only_its_end_is_gone: bool
    is_rescoped: bool
    """Every row of a scope that the new delivery lacks is in it under another scope, as after a store is renamed."""
    on_other_days: int
    """Rows on days that the new delivery does not cover, and that are not known to have moved."""
    turning_up: int
    """The rows `on_other_days` whose id (without one, whose values) the new delivery has on another day."""
    before_its_start: int
    """Rows that the new delivery lacks on its first day, if they are that day's earliest rows. Otherwise 0."""


@dataclass(frozen=True)
class Overlap(Counts):
    name: str
    days: frozenset[date]
    """Those that it has rows left on."""
    first_day: date
    last_day: date
    is_namesake: bool
    has_same_cover: bool
    """Both have the same days and scopes."""
    has_same_shape: bool
    """Both have the same number of rows on each of several days, in each scope."""
    is_cut: bool
    """The new delivery is a truncated copy of it."""
    may_match_by_chance: bool

    @property
    def is_mostly_repeated(self) -> bool:
        return 2 * (self.repeated + self.moved) > self.shared


class Measured(NamedTuple):
    """A new delivery beside the earlier ones that it shares a day and a scope with."""

    overlaps: Sequence[Overlap]
    first_day: date
    last_day: date
    fresh: int
    """The number of its rows that repeat no earlier row."""
    brought_back: int
    """The fresh rows that a correction has replaced."""
    uses_ids: bool


class Removal(NamedTuple):
    """Which rows of an earlier delivery are replaced, besides the repeated and the moved ones, which always are."""

    delivery: int
    takes_changed: bool = True
    from_day: date | None = None
    """Every row from this day to the new delivery's last day is replaced, within the new delivery's scopes."""
    takes_rescoped: bool = False
    is_whole: bool = False


class Relation(NamedTuple):
    restated: Sequence[Removal] = ()
    """The earlier deliveries that it corrects: all their rows on the shared days are replaced."""
    touched: Sequence[Removal] = ()
    """Those of which it repeats or changes only some rows, or may do so."""
    doubts: Sequence[str] = ()
    """Reasons to hold it, unless a reading is declared."""

    def removals(self, reading: str = "correction") -> list[Removal]:
        both = [*self.restated, *self.touched]
        return [Removal(each.delivery, each.takes_changed) for each in both] if reading == "update" else both


def relate(new: Measured, *, by_name: bool = True) -> Relation:
    """Unless `by_name`, an earlier delivery's name and shape raise no doubt: only rows and ids do."""
    by_rows = [each for each in new.overlaps if each.is_cut or _repeats_most(new, each)]
    alike = [each for each in new.overlaps if by_name and each not in by_rows and _looks_like_version(new, each)]
    restated = [*by_rows, *alike]
    doubts = [doubt for each in alike if not new.uses_ids for doubt in _doubts_about_looks(each)]
    doubts += [doubt for each in restated for doubt in _doubts_about_correction(new, each)]
    if len(alike) > 1:
        doubts.append("it could correct any of several deliveries")
    others = [each for each in new.overlaps if each not in restated]
    days = frozenset().union(*(each.days for each in restated))
    # If an uncorrected delivery has rows on a corrected day, that day comes in several files, as from two tills.
    has_whole_days = bool(days) and all(each.first_shared_day not in days for each in others)
    partial = [_partial(new, each, not restated, has_whole_days, by_name) for each in others]
    doubts += [doubt for _, doubt in partial if doubt]
    if new.brought_back:
        doubts.append(describe_brought_back(new.brought_back))
    return Relation([_corrected_rows(new, each) for each in restated], [each for each, _ in partial if each], doubts)


def relate_by_version(new: Measured) -> Relation:
    """Once the lesser versions have left. A row that it lacks stays, since it may be the older file."""
    doubts = [
        f"it has other values for {counted(each.changed, 'row')} of {each.name} with the same id and version"
        if each.changed
        else f"it lacks {counted(each.gone_without_id, 'row')} without an id of {each.name}, which it mostly repeats"
        for each in new.overlaps
        if each.changed or (each.gone_without_id and each.is_mostly_repeated)
    ]
    known = (each for each in new.overlaps if each.repeated + each.changed + each.mended)
    return Relation((), [Removal(each.number) for each in known], doubts)


def whole_days(new: Measured, numbers: Collection[int]) -> Relation:
    """It replaces these deliveries on the days that it shares with them, whatever their rows are."""
    replaced = (each for each in new.overlaps if each.number in numbers)
    return Relation([Removal(each.number, from_day=each.first_shared_day) for each in replaced])


def describe_brought_back(rows: int) -> str:
    return f"it looks older than a correction, since it brings back the earlier values of {counted(rows, 'row')}"


def _repeats_most(new: Measured, earlier: Overlap) -> bool:
    if earlier.is_mostly_repeated:
        return True
    # A small export may repeat only half. It is still a correction if it has every id and adds a day.
    has_every_id = new.uses_ids and earlier.repeated + earlier.changed + earlier.moved == earlier.shared
    is_only_one = len(new.overlaps) == 1 and 0 < earlier.shared == 2 * earlier.repeated
    return has_every_id and is_only_one and new.last_day > earlier.last_day


def _looks_like_version(new: Measured, earlier: Overlap) -> bool:
    if new.uses_ids:
        known = earlier.repeated + earlier.changed + earlier.moved + earlier.mended
        return earlier.is_namesake and 2 * known > earlier.shared + earlier.mended
    return earlier.has_same_shape or (earlier.is_namesake and earlier.has_same_cover)


def _doubts_about_looks(earlier: Overlap) -> Iterator[str]:
    rows = f"repeats only {earlier.repeated:,}" if earlier.repeated else "none"
    if earlier.is_namesake:
        yield (
            f"it has the name and days of the earlier {earlier.name}, but {rows} of its rows. If such a file is "
            'always a correction, set read_as = "correction" for the pipeline in cityflow.toml'
        )
    else:
        yield f"it has as many rows as {earlier.name} on each day, but {rows} of its rows"


def _doubts_about_correction(new: Measured, earlier: Overlap) -> Iterator[str]:
    name = earlier.name
    if earlier.beyond_span:
        yield f"{name} has {counted(earlier.beyond_span, 'row')} on days that it covers only in part"
    if earlier.before_its_start and not _starts_within_a_day(new, earlier):
        yield f"it lacks the first {counted(earlier.before_its_start, 'row')} of {name} on {new.first_day}"
    if _may_move_other_days(new, earlier) and (new.uses_ids or not _is_only_edited(new, earlier)):
        yield f"it may have moved {counted(earlier.on_other_days, 'row')} of {name} from days that it lacks"
    if earlier.may_match_by_chance:
        yield f"most rows of {name} are in it too, but they have no ids and may match by chance"
    adds_rows = new.fresh > earlier.turning_up and earlier.offered > earlier.repeated
    changes_rows = (adds_rows or earlier.repeated + earlier.moved < earlier.shared) and not earlier.is_cut
    if changes_rows and new.first_day <= earlier.first_day and new.last_day < earlier.last_day_in_scope:
        yield f"it looks older than {name}, which it would change: it starts no later and ends earlier"


def _corrected_rows(new: Measured, earlier: Overlap) -> Removal:
    return Removal(
        earlier.number,
        from_day=earlier.first_shared_day + ONE_DAY * _starts_within_a_day(new, earlier),
        takes_rescoped=earlier.is_rescoped and (new.uses_ids or _is_only_edited(new, earlier)),
        is_whole=earlier.is_cut or _may_move_other_days(new, earlier),
    )


def _partial(
    new: Measured, earlier: Overlap, is_alone: bool, has_whole_days: bool, by_name: bool
) -> tuple[Removal | None, str]:
    """What it replaces in an earlier delivery that it does not correct, and any doubt. Alone, it corrects none."""
    name, doubt = earlier.name, ""
    # If the new delivery corrects another one, the ids that the other one has too do not count as changed here.
    changed = earlier.changed if is_alone else earlier.changed_here_only
    is_certain = earlier.repeated + earlier.moved + earlier.mended > 0
    is_late = earlier.offered < sum(each.shared for each in new.overlaps) and new.last_day > earlier.last_day
    may_be_replaced = has_whole_days or (is_alone and earlier.is_namesake and not is_late)
    if changed:
        doubt = f"it has other values for {counted(changed, 'row')} of {name} with the same id"
    elif not by_name:
        return None, ""
    elif earlier.repeated_without_id:
        doubt = f"it repeats only {earlier.repeated:,} of {name}'s {earlier.shared:,} rows on its days"
    elif may_be_replaced and not new.uses_ids:
        doubt = f"it has other rows than the earlier {name} on a day that both cover"
    elif not is_certain and 2 * earlier.twins > earlier.shared:
        doubt = f"it repeats rows that both {name} and another delivery have"
    elif not is_certain:
        return None, ""
    by_day = not new.uses_ids and (is_alone or may_be_replaced or earlier.twins)
    return Removal(earlier.number, bool(changed), earlier.first_shared_day if by_day else None), doubt


def _is_only_edited(new: Measured, earlier: Overlap) -> bool:
    """It adds as many rows as it lacks, and no later day. Without ids, only then do equal values show a move."""
    return new.fresh == earlier.gone and new.last_day <= earlier.last_day


def _may_move_other_days(new: Measured, earlier: Overlap) -> bool:
    """All earlier rows on days that the new delivery lacks are in it on other days, and it adds no later day."""
    return 0 < earlier.on_other_days == earlier.turning_up <= new.fresh and new.last_day <= earlier.last_day


def _starts_within_a_day(new: Measured, earlier: Overlap) -> bool:
    """It starts in mid-day, like an export of the last 48 hours. One missing row could be a voided order."""
    return earlier.before_its_start > 1 and new.first_day > earlier.first_day
