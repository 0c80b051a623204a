"""Settings for unattended runs."""

from datetime import time
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator
from pydantic_settings import NoDecode

from cityflow_assets.core.settings.section import SettingsSection, comma_separated

Address = Annotated[str, Field(pattern=r'^[^@\s<>,;:"()]+@[^@\s<>,;:"()]+$')]
Occasion = Literal["failure", "retry", "start"]


class Automation(SettingsSection):
    watch_landing: bool = True
    """Load what arrives in the landing folders while the daemon runs."""
    interval_seconds: int = Field(default=15, ge=1)
    """How often the sensors look for files, dead runs and mail to send."""
    settle_seconds: float = Field(default=15, ge=0, allow_inf_nan=False)
    """How long a landing folder must stay unchanged before its files count as fully copied."""
    daily: bool = True
    """Run each pipeline's daily schedule."""
    daily_at: time = time(6)
    """When the daily schedules run, in New York time."""
    poll_tlc: bool = False
    """Ask TLC every hour for the month after the latest one, and daily whether it has replaced a downloaded one."""


class Mail(SettingsSection):
    host: str | None = None
    """Your SMTP server. Without it, no mail is sent."""
    port: int = Field(default=587, ge=1, le=65535)
    """The server's port."""
    security: Literal["starttls", "tls", "none"] | None = None
    """Certificates are always checked. Unset: `tls` on port 465, else `starttls` with a login, else `none`."""
    user: str | None = None
    """The name to log in with."""
    password: SecretStr | None = None
    """Best given as `CITYFLOW_MAIL__PASSWORD`."""
    to: Annotated[tuple[Address, ...], NoDecode, BeforeValidator(comma_separated)] = ()
    """The recipients."""
    sender: Address | None = None
    """The From address. Unset: the first recipient."""
    on: Annotated[tuple[Occasion, ...], NoDecode, BeforeValidator(comma_separated)] = ("failure",)
    """Any of `failure`, `retry` and `start`."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if bool(self.host) != bool(self.to):
            raise ValueError("it needs both host and to")
        return self
