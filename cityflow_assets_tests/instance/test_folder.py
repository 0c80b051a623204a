import signal

import dagster as dg
import pytest

from cityflow_assets.instance import open_instance, prepare
from cityflow_assets_tests.instance import workload
from cityflow_assets_tests.instance.conftest import STOCK_CONFIG

pytestmark = pytest.mark.slow
# Forks after the imports, so that the eight really arrive together.
OPEN_TOGETHER = """
import multiprocessing, pathlib, sys
import cityflow_assets.instance.local
from dagster import DagsterInstance
from cityflow_assets.instance import open_instance
from cityflow_assets.instance import prepare

def arrive(number):
    folder = pathlib.Path(sys.argv[1])
    gate.wait()
    prepare(folder)
    bare = sys.argv[2] == "bare"
    with DagsterInstance.from_config(str(folder)) if bare else open_instance(folder) as instance:
        instance.report_engine_event(str(number), job_name="job", run_id="shared")

fork = multiprocessing.get_context("fork")
gate = fork.Barrier(8)
processes = [fork.Process(target=arrive, args=[number]) for number in range(8)]
[process.start() for process in processes]
[process.join() for process in processes]
sys.exit(any(process.exitcode for process in processes))
"""

# Each start is killed one step later than the one before: just before it puts its nth file in place.
KILL_AT_EACH_STEP = """
import itertools, os, pathlib, signal, sys
import cityflow_assets.instance.local
from cityflow_assets.instance import open_instance

for step in range(4):
    if (child := os.fork()) == 0:
        renames = itertools.count()
        def die(event, _):
            if event == "os.rename" and next(renames) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(die)
        open_instance(pathlib.Path(sys.argv[1], str(step)))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_defaults_are_private_and_queue_runs(instance):
    assert not instance.telemetry_enabled
    assert instance.get_concurrency_config().run_queue_config.max_concurrent_runs == 2


def test_a_users_config_is_kept(tmp_path):
    (tmp_path / "dagster.yaml").write_text(STOCK_CONFIG)
    prepare(tmp_path)
    assert (tmp_path / "dagster.yaml").read_text() == STOCK_CONFIG


def test_a_folder_can_be_moved(tmp_path):
    with open_instance(tmp_path / "old") as instance:
        workload.backfill(instance, "2024-01-01", "2024-01-01")
    moved = (tmp_path / "old").rename(tmp_path / "nëw: 100% #1?")
    with open_instance(moved) as instance:
        assert workload.backfill(instance, "2024-01-02", "2024-01-02").success
        assert len(instance.get_materialized_partitions(dg.AssetKey("second"))) == 2
    assert list(tmp_path.iterdir()) == [moved]


@pytest.mark.parametrize(("opener", "config"), [("bare", None), ("ours", STOCK_CONFIG)])
def test_eight_processes_can_be_first(tmp_path, python, opener, config):
    folder = tmp_path / "dagster"
    if config:
        folder.mkdir()
        (folder / "dagster.yaml").write_text(config)
    assert python("-c", OPEN_TOGETHER, folder, opener).wait() == 0
    with open_instance(folder) as instance:
        assert sorted(event.message for event in instance.all_logs("shared")) == list("01234567")


def test_a_killed_first_start_needs_no_clean_up(tmp_path, python):
    assert python("-c", KILL_AT_EACH_STEP, tmp_path).stdout.read().split() == [str(-signal.SIGKILL)] * 4
    for folder in tmp_path.iterdir():
        with open_instance(folder) as instance:
            assert workload.backfill(instance, "2024-01-01", "2024-01-01").success
            assert instance.all_instigator_state() == []


def test_the_dagster_cli_shares_the_instance(instance, python, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", instance.root_directory)
    selection = ["-m", workload.__name__, "--select", "*", "--partition-range", "2024-01-01...2024-01-03"]
    assert python("-m", "dagster", "asset", "materialize", *selection).wait() == 0
    assert python("-m", "dagster", "instance", "migrate").wait() == 0
    assert len(instance.get_materialized_partitions(dg.AssetKey("second"))) == 3


def test_brackets_in_the_path_do_not_lose_the_settings(tmp_path):
    with open_instance(tmp_path / "a [b]") as instance:
        assert type(instance).__name__ == "LocalInstance"
        assert instance.get_settings("telemetry") == {"enabled": False}
