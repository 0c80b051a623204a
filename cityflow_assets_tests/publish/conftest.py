import shutil

import pytest

from cityflow_assets_tests.publish.trips import load_fleet

_loaded = []


@pytest.fixture
def fleet(home, tmp_path_factory):
    """A data folder with `load_fleet` done. It is loaded once, and copied for each test."""
    if _loaded:
        shutil.copytree(_loaded[0], home)
    else:
        load_fleet(home)
        _loaded.append(shutil.copytree(home, tmp_path_factory.mktemp("fleet") / "home"))
    return home
