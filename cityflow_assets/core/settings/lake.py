"""Settings for the lake."""

import re
from typing import Self

from pydantic import Field, SecretStr, model_validator

from cityflow_assets.core.settings.section import SettingsSection

S3_URL = r"s3://[a-z0-9][a-z0-9.-]+(/(?!\.\.?(/|$))[A-Za-z0-9_.=-]+)*/?"


class S3Access(SettingsSection):
    """How to reach a bucket."""

    endpoint: str | None = Field(default=None, pattern=r"^https?://[^@/\s]+/?$")
    """The address of an S3-compatible server, such as `http://127.0.0.1:9000`. Unset: Amazon S3."""
    region: str | None = None
    """The bucket's region. Unset: with keys `us-east-1`, and without them that of your AWS setup."""
    access_key_id: SecretStr | None = None
    """The S3 key's id. Unset: [AWS's usual chain](operations.md#s3-credentials) of variables, profiles and roles."""
    secret_access_key: SecretStr | None = None
    """The S3 key's secret."""


class Lake(S3Access):
    url: str | None = None
    """A folder or `s3://bucket/prefix` that holds the tables in place of `warehouse.duckdb`."""
    shared_landing: bool = False
    """Keep the landing files in the lake's `landing/`, where every worker finds them."""
    publish: bool = True
    """Refresh this data folder's `published/` after each run. `cityflow lake worker` turns it off for itself."""
    keep_hours: int = Field(default=168, ge=1, le=720)
    """How long a superseded file stays for queries that are still reading it."""

    @property
    def is_s3(self) -> bool:
        return (self.url or "").startswith("s3://")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.url and "://" in self.url and not re.fullmatch(S3_URL, self.url):
            raise ValueError("url must be a folder or s3://bucket/prefix")
        if self.shared_landing and not self.url:
            raise ValueError("shared_landing needs a url")
        return self
