"""Takes in a pipeline's new files: has each one judged, and appends the verdict to the journal.

Reviewing changes nothing, so planning and `cityflow status` can see what a run would do. `receive` also commits.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import date
from logging import WARNING
from pathlib import Path
from typing import Generic, Self, TypeVar

from cityflow_assets.core.errors import BadData, CityFlowError
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.log import log
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import Declared, Survey
from cityflow_assets.deliveries import undoing
from cityflow_assets.deliveries.events import COUNTED, Fetched, Placed, Verdict
from cityflow_assets.deliveries.journal import kept_name
from cityflow_assets.deliveries.judge import Judge
from cityflow_assets.deliveries.landing.folder import digest_of, is_data
from cityflow_assets.deliveries.messages import describe_hold, describe_names, describe_verdict
from cityflow_assets.deliveries.refusals import refused_when_given, remember_refusals
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.store.base import retry_on_conflict
from cityflow_assets.store.locks import locked

J = TypeVar("J", bound=Judge)
BY_RULES, MISTAKE = Declared(), Declared("mistake")


class Review(Generic[J]):
    def __init__(self, judge: J) -> None:
        self.judge, self.journal, self.handover = judge, judge.journal, judge.handover
        self._turned_away: list[str] = []
        self._given: dict[str, tuple[Path, str]] = {}
        self._digests: dict[Path, str] = {}
        self._judged: set[int] = set()
        self._to_place: dict[str, Delivery] = {}
        self._news: list[tuple[int, str]] = []
        """What is logged once the review has been committed."""

    def of_everything(self) -> Self:
        handover = self.handover
        self._news += [describe_verdict(self.journal, each) for each in self.judge.catch_up()]
        if handover.undo is not None:
            self._undo(handover.undo)
        self._review_folder()
        given = list(self.judge.given_files())
        if handover.replaces and len(given) > 1:
            raise CityFlowError("--replaces is for one FILE at a time.")
        self._look_ahead(given)
        for path, name in given:
            self.take(path, name, handover.declared())
        if any(handover.declared()) and not handover.files:
            self._settle_without_file(handover.declared())
        return self

    def take(
        self, path: Path, name: str, declared: Declared, fetched: Fetched | None = None, day: date | None = None
    ) -> Self:
        """Judge a FILE or a download. `day` is the only one that an endpoint's answer speaks for."""
        self._given[name] = path, ""
        try:
            if not is_data(name):
                raise BadData(f"{path} is named like a hidden or unfinished file; rename it.")
            if cause := self.judge.why_unread(name):
                raise BadData(f"{path.name} {cause}.")
            self.journal.offer(content := self._digest(path), path)
            twin = self._twin(name, content, declared)
            if twin and twin.reading != "held" and (not any(declared) or self.judge.is_read_as(twin, declared)):
                delivery = twin
                if twin.reading == "mistake" and not any(declared):
                    self._warn(f"{name} was set aside as a mistake. To load it, run it with another --as.")
            else:
                new = twin or replace(self.journal.draft(name, content, self.handover.filing_day), only_day=day)
                delivery = self._decide(new, declared, is_given=not fetched)
            if fetched:
                self.journal.append(replace(fetched, delivery=delivery.number))
            if delivery.reading == "held":
                self._turned_away.append(self._describe(delivery, None if fetched else path))
        except (BadData, PermissionError) as error:
            self._turned_away.append(str(error))
            self._given[name] = path, "" if declared == MISTAKE else str(error)
        return self

    def commit(self) -> list[str]:
        """Returns why FILEs and downloads were refused or held."""
        judge, journal = self.judge, self.journal
        journal.keep_files()
        # Files land before the journal is saved. Otherwise, after a kill, the old file would pass for a new delivery.
        for name, delivery in self._to_place.items():
            if (landed := judge.folder.get(name)) and name in judge.unreadable:
                journal.keep(journal.draft(name, landed.digest), landed.path)
            journal.keep(delivery, path := journal.file(delivery).path)
            journal.landing.place(path, landed.name if landed else os.fsdecode(name.encode()), kept_name(delivery))
        journal.landing.drop_overwritten()
        journal.save()
        judge.remember()
        for level, message in (each for each in self._news if each[1]):
            log.log(level, "%s", message)
        remember_refusals(journal, self._given)
        for replaced in (journal[number] for each in self._judged for number in journal[each].replaces):
            if not any(
                each.digest == replaced.digest for each in filter(journal.stands, journal.namesakes(replaced.name))
            ):
                journal.file(replaced).forget()
        return self._turned_away

    def survey(self) -> Survey:
        judge, holds = self.judge, self._holds()
        errors, remarks = judge.faults()
        in_folder = [each for each in holds if self.journal.is_in_folder(each) and judge.is_wanted(each.name)]
        remarked = (each for each in self.journal if each.verdict.remark and each.reading != "held")
        return Survey(
            errors=[*judge.listing.troubles, *errors, *map(self._describe, in_folder)],
            held=list(map(self._describe, holds)),
            remarks=[
                *(f"{each.name} {each.verdict.remark}" for each in remarked if judge.is_wanted(each.name)),
                *remarks,
            ],
            refused=[each.cause for each in refused_when_given(self.journal)],
        )

    def _review_folder(self) -> None:
        """Judge the files that are new or changed, oldest first; and held ones, if the rules or loads have changed."""
        judge, journal, folder = self.judge, self.journal, self.judge.folder
        # A file in a folder that cannot be listed is not known to be gone.
        gone = [] if judge.listing.troubles else [name for name in journal.in_folder if name not in folder]
        for delivery in (journal[journal.in_folder[name]] for name in gone if judge.is_wanted(name)):
            if judge.goes_with_its_file(delivery):
                journal.record(delivery, Verdict("mistake"))
                journal.append(Placed(delivery.name))
        read = {name: file for name, file in folder.items() if judge.is_wanted(name) and not judge.why_unread(name)}
        digests = journal.landing.digests(read, judge.unreadable)
        known = {name: journal[number].digest for name, number in journal.in_folder.items()}
        new = sorted((folder[name].state[1], name) for name in digests if known.get(name) != digests[name])
        self._digests |= {folder[name].path: digests[name] for _, name in new}
        self._look_ahead((folder[name].path, name) for _, name in new)
        for _, name in new:
            try:
                draft = journal.draft(name, digests[name], self.handover.filing_day)
                self._decide(draft, self.handover.declared(name), is_landed=True)
            except BadData as error:
                judge.unreadable[name] = str(error)
        for each in self._holds():
            if judge.is_wanted(each.name) and each.number not in self._judged and journal[each.number] is each:
                self._review_hold(each)

    def _look_ahead(self, files: Iterable[tuple[Path, str]]) -> None:
        drafts = []
        for path, name in (each for each in files if not self.judge.why_unread(each[1])):
            with suppress(OSError):  # It comes up again when the file is judged.
                self.journal.offer(content := self._digest(path), path)
                drafts.append(self.journal.draft(name, content, self.handover.filing_day))
        self.judge.look_ahead(drafts)

    def _digest(self, path: Path) -> str:
        return self._digests.get(path) or self._digests.setdefault(path, digest_of(path))

    def _review_hold(self, delivery: Delivery) -> None:
        declared, basis = self.handover.declared(delivery.name), self._basis()
        if not self.journal.file(delivery).is_at_hand:
            self.journal.record(delivery, Verdict("mistake"))
        elif any(declared) or delivery.verdict.basis != basis:
            try:
                self._decide(delivery, declared)
            except BadData as error:
                if (remark := str(error).rstrip(".")) != delivery.verdict.remark:
                    self.journal.record(delivery, replace(delivery.verdict, remark=remark, basis=""))

    def _settle_without_file(self, declared: Declared) -> None:
        refused = {each.name: Path(each.path) for each in refused_when_given(self.journal)}
        if declared == MISTAKE and (gone := {name: (path, "") for name, path in refused.items() if not path.exists()}):
            self._given |= gone
            self._warn(f"Refused and since gone, so set aside as a mistake: {', '.join(gone)}.")
        elif len(holds := self._holds()) == 1:
            self._decide(holds[0], declared)
        else:
            option = "--as" if declared.reading else "--replaces"
            raise CityFlowError(f"{option} needs the FILE that it is for; held now: {describe_names(holds) or 'none'}.")

    def _undo(self, wanted: int) -> None:
        delivery, declared = undoing.reversal(self.judge, wanted)
        if declared is None:
            last, pipeline = delivery.events[-1].id, self.judge.pipeline
            self._warn(f"{wanted} was already undone, by {last}. `cityflow undo {pipeline} {last}` reverses that.")
            return
        self._decide(delivery, declared, undoes=wanted)
        for each in self.journal if declared == MISTAKE else ():
            if each.reading == "repeat" and delivery.number in each.verdict.overlaps:
                self._warn(f"{each.name} has the same rows as {delivery.name}, and is not loaded in its place.")

    def _twin(self, name: str, content: str, declared: Declared) -> Delivery | None:
        """The earlier delivery with this name and content; None if the FILE has to be judged as a new delivery."""
        twins = (each for each in reversed(self.journal.namesakes(name)) if each.digest == content)
        twin = next((each for each in twins if f"/{each.name}".endswith(f"/{name}")), None)
        if twin is None or twin.reading == "held":
            return twin
        if twin.is_pruned:
            return twin if declared == MISTAKE else None
        if declared.reading == "correction" or declared.replaces:
            # A version that has been replaced comes back as a new delivery.
            return None if any(each is not twin for each in self.journal.replacers(twin.number)) else twin
        if twin.reading == "mistake":
            return twin if declared.reading or twin.verdict.decided_by == "user" else None
        return twin if declared.reading or self.journal.is_in_folder(twin) else None

    def _decide(
        self,
        delivery: Delivery,
        declared: Declared,
        *,
        undoes: int | None = None,
        is_landed: bool = False,
        is_given: bool = False,
    ) -> Delivery:
        """Judge a delivery, or judge it again, and record the verdict."""
        journal, is_known = self.journal, self.journal.get(delivery.number) is not None
        if delivery.counts and (cause := self.judge.obstacle(delivery)):
            raise BadData(f"{delivery.name} cannot be read otherwise now, since {cause}.")
        verdict = Verdict("mistake") if declared.reading == "mistake" else self.judge.judge_anew(delivery, declared)
        if any(declared):
            verdict = replace(verdict, decided_by="user", declared=declared if any(declared[1:]) else None)
        if verdict.reading == "held":
            verdict = replace(verdict, basis=self._basis())
        is_placed = not is_landed and self._takes_its_place(delivery, verdict)
        if is_given and verdict.reading == "repeat" and not (is_known or is_placed or any(declared)):
            # A FILE that adds nothing leaves no trace.
            self._news.append(describe_verdict(self.journal, judged := replace(delivery, verdict=verdict)))
            return judged
        judged = journal.record(delivery, verdict, undoes)
        self._judged.add(judged.number)
        self._news.append(describe_verdict(self.journal, judged))
        if is_placed:
            self._to_place[judged.name] = judged
        if is_landed or is_placed:
            journal.append(Placed(judged.name, judged.number))
        if verdict.reading != "mistake":
            self._drop_older_holds(judged)
        elif is_known and not undoes:
            self._follow_up_mistake(delivery)
        return judged

    def _takes_its_place(self, delivery: Delivery, verdict: Verdict) -> bool:
        """A FILE goes into the folder if it is loaded, or is a repeat and the file there is unreadable or held."""
        there = self.journal.get(self.journal.in_folder.get(delivery.name))
        mends = delivery.name in self.judge.unreadable or (there is not None and there.reading == "held")
        is_latest = not there or there.number < delivery.number
        is_good = verdict.reading in COUNTED or (verdict.reading == "repeat" and mends)
        return is_latest and is_good and self.judge.may_place(delivery.name)

    def _drop_older_holds(self, newer: Delivery) -> None:
        """Set a held file aside when a fixed version of it arrives, but not when the next export of its name does."""
        for each in self.journal.namesakes(newer.name):
            new, old = newer.verdict, each.verdict
            if old.remark and not each.counts and each.number < newer.number:
                is_version = each.name == newer.name and each.reading == "held" and new.extent.spans(old.extent)
                is_version = is_version and set(old.overlaps) <= set(new.overlaps)
                if each.digest == newer.digest or (is_version and self.judge.supersedes(newer, each)):
                    self.journal.record(each, Verdict("mistake"))
                    self._warn(f"The {each.name} that was in question gives way to the new one.")

    def _follow_up_mistake(self, withdrawn: Delivery) -> None:
        """If the withdrawn file was renamed after it was loaded, also withdraw the delivery under its old name.

        If another file in the folder was skipped as a repeat of the withdrawn one, judge that file again.
        """
        for each in self.journal:
            landed = self.judge.folder.get(each.name) if self.journal.is_in_folder(each) else None
            if withdrawn.reading == "repeat" and each.counts and each.digest == withdrawn.digest and not landed:
                self._decide(each, MISTAKE)
            elif withdrawn.counts and each.reading == "repeat" and withdrawn.number in each.verdict.overlaps and landed:
                self.journal.offer(each.digest, landed.path)
                self._decide(each, BY_RULES)

    def _holds(self) -> list[Delivery]:
        return [each for each in self.journal if each.reading == "held"]

    def _basis(self) -> str:
        counted = (str(each.number) for each in self.journal if each.counts)
        return digest(self.judge.rules(), str(self.handover.lets_days_go), *counted)

    def _describe(self, delivery: Delivery, given: Path | None = None) -> str:
        landed = self.judge.folder.get(delivery.name) if self.journal.is_in_folder(delivery) else None
        path = landed.path if landed else given or self.journal.file(delivery).path
        return describe_hold(self.judge.pipeline, delivery, path)

    def _warn(self, message: str) -> None:
        self._news.append((WARNING, message))


def deliveries_lock(pipeline: str, settings: Settings) -> AbstractContextManager[None]:
    return locked(settings.draft or settings.home, f"{pipeline} deliveries")


def receive(pipeline: str, settings: Settings, review: Callable[[], Review[J]]) -> list[str]:
    """Review and commit. If another machine commits first, review again."""
    with deliveries_lock(pipeline, settings):
        return retry_on_conflict(lambda: review().commit())
