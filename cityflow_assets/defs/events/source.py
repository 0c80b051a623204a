"""Event files, and the endpoint that is asked for the days that no file covers."""

from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode, urlsplit

from cityflow_assets.core.batch import Slot
from cityflow_assets.core.days import ONE_DAY, today
from cityflow_assets.core.errors import BadData, CityFlowError
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.source import TO_FETCH, Declared, Readable, Request
from cityflow_assets.deliveries.events import Fetched
from cityflow_assets.deliveries.review import receive
from cityflow_assets.deliveries.rows.filing import Filed
from cityflow_assets.deliveries.rows.source import LandedRows

FOLDER = "endpoint/"
FETCHED = "fetched"
NOT_ASKED = "not asked"
MOST_STRAYS = 5


class EventFiles(LandedRows):
    def contents(self, request: Request) -> dict[Slot, str]:
        contents = super().contents(request)
        if request.settings.events.url:
            contents |= {Slot(day): self._state(request, day) for day in self.open_days(request)}
        return contents

    def fetch(self, request: Request) -> None:
        settings = request.settings
        days = request.days if settings.events.url else ()
        wanted = [day for day in days if self._state(request, day).startswith(TO_FETCH)]
        if wanted and settings.offline:
            raise CityFlowError(f"No events are landed for {wanted[0]}, and CITYFLOW_OFFLINE forbids fetching them.")
        for day in wanted:
            self._fetch_day(request.store, day)

    def _state(self, request: Request, day: date) -> str:
        """Whether a day is covered or has to be fetched. A day that was fetched before it ended is fetched again."""
        holdings = self.standing(request)
        landed = holdings.on(day).values()
        answers = holdings.journal.namesakes(_answer_name(day))
        if (
            any(_covers(each, day) for each in landed if not each.delivery.name.startswith(FOLDER))
            or any(entry.inputs.source == FETCHED for entry in request.ledger.entries(self.table, day).values())
            or any(each.fetched and each.only_day == day < each.fetched.on for each in answers)
        ):
            return FETCHED
        return NOT_ASKED if landed and request.settings.offline else f"{TO_FETCH} on {today()}"

    def _fetch_day(self, store: Readable, day: date) -> None:
        settings = store.settings
        settings.cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=settings.cache) as folder:
            answer, name, fetched = Path(folder, f"{day}.json"), _answer_name(day), Fetched(0, today())
            # The server's days may start hours before or after ours. Only this day's rows count.
            _download(settings, day - ONE_DAY, day + 2 * ONE_DAY, answer)
            try:
                filed = self.review(store).judge.read(answer, name)
            except BadData as error:
                raise BadData(f"The endpoint's answer was discarded: {error}") from None
            # No event is dated this day: the events may have no dates, or the server may return only `start_date`.
            if day not in filed.dated_days:
                _download(settings, day, day + ONE_DAY, answer)
            turned_away = receive(
                self.pipeline, settings, lambda: self.review(store).take(answer, name, Declared(), fetched, day)
            )
            if turned_away:
                raise BadData("\n".join(turned_away))


def _covers(filed: Filed, day: date) -> bool:
    """Whether a file has the whole day: it has many events on that day, or on both the day before and the day after."""
    full = max(MOST_STRAYS, max(filed.rows.values()) / 2)
    before, own, after = (filed.rows.get(day + step * ONE_DAY, 0) for step in (-1, 0, 1))
    return own > full or min(before, after) > full


def _download(settings: Settings, start: date, end: date, target: Path) -> None:
    from cityflow_assets.deliveries.landing.download import download

    assert settings.events.url
    url = urlsplit(settings.events.url.get_secret_value())
    span = urlencode({"start_date": start, "end_date": end})
    address = url._replace(query=f"{url.query}&{span}".lstrip("&")).geturl()
    download(address, target, lambda path: None, lambda done, total: None)
    # In JSON Lines, an empty answer means no events. As `[]` it is a file that the reader accepts.
    if not target.stat().st_size:
        target.write_text("[]")


def _answer_name(day: date) -> str:
    return f"{FOLDER}{day}.json"
