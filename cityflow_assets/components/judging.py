"""The rules that say what a delivery of rows is. docs/deliveries.md gives them in words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from cityflow_assets.components.comparison import Comparison, Effect, Overlap, Removal, workspace
from cityflow_assets.components.filing import Filed, day_in_path
from cityflow_assets.components.holdings import Holdings
from cityflow_assets.components.row_values import RowValues
from cityflow_assets.days import ONE_DAY
from cityflow_assets.deliveries.journal import Delivery, Reading
from cityflow_assets.deliveries.limits import NOW, counted, describe_figures, describe_names, held, is_start_of
from cityflow_assets.errors import BadData
from cityflow_assets.settings.deliveries import DeliveryRules
from cityflow_assets.warehouse.ledger import add_up
from cityflow_assets.warehouse.steps import Choice


@dataclass
class Relation:
    """What one comparison shows."""

    comparison: Comparison
    restated: list[Removal] = field(default_factory=list)
    """The earlier deliveries whose days the new one gives anew."""
    touched: list[Removal] = field(default_factory=list)
    """Those of which it only repeats or changes some rows."""
    cut: set[int] = field(default_factory=set)
    """Those that it is the start of."""
    doubts: list[str] = field(default_factory=list)

    def removals(self, reading: str) -> list[Removal]:
        both = [*self.restated, *self.touched]
        return [Removal(each.delivery, each.takes_changed) for each in both] if reading == "update" else both


class Judge:
    def __init__(self, holdings: Holdings, rules: DeliveryRules, *, allow_empty: bool = False) -> None:
        self.holdings, self.rules, self.allow_empty = holdings, rules, allow_empty
        self.journal, self.values = holdings.journal, RowValues(holdings)
        self._namesakes: set[int] = set()
        """Of the delivery that is being judged."""

    def judge(self, filed: Filed, choice: Choice | None, *, has_its_day: bool) -> Delivery:
        """`has_its_day` is false for a file that would be filed under the day of its arrival."""
        filed = _measured(filed)
        delivery, self._namesakes = filed.delivery, self._known_as(filed.delivery.name)
        if not filed.row_count:
            names_its_day = day_in_path(delivery.name) is not None or (has_its_day and not filed.contents.dated)
            return self._judge_empty(delivery, choice, has_its_day=names_its_day)
        if not choice and (twin := self._twin(filed, has_its_day)):
            return replace(delivery, reading="repeat", overlaps=(twin.number,))
        if (choice or self.rules.read_as) == "addition" and not delivery.only_day:
            return replace(delivery, reading="addition", decided_by="setting")
        if not has_its_day and (earlier_day := self._day_of_namesake(delivery)):
            on_that_day = _measured(replace(filed, delivery=replace(delivery, filing_day=earlier_day)))
            verdict = self._compare(on_that_day, choice, on_other_day=True)
            if verdict.overlaps:
                return verdict if verdict.counts else replace(verdict, filing_day=delivery.filing_day)
        return self._compare(filed, choice)

    def _judge_empty(self, delivery: Delivery, choice: Choice | None, *, has_its_day: bool) -> Delivery:
        """A header alone is most often a day without sales, which says nothing of other days."""
        namesakes = self._standing_namesakes()
        if not namesakes or choice in ("addition", "update") or not (choice or has_its_day or self.allow_empty):
            return replace(delivery, reading="addition")
        latest = namesakes[-1]
        delivery = replace(delivery, overlaps=(latest.delivery.number,))
        if choice or (self.allow_empty and len(namesakes) == 1):
            return replace(delivery, reading="correction", replaces={latest.delivery.number: latest.delivery.row_count})
        cause = f"it has no rows, and the name of {latest.delivery.name}"
        return held(delivery, cause, {NOW: counted(latest.row_count, "row"), "correction": "0 rows"})

    def _twin(self, filed: Filed, has_its_day: bool) -> Delivery | None:
        """An earlier delivery of the same rows, unless the new one is to undo a correction made under its name."""
        delivery = filed.delivery
        for other in reversed(list(self.journal)):
            if not (other.counts and other.row_count == delivery.row_count):
                continue
            if has_its_day and (other.first_day, other.last_day) != (delivery.first_day, delivery.last_day):
                continue
            if self._has_same_rows(filed, other):
                is_undoing = any(self._has_name(each, delivery.name) for each in self.holdings.replacers(other.number))
                return None if is_undoing else other
        return None

    def _has_same_rows(self, filed: Filed, other: Delivery) -> bool:
        if other.digest == filed.delivery.digest:
            return other.only_day == filed.delivery.only_day
        standing = self.holdings.filed.get(other.number)
        try:
            earlier = standing or self.holdings.read(other, whole=True)
            if earlier.contents.from_warehouse:
                return False
            if self.values.rows_hash(filed) != self.values.rows_hash(earlier):
                return False
        except (BadData, FileNotFoundError):
            return False
        if self.values.profile(filed).has_ids or not filed.contents.dated:
            return True
        with workspace(self.values) as db:  # Their times of day may still differ.
            return not Comparison(db, self.values, filed, [earlier], whole=True).fresh

    def _day_of_namesake(self, delivery: Delivery) -> date | None:
        """The day of the latest undated file of this name, if that is another day."""
        latest = next(reversed(self._standing_namesakes()), None)
        if latest is None or latest.contents.dated or delivery.filing_day in latest.stamps:
            return None
        return max(latest.stamps)

    def _compare(self, filed: Filed, choice: Choice | None, *, on_other_day: bool = False) -> Delivery:
        delivery = filed.delivery
        reading = choice or ("correction" if delivery.only_day else self.rules.read_as)
        insists = choice == "correction" or delivery.only_day is not None
        earlier = self._candidates(filed, everything=insists)
        plain = replace(delivery, reading=choice or "addition")
        if not earlier:
            return plain
        # Ids count only where both deliveries have them.
        has_ids = self.values.profile(filed).has_ids
        groups: dict[bool, list[Filed]] = {}
        for each in earlier:
            groups.setdefault(has_ids and self.values.profile(each).has_ids, []).append(each)
        with workspace(self.values) as db:
            comparisons = [Comparison(db.cursor(), self.values, filed, group) for group in groups.values()]
            relations = [self._relation(filed, each, by_name=not on_other_day or insists) for each in comparisons]
            if delivery.only_day or (insists and not any(each.removals("correction") for each in relations)):
                relations = [Relation(each, list(map(_covered_days, each.overlaps))) for each in comparisons]
            if not (relations := [each for each in relations if each.removals("correction")]):
                return plain
            numbers = [removal.delivery for each in relations for removal in each.removals("correction")]
            delivery = replace(delivery, overlaps=tuple(numbers), decided_by="setting" if reading else "rules")
            doubts = [] if reading else [doubt for each in relations for doubt in each.doubts]
            if on_other_day and not reading:
                doubts = [f"it has no date, and may be a new export or correct the one of {delivery.filing_day}"]
            return self._conclude(delivery, relations, reading, doubts, is_checked=not choice)

    def _conclude(
        self, delivery: Delivery, relations: list[Relation], chosen: str | None, doubts: list[str], *, is_checked: bool
    ) -> Delivery:
        reading: Reading = "update" if chosen == "update" else "correction"
        effects = [each.comparison.effect(each.removals(reading)) for each in relations]
        is_nothing_new = not any(each.taken for each in effects) and not all(
            each.comparison.fresh for each in relations
        )
        stands_in = any(self.holdings.filed[number].contents.from_warehouse for number in delivery.overlaps)
        if is_checked and is_nothing_new and not (doubts or stands_in):
            return replace(delivery, reading="repeat")
        if is_checked:
            objections = (self._objection(delivery, *each, reading) for each in zip(relations, effects, strict=True))
            newer = [self.journal[number] for number in delivery.overlaps if number > delivery.number]
            overtaken = [f"it is older than {describe_names(newer)}, which it overlaps"] if newer else []
            if cause := next(filter(None, (*doubts, *objections, *overtaken)), ""):
                return held(delivery, cause, self._figures(delivery, relations))
        replaces: dict[int, int] = {}
        lists = []
        for relation, effect in zip(relations, effects, strict=True):
            partly = [n for n, count in effect.replaces.items() if count < self.holdings.filed[n].row_count]
            replaces |= {n: count if n in partly else self.journal[n].row_count for n, count in effect.replaces.items()}
            if partly:
                lists.append(self.journal.new_list())
                relation.comparison.list_lines(relation.removals(reading), partly, lists[-1])
        tied = sorted({day for each in effects for day in each.tied_days})
        return replace(
            delivery,
            reading=reading if chosen or any(each.restated for each in relations) else "update",
            replaces=replaces,
            replaced_lines=tuple(each.name for each in lists),
            tied_days=tuple(tied) if len(tied) > 1 else (),
        )

    def _candidates(self, filed: Filed, *, everything: bool) -> list[Filed]:
        """The deliveries that share a day and a scope with the new one, those of its name and large ones first."""
        sharing = {number: each for day in filed.stamps for number, each in self.holdings.by_day[day].items()}
        found = []
        for each in sharing.values():
            own, theirs = self.values.profile(filed), self.values.profile(each)
            is_named = self._is_named(each)
            if own.scopes & theirs.scopes and (everything or is_named or own.may_repeat(theirs)):
                found.append((not is_named, -each.row_count, each.delivery.number))
        return [sharing[number] for *_, number in sorted(found)]

    def _relation(self, filed: Filed, comparison: Comparison, *, by_name: bool) -> Relation:
        relation, overlaps = Relation(comparison), comparison.overlaps
        relation.cut = {each.number for each in overlaps if self._is_start(filed, each, comparison)}
        by_rows = [
            each for each in overlaps if each.number in relation.cut or 2 * (each.repeated + each.moved) > each.shared
        ]
        named = [
            each for each in overlaps if by_name and each not in by_rows and self._is_version(filed, each, comparison)
        ]
        for each in (*by_rows, *named):
            relation.restated.append(self._restating(filed, each, relation))
            relation.doubts += self._doubts_of_restating(filed, each, comparison, is_by_name=each in named)
        if named and len(relation.restated) > 1:
            relation.doubts.append(f"it could correct any of several deliveries of {filed.delivery.name}")
        stored_there = sum(each.shared for each in overlaps)
        for each in (each for each in overlaps if each not in by_rows and each not in named):
            earlier = self.holdings.filed[each.number]
            name, is_alone = earlier.delivery.name, not relation.restated
            changed = each.changed if is_alone else each.changed_here_only
            # Ids that it shares with the delivery that it restates are no claim on this one's rows.
            removal = Removal(each.number, takes_changed=bool(changed))
            is_late = each.offered < stored_there and max(filed.stamps) > max(earlier.rows)
            if changed:
                relation.doubts.append(f"it has other values for {counted(changed, 'row')} of {name} with the same id")
            elif not by_name:
                continue
            elif each.repeated_without_id:
                relation.doubts.append(
                    f"it repeats only {each.repeated:,} of {name}'s {each.shared:,} rows on its days"
                )
            elif is_alone and not (comparison.uses_ids or is_late) and self._is_named(earlier):
                relation.doubts.append(f"it has other rows than the earlier {name} on a day that both cover")
            elif not (each.repeated or each.moved or each.mended or 2 * each.twins > each.shared):
                continue
            elif not (each.repeated or each.moved or each.mended):
                relation.doubts.append(f"it repeats rows that both {name} and another delivery have")
            if not comparison.uses_ids and (is_alone or each.twins):
                removal = removal._replace(from_day=each.first_shared_day)
            relation.touched.append(removal)
        return relation

    def _restating(self, filed: Filed, overlap: Overlap, relation: Relation) -> Removal:
        comparison, earlier = relation.comparison, self.holdings.filed[overlap.number]
        # Without ids, equal values show that a row has moved only if nothing else has changed.
        is_only_edited = comparison.fresh == overlap.gone and max(filed.stamps) <= max(earlier.stamps)
        return Removal(
            overlap.number,
            from_day=overlap.first_shared_day + ONE_DAY * _starts_within_a_day(filed, earlier, overlap),
            takes_rescoped=overlap.is_rescoped and (comparison.uses_ids or is_only_edited),
            is_whole=overlap.number in relation.cut
            or (is_only_edited and overlap.is_accounted_for and not comparison.uses_ids),
        )

    def _doubts_of_restating(
        self, filed: Filed, overlap: Overlap, comparison: Comparison, *, is_by_name: bool
    ) -> Iterator[str]:
        earlier = self.holdings.filed[overlap.number]
        name = earlier.delivery.name
        if overlap.beyond_span:
            yield f"{name} has {counted(overlap.beyond_span, 'row')} on days that it covers only in part"
        if overlap.before_its_start and not _starts_within_a_day(filed, earlier, overlap):
            yield f"it lacks the first {counted(overlap.before_its_start, 'row')} of {name} on {min(filed.stamps)}"
        if is_by_name and comparison.uses_times and overlap.shared > 1 and not overlap.repeated:
            yield f"it has the name and days of the earlier {name}, but none of its rows"
        has_evidence = comparison.uses_ids or comparison.uses_times or overlap.has_unchanged_day
        if not (has_evidence or self._is_version(filed, overlap, comparison)) and comparison.is_coincidence(
            overlap.number
        ):
            yield f"most rows of {name} are in it too, but they have no ids and may match by chance"

    def _objection(self, delivery: Delivery, relation: Relation, effect: Effect, reading: str) -> str:
        overlaps = [each for each in relation.comparison.overlaps if each.number in effect.replaces]
        if self.allow_empty and all(each.repeated == each.shared for each in overlaps):
            return ""
        is_cut = bool(relation.cut) and reading != "update"
        # A correction that was cut short is no longer the start of anything, but it still lacks the end.
        is_cut |= bool(effect.change.lost) and any(
            each.its_last_row_is_gone and str(delivery.last_day) <= str(self.journal[each.number].last_day)
            for each in overlaps
        )
        names = describe_names(map(self.journal.__getitem__, effect.replaces))
        return replace(effect.change, is_cut=is_cut).objection(self.rules, names)

    def _figures(self, delivery: Delivery, relations: Sequence[Relation]) -> dict[str, str]:
        """Of the deliveries in question, as they are now and under each reading that gives others."""
        now = add_up(each.comparison.sums(delivery.overlaps) for each in relations)
        added = add_up([now, relations[0].comparison.sums([delivery.number])])
        figures = {NOW: _describe(now), "addition": _describe(added)}
        for reading in ("correction", "update"):
            replaced = add_up(each.comparison.effect(each.removals(reading)).sums for each in relations)
            text = _describe({name: total - replaced[name] for name, total in added.items()})
            if reading == "correction" or text not in figures.values():
                figures[reading] = text
        return figures

    def _is_start(self, filed: Filed, overlap: Overlap, comparison: Comparison) -> bool:
        if not overlap.its_last_row_is_gone:
            return False
        if overlap.only_its_end_is_gone and overlap.repeated and not comparison.fresh:
            return True
        earlier, new = self.journal.file(self.journal[overlap.number]), self.journal.file(filed.delivery)
        return earlier.is_at_hand and new.is_at_hand and is_start_of(earlier.path, new.path)

    def _is_version(self, filed: Filed, overlap: Overlap, comparison: Comparison) -> bool:
        """It has the earlier delivery's name, scopes and days, and not only new ids."""
        earlier = self.holdings.filed[overlap.number]
        return (
            self._is_named(earlier)
            and earlier.rows.keys() == filed.rows.keys()
            and self.values.profile(earlier).scopes == self.values.profile(filed).scopes
            and (not comparison.uses_ids or bool(overlap.repeated + overlap.changed + overlap.moved + overlap.mended))
        )

    def _known_as(self, name: str) -> set[int]:
        """The deliveries of this name, those that a file of this name has repeated, and what has replaced them."""
        namesakes = [each for each in self.journal.namesakes(name) if self._has_name(each, name)]
        found = {n for each in namesakes for n in (each.overlaps if each.reading == "repeat" else [each.number])}
        waiting = list(found)
        while waiting:
            if (number := waiting.pop()) not in self.holdings.filed:
                waiting += (successors := {each.number for each in self.holdings.replacers(number)} - found)
                found |= successors
        return found

    def _standing_namesakes(self) -> list[Filed]:
        standing = (self.holdings.filed.get(number) for number in sorted(self._namesakes))
        return [each for each in standing if each and each.row_count]

    def _is_named(self, earlier: Filed) -> bool:
        return earlier.delivery.number in self._namesakes

    @staticmethod
    def _has_name(delivery: Delivery, name: str) -> bool:
        """A FILE may be given with more or fewer of its folders."""
        return f"/{delivery.name}".endswith(f"/{name}") or name.endswith(f"/{delivery.name}")


def _measured(filed: Filed) -> Filed:
    first, last = min(filed.stamps, default=None), max(filed.stamps, default=None)
    return replace(filed, delivery=replace(filed.delivery, row_count=filed.row_count, first_day=first, last_day=last))


def _covered_days(overlap: Overlap) -> Removal:
    return Removal(overlap.number, from_day=overlap.first_shared_day)


def _starts_within_a_day(filed: Filed, earlier: Filed, overlap: Overlap) -> bool:
    """As a sliding export of the last so many hours does. A single missing row could as well be a void."""
    return overlap.before_its_start > 1 and min(filed.stamps) > min(earlier.rows)


def _describe(sums: Mapping[str, Any]) -> str:
    return describe_figures(sums["row_count"], {name: total for name, total in sums.items() if name != "row_count"})
