"""How deliveries, verdicts and holds are told."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from logging import INFO, WARNING
from pathlib import Path
from typing import Any

from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.standing import Delivery

IS_HELD = "is held, and changes nothing"
MOST_NAMES = 3


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def describe_figures(figures: Mapping[str, Any]) -> str:
    """A `row_count`, and totals."""
    sums = (
        f"{name} {total:,.2f}" if isinstance(total, Decimal | float) else f"{name} {total:,}"
        for name, total in figures.items()
        if name != "row_count"
    )
    return ", ".join([counted(figures.get("row_count", 0), "row"), *sums])


def describe_names(deliveries: Iterable[Delivery]) -> str:
    names = list(dict.fromkeys(each.name for each in deliveries))
    return ", ".join(names[:MOST_NAMES]) + (f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else "")


def describe_ids(deliveries: Iterable[Delivery]) -> str:
    """With their ids, which tell the versions of a file apart."""
    return describe_names(replace(each, name=f"{each.name} ({each.number})") for each in deliveries)


def hold_lines(delivery: Delivery, cause: str) -> list[str]:
    known = {"Days at stake": delivery.verdict.question.days, "Now": delivery.verdict.question.now}
    return [f"{delivery.name} {IS_HELD}: {cause}.", *(f"  {label}: {text}." for label, text in known.items() if text)]


def ways_to_settle(hold: Delivery) -> Iterator[tuple[str, str, str]]:
    """Each reading, with what follows `--as` to choose it, and the figures under it."""
    for options, figures in {**hold.verdict.question.figures, "mistake": "the same as now"}.items():
        yield options.split()[0], options, figures


def describe_hold(pipeline: str, delivery: Delivery, path: Path) -> str:
    """The cause, then the figures under each reading with the command that chooses it."""
    command = f"cityflow run {pipeline} {shlex.quote(str(path))} --as"
    lines = hold_lines(delivery, delivery.verdict.remark)
    for reading, options, text in ways_to_settle(delivery):
        lines += [f"  As {'an' if reading[0] in 'au' else 'a'} {reading}: {text}.", f"    {command} {options}"]
    return "\n".join([*lines, "  In the Dagster UI, the check no_delivery_held has a link for each choice."])


def describe_verdict(journal: Journal, delivery: Delivery) -> tuple[int, str]:
    """The log level, and the message. An addition and a hold have none."""
    name, number, verdict = delivery.name, delivery.number, delivery.verdict
    rows = {other: count for other, count in verdict.replaced.rows.items() if other != number}
    others = describe_names(map(journal.__getitem__, rows or verdict.overlaps))
    if delivery.events and (last := delivery.events[-1]).undoes:
        result = f"restored, as {verdict.reading}" if delivery.counts else "taken back"
        reversal = f"`cityflow undo {journal.landing.folder.name} {last.id}` reverses that"
        return INFO, f"{describe_ids([delivery])} is {result}. {reversal}."
    if verdict.reading == "repeat":
        return WARNING, f"{name} has the same rows as {others or 'are stored'}, and adds nothing."
    if verdict.reading == "mistake":
        return INFO, f"{name} is set aside as a mistake."
    effects = [f"it replaces {counted(sum(rows.values()), 'row')} of {others}"] * bool(rows)
    if outdated := verdict.replaced.rows.get(number):
        effects.append(f"a later version is stored for {outdated:,} of its rows")
    return INFO, f"{name} is read as {verdict.reading}: {', and '.join(effects)}." * bool(effects)
