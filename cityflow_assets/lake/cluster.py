"""The instance and run launcher that deploy/dagster.yaml names, and the worker that takes their runs."""

from importlib import import_module
from socket import gethostname
from typing import Any

from celery.signals import heartbeat_sent, worker_process_init, worker_shutdown
from dagster import DagsterInstance, DagsterRun, DagsterRunStatus, QueuedRunCoordinator
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG
from dagster_celery.tasks import create_execute_job_task
from redis import RedisError

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.log import log
from cityflow_assets.core.startup import import_dagster
from cityflow_assets.instance.internals import CheckRunHealthResult, WorkerStatus, with_most_runs
from cityflow_assets.instance.spreading import SpreadingInstance

ANSWER_SECONDS = 15
PRESENT = "cityflow-worker-"
"""Starts the key in Redis that a worker renews with each heartbeat."""


class ClusterInstance(SpreadingInstance):
    """Keeps its PostgreSQL connections, as Dagster's webserver does. A month's run would open thousands."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.optimize_for_webserver(statement_timeout=0, pool_recycle=300, max_overflow=20)

    def get_concurrency_config(self) -> Any:
        """No more runs than workers, since Dagster can terminate a run in its queue, but not one in the broker."""
        config, launcher = super().get_concurrency_config(), self.run_launcher
        return with_most_runs(config, launcher.worker_count()) if isinstance(launcher, WatchfulLauncher) else config


class PromptQueue(QueuedRunCoordinator[DagsterInstance]):
    """A worker idles until the daemon looks at the queue, so this replaces Dagster's setting of whole seconds."""

    @property
    def dequeue_interval_seconds(self) -> Any:
        return 0.4


class WatchfulLauncher(CeleryRunLauncher):
    def worker_count(self) -> int:
        try:
            return len(set(self.celery.backend.client.scan_iter(f"{PRESENT}*", count=10_000)))
        except RedisError as error:
            log.warning("No run is launched while Redis does not answer: %s", error)
            return 0

    def terminate(self, run_id: str) -> bool:
        """A run that is interrupted without being marked as canceling counts as failed, and is retried."""
        run = self._instance.get_run_by_id(run_id)
        if not run or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        if DAGSTER_CELERY_TASK_ID_TAG in run.tags:
            super().terminate(run_id)
        if run.status == DagsterRunStatus.STARTING:  # No worker has it yet, to report its end.
            self._instance.report_run_canceled(run)
        return True

    def check_run_worker_health(self, run: DagsterRun) -> CheckRunHealthResult:
        """Celery shows a task as started for ever when its whole worker dies, so the worker itself is asked."""
        health = super().check_run_worker_health(run)
        task = self.celery.AsyncResult(run.tags[DAGSTER_CELERY_TASK_ID_TAG])
        if health.status != WorkerStatus.RUNNING or not isinstance(started := task.info, dict):
            return health
        worker = started["hostname"]
        answers = self.celery.control.inspect([worker], timeout=ANSWER_SECONDS).query_task(task.id) or {}
        if answers.get(worker) or task.ready():
            return health
        return CheckRunHealthResult(WorkerStatus.FAILED, f"The worker {worker} is gone.")


def work(name: str) -> None:
    """Take one run at a time from the broker that DAGSTER_HOME's dagster.yaml names, until stopped."""
    with DagsterInstance.get() as instance:
        launcher = instance.run_launcher
    if not isinstance(launcher, CeleryRunLauncher):
        raise CityFlowError("The dagster.yaml in DAGSTER_HOME has no Celery run launcher; see docs/operations.md.")
    create_execute_job_task(launcher.celery)
    key, redis = f"{PRESENT}{name}@{gethostname()}", launcher.celery.backend.client
    # These are called from Celery's own loop, so a worker that hangs or is cut off stops counting too.
    heartbeat_sent.connect(lambda **_: redis.set(key, "", ex=ANSWER_SECONDS), weak=False)
    worker_shutdown.connect(lambda **_: redis.delete(key), weak=False)
    # In the process that executes the runs, since DuckDB's and Delta's threads would not survive its fork.
    worker_process_init.connect(_prepare)
    launcher.celery.conf.worker_proc_alive_timeout = 300
    options = ["--concurrency=1", "--without-gossip", "--without-mingle", "--loglevel=info", f"--hostname={name}@%h"]
    launcher.celery.worker_main(["worker", *options])


def _prepare(**_: Any) -> None:
    """Spares the first run some seconds of imports."""
    import_dagster()
    for module in ("pandas", "pyarrow.dataset"):
        import_module(module)
    log.info("Prepared for runs.")
