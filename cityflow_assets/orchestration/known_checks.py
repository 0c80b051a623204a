"""Keeps an asset's checks defined while its file has a mistake.

A run loads the definitions anew, and cannot start if the UI has selected a check that they lack.
"""

import json
from collections.abc import Iterable
from pathlib import Path

import dagster as dg

from cityflow_assets.core.files import replacing
from cityflow_assets.core.settings import Settings, load_settings
from cityflow_assets.core.steps import Step
from cityflow_assets.orchestration.metadata import asset_key
from cityflow_assets.orchestration.verdicts import check_specs


def remember_checks(settings: Settings, steps: Iterable[Step]) -> None:
    """Of the steps as the UI has loaded them."""
    before, names = _known(settings), dict[str, list[str]]()
    for spec in (spec for step in steps if not step.mistake for spec in check_specs(step)):
        names.setdefault(spec.asset_key.to_user_string(), []).append(spec.name)
    if before | names != before:
        with replacing(_file(settings), durable=False) as draft:
            draft.write_text(json.dumps(before | names), "utf-8")


def with_known_checks(step: Step) -> list[dg.AssetCheckSpec]:
    specs, known = check_specs(step), _known(load_settings()) if step.mistake else {}
    keys = (
        dg.AssetCheckKey(key, name)
        for key in map(asset_key, step.assets)
        for name in known.get(key.to_user_string(), ())
    )
    defined = {each.key for each in specs}
    return specs + [dg.AssetCheckSpec(each.name, asset=each.asset_key) for each in keys if each not in defined]


def _known(settings: Settings) -> dict[str, list[str]]:
    try:
        return json.loads(_file(settings).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def _file(settings: Settings) -> Path:
    return settings.cache / ".automation" / "known checks.json"
