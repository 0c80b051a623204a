"""A small summary of a delivery's rows. Two often show that no row is shared, which saves comparing the rows."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

SAMPLE_ROWS = 500
SOUGHT_IDS = 32
ENOUGH_IDS = 8
"""With fewer in the range of another sample, having none in common with it shows nothing."""


@dataclass(frozen=True)
class Summary:
    """Of all its rows, replaced or not. The hashes are the same in any order, and leave out an undated file's day."""

    scopes: Sequence[int]
    shape: int
    """A hash of the number of rows on each day and in each scope."""
    rows_hash: int
    hash_without_ids: int
    has_ids: bool
    """Whether most of its rows have an id."""
    has_versions: bool
    has_several_values: bool
    ids: Sequence[int]
    """The smallest hashes of its rows' scopes and ids, in order, so that two samples pick the same ids."""
    days: Sequence[int]
    """The number of each one's day."""
    values: Sequence[int]
    """The smallest hashes of the rows without an id."""
    least_id: str
    greatest_id: str

    def shares_a_scope(self, other: "Summary") -> bool:
        return _meet(self.scopes, other.scopes)

    def may_share_ids(self, other: "Summary") -> bool:
        return self.is_near(other) and self.shares_a_scope(other) and _may_meet(self.ids, other.ids)

    def may_repeat(self, other: "Summary") -> bool:
        """Unless both have ids, even the rows that have one are compared by value alone."""
        if (self.ids or other.ids) and not (self.has_ids and other.has_ids):
            return True
        return self.may_share_ids(other) or _may_meet(self.values, other.values)

    def differs_only_in_ids(self, earlier: "Summary") -> bool:
        """Happens when a spreadsheet cuts ids of over 15 digits. Files whose rows are all equal can match by chance."""
        is_alike = self.hash_without_ids == earlier.hash_without_ids and self.has_several_values
        if not (is_alike and self.has_ids and earlier.has_ids):
            return False
        return self.rows_hash != earlier.rows_hash and 2 * len({*self.ids} & {*earlier.ids}) <= len({*earlier.ids})

    def may_be_redated(self, earlier: Iterable["Summary"]) -> bool:
        """Whether many of its ids may be stored on just one day, which is not their own."""
        sought = list(dict.fromkeys(self.ids))[:SOUGHT_IDS]
        own_days, stored_days = dict[int, int](), dict[int, int]()
        pairs = list(zip(self.ids, self.days, strict=True))
        in_question = set(sought) - {each for each, day in pairs if own_days.setdefault(each, day) != day}
        reach, enough = len(sought), min(ENOUGH_IDS, len(sought))
        for other in filter(self.is_near, earlier):
            if len(other.ids) == SAMPLE_ROWS:
                reach = min(reach, bisect(sought, other.ids[-1]))
            for each, day in () if in_question.isdisjoint(other.ids) else zip(other.ids, other.days, strict=True):
                if each in in_question and (day == own_days[each] or stored_days.setdefault(each, day) != day):
                    in_question.remove(each)
            if 8 * len(in_question) < len(sought):
                return False
        return bool(sought) and (reach < enough or 4 * len(in_question & stored_days.keys()) >= enough)

    def is_near(self, other: "Summary") -> bool:
        return self.least_id <= other.greatest_id and other.least_id <= self.greatest_id


def _meet(one: Sequence[int], other: Sequence[int]) -> bool:
    return not set(one).isdisjoint(other)


def _may_meet(one: Sequence[int], other: Sequence[int]) -> bool:
    return bool(one and other) and (SAMPLE_ROWS in (len(one), len(other)) or _meet(one, other))
