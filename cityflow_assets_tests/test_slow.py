from pathlib import Path

from cityflow_assets_tests.slow import QUICK, SLOW


def exists(entry):
    file, _, name = entry.partition("[")[0].partition("::")
    path = Path(__file__).parent / file
    return path.exists() and (not name or f"def {name}" in path.read_text())


def test_no_listed_test_has_been_renamed():
    assert [entry for entry in SLOW + QUICK if not exists(entry)] == []
