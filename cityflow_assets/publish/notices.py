"""What a reader should know before trusting a figure: a load that failed, is held or is stale, or a warning."""

from collections.abc import Iterable
from datetime import date
from typing import Literal, NamedTuple

from cityflow_assets.days import describe_days, stretches
from cityflow_assets.publish.layout import words

Kind = Literal["failed", "held", "stale", "warning"]


class Notice(NamedTuple):
    kind: Kind
    cause: str
    files: str = ""
    days: tuple[date, ...] = ()
    part: str = ""
    """The taxi type, if it is about just one."""
    remedy: str = ""

    def heading(self, pipeline: str) -> str:
        days = describe_days(self.days, most=4) if self.days else ""
        return ", ".join(filter(None, (words(pipeline), self.part, days)))

    @property
    def needs_files(self) -> bool:
        """Whether they have to be named before the cause."""
        return not self.cause.startswith(self.files)

    @property
    def spans(self) -> list[tuple[str, str]]:
        return [(str(run[0]), str(run[-1])) for run in stretches(self.days)]


def merged(notices: Iterable[Notice]) -> list[Notice]:
    """Those that differ only in their days become one."""
    days: dict[Notice, set[date]] = {}
    for each in notices:
        days.setdefault(each._replace(days=()), set()).update(each.days)
    return [each._replace(days=tuple(sorted(own))) for each, own in days.items()]
