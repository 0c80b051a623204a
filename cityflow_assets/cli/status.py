"""`cityflow status`."""

import json
import sys
from typing import Any

import click

from cityflow_assets.cli.console import print_table, printable
from cityflow_assets.cli.options import open_folder
from cityflow_assets.core.days import describe_days
from cityflow_assets.explain.status import describe_files, is_all_well, pipeline_statuses


@click.command()
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
@click.option("--check", is_flag=True, help="Exit with 1 if anything is stale, failed or held.")
def status(as_json: bool, output_format: str, check: bool) -> None:
    """Show each pipeline's days loaded, gaps, what is stale, failed checks and held deliveries."""
    statuses = pipeline_statuses(*open_folder())
    if as_json or output_format == "json":
        click.echo(json.dumps(statuses, default=str, indent=2))
    else:
        _print(statuses)
    if check and not is_all_well(statuses):
        sys.exit(1)


def _print(statuses: dict[str, dict[str, Any]]) -> None:
    print_table(
        ("pipeline", "days", "first", "last", "gap days", "stale days", "failed checks", "held"),
        [
            (
                name,
                each["days_loaded"],
                each["first_day"],
                each["last_day"],
                *map(len, (each["gaps"], each["stale_days"], each["failed_checks"], each["held"])),
            )
            for name, each in statuses.items()
        ],
    )
    for name, each in statuses.items():
        if details := _details(each):
            click.echo(f"\n{name}\n  " + "\n  ".join(map(printable, details)))


def _details(status: dict[str, Any]) -> list[str]:
    lines = [
        f"{label}: {describe_days(status[key])}"
        for label, key in (("gaps", "gaps"), ("pruned", "pruned_days"), ("missing or stale", "stale_days"))
        if status[key]
    ]
    for label, key in (("stale tables", "stale_tables"), ("published files out of date", "stale_files")):
        lines += [f"{label}: {', '.join(status[key])}"] * bool(status[key])
    if status["unread_files"]:
        lines.append(f"not read: {describe_files(status['unread_files'])}")
    for each in status["notices"]:
        lines += f"{each['kind']}: {'. '.join(filter(None, (each['subject'], each['text'])))}".split("\n")
    return lines
