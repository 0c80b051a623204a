"""Reads a comparison: which rows of which earlier deliveries the new one replaces, and any reasons to hold it."""

from collections.abc import Collection, Iterator

from cityflow_assets.days import ONE_DAY
from cityflow_assets.deliveries.limits import counted, is_start_of
from cityflow_assets.file_sources.comparison import Comparison, Overlap, Removal
from cityflow_assets.file_sources.filing import Filed
from cityflow_assets.file_sources.row_values import RowValues


class Relation:
    def __init__(
        self, values: RowValues, new: Filed, comparison: Comparison, namesakes: Collection[int], *, by_name: bool
    ) -> None:
        """Unless `by_name`, having an earlier delivery's name is no evidence: only rows and ids are."""
        self.comparison, self._values, self._new, self._namesakes = comparison, values, new, namesakes
        self._filed, self._journal = values.holdings.filed, values.holdings.journal
        overlaps = comparison.overlaps
        self.cut = {each.number for each in overlaps if self._is_truncated_copy(each)}
        """The earlier deliveries of which the new one is a truncated copy."""
        by_rows = [each for each in overlaps if each.number in self.cut or self._repeats_most_of(each)]
        named = [each for each in overlaps if by_name and each not in by_rows and self._is_version_of(each)]
        self.restated = list(map(self._corrected_rows, (*by_rows, *named)))
        """The earlier deliveries that it corrects: all their rows on the shared days are replaced."""
        self.touched: list[Removal] = []
        """The earlier deliveries of which it repeats or changes only some rows, or may do so."""
        self.hold_reasons: list[str] = []
        for each in (*by_rows, *named):
            self.hold_reasons += self._hold_reasons(each, is_by_name=each in named)
        if len(named) > 1 or (named and by_rows and not (comparison.uses_ids or named[0].repeated)):
            self.hold_reasons.append("it could correct any of several deliveries")
        others = [each for each in overlaps if each not in by_rows and each not in named]
        restated_days = {day for each in self.restated for day in self._filed[each.delivery].stamps}
        # If an uncorrected delivery has rows on a corrected day, that day comes in several files, as from two tills.
        self._has_whole_days = bool(restated_days) and all(o.first_shared_day not in restated_days for o in others)
        for each in others:
            self._add_partial_overlap(each, by_name=by_name)

    def removals(self, reading: str) -> list[Removal]:
        both = [*self.restated, *self.touched]
        return [Removal(each.delivery, each.takes_changed) for each in both] if reading == "update" else both

    def replace_days_of(self, overlaps: Collection[Overlap]) -> None:
        """Make the new delivery a correction of these earlier ones, whatever the comparison shows."""
        self.restated = [Removal(each.number, from_day=each.first_shared_day) for each in overlaps]
        self.touched, self.hold_reasons = [], []

    def _repeats_most_of(self, overlap: Overlap) -> bool:
        if 2 * (overlap.repeated + overlap.moved) > overlap.shared:
            return True
        # A small export may repeat only half or fewer. It is still a correction if it has every id and adds a day.
        has_every_id = self.comparison.uses_ids and overlap.repeated + overlap.changed + overlap.moved == overlap.shared
        is_likely = overlap.number in self._namesakes or 2 * overlap.repeated == overlap.shared
        is_only_one = len(self.comparison.overlaps) == 1 and overlap.shared > 0
        return has_every_id and is_likely and is_only_one and self._ends_later(overlap)

    def _is_version_of(self, overlap: Overlap) -> bool:
        """The new delivery has the earlier one's name, scopes and days and, if both have ids, one of its ids."""
        earlier, profile = self._filed[overlap.number], self._values.profile
        has_known_ids = overlap.repeated + overlap.changed + overlap.moved + overlap.mended > 0
        return (
            overlap.number in self._namesakes
            and earlier.rows.keys() == self._new.rows.keys()
            and profile(earlier).scopes == profile(self._new).scopes
            and (has_known_ids or not self.comparison.uses_ids)
        )

    def _is_truncated_copy(self, overlap: Overlap) -> bool:
        if not overlap.its_last_row_is_gone:
            return False
        if overlap.only_its_end_is_gone and overlap.repeated and not self.comparison.fresh:
            return True
        earlier, new = self._journal.file(self._journal[overlap.number]), self._journal.file(self._new.delivery)
        return earlier.is_at_hand and new.is_at_hand and is_start_of(earlier.path, new.path)

    def _corrected_rows(self, overlap: Overlap) -> Removal:
        return Removal(
            overlap.number,
            from_day=overlap.first_shared_day + ONE_DAY * self._starts_within_a_day(overlap),
            takes_rescoped=overlap.is_rescoped and (self.comparison.uses_ids or self._is_only_edited(overlap)),
            is_whole=overlap.number in self.cut or self._may_move_other_days(overlap),
        )

    def _hold_reasons(self, overlap: Overlap, *, is_by_name: bool) -> Iterator[str]:
        comparison, name = self.comparison, self._journal[overlap.number].name
        if overlap.beyond_span:
            yield f"{name} has {counted(overlap.beyond_span, 'row')} on days that it covers only in part"
        if overlap.before_its_start and not self._starts_within_a_day(overlap):
            yield f"it lacks the first {counted(overlap.before_its_start, 'row')} of {name} on {min(self._new.stamps)}"
        if self._may_move_other_days(overlap) and (comparison.uses_ids or not self._is_only_edited(overlap)):
            yield f"it may have moved {counted(overlap.on_other_days, 'row')} of {name} from days that it lacks"
        if is_by_name and comparison.uses_times and not overlap.repeated:
            yield f"it has the name and days of the earlier {name}, but none of its rows"
        has_evidence = comparison.uses_ids or comparison.uses_times or overlap.has_unchanged_day
        if not (has_evidence or self._is_version_of(overlap)) and comparison.is_coincidence(overlap):
            yield f"most rows of {name} are in it too, but they have no ids and may match by chance"

    def _add_partial_overlap(self, overlap: Overlap, *, by_name: bool) -> None:
        """Record what the new delivery replaces in an earlier one that it does not correct, and any reason to hold."""
        name, is_alone, uses_ids = self._journal[overlap.number].name, not self.restated, self.comparison.uses_ids
        # If the new delivery corrects another one, the ids that the other one has too do not count as changed here.
        changed = overlap.changed if is_alone else overlap.changed_here_only
        is_certain = overlap.repeated + overlap.moved + overlap.mended > 0
        all_shared = sum(each.shared for each in self.comparison.overlaps)
        is_late = overlap.offered < all_shared and self._ends_later(overlap)
        may_be_replaced = self._has_whole_days or (is_alone and overlap.number in self._namesakes and not is_late)
        hold_reason = ""
        if changed:
            hold_reason = f"it has other values for {counted(changed, 'row')} of {name} with the same id"
        elif not by_name:
            return
        elif overlap.repeated_without_id:
            hold_reason = f"it repeats only {overlap.repeated:,} of {name}'s {overlap.shared:,} rows on its days"
        elif may_be_replaced and not uses_ids:
            hold_reason = f"it has other rows than the earlier {name} on a day that both cover"
        elif not is_certain and 2 * overlap.twins > overlap.shared:
            hold_reason = f"it repeats rows that both {name} and another delivery have"
        elif not is_certain:
            return
        by_day = not uses_ids and (is_alone or may_be_replaced or overlap.twins)
        self.touched.append(Removal(overlap.number, bool(changed), overlap.first_shared_day if by_day else None))
        self.hold_reasons += filter(None, [hold_reason])

    def _ends_later(self, overlap: Overlap) -> bool:
        return max(self._new.stamps) > max(self._filed[overlap.number].rows)

    def _is_only_edited(self, overlap: Overlap) -> bool:
        """It adds as many rows as it lacks, and no later day. Without ids, only then do equal values show a move."""
        return self.comparison.fresh == overlap.gone and not self._ends_later(overlap)

    def _may_move_other_days(self, overlap: Overlap) -> bool:
        """All earlier rows on days that the new delivery lacks are in it on other days, and it adds no later day."""
        all_turn_up = 0 < overlap.on_other_days == overlap.turning_up <= self.comparison.fresh
        return all_turn_up and not self._ends_later(overlap)

    def _starts_within_a_day(self, overlap: Overlap) -> bool:
        """It starts in mid-day, like an export of the last 48 hours. One missing row could be a voided order."""
        return overlap.before_its_start > 1 and min(self._new.stamps) > min(self._filed[overlap.number].rows)
