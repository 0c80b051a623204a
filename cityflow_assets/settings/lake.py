"""Settings for the lake."""

from cityflow_assets.settings.section import Section


class Lake(Section):
    pass
