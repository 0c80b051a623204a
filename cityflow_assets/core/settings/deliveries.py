"""The settings that say how a pipeline's deliveries are read, and which are held."""

from typing import Literal

from pydantic import Field

from cityflow_assets.core.settings.section import SettingsSection


class Inbox(SettingsSection):
    inbox: str | None = None
    """A folder or `s3://bucket/prefix` that is [read for deliveries](deliveries.md#an-inbox), and never written."""


class CorrectionLimits(SettingsSection):
    max_lost_share: float = Field(default=0.02, ge=0, le=1)
    """A correction is held if it takes away more than this share of the rows that it replaces. At 1, none is."""
    max_lost_rows: int = Field(default=5, ge=0)
    """A correction may take away this many rows, whatever their share."""
    max_total_factor: float = Field(default=2, gt=1)
    """A correction is held if it multiplies or divides a total by this or more. At `inf`, none is."""


class DeliveryRules(CorrectionLimits):
    read_as: Literal["addition", "correction", "update"] | None = None
    """How to read every delivery that overlaps an earlier one. Unset: by its rows, and held where they do not tell."""
