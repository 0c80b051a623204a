"""Decides whether a delivery is an addition, correction, update or repeat, or is held. See docs/deliveries.md."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

from cityflow_assets.deliveries.journal import Delivery, Reading
from cityflow_assets.deliveries.limits import NOW, counted, describe_figures, describe_names, held, is_start_of
from cityflow_assets.errors import BadData
from cityflow_assets.file_sources.comparison import Comparison, Effect, workspace
from cityflow_assets.file_sources.filing import Filed, day_in_path
from cityflow_assets.file_sources.holdings import Holdings
from cityflow_assets.file_sources.members import require_agreeing_members
from cityflow_assets.file_sources.moves import Moves, find_moves
from cityflow_assets.file_sources.relation import Relation
from cityflow_assets.file_sources.row_values import RowValues
from cityflow_assets.settings.deliveries import DeliveryRules
from cityflow_assets.warehouse.ledger import add_up
from cityflow_assets.warehouse.source import Choice


class Judge:
    def __init__(self, holdings: Holdings, rules: DeliveryRules, *, allow_empty: bool = False) -> None:
        self.holdings, self.rules, self.allow_empty = holdings, rules, allow_empty
        self.journal, self.values = holdings.journal, RowValues(holdings)
        self._namesakes: set[int] = set()
        """The earlier deliveries that go by the name of the one being judged."""
        self._moves: Moves | None = None
        """The rows that it takes from other days. They are out of the holdings while it is compared."""

    def judge(self, filed: Filed, choice: Choice | None, *, has_its_day: bool) -> Delivery:
        """`has_its_day` is false for a file that would be filed under the day of its arrival."""
        filed = _with_extent(filed)
        delivery, self._namesakes = filed.delivery, self._numbers_named(filed.delivery.name)
        if not filed.row_count:
            names_its_day = day_in_path(delivery.name) is not None or (has_its_day and not filed.contents.dated)
            return self._judge_empty(delivery, choice, has_its_day=names_its_day)
        if not choice and (same := self._same_rows_as(filed, has_its_day)):
            return replace(delivery, reading="repeat", overlaps=(same.number,))
        require_agreeing_members(self.values, filed, choice or self.rules.read_as)
        if (choice or self.rules.read_as) == "addition" and not delivery.only_day:
            return replace(delivery, reading="addition", decided_by="setting")
        spans_days = self.values.spec.key_spans_days
        if spans_days and (moves := find_moves(self.values, filed, self.holdings.filed.values())):
            return self._judge_with_moves(filed, moves, choice, has_its_day)
        return self._judge_by_its_days(filed, choice, has_its_day)

    def objection_to(self, moves: Moves) -> str:
        return moves.change.objection(self.rules, describe_names(map(self.journal.__getitem__, moves.rows)))

    def _judge_with_moves(self, filed: Filed, moves: Moves, choice: Choice | None, has_its_day: bool) -> Delivery:
        """The moved rows leave first, so that the comparison takes them for neither lost nor changed."""
        delivery, self._moves = filed.delivery, moves
        try:
            with self.holdings.without_rows_replaced_by(moves.added_to(delivery)):
                verdict = self._judge_by_its_days(filed, choice, has_its_day)
        finally:
            self._moves = None
        overlaps = tuple(dict.fromkeys((*verdict.overlaps, *moves.rows)))
        if verdict.reading == "held":
            return replace(verdict, overlaps=overlaps)
        if not choice and (cause := self._reason_to_hold(moves, delivery)):
            both = add_up([moves.sums, moves.new_sums])
            figures = {NOW: _describe(moves.sums), "addition": _describe(both), "update": _describe(moves.new_sums)}
            return held(replace(delivery, overlaps=overlaps), cause, figures)
        verdict = moves.added_to(verdict)
        return replace(
            verdict, replaces={n: min(rows, self.journal[n].row_count) for n, rows in verdict.replaces.items()}
        )

    def _reason_to_hold(self, moves: Moves, delivery: Delivery) -> str:
        # After the journal was lost, a landed file that rows have left counts as new, and would take them back.
        namesakes = [each for each in self.journal.namesakes(delivery.name) if each.counts]
        if delivery.in_folder and namesakes and not namesakes[-1].digest:
            adopted = [number for number in moves.rows if self.journal[number].decided_by == "warehouse"]
            if cause := self._overtaken(namesakes[-1], adopted):
                return cause
        return self.objection_to(moves) or self._overtaken(delivery, moves.rows)

    def _overtaken(self, delivery: Delivery, numbers: Iterable[int]) -> str:
        newer = [self.journal[number] for number in numbers if number > delivery.number]
        return f"it is older than {describe_names(newer)}, which it overlaps" if newer else ""

    def _judge_by_its_days(self, filed: Filed, choice: Choice | None, has_its_day: bool) -> Delivery:
        delivery = filed.delivery
        if not has_its_day and (earlier_day := self._day_of_namesake(delivery)):
            on_that_day = _with_extent(replace(filed, delivery=replace(delivery, filing_day=earlier_day)))
            verdict = self._compare(on_that_day, choice, on_other_day=True)
            if verdict.overlaps:
                return verdict if verdict.counts else replace(verdict, filing_day=delivery.filing_day)
        verdict = self._compare(filed, choice)
        corrects_nothing = choice == "correction" and not (verdict.overlaps or self._moves)
        return self._correct_by_name(filed) if corrects_nothing else verdict

    def supersedes(self, newer: Delivery, on_hold: Delivery) -> bool:
        """Whether `newer` can replace a held file: it has the same row count, or all that file's rows or bytes."""
        if newer.row_count == on_hold.row_count or not on_hold.row_count:
            return True
        try:
            new, old = (self.holdings.read(each, whole=True) for each in (newer, on_hold))
            if is_start_of(self.journal.file(newer).path, self.journal.file(on_hold).path):
                return True
            return bool(new.row_count) and self._has_all_rows(new, of=old)
        except (BadData, FileNotFoundError):
            return False

    def _correct_by_name(self, filed: Filed) -> Delivery:
        """A correction that overlaps nothing replaces the last file of its name, if it has the same number of rows."""
        delivery = replace(filed.delivery, reading="correction")
        if not any(self.holdings.by_day.values()):
            return delivery
        latest = next(reversed(self._namesakes_with_rows()), None)
        if not (latest and latest.row_count == filed.row_count):
            raise BadData(
                f"{delivery.name} shares no day and scope with a loaded file, so it corrects none. To replace one, "
                "run that file with --as mistake, and then this one without --as."
            )
        number, days = latest.delivery.number, tuple(sorted({*latest.stamps, *filed.stamps}))
        return replace(delivery, overlaps=(number,), replaces={number: latest.delivery.row_count}, tied_days=days)

    def _judge_empty(self, delivery: Delivery, choice: Choice | None, *, has_its_day: bool) -> Delivery:
        """A file with only a header most often means a day without sales, so by default it replaces nothing."""
        namesakes = self._namesakes_with_rows()
        if not namesakes or choice in ("addition", "update") or not (choice or has_its_day or self.allow_empty):
            return replace(delivery, reading="addition")
        latest = namesakes[-1]
        delivery = replace(delivery, overlaps=(latest.delivery.number,))
        if choice or (self.allow_empty and len(namesakes) == 1):
            return replace(delivery, reading="correction", replaces={latest.delivery.number: latest.delivery.row_count})
        cause = f"it has no rows, and the name of {latest.delivery.name}"
        return held(delivery, cause, {NOW: counted(latest.row_count, "row"), "correction": "0 rows"})

    def _same_rows_as(self, filed: Filed, has_its_day: bool) -> Delivery | None:
        """An earlier delivery of the same rows. None if a file of the new one's name replaced it: that is an undo."""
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
        try:
            earlier = self.holdings.filed.get(other.number) or self.holdings.read(other, whole=True)
            if earlier.contents.from_warehouse or self.values.rows_hash(filed) != self.values.rows_hash(earlier):
                return False
        except (BadData, FileNotFoundError):
            return False
        # The hash leaves out times of day, which are compared where dated rows have no ids.
        return self.values.profile(filed).has_ids or not filed.contents.dated or self._has_all_rows(earlier, of=filed)

    def _has_all_rows(self, filed: Filed, *, of: Filed) -> bool:
        with workspace(self.values) as db:
            return not Comparison(db, self.values, of, [filed], uses_ids=False, whole=True).fresh

    def _day_of_namesake(self, delivery: Delivery) -> date | None:
        """The day of the latest file of this name, if that file is undated and is not on the new one's day."""
        latest = next(reversed(self._namesakes_with_rows()), None)
        if latest is None or latest.contents.dated or delivery.filing_day in latest.stamps:
            return None
        return max(latest.stamps)

    def _chosen_reading(self, delivery: Delivery, choice: Choice | None) -> Choice | None:
        return choice or ("correction" if delivery.only_day else self.rules.read_as)

    def _compare(self, filed: Filed, choice: Choice | None, *, on_other_day: bool = False) -> Delivery:
        delivery = filed.delivery
        reading = self._chosen_reading(delivery, choice)
        must_replace = choice == "correction" or delivery.only_day is not None
        plain = replace(delivery, reading=choice or "addition")
        if not (earlier := self._candidates(filed, everything=must_replace)):
            return plain
        renumbered = [each for each in earlier if self._differs_only_in_ids(filed, each)]
        # Ids count only where both deliveries have them.
        has_ids = self.values.profile(filed).has_ids
        groups: dict[bool, list[Filed]] = {}
        for each in earlier:
            uses_ids = has_ids and self.values.profile(each).has_ids and not any(each is other for other in renumbered)
            groups.setdefault(uses_ids, []).append(each)
        with workspace(self.values) as db:
            relations = []
            for uses_ids, group in groups.items():
                comparison = Comparison(db.cursor(), self.values, filed, group, uses_ids=uses_ids, whole=False)
                by_name = must_replace or not on_other_day
                relations.append(Relation(self.values, filed, comparison, self._namesakes, by_name=by_name))
            if delivery.only_day or (must_replace and not any(each.removals("correction") for each in relations)):
                self._replace_its_days(delivery, relations)
            if not (relations := [each for each in relations if each.removals("correction")]):
                return plain
            numbers = [removal.delivery for each in relations for removal in each.removals("correction")]
            delivery = replace(delivery, overlaps=tuple(numbers), decided_by="setting" if reading else "rules")
            hold_reasons = [hold_reason for each in relations for hold_reason in each.hold_reasons]
            if renumbered:
                hold_reasons = [f"it has the rows of {renumbered[0].delivery.name}, but with other ids"]
            if on_other_day:
                hold_reasons = [f"it has no date, and may be a new export or correct the one of {delivery.filing_day}"]
            return self._verdict(delivery, relations, choice, [] if reading else hold_reasons)

    def _differs_only_in_ids(self, filed: Filed, earlier: Filed) -> bool:
        """Happens when a spreadsheet cuts ids of over 15 digits. Files whose rows are all equal can match by chance."""
        own, theirs, rows_hash = self.values.profile(filed), self.values.profile(earlier), self.values.rows_hash
        return (
            filed.row_count == earlier.delivery.row_count
            and own.has_ids
            and theirs.has_ids
            and (own.values is None or len(own.values) > 1)
            and own.values == theirs.values
            and not (own.ids and theirs.ids and 2 * len(own.ids & theirs.ids) > len(theirs.ids))
            and filed.rows.keys() == earlier.rows.keys()
            and rows_hash(filed, with_ids=False) == rows_hash(earlier, with_ids=False)
            and rows_hash(filed) != rows_hash(earlier)
        )

    def _replace_its_days(self, delivery: Delivery, relations: Sequence[Relation]) -> None:
        """Replace the shared days whole: for an endpoint's answer, or for `--as correction` when no rows match.

        The latter prefers files of the same name, and is refused if several files have the same day and scope.
        """
        numbers = [overlap.number for each in relations for overlap in each.comparison.overlaps]
        if not delivery.only_day:
            numbers = [number for number in numbers if number in self._namesakes] or numbers
            days = [day for number in numbers for day in self.holdings.filed[number].stamps]
            scopes = [scope for number in numbers for scope in self.values.profile(self.holdings.filed[number]).scopes]
            if len(set(days)) < len(days) and len(set(scopes)) < len(scopes):
                raise BadData(
                    f"{delivery.name} could correct any of {describe_names(map(self.journal.__getitem__, numbers))}. "
                    "Run the one that it replaces with --as mistake, and then this one with --as addition."
                )
        for relation in relations:
            relation.replace_days_of([each for each in relation.comparison.overlaps if each.number in numbers])

    def _verdict(
        self, delivery: Delivery, relations: list[Relation], choice: Choice | None, hold_reasons: list[str]
    ) -> Delivery:
        chosen = self._chosen_reading(delivery, choice)
        reading: Reading = "update" if chosen == "update" else "correction"
        effects = [each.comparison.effect(each.removals(reading)) for each in relations]
        changes_rows = any(each.taken for each in effects) or all(each.comparison.fresh for each in relations)
        lacks_a_file = any(self.holdings.filed[number].contents.from_warehouse for number in delivery.overlaps)
        if not (choice or changes_rows or hold_reasons or lacks_a_file or self._moves):
            return replace(delivery, reading="repeat")
        if not choice:
            objections = (self._broken_limit(delivery, *each, reading) for each in zip(relations, effects, strict=True))
            of_moves = self._reason_to_hold(self._moves, delivery) if self._moves else ""
            overtaken = self._overtaken(delivery, delivery.overlaps)
            if cause := next(filter(None, (*hold_reasons, *objections, of_moves, overtaken)), ""):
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
        profile, namesakes = self.values.profile, self._namesakes
        found = {number: each for number, each in sharing.items() if profile(filed).scopes & profile(each).scopes}
        if not (
            everything or any(n in namesakes or profile(filed).may_repeat(profile(each)) for n, each in found.items())
        ):
            return []
        return [found[n] for n in sorted(found, key=lambda n: (n not in namesakes, -found[n].row_count, n))]

    def _broken_limit(self, delivery: Delivery, relation: Relation, effect: Effect, reading: str) -> str:
        overlaps = [each for each in relation.comparison.overlaps if each.number in effect.replaces]
        if self.allow_empty and all(each.repeated == each.shared for each in overlaps):
            return ""
        is_cut = bool(relation.cut) and reading != "update"
        # A truncated file with changed rows is no prefix of the earlier one, but it still lacks the last row.
        is_cut |= bool(effect.change.lost) and any(
            each.its_last_row_is_gone and str(delivery.last_day) <= str(self.journal[each.number].last_day)
            for each in overlaps
        )
        names = describe_names(map(self.journal.__getitem__, effect.replaces))
        return replace(effect.change, is_cut=is_cut).objection(self.rules, names)

    def _figures(self, delivery: Delivery, relations: Sequence[Relation]) -> dict[str, str]:
        """The overlapping deliveries' figures now and under each reading. An update is shown only if it differs."""
        moved = [self._moves.sums] if self._moves else []
        now = add_up([*(each.comparison.sums(delivery.overlaps) for each in relations), *moved])
        added = add_up([now, relations[0].comparison.sums([delivery.number])])
        figures = {NOW: _describe(now), "addition": _describe(added)}
        for reading in ("correction", "update"):
            replaced = add_up([*(each.comparison.effect(each.removals(reading)).sums for each in relations), *moved])
            text = _describe({name: total - replaced[name] for name, total in added.items()})
            if reading == "correction" or text not in figures.values():
                figures[reading] = text
        return figures

    def _numbers_named(self, name: str) -> set[int]:
        """The deliveries of this name, those that a file of this name repeated, and those that replaced either."""
        namesakes = [each for each in self.journal.namesakes(name) if self._has_name(each, name)]
        found = {n for each in namesakes for n in (each.overlaps if each.reading == "repeat" else [each.number])}
        waiting = list(found)
        while waiting:
            if (number := waiting.pop()) not in self.holdings.filed:
                waiting += (successors := {each.number for each in self.holdings.replacers(number)} - found)
                found |= successors
        return found

    def _namesakes_with_rows(self) -> list[Filed]:
        standing = (self.holdings.filed.get(number) for number in sorted(self._namesakes))
        return [each for each in standing if each and each.row_count]

    @staticmethod
    def _has_name(delivery: Delivery, name: str) -> bool:
        """`north/sales.csv` and `sales.csv` count as one name, since a FILE may be given with or without folders."""
        return f"/{delivery.name}".endswith(f"/{name}") or name.endswith(f"/{delivery.name}")


def _with_extent(filed: Filed) -> Filed:
    first, last = min(filed.stamps, default=None), max(filed.stamps, default=None)
    return replace(filed, delivery=replace(filed.delivery, row_count=filed.row_count, first_day=first, last_day=last))


def _describe(sums: Mapping[str, Any]) -> str:
    return describe_figures(sums["row_count"], {name: total for name, total in sums.items() if name != "row_count"})
