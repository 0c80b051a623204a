"""Takes the FILEs of `cityflow run` into a file source's landing folder."""

import os
import time
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

from cityflow_assets.components.source import LandedRows
from cityflow_assets.components.survey import Contents, Survey, day_in_path
from cityflow_assets.days import FIRST_DAY, today
from cityflow_assets.errors import CityFlowError
from cityflow_assets.log import log
from cityflow_assets.settings import Settings
from cityflow_assets.sources.landing import is_data
from cityflow_assets.warehouse.store import open_store

FILE_CLOCK_TICK_SECONDS = 0.02
"""Files that land within one tick count in the order of their names."""


def land(source: LandedRows, settings: Settings, files: Sequence[Path], day: date | None) -> list[str]:
    """Returns why files were turned away. Such a file neither supersedes a good one nor fails later runs."""
    if day and not FIRST_DAY <= day <= today():
        raise CityFlowError(f"{day} is not among the partitions, {FIRST_DAY} through today.")
    if not (files or day):
        return []
    landing = source.landing(settings)
    survey = source.survey(settings, open_store(settings).ledger([source.table]))
    arrivals = list(_named(source, files, landing.folder))
    if not files:
        unseen = [each.contents for each in survey.files.values() if each.first_seen_now]
        undated = (each.file for each in (*unseen, *survey.overwritten) if not each.tells_its_days)
        arrivals = [(file.path, os.fsdecode(file.name.encode())) for file in undated]
    arriving = {name for _, name in arrivals}
    staying = {each.contents.file.digest: name for name, each in survey.files.items() if name not in arriving}
    errors, previous = [], ""
    for path, name in arrivals:
        contents = source.inspect_incoming(path, name, settings)
        if error := _objection(source, contents, survey, day):
            errors.append(error)
        elif contents.dated and contents.counts and contents.file.digest in staying and not landing.get(name):
            # Landed, the copy would bring these rows back once the original is corrected.
            log.warning("%s is the same as the landed %s, and adds nothing.", name, staying[contents.file.digest])
        else:
            for landed_name in _landed_names(contents, survey, day):
                if landed_name < previous:
                    time.sleep(FILE_CLOCK_TICK_SECONDS)
                previous = landing.land(path, os.fsdecode(landed_name.encode())).name
    return errors


def _named(source: LandedRows, files: Sequence[Path], landing: Path) -> Iterator[tuple[Path, str]]:
    """A file keeps its name, and as much of its path as gives its day or tells it from another FILE."""
    named = []
    for given in (Path(os.path.normpath(file.absolute())) for file in files):
        below = (path for path in given.rglob("*") if path.is_file() and source.matches(path.name))
        for path in sorted(below) if given.is_dir() else [given]:
            name = path.relative_to(given if given.is_dir() else given.parent).as_posix()
            if path.is_relative_to(landing):
                name = path.relative_to(landing).as_posix()
            elif not day_in_path(name) and (day := _folder_day(given if given.is_dir() else given.parent)):
                name = f"{day}/{name}"
            if path == given or is_data(Path(name)):
                named.append((path, name))
    paths_by_name: dict[str, set[Path]] = {}
    for path, name in named:
        paths_by_name.setdefault(name, set()).add(path)
    for path, name in named:
        namesakes = paths_by_name[name]
        yield path, name if len(namesakes) == 1 else _told_apart(path, name, namesakes)


def _told_apart(path: Path, name: str, namesakes: set[Path]) -> str:
    folders = path.parent.relative_to(os.path.commonpath(namesakes))
    return (folders / name).as_posix()


def _folder_day(folder: Path) -> date | None:
    """Only the folder itself counts, or a year/month/day of three: one further up may be a backup's date."""
    last_three = "/".join(folder.parts[-3:])
    return day_in_path(folder.name) or (day_in_path(last_three) if last_three.replace("/", "").isdecimal() else None)


def _objection(source: LandedRows, contents: Contents, survey: Survey, day: date | None) -> str:
    name = contents.file.name
    if not source.matches(name):
        return f"{name} does not match {source.spec.path}, the files that {source.spec.name} reads."
    return contents.error or ("" if day or survey.is_filed(contents) else survey.doubt(contents))


def _landed_names(contents: Contents, survey: Survey, day: date | None) -> list[str]:
    """`--from` becomes an undated file's folder. With it or without, a file replaces its namesakes of that day."""
    name = contents.file.name
    if contents.tells_its_days:
        return [name]
    filed = survey.filed_day(name)
    if day:
        return [name, f"{day}/{name}"] if day == filed else [f"{day}/{name}"]
    if survey.doubt(contents):
        # It was added under another day, and must not replace its namesake too.
        return []
    in_folder = f"{filed or survey.today}/{name}"
    return [name, in_folder] if in_folder in survey.files else [name]
