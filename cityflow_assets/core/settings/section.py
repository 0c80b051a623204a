"""What the sections of `cityflow.toml` share."""

from pydantic import BaseModel, ConfigDict


class SettingsSection(BaseModel):
    """A `[table]` of the settings file. Each field's docstring is its documentation."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


def comma_separated(value: object) -> object:
    """Let a list be written `a,b`, as it is in a variable or an option."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value
