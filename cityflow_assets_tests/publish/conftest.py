import pytest

from cityflow_assets_tests.publish.trips import load_fleet
from cityflow_assets_tests.support import browser


@pytest.fixture
def fleet(start_from):
    """A data folder with `load_fleet` done."""
    return start_from(load_fleet)


@pytest.fixture(scope="module")
def one_browser():
    with browser():
        yield
