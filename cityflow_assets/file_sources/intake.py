"""Takes in a file source's new files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from cityflow_assets.deliveries.intake import Intake
from cityflow_assets.deliveries.journal import Delivery
from cityflow_assets.deliveries.limits import counted
from cityflow_assets.errors import BadData
from cityflow_assets.file_sources.adoption import adopt
from cityflow_assets.file_sources.filing import day_in_path
from cityflow_assets.file_sources.holdings import StoredRows
from cityflow_assets.file_sources.judging import Judge
from cityflow_assets.file_sources.moves import find_moves
from cityflow_assets.file_sources.pruned_days import pruned_twin, with_pruned_days_in_mind
from cityflow_assets.settings import Settings
from cityflow_assets.settings.deliveries import DeliveryRules
from cityflow_assets.sources.landing import is_data, text_of
from cityflow_assets.warehouse.ledger import days_lacking_rows
from cityflow_assets.warehouse.source import Choice, Handover, Receipt, Unsettled

if TYPE_CHECKING:
    from cityflow_assets.file_sources.source import LandedRows


class RowIntake(Intake):
    def __init__(self, source: LandedRows, settings: Settings, stored: StoredRows, handover: Handover) -> None:
        super().__init__(source.spec.name, settings, handover)
        self.source = source
        self.holdings = source.holdings(settings, self.journal, stored)
        section = settings.section_of(source.spec.name)
        given = section.model_dump(exclude_unset=True) if isinstance(section, DeliveryRules) else {}
        self._rules = DeliveryRules(
            **{name: given.get(name, getattr(source.spec, name)) for name in DeliveryRules.model_fields}
        )
        self._judge = Judge(self.holdings, self._rules, allow_empty=handover.lets_days_go)
        self._stored = stored
        spec = source.spec
        self._sought_key = tuple(sorted({*spec.key, spec.scope or ""} - {""})) if spec.key_spans_days else ()
        self._unmoved: dict[int, str] = {}
        """By delivery, the limit that keeps it from moving rows that were loaded without `key_spans_days`."""

    def review(self) -> None:
        if self._sought_key:
            self._catch_up_on_moves()
        super().review()

    def is_read_as(self, delivery: Delivery, choice: Choice) -> bool:
        is_in_question = delivery.number in self._unmoved or (delivery.moved_rows and not self._sought_key)
        return super().is_read_as(delivery, choice) and not is_in_question

    def adopt_stored_rows(self) -> None:
        if not self.journal:
            adopt(self, self._judge, self._stored)

    def rules(self) -> str:
        return f"{self._rules!r} {self.holdings.version} {self.handover.lets_days_go}"

    def is_read(self, name: str) -> bool:
        return self.source.matches(name)

    def draft(self, name: str, content: str) -> Delivery:
        delivery = super().draft(name, content)
        return replace(delivery, filing_day=self.handover.filing_day or delivery.filing_day)

    def judge(self, delivery: Delivery, choice: Choice | None) -> Delivery:
        if not self.is_read(delivery.name):
            spec = self.source.spec
            raise BadData(f"{delivery.name} does not match {spec.path}, the files that {spec.name} reads.")
        if not choice and (pruned := pruned_twin(self.holdings, delivery)):
            return replace(delivery, reading="repeat", overlaps=(pruned.number,), last_day=pruned.last_day)
        filed = self.holdings.read(delivery, whole=True)
        verdict = self._judge.judge(filed, choice, has_its_day=filed.tells_its_days or bool(self.handover.filing_day))
        verdict = with_pruned_days_in_mind(self.holdings, filed, verdict, choice)
        if verdict.reading != "repeat":
            wholly = [number for number, rows in verdict.replaces.items() if rows >= self.journal[number].row_count]
            self.holdings.require_one_currency(filed, wholly)
            self.holdings.require_usual_columns(filed)
        return replace(verdict, sought_key=self._sought_key)

    def supersedes(self, newer: Delivery, on_hold: Delivery) -> bool:
        return self._judge.supersedes(newer, on_hold)

    def days_lacking_rows(self, delivery: Delivery) -> list[date]:
        days = [day for day in (delivery.first_day, delivery.last_day, *delivery.tied_days) if day]
        with self._stored() as db:
            return days_lacking_rows(db, self.source.table, min(days), max(days)) if db and days else []

    def obstacle_to_revoking(self, delivery: Delivery) -> str:
        closed, filed = self.holdings.closed, self.holdings.filed.get(delivery.number)
        if closed.covers(delivery) or closed.days.keys() & {*delivery.tied_days, *(filed.rows if filed else ())}:
            return "some of its days are pruned"
        if cause := super().obstacle_to_revoking(delivery):
            return cause
        for earlier in map(self.journal.__getitem__, delivery.replaces):
            others = (each for each in self.holdings.replacers(earlier.number) if each.number != delivery.number)
            if not all(self.journal.list_path(name) for each in others for name in each.replaced_lines):
                return f"the list of the lines that other files replace in {earlier.name} is gone"
            try:
                self.holdings.read(earlier, whole=True)
            except BadData as error:
                return f"the earlier rows cannot be read again: {str(error).rstrip('.')}"
        return ""

    def record(self, delivery: Delivery) -> None:
        before = self.journal.get(delivery.number)
        super().record(delivery)
        self.holdings.update(before, delivery)

    def named_files(self) -> Iterator[tuple[Path, str]]:
        for path, name in _landing_names(self.source, self.handover.files, self.landing.real_folder):
            # If this FILE once landed as `north/sales.csv`, it gets that name again, not just `sales.csv`.
            known = (each.name for each in self.journal.namesakes(name) if path.as_posix().endswith(f"/{each.name}"))
            name = max([name, *known], key=len)
            yield path, self._with_filing_day(path, name)

    def commit(self) -> Receipt:
        receipt = super().commit()
        self.holdings.remember()
        for number in {number for each in self.judged.values() for number in each.replaces}:
            replaced = self.journal[number]
            standing = (each for each in self.journal.namesakes(replaced.name) if each.number in self.holdings.filed)
            if all(each.digest != replaced.digest for each in standing):
                self.journal.file(replaced).forget()
        return receipt

    def unsettled(self) -> Unsettled:
        found, errors, remarks = super().unsettled(), [], []
        for filed in (each for each in self.holdings.filed.values() if each.contents.from_warehouse):
            delivery, cause = filed.delivery, filed.contents.error
            if cause and (not filed.row_count or (delivery.in_folder and delivery.name in self.folder)):
                errors.append(cause)
            elif cause:
                remarks.append(f"{delivery.name} keeps its stored rows, but cannot be read again: {cause}")
            elif delivery.row_count and not filed.contents.counts:
                remarks.append(f"{delivery.name} is neither stored nor in the landing folder, so its rows are missing.")
        for each in (each for each in self.journal if each.counts):
            if each.number in self._unmoved and each.sought_key != self._sought_key:
                errors.append(
                    f"{each.name} was loaded without key_spans_days. With it, {self._unmoved[each.number]}. "
                    "Raise that limit to move the rows, or run the file with --as addition to keep both."
                )
            elif each.moved_rows and not self._sought_key:
                remarks.append(
                    f"{each.name} moved {counted(each.moved_rows, 'row')} from other days while key_spans_days was "
                    "set. To have them on both days, run it again with --as addition, correction or update."
                )
        return Unsettled([*found.errors, *errors], found.held, [*found.remarks, *remarks])

    def _catch_up_on_moves(self) -> None:
        """Have each delivery that was loaded without `key_spans_days` take its rows from those before it."""
        filed, numbers = self.holdings.filed, [each.number for each in self.journal if each.counts]
        for position, number in enumerate(numbers):
            delivery = self.journal[number]
            if delivery.sought_key == self._sought_key:
                continue
            only_adds = (delivery.reading if delivery.decided_by == "user" else self._rules.read_as) == "addition"
            earlier = (filed[each] for each in numbers[:position] if each in filed)
            may_move = number in filed and filed[number].row_count and not only_adds
            if may_move and (moves := find_moves(self._judge.values, filed[number], earlier)):
                if cause := self._judge.objection_to(moves):
                    self._unmoved[number] = cause
                    continue
                delivery = self.judged[number] = moves.added_to(delivery)
            self.record(replace(delivery, sought_key=self._sought_key))

    def _with_filing_day(self, path: Path, name: str) -> str:
        """With `--from DAY`, a FILE that has no dates lands as `DAY/name`."""
        if not (day := self.handover.filing_day) or day_in_path(name):
            return name
        try:
            tells_its_days = self.holdings.read(self.offered(path, name), whole=True).tells_its_days
        except (BadData, PermissionError):
            return name
        return name if tells_its_days else f"{day}/{name}"


def _landing_names(source: LandedRows, files: Sequence[Path], landing: Path) -> Iterator[tuple[Path, str]]:
    """Each file with its landing name: its own, plus the folders that give its day or tell it from another FILE."""
    named = []
    for given in (Path(os.path.normpath(file.absolute())) for file in files):
        below = (path for path in given.rglob("*") if path.is_file() and source.matches(path.name))
        for path in sorted(below) if given.is_dir() else [given]:
            name = path.relative_to(given if given.is_dir() else given.parent).as_posix()
            if path.is_relative_to(landing):
                within = path.relative_to(landing).as_posix()
                # A kept copy is at `.deliveries/<digest>/<name>`, and lands as `<name>`.
                name = within if is_data(within) else within.split("/", 2)[-1]
            elif not day_in_path(name) and (day := _folder_day(given if given.is_dir() else given.parent)):
                name = f"{day}/{name}"
            if path == given or is_data(name):
                named.append((path, name))
    paths_by_name: dict[str, set[Path]] = {}
    for path, name in named:
        paths_by_name.setdefault(name, set()).add(path)
    for path, name in named:
        namesakes = paths_by_name[name]
        if len(namesakes) > 1 and not path.is_relative_to(landing):
            name = (path.parent.relative_to(os.path.commonpath(namesakes)) / name).as_posix()
        yield path, text_of(name)


def _folder_day(folder: Path) -> date | None:
    """The date in the folder's name, or in a path that ends `2024/01/31`. One further up may be a backup's date."""
    last_three = "/".join(folder.parts[-3:])
    return day_in_path(folder.name) or (day_in_path(last_three) if last_three.replace("/", "").isdecimal() else None)
