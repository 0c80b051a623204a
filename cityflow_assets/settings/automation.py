"""Settings for unattended runs."""

from cityflow_assets.settings.section import Section


class Automation(Section):
    pass


class Mail(Section):
    pass
