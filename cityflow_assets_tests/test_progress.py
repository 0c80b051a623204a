"""What a terminal shows of a long load."""

import io
import sys
from datetime import date

import pytest

from cityflow_assets.cli.console import show_log
from cityflow_assets.cli.runner import Order, run_pipeline
from cityflow_assets.core import progress
from cityflow_assets_tests.servers import serve
from cityflow_assets_tests.support import daily_trips, land_trips


@pytest.mark.parametrize("is_terminal", [True, False])
@pytest.mark.slow
def test_a_terminal_gets_bars_and_anything_else_lines(is_terminal, monkeypatch, tmp_path):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.delenv("CITYFLOW_OFFLINE")
    show_log()
    file = land_trips(daily_trips(), folder=tmp_path / "tlc" / "trip-data")
    with serve(tmp_path / "tlc") as server:
        monkeypatch.setenv("CITYFLOW_TLC_URL", server.url)
        assert run_pipeline(Order("trips", first=date(2024, 1, 1), last=date(2024, 1, 3)))
    shown = screen.getvalue()
    assert ("rows/s" in shown, f"\r{file.name}" in shown, "Building" not in shown) == (is_terminal,) * 3
    assert "There is no zone lookup" in shown
