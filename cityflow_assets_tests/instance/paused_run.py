"""A program that executes one run, and waits for a line of input at the moment that it is told."""

import sys
from contextlib import nullcontext
from pathlib import Path

import dagster as dg

from cityflow_assets.instance import open_instance
from cityflow_assets.instance.runs import hold_run

RUN_ID = "00000000-0000-4000-8000-000000000000"


def reach(moment):
    if moment == sys.argv[2]:
        print("paused", flush=True)
        input()


@dg.resource
def holder(context):
    reach("before the hold")
    with hold_run(context.instance, context.run.run_id):
        yield
    reach("after the hold")


@dg.op(required_resource_keys={"holder"})
def work():
    reach("working")


@dg.job(resource_defs={"holder": holder})
def job():
    work()


if __name__ == "__main__":
    with open_instance(Path(sys.argv[1])) as instance:
        planned_early = sys.argv[2] == "created"
        with hold_run(instance, RUN_ID) if planned_early else nullcontext():
            if planned_early:
                instance.create_run_for_job(job, run_id=RUN_ID)
                reach("created")
            job.execute_in_process(instance=instance, run_id=RUN_ID)
