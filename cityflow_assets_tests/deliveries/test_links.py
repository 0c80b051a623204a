import pytest

from cityflow_assets.core.settings import load_settings
from cityflow_assets.deliveries.landing.arrivals import open_landing


@pytest.mark.parametrize("link", ["landing", "landing/retail", "landing/retail/share", "landing/retail/share/a.csv"])
def test_nothing_behind_a_link_is_deleted_or_replaced(tmp_path, link):
    settings, theirs = load_settings(), tmp_path / "theirs"
    (original := theirs / "landing/retail/share/a.csv").parent.mkdir(parents=True)
    original.write_text("original")
    (settings.home / link).parent.mkdir(parents=True, exist_ok=True)
    (settings.home / link).symlink_to(theirs / link)
    (other := tmp_path / "other.csv").write_text("other")
    landing = open_landing(settings, "retail")
    landing.put(other, "share/a.csv")
    landing.delete("share/a.csv")
    assert original.read_text() == (landing.folder / "share/a.csv").read_text() == "original"
