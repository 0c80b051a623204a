"""A program that executes one run, and waits for a line of input at the moment that it is told."""

import sys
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
    hold_run(context.instance, context.run.run_id)
    yield
    reach("after the hold")


@dg.op(required_resource_keys={"holder"})
def work():
    pass


@dg.job(resource_defs={"holder": holder})
def job():
    work()


if __name__ == "__main__":
    with open_instance(Path(sys.argv[1])) as instance:
        job.execute_in_process(instance=instance, run_id=RUN_ID)
