"""Judges one file of a file source: measures it against what stands, and has that read. See docs/deliveries.md."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date

from cityflow_assets.core.days import describe_days
from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import add_up
from cityflow_assets.core.settings.deliveries import DeliveryRules
from cityflow_assets.core.source import Declared
from cityflow_assets.deliveries.events import COUNTED, Question, Reading, Replaced, Verdict
from cityflow_assets.deliveries.messages import counted, describe_figures, describe_ids, describe_names
from cityflow_assets.deliveries.rows import displacing
from cityflow_assets.deliveries.rows.comparison import Comparison, Effect
from cityflow_assets.deliveries.rows.displacing import Displaced
from cityflow_assets.deliveries.rows.filing import Filed, day_in_path
from cityflow_assets.deliveries.rows.members import require_agreeing_members
from cityflow_assets.deliveries.rows.reading import (
    Measured,
    Relation,
    Removal,
    describe_brought_back,
    relate,
    relate_by_version,
    whole_days,
)
from cityflow_assets.deliveries.rows.row_values import RowValues
from cityflow_assets.deliveries.standing import Delivery

Compared = Mapping[Comparison, Relation]


class Case:
    """First the rows leave that the user, a version or a moved key displaces. The rest are compared day by day."""

    def __init__(
        self, values: RowValues, rules: DeliveryRules, whole: Filed, declared: Declared, *, allow_empty: bool = False
    ) -> None:
        self.values, self.holdings, self.journal = values, values.holdings, values.journal
        self.whole, self.delivery = whole, whole.delivery
        self.rules, self.declared, self.allow_empty = rules, declared, allow_empty
        self.reading = declared.reading or ("correction" if self.delivery.only_day else rules.read_as)
        self.namesakes = self._numbers_named(self.delivery.name)
        self.displaced = Replaced()
        self.involved: list[int] = []
        self.left: dict[int, Filed] = {}
        """What remains of the deliveries that rows have been displaced from."""
        self.doubts: list[str] = []
        self.objections: list[str] = []
        """Reasons to hold it even under `read_as`."""
        self.goes_by_version = False

    def verdict(self, *, has_its_day: bool = True) -> Verdict:
        """`has_its_day` is false for a file that would be filed under the day of its arrival."""
        whole, declared, number = self.whole, self.declared, self.delivery.number
        if self.journal.replacers(number):
            rest = self.holdings.less(self.delivery, self.holdings.lists_of(number))
            self.left[number] = _emptied(whole) if self.journal.successors(self.delivery) else rest
        if declared.replaces:
            self._displace(self._named_by_user())
        if declared.days:
            self._displace(displacing.spoken_for(self.values, self.new, self._earlier(), declared.days, self.namesakes))
        if not (whole.row_count or self._is_exact):
            return self._of_empty_file(has_its_day=has_its_day)
        if not any(declared) and (same := self._same_rows(has_its_day)):
            return Verdict("repeat", whole.extent, (same.number,))
        require_agreeing_members(self.values, whole, declared.reading or self.rules.read_as)
        if self.reading == "addition" or not (self.new.stamps and self.holdings.filed):
            return self._conclude(self.new, {})
        earlier_day = None if has_its_day else self._day_of_namesake()
        self._displace_by_key(may_be_redated=not earlier_day)
        if earlier_day and not self.involved:
            on_that_day = replace(self.new, delivery=replace(self.delivery, filing_day=earlier_day))
            if verdict := self._compare(on_that_day):
                day = earlier_day if verdict.reading in COUNTED else None
                return replace(verdict, extent=on_that_day.extent, filing_day=day)
        if verdict := self._compare(self.new):
            return verdict
        if declared.reading == "correction" and not (self.involved or self._is_exact) and self._earlier():
            self._displace(self._last_of_its_name())
        return self._conclude(self.new, {})

    @property
    def new(self) -> Filed:
        return self.left.get(self.delivery.number, self.whole)

    @property
    def _is_exact(self) -> bool:
        """The user has said which rows it replaces."""
        return bool(self.declared.replaces or self.declared.days)

    def _earlier(self, days: Iterable[date] | None = None) -> list[Filed]:
        """Those that have rows left, on any of these days if some are given."""
        if days is None:
            return self._left_of(each for each in self.holdings.filed if each != self.delivery.number)
        numbers = {number for day in days for number in self.holdings.on(day)}
        return [each for each in self._left_of(numbers) if not each.stamps.keys().isdisjoint(days)]

    def _left_of(self, numbers: Iterable[int]) -> list[Filed]:
        filed = self.holdings.filed
        return [each for number in numbers if (each := self.left.get(number) or filed[number]).stamps]

    def _displace(self, found: Displaced) -> None:
        self.displaced += found.replaced
        self.involved += found.involved
        for number, rows in found.replaced.rows.items():
            filed = self.new if number == self.delivery.number else self.left.get(number) or self.holdings.filed[number]
            is_gone = rows >= filed.row_count
            self.left[number] = (
                _emptied(filed) if is_gone else self.holdings.less(filed.delivery, filed.lists + found.replaced.lines)
            )

    def _in_place_of(self, numbers: Sequence[int]) -> Displaced:
        days = sorted(
            {day for each in (self.whole, *map(self.holdings.filed.__getitem__, numbers)) for day in each.stamps}
        )
        rows = {number: max(self.journal[number].row_count, 1) for number in numbers}
        return Displaced(Replaced(rows, tied_days=tuple(days) * (len(days) > 1)), numbers)

    def _named_by_user(self) -> Displaced:
        for number in (each for each in self.declared.replaces if each not in self.holdings.filed):
            if not (other := self.journal.get(number)):
                cause = "there is no such delivery; `cityflow history` lists them"
            elif other.counts and (successors := self.journal.successors(other)):
                cause = f"{describe_ids(successors)} has replaced that"
            else:
                cause = f"{other.name} is {'pruned' if other.is_pruned else 'not loaded'}"
            raise BadData(f"{self.delivery.name} cannot replace {number}, since {cause}.")
        return self._in_place_of(self.declared.replaces)

    def _last_of_its_name(self) -> Displaced:
        """A correction that overlaps nothing replaces the last file of its name, if it has the same number of rows."""
        if not ((named := self._namesakes_with_rows()) and named[-1].row_count == self.whole.row_count):
            raise BadData(
                f"{self.delivery.name} shares no day and scope with a loaded file, so it corrects none. "
                "To replace one, give its id from `cityflow history` with --replaces."
            )
        return self._in_place_of([named[-1].number])

    def _displace_by_key(self, *, may_be_redated: bool) -> None:
        values, spec, declared = self.values, self.values.spec, self.declared
        if declared.reading != "correction" and not self.delivery.only_day and values.has_versions(self.new):
            self.goes_by_version = True
            self._displace(
                displacing.outdated(values, self.new, self._earlier(None if spec.key_spans_days else self.new.stamps))
            )
        if not spec.key_spans_days:
            is_open = may_be_redated and not self._is_exact and (declared.reading or not self.reading)
            has_ids = set(spec.key) - {spec.scope} and spec.date not in spec.key and self.new.stamps
            near = self._left_of(values.near(self.new)) if is_open and has_ids else []
            if not (near and displacing.is_redated(values, self.new, near)):
                return
        if not (found := displacing.moved(values, self.new, self._earlier())).involved:
            return
        self._displace(found)
        names = self._names(found.involved)
        if not spec.key_spans_days:
            self.doubts.append(f"it mostly repeats ids and values that {names} has on other days")
        elif self.goes_by_version:
            self.doubts.append(f"it has ids of {names} on other days, with the same version")
        elif found.brought_back:
            self.doubts.append(describe_brought_back(found.brought_back))
        self.objections.append(found.change.objection(self.rules, names))

    def _of_empty_file(self, *, has_its_day: bool) -> Verdict:
        """A file with only a header most often means a day without sales, so by default it replaces nothing."""
        choice, named = self.declared.reading, self._namesakes_with_rows()
        names_its_day = day_in_path(self.delivery.name) or (has_its_day and not self.whole.contents.dated)
        if not named or choice in ("addition", "update") or not (choice or names_its_day or self.allow_empty):
            return Verdict("addition")
        latest, overlaps = named[-1], (named[-1].number,)
        if choice or (self.allow_empty and len(named) == 1):
            return Verdict("correction", overlaps=overlaps, replaced=Replaced({overlaps[0]: latest.delivery.row_count}))
        question = Question(describe_days(latest.stamps), counted(latest.row_count, "row"), {"correction": "0 rows"})
        cause = f"it has no rows, and the name of {latest.delivery.name}"
        return Verdict("held", overlaps=overlaps, remark=cause, question=question)

    def _same_rows(self, has_its_day: bool) -> Delivery | None:
        """An earlier delivery of the same rows. None if a file of this one's name replaced it, which it may reverse."""
        extent, name = self.whole.extent, self.delivery.name
        for other in reversed(self.holdings.starting_on(extent.first_day) if has_its_day else list(self.journal)):
            if (theirs := other.verdict.extent).row_count != extent.row_count:
                continue
            is_alike = not has_its_day or theirs.last_day == extent.last_day
            if is_alike and other.counts and self._has_rows_of(other):
                may_reverse = any(
                    each.goes_by(name) for each in self.journal.replacers(other.number) if each is not other
                )
                return None if may_reverse else other
        return None

    def _has_rows_of(self, other: Delivery) -> bool:
        values, whole = self.values, self.whole
        if other.digest == self.delivery.digest:
            return other.only_day == self.delivery.only_day
        try:
            earlier = self.holdings.filed.get(other.number) or self.holdings.read(other)
        except (BadData, FileNotFoundError):
            return False
        if earlier.contents.from_warehouse or not earlier.rows:
            return False
        own, theirs = values.summarize([whole, earlier])
        # The hash leaves out times of day, which are compared where dated rows have no ids.
        return own.rows_hash == theirs.rows_hash and (
            own.has_ids or not whole.contents.dated or values.has_all_rows(earlier, of=whole)
        )

    def _day_of_namesake(self) -> date | None:
        """The day of the latest file of this name, if that file is undated and is not on the new one's day."""
        latest = next(reversed(self._namesakes_with_rows()), None)
        if latest is None or latest.contents.dated or self.delivery.filing_day in latest.stamps:
            return None
        return max(latest.stamps)

    def _compare(self, new: Filed) -> Verdict | None:
        """None if it replaces no row on its own days."""
        values, is_other_day = self.values, new is not self.new
        must_replace = self.declared.reading == "correction" and not (self.involved or self._is_exact)
        if not (earlier := self._candidates(new, everything=must_replace or bool(self.delivery.only_day))):
            return None
        renumbered = [each for each in earlier if values.summary(new).differs_only_in_ids(values.summary(each))]
        groups: dict[bool, list[Filed]] = {}
        for each in earlier:
            groups.setdefault(values.uses_ids(new, each), []).append(each)
        with values.workspace() as db:
            comparisons = (Comparison(db.cursor(), values, new, each, self.namesakes) for each in groups.values())
            by_name = must_replace or not is_other_day
            found = {each: self._relate(each.measured, by_name=by_name) for each in comparisons}
            if self.delivery.only_day or (must_replace and not any(each.removals() for each in found.values())):
                found = self._replacing_whole_days(found)
            if not (found := {each: relation for each, relation in found.items() if relation.removals()}):
                return None
            if is_other_day:
                self.doubts.append(f"it has no date, and may be a new export or correct the one of {min(new.stamps)}")
            if renumbered:
                self.doubts.append(f"it has the rows of {renumbered[0].delivery.name}, but with other ids")
            return self._conclude(new, found)

    def _candidates(self, new: Filed, *, everything: bool) -> list[Filed]:
        """The deliveries that share a day and a scope with the new one, those of its name and large ones first."""
        if not (near := self._earlier(new.stamps)):
            return []
        own, *others = self.values.summarize([new, *near])
        found = [(each, other) for each, other in zip(near, others, strict=True) if own.shares_a_scope(other)]
        may_relate = (
            each.number in self.namesakes
            or own.may_repeat(other)
            or own.differs_only_in_ids(other)
            or self.values.have_same_shape(new, each)
            for each, other in found
        )
        if not (everything or any(may_relate)):
            return []
        earlier = (each for each, _ in found)
        return sorted(earlier, key=lambda each: (each.number not in self.namesakes, -each.row_count, each.number))

    def _relate(self, measured: Measured, *, by_name: bool) -> Relation:
        if not self.declared.replaces or self.declared.reading == "update":
            return relate_by_version(measured) if self.goes_by_version else relate(measured, by_name=by_name)
        if also := [self.journal[each.number] for each in measured.overlaps if each.is_mostly_repeated]:
            raise BadData(
                f"{self.delivery.name} also repeats most of {describe_ids(also)} on its days. Name that with "
                "--replaces too, or add --as update to count those rows once, or --as addition to count them twice."
            )
        repeated = (each for each in measured.overlaps if measured.uses_ids and each.repeated)
        return Relation(touched=[Removal(each.number, takes_changed=False) for each in repeated])

    def _replacing_whole_days(self, found: Compared) -> dict[Comparison, Relation]:
        """For an endpoint's answer, or for `--as correction` when no rows match.

        The latter prefers files of the same name, and is refused if several files have the same day and scope.
        """
        numbers = [overlap.number for each in found for overlap in each.measured.overlaps]
        if not self.delivery.only_day:
            numbers = [number for number in numbers if number in self.namesakes] or numbers
            days = [day for number in numbers for day in self.holdings.filed[number].stamps]
            scopes = [scope for number in numbers for scope in self.values.summary(self.holdings.filed[number]).scopes]
            if len(set(days)) < len(days) and len(set(scopes)) < len(scopes):
                names = describe_ids(map(self.journal.__getitem__, numbers))
                raise BadData(f"{self.delivery.name} could correct any of {names}. Say which with --replaces.")
        return {each: whole_days(each.measured, numbers) for each in found}

    def _conclude(self, new: Filed, found: Compared) -> Verdict:
        is_update = self.reading == "update" or self.goes_by_version
        effects = _effects(found, "update" if is_update else "correction")
        compared = (removal.delivery for each in effects.values() for removal in each.removals)
        overlaps, extent = tuple(dict.fromkeys([*compared, *self.involved])), self.whole.extent
        if not overlaps:
            return Verdict("correction" if self._is_exact else self.declared.reading or "addition", extent)
        if not any(self.declared):
            doubts = [] if self.reading else [*self.doubts, *(text for each in found.values() for text in each.doubts)]
            takes_rows = any(each.takes_rows for each in effects.values())
            changes_rows = takes_rows or all(each.measured.fresh for each in found)
            lacks_a_file = any(self.holdings.filed[number].contents.from_warehouse for number in overlaps)
            if not (changes_rows or doubts or lacks_a_file or self.involved):
                return Verdict("repeat", extent, overlaps)
            limits = (self._broken_limit(each.measured, effects[each], is_update=is_update) for each in found)
            overtaken = "" if self.goes_by_version else self._overtaken(self.delivery, overlaps)
            was_overtaken = self._overtaken_before_adoption(overlaps if changes_rows else self.involved)
            if cause := next(filter(None, (*doubts, *limits, was_overtaken, *self.objections, overtaken)), ""):
                return Verdict("held", extent, overlaps, remark=cause, question=self._question(new, overlaps, found))
        replaced = sum((each.listed(effect) for each, effect in effects.items()), self.displaced)
        # One that loses all that was left of it is replaced whole.
        rows, filed = dict(replaced.rows), self.holdings.filed
        rows |= {n: self.journal[n].row_count for n in rows.keys() & filed if rows[n] >= filed[n].row_count}
        corrects = self.reading == "correction" or any(each.restated for each in found.values())
        reading: Reading = "correction" if self._is_exact or (corrects and not is_update) else "update"
        return Verdict(reading, extent, overlaps, replace(replaced, rows=rows), "setting" if self.reading else "rules")

    def _broken_limit(self, new: Measured, effect: Effect, *, is_update: bool) -> str:
        overlaps = [each for each in new.overlaps if each.number in effect.replaces]
        if self.allow_empty and all(each.repeated == each.shared for each in overlaps):
            return ""
        is_cut = not is_update and any(each.is_cut for each in new.overlaps)
        # A truncated file with changed rows is no prefix of the earlier one, but it still lacks the last row.
        lacks_end = any(each.its_last_row_is_gone and new.last_day <= each.last_day for each in overlaps)
        change = replace(effect.change, is_cut=is_cut or (lacks_end and effect.change.lost > 0))
        return change.objection(self.rules, self._names(effect.replaces))

    def _question(self, new: Filed, overlaps: Sequence[int], found: Compared) -> Question:
        """The overlapping deliveries' figures now and under each reading. An update is shown only if it differs."""
        sums, earlier = self.values.sums_of, [self.holdings.filed[number] for number in overlaps]
        now, days = sums(earlier), {day for each in earlier for day in each.stamps.keys() & new.stamps}
        figures = {"addition": describe_figures(add_up([now, sums([self.whole])]))}
        left = sums([new, *(self.left.get(each.number, each) for each in earlier)])
        for reading in ("update",) if self.goes_by_version else ("correction", "update"):
            effects = _effects(found, reading).values()
            days.update(self.displaced.tied_days, *(each.tied_days for each in effects))
            gone = add_up(each.sums for each in effects)
            text = describe_figures({name: total - gone.get(name, 0) for name, total in left.items()})
            if len(figures) == 1 or text not in figures.values():
                figures[reading] = text
        return Question(describe_days(days), describe_figures(now), figures)

    def _overtaken_before_adoption(self, numbers: Iterable[int]) -> str:
        """After the journal was lost, a landed file that rows have left counts as new, and would take them back."""
        namesakes = [each for each in self.journal.namesakes(self.delivery.name) if each.counts]
        if not namesakes or namesakes[-1].digest or not self.journal.landing.get(self.delivery.name):
            return ""
        adopted = (number for number in numbers if self.journal[number].verdict.decided_by == "warehouse")
        return self._overtaken(namesakes[-1], adopted)

    def _overtaken(self, delivery: Delivery, numbers: Iterable[int]) -> str:
        newer = [number for number in numbers if number > delivery.number]
        return f"it is older than {self._names(newer)}, which it overlaps" if newer else ""

    def _names(self, numbers: Iterable[int]) -> str:
        return describe_names(map(self.journal.__getitem__, numbers))

    def _numbers_named(self, name: str) -> set[int]:
        """The deliveries of this name, those that a file of this name repeated, and those that replaced either."""
        namesakes = [each for each in self.journal.namesakes(name) if each.goes_by(name)]
        found = {
            n for each in namesakes for n in (each.verdict.overlaps if each.reading == "repeat" else [each.number])
        }
        waiting = list(found)
        while waiting:
            if (number := waiting.pop()) not in self.holdings.filed:
                waiting += (successors := {each.number for each in self.journal.replacers(number)} - found)
                found |= successors
        return found

    def _namesakes_with_rows(self) -> list[Filed]:
        standing = (self.holdings.filed.get(number) for number in sorted(self.namesakes))
        return [each for each in standing if each and each.row_count]


def _effects(found: Compared, reading: str) -> dict[Comparison, Effect]:
    return {each: each.effect(relation.removals(reading)) for each, relation in found.items()}


def _emptied(filed: Filed) -> Filed:
    return replace(filed, contents=replace(filed.contents, counts=()))
