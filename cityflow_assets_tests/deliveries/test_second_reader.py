"""Many small files are parsed by two processes, with the result of one."""

import time
from unittest.mock import Mock

import pytest

from cityflow_assets.deliveries.landing.folder import digest_of
from cityflow_assets.deliveries.rows import second_reader
from cityflow_assets.reader import stage
from cityflow_assets_tests.deliveries.desk import WITH_IDS, deliver, intake, total, write


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The last one is bad."""
    monkeypatch.setattr(second_reader, "LEAST_FILES", 3)
    monkeypatch.setenv("CITYFLOW_THREADS", "2")
    good = [write(tmp_path / f"{day}.csv", WITH_IDS, [f"2024-01-0{day},{day},north,{day}"]) for day in (1, 2, 3)]
    return [*good, write(tmp_path / "bad.csv", "a,b", ["1,2"])]


def test_what_the_second_process_has_parsed_is_not_parsed_again(files, monkeypatch):
    judge, delivered = intake().judge, []
    for path in files:
        judge.journal.offer(content := digest_of(path), path)
        delivered.append(judge.journal.file(judge.journal.draft(path.name, content)))
    first = delivered[0].cache
    with second_reader.parsing_from_the_end(delivered, judge.source, judge.settings):
        for _ in range(1200):
            if any(each.stat().st_size for each in first.parent.glob(f"{first.name}.*.json")):
                break
            time.sleep(0.05)
    monkeypatch.setattr(stage, "stage", Mock(side_effect=AssertionError))
    assert (deliver(*files[:3]), total()) == ("", 6)


@pytest.mark.parametrize("fails", ["never", "to start", "later"])
def test_a_bad_file_is_named_whether_or_not_the_second_process_fails(fails, files, monkeypatch):
    if fails == "to start":
        monkeypatch.setattr("sys.executable", "nowhere")
    elif fails == "later":
        monkeypatch.setenv("PYTHONHOME", "nowhere")
    assert deliver(*files).startswith("bad.csv")
    assert total() == 6
