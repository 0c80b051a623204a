"""Rows in, rows out: a pipeline's own steps on a real store, without Dagster, its history or publishing."""

import logging
from contextlib import contextmanager
from datetime import date
from functools import partial
from logging.handlers import BufferingHandler

from cityflow_assets.defs.registry import pipelines
from cityflow_assets.log import log
from cityflow_assets.settings import load_settings
from cityflow_assets.stores import open_store
from cityflow_assets.warehouse.planner import Planner
from cityflow_assets.warehouse.source import Handover
from cityflow_assets.warehouse.writer import Writer


def load(name, *files, first=None, last=None, choice=None, fails=False):
    """Land the files and build what is stale. Returns the warnings and then the errors, in one text."""
    store = open_store(load_settings())
    pipeline = pipelines(store.settings)[name]
    first, last = (day and date.fromisoformat(str(day)) for day in (first, last))
    handover = Handover(files, first, last, first, choice, asks_server=bool(first or last))
    with _warnings() as warnings:
        errors = list(pipeline.receive(store, handover).turned_away)
        with store.session():
            errors += _build(pipeline, store, first, last)
    told = "\n".join([*(each.getMessage() for each in warnings), *errors])
    assert bool(errors) == fails, told
    return told


def _build(pipeline, store, first, last):
    """Returns the errors."""
    store.declare(pipeline.tables_needed)
    planner, settings = Planner(pipeline, store), store.settings
    days = planner.days(first, last)
    errors = list(pipeline.unsettled(store, planner.ledger, days if first or last else ()).errors)
    ties = partial(pipeline.tied_days, settings)
    writer = Writer(store, "rows", pipeline.chosen_parts(settings), only_stale=True, tied_days=ties)
    for run in planner.runs(days):
        for outcome in writer.write([step for step in pipeline.steps if step in run.steps], run.days):
            for finding in outcome.findings:
                if finding.failed and not finding.blocks:
                    log.warning("%s", finding.describe())
            errors += [str(outcome.error)] * bool(outcome.error)
    return errors


@contextmanager
def _warnings():
    handler = BufferingHandler(capacity=10_000)
    handler.setLevel(logging.WARNING)
    log.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        log.removeHandler(handler)
