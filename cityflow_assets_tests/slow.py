"""Which tests `make test` leaves to `make test-slow`. A single test may also carry `pytest.mark.slow`."""

SLOW_FIXTURES = {"real_data", "s3"}

SLOW = (
    # Daemons, web servers, browsers, wheels, older releases and other processes.
    "automation/test_daemon.py",
    "automation/test_ui.py",
    "components/test_documented_source.py",
    "demo/test_tour.py",
    "instance/test_folder.py",
    "instance/test_runs.py",
    "publish/test_page.py",
    "test_crashes.py",
    "test_definitions.py::test_a_blocking_failure_exits_non_zero",
    "test_definitions.py::test_everything_materializes",
    "test_definitions.py::test_the_workspace_validates",
    "test_format_1.py",
    "test_installed.py",
    "test_start_up.py",
    "warehouse/test_duckdb_file.py",
    # Many runs in each test.
    "automation/test_event_log_sync.py",
    "automation/test_graph.py",
    "automation/test_landing.py",
    "automation/test_schedules.py",
    "defs/test_retail.py::test_two_runs_at_once",
    "deliveries/test_keys_across_days.py",
    "lake/",
    "orchestration/test_absent_files.py",
    "test_incremental.py",
    # Real files.
    "sources/test_reader_real_files.py",
)

QUICK = (
    # The exceptions, so that `make test` tries every promise.
    "automation/test_landing.py::test_a_run_is_not_launched_twice",
    "automation/test_schedules.py::test_the_trips_schedule_loads_what_is_landed",
    "demo/test_tour.py::test_a_folder_of_the_users_is_left_alone",
    "instance/test_folder.py::test_defaults_are_private_and_queue_runs",
    "lake/test_store.py::test_a_connection_keeps_the_commit_that_it_began_with[folder_lake",
    "lake/test_store.py::test_racing_writers_lose_no_commit",
    "publish/test_page.py::test_report_opens_the_page",
    "test_crashes.py::test_after_a_kill_every_day_is_whole_and_the_next_run_needs_no_clean_up[1-",
    "test_incremental.py::test_a_republished_month_rebuilds_only_itself_and_the_summary_compares[file",
    "test_incremental.py::test_after_any_history_an_incremental_run_equals_a_fresh_build[file-0",
    "warehouse/test_duckdb_file.py::test_a_run_lets_a_waiting_reader_in",
    "warehouse/test_duckdb_file.py::test_a_type_changes_only_if",
    "warehouse/test_duckdb_file.py::test_somebody_elses_database_is_left_alone",
)


def is_slow(item):
    name = item.nodeid.removeprefix("cityflow_assets_tests/")
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    is_listed = name.startswith(SLOW) and not name.startswith(QUICK)
    return is_listed or parameters.get("backend") == "lake" or not SLOW_FIXTURES.isdisjoint(item.fixturenames)
