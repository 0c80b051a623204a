"""Writes steps that no data folder declares, through the engine alone."""

from cityflow_assets.core.steps import Pipeline
from cityflow_assets.engine.execution import Execution
from cityflow_assets.engine.runs import Options, Run
from cityflow_assets.graph.graph import Graph


def execution_of(store, steps, days=(), parts_setting=None, **options):
    pipeline = Pipeline("test", "", tuple(steps), parts_setting)
    graph = Graph({}, {}, {}).with_pipeline(pipeline)
    return Execution(graph, store, pipeline, Run(days, steps), Options(**{"only_stale": False} | options), "run")


def write_steps(*arguments, **options):
    """Returns the outcome of each step and month."""
    execution = execution_of(*arguments, **options)
    outcomes = list(execution.write())
    assert all(each.asset for each in execution.failures), execution.failures
    return outcomes
