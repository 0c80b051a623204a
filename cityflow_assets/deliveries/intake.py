"""Takes in a pipeline's new files: judges each against the earlier deliveries, and records the verdict.

Reviewing changes nothing, so planning and `cityflow status` can see what a run would do. `receive` also commits.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

from cityflow_assets.deliveries.journal import Delivery, Journal
from cityflow_assets.deliveries.limits import counted, describe_hold, describe_ids, describe_names
from cityflow_assets.deliveries.refusals import refused_when_given, remember_refusals
from cityflow_assets.deliveries.undoing import undo
from cityflow_assets.errors import BadData, CityFlowError
from cityflow_assets.log import log
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import LandedFile, Landing, digest_of, is_data, text_of
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.locks import locked
from cityflow_assets.warehouse.source import Choice, Handover, Receipt, Unsettled
from cityflow_assets.warehouse.store import Conflict, retry_on_conflict


class Intake(ABC):
    def __init__(self, pipeline: str, settings: Settings, handover: Handover) -> None:
        self.pipeline, self.settings, self.handover = pipeline, settings, handover
        self.landing = Landing(settings, pipeline)
        self.journal = Journal(self.landing)
        self.unreadable: dict[str, str] = {}
        """The cause for each file in the folder that cannot be read."""
        self.digests: dict[str, str] = {}
        """The digest of each file in the folder that the review has looked at."""
        self.turned_away: list[str] = []
        """Why FILEs were refused or held."""
        self._given: dict[str, Path] = {}
        self._refused: dict[str, str] = {}
        self.judged: dict[int, Delivery] = {}
        self._unrecorded: list[Delivery] = []
        self._warnings: list[str] = []
        self._to_land: dict[str, Delivery] = {}

    @abstractmethod
    def judge(self, delivery: Delivery, choice: Choice | None) -> Delivery:
        """The delivery with its reading and what follows from that. Raises BadData if it cannot be read."""

    @abstractmethod
    def is_read(self, name: str) -> bool:
        """Whether a file of this name in the folder is a delivery."""

    @abstractmethod
    def named_files(self) -> Iterator[tuple[Path, str]]:
        """The FILEs that the pipeline reads, each with the name that it is to land under."""

    @abstractmethod
    def rules(self) -> str:
        """A text that changes with the settings and code that judging depends on. Held files are then judged again."""

    @abstractmethod
    def days_lacking_rows(self, delivery: Delivery) -> list[date]:
        """Those of its days whose raw rows have been deleted from the warehouse."""

    def warn(self, message: str) -> None:
        """It is logged once the review has been committed."""
        self._warnings.append(message)

    def record(self, delivery: Delivery) -> None:
        self.journal.put(delivery)

    def look_ahead(self, deliveries: Iterable[Delivery]) -> None:
        """A subclass can read the new files in parallel here, before they are judged one by one."""
        return

    def review(self) -> None:
        if self.handover.undo is not None:
            undo(self, self.handover.undo)
        self.review_folder()
        for path, name in self.named_files():
            self.take(path, name, self.handover.choice)
        if (choice := self.handover.choice) and not self.handover.files:
            if choice == "mistake" and (gone := self._refused_and_gone()):
                self._given |= gone
                self.warn(f"Refused and since gone, so set aside as a mistake: {', '.join(gone)}.")
            else:
                self._settle_the_only_hold(choice)

    def _refused_and_gone(self) -> dict[str, Path]:
        paths = {each.name: Path(each.path) for each in refused_when_given(self.journal)}
        return {name: path for name, path in paths.items() if not path.exists()}

    def is_wanted(self, name: str) -> bool:
        """Whether a run of the handover's days has to look at a delivery of this name."""
        return True

    def review_folder(self) -> None:
        """Judge the files that are new or changed, oldest first; and held ones, if the rules or loads have changed."""
        known = {each.name: each for each in self.journal if each.in_folder}
        names = [name for name in self.folder if self.is_wanted(name) and self.is_read(name)]
        digests = self.digests = self.landing.digests({name: self.folder[name] for name in names}, self.unreadable)
        new = [name for name in names if name in digests and (name not in known or known[name].digest != digests[name])]
        new.sort(key=lambda name: (self.folder[name].state[1], name))
        for each in known.values():
            if each.name not in self.folder and self.is_wanted(each.name) and self.goes_with_its_file(each):
                self.record(replace(_set_aside(each), in_folder=False))
        for name in new:
            self.journal.offer(digests[name], self.folder[name].path)
        self.look_ahead(self.journal.draft(name, digests[name]) for name in new)
        for name in new:
            try:
                self.decide(replace(self.draft(name, digests[name]), in_folder=True), self.handover.choices.get(name))
            except BadData as error:
                self.unreadable[name] = str(error)
        for each in self.journal:
            if each.reading == "held" and self.is_wanted(each.name) and each.number not in self.judged:
                self._review_hold(each)

    def take(self, path: Path, name: str, choice: Choice | None, **fields: Any) -> None:
        """Judge a FILE or a download. `fields` go into its line of the journal."""
        self._given[name] = path
        try:
            if not is_data(name):
                raise BadData(f"{path} is named like a hidden or unfinished file; rename it.")
            delivery = self._same_delivery(new := self.offered(path, name), choice) or new
            is_decided = delivery is not new and delivery.reading != "held"
            if is_decided and (choice is None or self.is_read_as(delivery, choice)):
                self.record(replace(delivery, **fields))
                if delivery.reading == "mistake" and not choice:
                    self.warn(f"{name} was set aside as a mistake. To load it, run it with another --as.")
            elif (judged := self.decide(replace(delivery, **fields), choice)).reading == "held":
                self.turned_away.append(self._describe(judged, None if fields or judged.in_folder else path))
        except (BadData, PermissionError) as error:
            self.refuse(path, name, str(error))

    def refuse(self, path: Path, name: str, cause: str) -> None:
        """The page tells of it until a file of that name is taken in, or it is called a mistake."""
        self.turned_away.append(cause)
        self._given[name] = path
        if self.handover.choice != "mistake":
            self._refused[name] = cause

    def offered(self, path: Path, name: str) -> Delivery:
        """A file as the next delivery, not yet judged."""
        self.journal.offer(content := digest_of(path), path)
        return self.draft(name, content)

    def draft(self, name: str, content: str) -> Delivery:
        return self.journal.draft(name, content)

    def is_read_as(self, delivery: Delivery, choice: Choice) -> bool:
        return choice == delivery.reading and not delivery.remark

    def supersedes(self, newer: Delivery, on_hold: Delivery) -> bool:
        """Whether a held delivery can be dropped in favour of a later one of its name and days."""
        return True

    def goes_with_its_file(self, delivery: Delivery) -> bool:
        """Whether deleting its file from the folder sets the delivery aside as a mistake."""
        return delivery.reading == "held"

    def commit(self) -> Receipt:
        self.journal.keep_files()
        # Files land before the journal is saved. Otherwise, after a kill, the old file would pass for a new delivery.
        for name, delivery in self._to_land.items():
            if (landed := self.folder.get(name)) and name in self.unreadable:
                self.journal.keep(landed.path, name, landed.digest)
            self.landing.put(self.journal.file(delivery).path, landed.name if landed else os.fsdecode(name.encode()))
        if not self.journal.save():
            raise Conflict(f"Other machines keep changing {self.landing.folder}; run again.")
        for delivery in (*self.judged.values(), *self._unrecorded):
            self._announce(delivery)
        for warning in self._warnings:
            log.warning("%s", warning)
        remember_refusals(self.journal, self.unreadable, self._given, self._refused)
        return Receipt(self.turned_away)

    def unsettled(self) -> Unsettled:
        held = self._holds()
        in_folder = [self._describe(each) for each in held if each.in_folder and self.is_wanted(each.name)]
        return Unsettled(
            errors=[*self._listing[1], *self.unreadable_causes(), *in_folder],
            held=[self._describe(each) for each in held],
            remarks=[
                f"{each.name} {each.remark}"
                for each in self.journal
                if each.remark and each.reading != "held" and self.is_wanted(each.name)
            ],
        )

    def unreadable_causes(self) -> list[str]:
        return list(self.unreadable.values())

    @cached_property
    def folder(self) -> dict[str, LandedFile]:
        return {text_of(file.name): file for file in self._listing[0]}

    @cached_property
    def _listing(self) -> tuple[list[LandedFile], list[str]]:
        return self.landing.listing()

    def _same_delivery(self, new: Delivery, choice: Choice | None) -> Delivery | None:
        """The earlier delivery with this name and content; None if the FILE has to be judged as a new delivery."""
        twins = (each for each in reversed(self.journal.namesakes(new.name)) if each.digest == new.digest)
        twin = next((each for each in twins if f"/{each.name}".endswith(f"/{new.name}")), None)
        if twin is None or twin.reading == "held":
            return twin
        if choice == "correction":
            # `--as correction` on a version that has been replaced brings it back, as a new delivery.
            return None if any(twin.number in later.replaces for later in self.journal if later is not twin) else twin
        stands = twin.decided_by == "user" if twin.reading == "mistake" else twin.in_folder
        return twin if choice or stands else None

    def judge_by_rules(self, delivery: Delivery) -> Delivery:
        """How a delivery that does not count would be read now. Nothing is recorded."""
        return self._judge_within_memory(_set_aside(delivery), None)

    def decide(self, delivery: Delivery, choice: Choice | None, *, undoes: int | None = None) -> Delivery:
        """Judge a delivery, or judge it again, and record the verdict."""
        before = self.journal.get(delivery.number)
        blank = _set_aside(delivery)
        if before and before.counts:
            if cause := self.obstacle_to_revoking(before):
                raise BadData(f"{before.name} cannot be read otherwise now, since {cause}.")
            self.record(blank)
        try:
            judged = blank if choice == "mistake" else self._judge_within_memory(blank, choice)
        except BadData:
            if before:
                self.record(before)
            raise
        if choice:
            judged = replace(judged, decided_by="user")
        if choice == "mistake" and before and before.counts:
            judged = replace(judged, tied_days=before.tied_days)
        if judged.reading == "held":
            judged = replace(judged, basis=self._hold_basis())
        if before and (before.counts or judged.counts):
            is_changed = (before.reading, before.replaces) != (judged.reading, judged.replaces)
            judged = self.journal.revised(before, judged, undoes) if is_changed else judged
        self.judged[judged.number] = judged = self._placed_in_folder(judged)
        is_fetched = judged.only_day or judged.server_version
        if before or choice or is_fetched or judged.in_folder or judged.counts or judged.reading == "held":
            self.record(judged)
            self._drop_older_holds(judged)
            if before and choice == "mistake" and not undoes:
                self._follow_up_mistake(before)
        else:
            self._unrecorded.append(self.judged.pop(judged.number))
        return judged

    def _follow_up_mistake(self, withdrawn: Delivery) -> None:
        """If the withdrawn file was renamed after it was loaded, also withdraw the delivery under its old name.

        If another file in the folder was skipped as a repeat of the withdrawn one, judge that file again.
        """
        for each in self.journal:
            is_here = each.in_folder and each.name in self.folder
            if withdrawn.reading == "repeat" and each.counts and each.digest == withdrawn.digest and not is_here:
                self.decide(each, "mistake")
            elif withdrawn.counts and each.reading == "repeat" and withdrawn.number in each.overlaps and is_here:
                self.journal.offer(each.digest, self.folder[each.name].path)
                self.decide(each, None)

    def _judge_within_memory(self, delivery: Delivery, choice: Choice | None) -> Delivery:
        try:
            return self.judge(delivery, choice)
        except (duckdb.OutOfMemoryException, MemoryError):
            raise BadData(f"Reading {delivery.name} ran out of memory; raise the memory_limit setting.") from None

    def _placed_in_folder(self, delivery: Delivery) -> Delivery:
        """Put a FILE in the folder if it is loaded, or if it is a repeat and the file there is unreadable or held."""
        name = delivery.name
        others = [each for each in self.journal.namesakes(name) if each.name == name and each.number != delivery.number]
        if not delivery.in_folder:
            fixes = name in self.unreadable or any(each.in_folder and each.reading == "held" for each in others)
            is_latest = all(each.number < delivery.number for each in others if each.in_folder)
            may_land = is_latest and self.landing.owns(name)
            if not (may_land and (delivery.counts or (delivery.reading == "repeat" and fixes))):
                return delivery
            self._to_land[name] = delivery
        for each in others:
            if each.in_folder:
                self.record(replace(each, in_folder=False))
        return replace(delivery, in_folder=True)

    def _drop_older_holds(self, newer: Delivery) -> None:
        """Set a held file aside when a fixed version of it arrives, but not when the next export of its name does."""
        for each in self.journal.namesakes(newer.name):
            if each.remark and not each.counts and each.number < newer.number and newer.reading != "mistake":
                is_version = each.reading == "held" and newer.spans(each) and set(each.overlaps) <= set(newer.overlaps)
                if each.digest == newer.digest or (
                    each.name == newer.name and is_version and self.supersedes(newer, each)
                ):
                    self.record(_set_aside(each))
                    self.warn(f"The {each.name} that was in question gives way to the new one.")

    def _review_hold(self, delivery: Delivery) -> None:
        choice = self.handover.choices.get(delivery.name)
        if not self._is_kept(delivery):
            self.record(_set_aside(delivery))
        elif choice or delivery.basis != self._hold_basis():
            try:
                self.decide(delivery, choice)
            except BadData as error:
                self.record(replace(delivery, remark=str(error).rstrip(".")))

    def _settle_the_only_hold(self, choice: Choice) -> None:
        held = self._holds()
        if len(held) != 1:
            raise CityFlowError(f"--as needs the FILE that it is for; held now: {describe_names(held) or 'none'}.")
        self.decide(held[0], choice)

    def obstacle_to_revoking(self, delivery: Delivery) -> str:
        """Why the rows that it replaces cannot be restored; empty if they can."""
        involved = {delivery.number, *delivery.replaces}
        journal = list(self.journal)
        later = [each for each in journal[journal.index(delivery) + 1 :] if involved & each.replaces.keys()]
        if delivery.replaces and later:
            return f"{describe_ids(later)} builds on it"
        if gone := [each for each in map(self.journal.__getitem__, delivery.replaces) if not self._is_kept(each)]:
            return f"{describe_ids(gone)} is gone, and with it the earlier rows"
        return ""

    def _holds(self) -> list[Delivery]:
        return [each for each in self.journal if each.reading == "held"]

    def _is_kept(self, delivery: Delivery) -> bool:
        return self.journal.file(delivery).is_at_hand

    def _hold_basis(self) -> str:
        return digest(self.rules(), *(str(each.number) for each in self.journal if each.counts))

    def _describe(self, delivery: Delivery, given: Path | None = None) -> str:
        landed = self.folder.get(delivery.name) if delivery.in_folder else None
        return describe_hold(self.pipeline, delivery, given or (landed or self.journal.file(delivery)).path)

    def _announce(self, delivery: Delivery) -> None:
        others = describe_names(map(self.journal.__getitem__, delivery.replaces or delivery.overlaps))
        if (last := delivery.events[-1]).undoes:
            result = f"restored, as {delivery.reading}" if delivery.counts else "taken back"
            reversal = f"`cityflow undo {self.pipeline} {last.id}` reverses that"
            log.info("%s is %s. %s.", describe_ids([delivery]), result, reversal)
        elif delivery.reading == "repeat":
            log.warning("%s has the same rows as %s, and adds nothing.", delivery.name, others or "are stored")
        elif delivery.reading == "mistake":
            log.info("%s is set aside as a mistake.", delivery.name)
        elif delivery.replaces:
            rows = counted(sum(delivery.replaces.values()), "row")
            log.info("%s is read as %s: it replaces %s of %s.", delivery.name, delivery.reading, rows, others)


def _set_aside(delivery: Delivery) -> Delivery:
    """The delivery as a mistake, with everything that judging it had recorded cleared."""
    unrelated = replace(delivery, overlaps=(), replaces={}, replaced_lines=(), tied_days=(), moved_rows=0)
    return replace(unrelated, reading="mistake", decided_by="rules", remark="", figures={}, basis="")


def deliveries_lock(pipeline: str, settings: Settings) -> AbstractContextManager[None]:
    return locked(settings.draft or settings.home, f"{pipeline} deliveries")


def receive(pipeline: str, settings: Settings, review: Callable[[], Intake]) -> Receipt:
    """Review and commit. If another machine commits first, review again."""
    receipts: list[Receipt] = []
    with deliveries_lock(pipeline, settings):
        retry_on_conflict(lambda: receipts.append(review().commit()))
    return receipts[0]
