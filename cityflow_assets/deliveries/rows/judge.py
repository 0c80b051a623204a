"""Judges a file source's files by their rows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.settings.deliveries import DeliveryRules
from cityflow_assets.core.source import Declared, Handover
from cityflow_assets.deliveries.events import Extent, ReadAs, Verdict
from cityflow_assets.deliveries.judge import Judge, Stored
from cityflow_assets.deliveries.landing.folder import INBOX, GivenFile, digest_of, is_data, text_of
from cityflow_assets.deliveries.limits import is_start_of
from cityflow_assets.deliveries.messages import counted, describe_ids, describe_names
from cityflow_assets.deliveries.rows import displacing
from cityflow_assets.deliveries.rows.adoption import Adoption
from cityflow_assets.deliveries.rows.case import Case
from cityflow_assets.deliveries.rows.filing import Filed, day_in_path
from cityflow_assets.deliveries.rows.holdings import Holdings
from cityflow_assets.deliveries.rows.parsing import FileRows
from cityflow_assets.deliveries.rows.pruned_days import with_pruned_days_in_mind
from cityflow_assets.deliveries.rows.row_values import RowValues
from cityflow_assets.deliveries.standing import Delivery


class RowJudge(Judge):
    def __init__(self, source: FileRows, settings: Settings, handover: Handover, stored: Stored) -> None:
        super().__init__(source.spec.name, settings, handover, stored, source.spec.inbox)
        self.source, spec, section = source, source.spec, settings.section_of(source.spec.name)
        given = section.model_dump(exclude_unset=True) if isinstance(section, DeliveryRules) else {}
        self._rules = DeliveryRules(
            **{name: given.get(name, getattr(spec, name)) for name in DeliveryRules.model_fields}
        )
        self._sought_key = " ".join(sorted({*spec.key, spec.scope or ""} - {""})) * spec.key_spans_days
        """The columns by which rows are sought on other days. It is the basis of each loaded delivery's verdict."""
        self._unmoved: dict[int, str] = {}
        """By delivery, the limit that keeps it from moving rows that were loaded without `key_spans_days`."""

    @cached_property
    def holdings(self) -> Holdings:
        return Holdings(self.source, self.settings, self.journal, self.stored)

    @cached_property
    def values(self) -> RowValues:
        return RowValues(self.holdings)

    def rules(self) -> str:
        return f"{self._rules!r} {self.holdings.version} {self.source.spec.version}"

    def why_unread(self, name: str) -> str:
        spec, names = self.source.spec, (name, name.removeprefix(INBOX), name.rpartition("/")[2])
        matches = any(fnmatchcase(each.lower(), spec.path.lower()) for each in names)
        return "" if matches else f"does not match {spec.path}, the files that {spec.name} reads"

    def verdict(self, delivery: Delivery, declared: Declared) -> Verdict:
        for each in () if any(declared) else self.journal.namesakes(delivery.name):
            if each.is_pruned and each.counts and (each.name, each.digest) == (delivery.name, delivery.digest):
                return Verdict("repeat", Extent(last_day=each.last_day), (each.number,))
        new = self.holdings.read(delivery)
        case = Case(self.values, self._rules, new, declared, allow_empty=self.handover.lets_days_go)
        verdict = case.verdict(has_its_day=new.tells_its_days or bool(self.handover.filing_day))
        verdict = with_pruned_days_in_mind(self.holdings, new, verdict, declared, only_adds=case.reading == "addition")
        if verdict.reading != "repeat":
            rows = verdict.replaced.rows.items()
            wholly = [n for n, count in rows if n != delivery.number and count >= self.journal[n].row_count]
            self.holdings.require_one_currency(new, wholly)
            self.holdings.require_usual_columns(new)
        return replace(verdict, basis=self._sought_key)

    def look_ahead(self, deliveries: Sequence[Delivery]) -> None:
        small = [each for each in deliveries if self.journal.file(each).is_small]
        if len(small) > 1:
            self.holdings.read_together(small)
            filed = []
            for number, each in enumerate(small, 1):
                with suppress(BadData, OSError):
                    filed.append(self.holdings.read(replace(each, number=number)))
            self.values.summarize([each for each in filed if each.row_count])

    def read(self, path: Path, name: str) -> Filed:
        """A file that is no delivery yet. Raises BadData."""
        self.journal.offer(digest := digest_of(path), path)
        return self.holdings.read(self.journal.draft(name, digest))

    def remember(self) -> None:
        if self.journal.changed:
            self.holdings.contents.save()
            self.values.summaries.save()

    def is_read_as(self, delivery: Delivery, declared: Declared) -> bool:
        has_moved_rows = delivery.verdict.replaced.moved_rows and not self._sought_key
        return super().is_read_as(delivery, declared) and not (has_moved_rows or delivery.number in self._unmoved)

    def supersedes(self, newer: Delivery, on_hold: Delivery) -> bool:
        """It has the same row count as the held file, or all that file's rows or bytes."""
        if newer.row_count == on_hold.row_count or not on_hold.row_count:
            return True
        with suppress(BadData, FileNotFoundError):
            new, old = self.holdings.read(newer), self.holdings.read(on_hold)
            is_longer = is_start_of(self.journal.file(newer).path, self.journal.file(on_hold).path)
            return is_longer or (bool(new.row_count) and self.values.has_all_rows(new, of=old))
        return False

    def obstacle(self, delivery: Delivery) -> str:
        journal, number, filed = self.journal, delivery.number, self.holdings.filed.get(delivery.number)
        days = {*delivery.verdict.replaced.tied_days, *(filed.rows if filed else ())}
        if delivery.is_pruned or journal.pruned_days.keys() & days:
            return "some of its days are pruned"
        order, replaced = list(journal), [journal[each] for each in delivery.replaces if each != number]
        involved = {number, *delivery.replaces} if replaced else set()
        if later := [
            each
            for each in order[order.index(delivery) + 1 :]
            if involved.intersection(each.replaces)
            or (each.number in each.replaces and number in each.verdict.overlaps)
        ]:
            return f"{describe_ids(later)} builds on it"
        if gone := [each for each in replaced if not journal.file(each).is_at_hand]:
            return f"{describe_ids(gone)} is gone, and with it the earlier rows"
        for earlier in replaced:
            others = set(self.holdings.lists_of(earlier.number)) - set(delivery.verdict.replaced.lines)
            if not all(map(journal.list_path, others)):
                return f"the list of the lines that other files replace in {earlier.name} is gone"
            try:
                self.holdings.read(earlier)
            except BadData as error:
                return f"the earlier rows cannot be read again: {str(error).rstrip('.')}"
        return ""

    def faults(self) -> tuple[list[str], list[str]]:
        errors, remarks = super().faults()
        for filed in (each for each in self.holdings.filed.values() if each.contents.from_warehouse):
            delivery, cause = filed.delivery, filed.contents.error
            landed = self.folder.get(delivery.name) if self.journal.is_in_folder(delivery) else None
            if cause and isinstance(landed, GivenFile) and filed.row_count:
                errors.append(f"{cause} To go on with its stored rows, delete {landed.note.path}.")
            elif cause and (landed or not filed.row_count):
                errors.append(cause)
            elif cause:
                remarks.append(f"{delivery.name} keeps its stored rows, but cannot be read again: {cause}")
            elif delivery.row_count and not filed.contents.counts:
                remarks.append(f"{delivery.name} is neither stored nor in the landing folder, so its rows are missing.")
        for each in (each for each in self.journal if each.counts):
            if each.number in self._unmoved and each.verdict.basis != self._sought_key:
                errors.append(
                    f"{each.name} was loaded without key_spans_days. With it, {self._unmoved[each.number]}. "
                    "Raise that limit to move the rows, or run the file with --as addition to keep both."
                )
            elif (moved := each.verdict.replaced.moved_rows) and not self._sought_key:
                remarks.append(
                    f"{each.name} moved {counted(moved, 'row')} from other days while key_spans_days was "
                    "set. To have them on both days, run it again with --as addition, correction or update."
                )
        return errors, remarks

    def catch_up(self) -> list[Delivery]:
        if not self.journal and self.stored.ledger.has(self.source.table):
            Adoption(self, self.values, self._rules).adopt()
        loaded = [each.number for each in self.journal if each.counts and self._sought_key]
        return [self.journal[number] for place, number in enumerate(loaded) if self._moves_rows(number, loaded[:place])]

    def _moves_rows(self, number: int, before: list[int]) -> bool:
        """Has a delivery that was loaded without `key_spans_days` take its rows from those before it."""
        if (verdict := self.journal[number].verdict).basis == self._sought_key:
            return False
        filed, found = self.holdings.filed, displacing.Displaced()
        if number in filed and (verdict.reading if verdict.decided_by == "user" else self._rules.read_as) != "addition":
            earlier = [filed[each] for each in before if each in filed and filed[each].stamps]
            found = displacing.moved(self.values, filed[number], earlier)
        if cause := found.change.objection(self._rules, describe_names(map(self.journal.__getitem__, found.involved))):
            self._unmoved[number] = cause
            return False
        if found.involved:
            overlaps = tuple(dict.fromkeys((*verdict.overlaps, *found.involved)))
            reading = "update" if verdict.reading == "addition" else verdict.reading
            verdict = replace(verdict, reading=reading, overlaps=overlaps, replaced=verdict.replaced + found.replaced)
        self.journal.append(ReadAs(number, replace(verdict, basis=self._sought_key)))
        return bool(found.involved)

    def given_files(self) -> Iterator[tuple[Path, str]]:
        """A FILE lands under its own name, plus the folders that give its day or tell it from another FILE."""
        landing, named = self.journal.landing.real_folder, list[tuple[Path, str]]()
        for given in (Path(os.path.normpath(file.absolute())) for file in self.handover.files):
            folder = given if given.is_dir() else given.parent
            below = (path for path in given.rglob("*") if path.is_file() and not self.why_unread(path.name))
            for path in sorted(below) if given.is_dir() else [given]:
                name = path.relative_to(folder).as_posix()
                if path.is_relative_to(landing):
                    within = path.relative_to(landing).as_posix()
                    # A kept copy is at `.deliveries/<digest>/<name>`, and lands as `<name>`.
                    name = within if is_data(within) else within.split("/", 2)[-1]
                elif not day_in_path(name) and (day := _folder_day(folder)):
                    name = f"{day}/{name}"
                if path == given or is_data(name):
                    named.append((path, name))
        paths_by_name: dict[str, set[Path]] = {}
        for path, name in named:
            paths_by_name.setdefault(name, set()).add(path)
        for path, name in named:
            if len(namesakes := paths_by_name[name]) > 1 and not path.is_relative_to(landing):
                name = (path.parent.relative_to(os.path.commonpath(namesakes)) / name).as_posix()
            # If this FILE once landed as `north/sales.csv`, it gets that name again, not just `sales.csv`.
            known = (
                each.name for each in self.journal.namesakes(text_of(name)) if path.as_posix().endswith(f"/{each.name}")
            )
            yield path, self._with_filing_day(path, max([text_of(name), *known], key=len))

    def _with_filing_day(self, path: Path, name: str) -> str:
        """With `--from DAY`, a FILE that has no dates lands as `DAY/name`."""
        if (day := self.handover.filing_day) and not day_in_path(name):
            with suppress(BadData, PermissionError):
                return name if self.read(path, name).tells_its_days else f"{day}/{name}"
        return name


def _folder_day(folder: Path) -> date | None:
    """The date in the folder's name, or in a path that ends `2024/01/31`. One further up may be a backup's date."""
    last_three = "/".join(folder.parts[-3:])
    return day_in_path(folder.name) or (day_in_path(last_three) if last_three.replace("/", "").isdecimal() else None)
