"""Which corrections are too large to take without asking, and the message for a held delivery."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from cityflow_assets.deliveries.journal import Delivery
from cityflow_assets.settings.deliveries import CorrectionLimits

NOW = "now"
IS_HELD = "is held, and changes nothing"
MOST_NAMES = 3
PIECE_BYTES = 2**20


@dataclass(frozen=True)
class Change:
    """What a correction does to the rows that it replaces. Rows that it only adds are no part of this."""

    replaced: int
    lost: int
    """Replaced rows for which the correction has no usable row."""
    totals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Each total before and after the correction."""
    is_cut: bool = False
    """The correction is a truncated copy of the file that it replaces."""
    spoils_rows: bool = False
    """The correction has unreadable rows in place of good ones."""

    def objection(self, limits: CorrectionLimits, names: str) -> str:
        """Why the correction is held; empty if it is not."""
        if limits.max_lost_share < 1:
            if self.is_cut:
                return f"it lacks the end of {names}, as a file that was cut short would"
            if self.lost > max(limits.max_lost_rows, limits.max_lost_share * self.replaced):
                return f"it would take away {self.lost:,} of the {self.replaced:,} rows that it replaces in {names}"
            if self.lost and self.spoils_rows:
                return f"it has unreadable rows in place of {counted(self.lost, 'good row')} of {names}"
        factor = limits.max_total_factor
        for name, (before, after) in self.totals.items():
            if before and factor != float("inf") and not 1 / factor < after / before < factor:
                return f"it would take the {name} that it replaces in {names} from {before:,.2f} to {after:,.2f}"
        return ""


def held(delivery: Delivery, cause: str, figures: Mapping[str, str]) -> Delivery:
    return replace(delivery, reading="held", remark=cause, figures=figures)


def is_start_of(whole: Path, start: Path) -> bool:
    """Whether `start` is a truncated copy of `whole`. Comparing bytes also finds a cut inside the last value."""
    if start.stat().st_size >= whole.stat().st_size:
        return False
    with whole.open("rb") as longer, start.open("rb") as shorter:
        return all(piece == longer.read(len(piece)) for piece in iter(lambda: shorter.read(PIECE_BYTES), b""))


def describe_figures(row_count: int, totals: Mapping[str, Any]) -> str:
    sums = (
        f"{name} {total:,.2f}" if isinstance(total, Decimal | float) else f"{name} {total:,}"
        for name, total in totals.items()
    )
    return ", ".join([counted(row_count, "row"), *sums])


def describe_names(deliveries: Iterable[Delivery]) -> str:
    names = list(dict.fromkeys(each.name for each in deliveries))
    return ", ".join(names[:MOST_NAMES]) + (f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else "")


def describe_ids(deliveries: Iterable[Delivery]) -> str:
    """With their ids, which tell the versions of a file apart."""
    return describe_names(replace(each, name=f"{each.name} ({each.number})") for each in deliveries)


def describe_hold(pipeline: str, delivery: Delivery, path: Path) -> str:
    """The cause, then the figures under each reading with the command that chooses it."""
    command = f"cityflow run {pipeline} {shlex.quote(str(path))} --as"
    figures = {**delivery.figures, "mistake": "the same as now"}
    lines = [f"{delivery.name} {IS_HELD}: {delivery.remark}.", f"  Now: {figures.pop(NOW)}."]
    for options, text in figures.items():
        reading = options.split()[0]
        lines += [f"  As {'an' if reading[0] in 'au' else 'a'} {reading}: {text}.", f"    {command} {options}"]
    return "\n".join(lines)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
