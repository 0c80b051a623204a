import pytest

from cityflow_assets_tests.deliveries.desk import WITH_IDS, WITHOUT_IDS, deliver, write


@pytest.fixture
def give(tmp_path):
    def hand_over(text, **options):
        """`name: day,[id,]store,amount ...`, with days of January 2024 or as MM-DD."""
        name, _, body = text.partition(":")
        rows = [line.split(",", 1) for line in body.split()]
        lines = [f"2024-{day if '-' in day else f'01-{day:0>2}'},{rest}" for day, rest in rows]
        header = WITHOUT_IDS if lines and lines[0].count(",") == 2 else WITH_IDS
        return deliver(write(tmp_path / "exports" / name, header, lines), **options)

    return hand_over
