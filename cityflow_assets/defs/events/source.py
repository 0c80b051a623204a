"""Event files, and the endpoint that is asked for the days that no file covers."""

from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode, urlsplit

from cityflow_assets.components.source import LandedRows
from cityflow_assets.days import NEW_YORK, ONE_DAY, today
from cityflow_assets.errors import BadData, CityFlowError
from cityflow_assets.warehouse.batch import Slot
from cityflow_assets.warehouse.steps import TO_FETCH, Request

FOLDER = "endpoint/"
FETCHED = "fetched"


class EventFiles(LandedRows):
    @cached_property
    def _asked_afterwards(self) -> set[tuple[Path, date]]:
        """An answer that is the same as the one landed before its day was over leaves no other trace."""
        return set()

    def contents(self, request: Request) -> dict[Slot, str]:
        contents = super().contents(request)
        if request.settings.events.url:
            contents |= {Slot(day): self._state(request, day) for day in request.days}
        return contents

    def fetch(self, request: Request) -> None:
        settings = request.settings
        wanted = [day for day in request.days if self._state(request, day) != FETCHED] if settings.events.url else []
        if wanted and settings.offline:
            raise CityFlowError(f"No events are landed for {wanted[0]}, and CITYFLOW_OFFLINE forbids fetching them.")
        for day in wanted:
            self._download(request, day)
            self.look_again(settings)

    def _state(self, request: Request, day: date) -> str:
        """An answer given before its day was over is asked for again."""
        stored = request.ledger.entries(self.table, day)
        landed = self.survey(request.settings, request.ledger)
        names = [*landed.by_day[day], *(slot.part for slot, entry in stored.items() if entry.row_count)]
        answer = landed.files.get(_name(day))
        is_settled = (
            any(not name.startswith(FOLDER) for name in names)
            or any(entry.inputs.source == FETCHED for entry in stored.values())
            or (answer and datetime.fromtimestamp(answer.landed_at / 1e6, NEW_YORK).date() > day)
            or (answer and (request.settings.home, day) in self._asked_afterwards)
        )
        return FETCHED if is_settled else f"{TO_FETCH} on {today()}"

    def _download(self, request: Request, day: date) -> None:
        from cityflow_assets.sources.download import download

        settings, landing = request.settings, self.landing(request.settings)
        assert settings.events.url
        url = urlsplit(settings.events.url.get_secret_value())
        span = urlencode({"start_date": day, "end_date": day + ONE_DAY})
        settings.cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=settings.cache) as folder:
            answer = Path(folder, f"{day}.json")
            address = url._replace(query=f"{url.query}&{span}".lstrip("&")).geturl()
            download(address, answer, lambda path: None, lambda done, total: None)
            # JSON Lines has no other way to say that there were no events.
            if not answer.stat().st_size:
                answer.write_text("[]")
            if error := self.inspect_incoming(answer, _name(day), settings).error:
                raise BadData(f"The endpoint's answer was discarded: {error}")
            landing.land(answer, _name(day))
        if day < today():
            self._asked_afterwards.add((settings.home, day))


def _name(day: date) -> str:
    return f"{FOLDER}{day}.json"
