"""Which corrections are too large to take without asking."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cityflow_assets.core.settings.deliveries import CorrectionLimits
from cityflow_assets.deliveries.messages import counted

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


def is_start_of(whole: Path, start: Path) -> bool:
    """Whether `start` is a truncated copy of `whole`. Comparing bytes also finds a cut inside the last value."""
    if start.stat().st_size >= whole.stat().st_size:
        return False
    with whole.open("rb") as longer, start.open("rb") as shorter:
        return all(piece == longer.read(len(piece)) for piece in iter(lambda: shorter.read(PIECE_BYTES), b""))
