"""Hands runs to a Dagster deployment, and waits for them."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import requests

from cityflow_assets.core.days import describe_days
from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.log import log
from cityflow_assets.engine.runs import Failure, Run
from cityflow_assets.orchestration.launch import FAILURES, decode_failures, run_arguments

WAVE_TAG = "cityflow/wave"
POLL_SECONDS = 0.1, 2
"""The shortest and the longest pause. Only the end of the last run holds up the next round."""
RETRY_DECISION_SECONDS = 10
"""Dagster tags a run with whether it will retry just after the run has failed, and only if retries are on."""
OPERATIONS = (Path(__file__).parent / "deployment.graphql").read_text("utf-8")


@dataclass(frozen=True)
class Deployment:
    """A Dagster webserver. Its daemon queues the runs, launches them, and retries those whose worker died."""

    url: str

    def execute(self, job: str, config: dict[str, Any], runs: Sequence[Run]) -> Iterator[tuple[Run, list[Failure]]]:
        """Submit the runs, and yield each as it ends, with its failures."""
        wave, selector = uuid4().hex, self._selector(job)
        waiting = {self._submit(selector, run, config, wave): run for run in runs}
        failed_at: dict[str, float] = {}
        while waiting:
            time.sleep(min(POLL_SECONDS[0] * len(waiting) ** 2, POLL_SECONDS[1]))
            found = self._ask("Runs", filter={"tags": [{"key": WAVE_TAG, "value": wave}]})["results"]
            # The newest come first, so each run's last retry stays.
            for root, attempt in {each["rootRunId"] or each["id"]: each for each in reversed(found)}.items():
                if root in waiting and _has_ended(attempt, failed_at):
                    yield waiting.pop(root), [] if attempt["status"] == "SUCCESS" else self._failures(attempt)

    def _selector(self, job: str) -> dict[str, str]:
        for repository in self._ask("Jobs")["nodes"]:
            if {"name": job} in repository["jobs"]:
                location = repository["location"]["name"]
                return {"repositoryLocationName": location, "repositoryName": repository["name"], "jobName": job}
        raise CityFlowError(f"Dagster at {self.url} has no job {job}; see whether its code location has loaded.")

    def _submit(self, selector: dict[str, str], run: Run, config: dict[str, Any], wave: str) -> str:
        arguments = run_arguments(run, config)
        tags = arguments["tags"] | {WAVE_TAG: wave, "dagster/retry_strategy": "ALL_STEPS"}
        parameters = {
            "selector": selector | {"assetSelection": [{"path": path} for path in arguments["asset_selection"]]},
            "runConfigData": arguments["run_config"],
            "executionMetadata": {"tags": [{"key": key, "value": value} for key, value in tags.items()]},
        }
        run_id = self._ask("Launch", parameters=parameters)["run"]["id"]
        log.info("Submitted %s as run %s", describe(run), run_id)
        return run_id

    def _failures(self, attempt: dict[str, Any]) -> list[Failure]:
        events = self._ask("Failures", id=attempt["id"])["events"]
        entries = (each for event in events for each in (event.get("failureMetadata") or {}).get("metadataEntries", ()))
        told = [each for entry in entries if entry["label"] == FAILURES for each in json.loads(entry["jsonString"])]
        ending = f"The run ended as {attempt['status'].lower()}; see {self.url}/runs/{attempt['id']}."
        return decode_failures(told) or [Failure(ending, may_pass=True)]

    def _ask(self, operation: str, **variables: Any) -> dict[str, Any]:
        request: dict[str, Any] = {"query": OPERATIONS, "operationName": operation, "variables": variables}
        try:
            reply = requests.post(f"{self.url}/graphql", json=request, timeout=300).json()
        except requests.RequestException:
            raise Transient(f"Dagster does not answer at {self.url}; runs that were submitted go on.") from None
        answer = (reply.get("data") or {}).get("answer") or {"errors": reply.get("errors") or [{"message": reply}]}
        if problem := answer.get("message") or next((error["message"] for error in answer.get("errors", ())), None):
            raise CityFlowError(f"Dagster at {self.url} refused: {str(problem).strip()}")
        return answer


def describe(run: Run) -> str:
    return describe_days(run.days) or ", ".join(step.title for step in run.steps)


def _has_ended(attempt: dict[str, Any], failed_at: dict[str, float]) -> bool:
    if attempt["status"] != "FAILURE":
        return attempt["status"] in ("SUCCESS", "CANCELED")
    will_retry = next((tag["value"] for tag in attempt["tags"] if tag["key"] == "dagster/will_retry"), None)
    waited = time.monotonic() - failed_at.setdefault(attempt["id"], time.monotonic())
    return will_retry == "false" if will_retry else waited > RETRY_DECISION_SECONDS
