"""What a pipeline's landing folder and journal say about its stored rows. No file is parsed for this."""

import re
from collections.abc import Collection, Iterator
from datetime import date
from functools import cached_property

from cityflow_assets.days import FIRST_DAY, day_range, month_days, month_of, next_month, today
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.messages import describe_names
from cityflow_assets.deliveries.refusals import refused_in_folder, refused_when_given
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.publish.marks import UNDATED, first_day
from cityflow_assets.publish.notices import Notice
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import Landing
from cityflow_assets.warehouse.steps import Pipeline

NOT_LOADED = "It has arrived, but no run has loaded it yet."
TO_DISMISS = "To dismiss it: `cityflow run {} FILE --as mistake`, without FILE if the file is gone."
MONTH_IN_NAME = re.compile(r"_(20\d\d-(?:0[1-9]|1[0-2]))\.")
MOST_NAMES = 3


class Arrivals:
    def __init__(self, pipeline: Pipeline, settings: Settings) -> None:
        self.pipeline, self.settings = pipeline, settings
        self.journal = Journal(Landing(settings, pipeline.name))
        self._folder, _, self._unread = pipeline.listing(settings)

    @cached_property
    def waiting(self) -> dict[str, object]:
        """The files in the folder that a run would read, but that the journal lacks, each with its size and times."""
        known = {
            name: self.journal[number].digest for name, number in self.journal.in_folder.items() if name in self._folder
        }
        digests = self.journal.landing.digests({name: self._folder[name] for name in known}, {})
        new = [name for name in self._folder if name not in known or digests.get(name) != known[name]]
        unread = set(self._unread)
        return {name: self._folder[name].state for name in new if name not in unread}

    def notices(self, loaded_months: Collection[str]) -> Iterator[Notice]:
        refused = {
            name: cause for name, cause in refused_in_folder(self.journal, self._folder).items() if name in self.waiting
        }
        for name, cause in refused.items():
            yield self._about(Notice("failed", cause, name), self.journal.namesakes(name)[-1:])
        for name, _, cause, _ in refused_when_given(self.journal):
            notice = Notice("failed", cause, name, remedy=TO_DISMISS.format(self.pipeline.name))
            yield self._about(notice, self.journal.namesakes(name)[-1:])
        for each in self.journal:
            if each.reading == "held":
                yield self._about(
                    Notice("held", f"It changes nothing until it is settled: {each.verdict.remark}."), [each]
                )
            elif each.verdict.remark and each.counts:
                yield self._about(Notice("warning", f"It {each.verdict.remark}."), [each])
        unloaded = [
            each.name
            for each in self._standing
            if each.row_count and each.first_day and not any(month in loaded_months for month in _months(each))
        ]
        chosen = self.pipeline.chosen_parts(self.settings) or ("",)
        names = [name for name in (*unloaded, *self.waiting) if name not in refused and any(p in name for p in chosen)]
        if names := list(dict.fromkeys(names)):
            more = f" and {len(names) - MOST_NAMES} more" * (len(names) > MOST_NAMES)
            yield Notice("stale", NOT_LOADED, ", ".join(names[:MOST_NAMES]) + more)

    def files_of(self, days: Collection[date], part: str) -> str:
        """The deliveries that these days are built from, latest first."""
        found = (each for each in reversed(self._standing) if part in each.name.lower() and each.first_day)
        return describe_names(each for each in found if not set(_days(each)).isdisjoint(days))

    @cached_property
    def _standing(self) -> list[Delivery]:
        return [each for each in self.journal if each.counts and not self.journal.successors(each)]

    def _about(self, notice: Notice, deliveries: Collection[Delivery]) -> Notice:
        files = notice.files or describe_names(deliveries)
        # The name of a file of trips begins with its type, and ends with its month.
        name = files.rpartition("/")[2].lower() if self.pipeline.parts_setting else ""
        part, days = name.partition("_")[0], tuple(day for each in deliveries for day in _days(each))
        if not days and (month := MONTH_IN_NAME.search(name)):
            days = tuple(day for day in month_days(first_day(month[1])) if FIRST_DAY <= day <= today())
        return notice._replace(files=files, days=days, part=part if days else "")


def _days(delivery: Delivery) -> list[date]:
    return day_range(delivery.first_day, delivery.last_day) if delivery.first_day and delivery.last_day else []


def _months(delivery: Delivery) -> Iterator[str]:
    if not (delivery.first_day and delivery.last_day):
        yield UNDATED
        return
    month = month_of(delivery.first_day)
    while month <= delivery.last_day:
        yield str(month)[:7]
        month = next_month(month)
