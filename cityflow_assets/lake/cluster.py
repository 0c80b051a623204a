"""The instance and run launcher that deploy/dagster.yaml names, and the worker that takes their runs."""

from typing import Any

from dagster import DagsterInstance, DagsterRun
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG
from dagster_celery.tasks import create_execute_job_task

from cityflow_assets.errors import CityFlowError
from cityflow_assets.instance.base import BatchingInstance
from cityflow_assets.instance.internals import CheckRunHealthResult, WorkerStatus
from cityflow_assets.log import log

ANSWER_SECONDS = 15


class ClusterInstance(BatchingInstance):
    """Keeps its PostgreSQL connections, as Dagster's webserver does. A month's run would open thousands."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.optimize_for_webserver(statement_timeout=0, pool_recycle=300, max_overflow=20)


class WatchfulLauncher(CeleryRunLauncher):
    """Celery shows a task as started for ever when its whole worker dies, so the worker itself is asked."""

    def check_run_worker_health(self, run: DagsterRun) -> CheckRunHealthResult:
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
        raise CityFlowError("The dagster.yaml in DAGSTER_HOME has no Celery run launcher; see docs/deployment.md.")
    log.handlers.clear()  # Celery prints every line by itself.
    create_execute_job_task(launcher.celery)
    options = ["--concurrency=1", "--without-gossip", "--without-mingle", "--loglevel=info", f"--hostname={name}@%h"]
    launcher.celery.worker_main(["worker", *options])
