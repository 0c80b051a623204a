"""What the UI would show, asked of Dagster's GraphQL API."""

from collections import defaultdict
from datetime import date

import dagster as dg

from cityflow_assets.core.days import day_range, describe_days

ASSETS = """query($keys: [AssetKeyInput!]) {
  answer: assetNodes(assetKeys: $keys) {
    assetKey { path }
    assetPartitionStatuses { ... on TimePartitionStatuses { ranges { status startKey endKey } } }
    assetChecksOrError { ... on AssetChecks { checks {
      name
      latest: executionForLatestMaterialization { status evaluation { description severity } } } } } } }"""
LATEST = """query($keys: [AssetKeyInput!]!) {
  answer: assetsLatestInfo(assetKeys: $keys) {
    assetKey { path } latestRun { id status endTime } latestMaterialization { runId timestamp } } }"""


class Asset:
    def __init__(self, node, info):
        self.days = defaultdict(set)
        """By status. None is the only partition of an unpartitioned asset."""
        if "ranges" in node["assetPartitionStatuses"]:
            for each in node["assetPartitionStatuses"]["ranges"]:
                span = day_range(date.fromisoformat(each["startKey"]), date.fromisoformat(each["endKey"]))
                self.days[each["status"]].update(span)
        elif status := _unpartitioned_status(info["latestRun"], info["latestMaterialization"]):
            self.days[status].add(None)
        self.checks = {each["name"]: each["latest"] for each in node["assetChecksOrError"].get("checks", ())}

    def colours(self, days):
        """Which of these days are materialized, failed or in progress, in words."""
        return {status: describe_days(own & set(days)) for status, own in self.days.items() if own & set(days)}

    def failing(self, severity="ERROR"):
        """What each such check says."""
        return {
            name: (each["evaluation"] or {}).get("description", "It did not run.")
            for name, each in self.checks.items()
            if each and "FAILED" in each["status"] and (each["evaluation"] or {}).get("severity", "ERROR") == severity
        }


def assets(ask, *names):
    """By name, as `raw/trips`; all of them if none is given. `ask` takes a query and its variables."""
    nodes = ask(ASSETS, keys=[{"path": name.split("/")} for name in names] or None)
    infos = {_name(each): each for each in ask(LATEST, keys=[each["assetKey"] for each in nodes])}
    return {_name(each): Asset(each, infos[_name(each)]) for each in nodes}


def dry_run_report(instance, run_id):
    entries = instance.all_logs(run_id, dg.DagsterEventType.ENGINE_EVENT)
    found = (each.get_dagster_event().engine_event_data.metadata for each in entries)
    (report,) = (each["report"].value for each in found if "report" in each)
    return report


def _name(node):
    return "/".join(node["assetKey"]["path"])


def _unpartitioned_status(run, made):
    """As the UI works it out."""
    if not run or run["status"] != "FAILURE":
        return "MATERIALIZED" if made else None
    is_made = made and (made["runId"] == run["id"] or float(made["timestamp"]) > run["endTime"] * 1000)
    return "MATERIALIZED" if is_made else "FAILED"
