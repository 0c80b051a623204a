"""The sections of the pipelines."""

from typing import Literal

from pydantic import BaseModel, SecretStr

from cityflow_assets.settings.deliveries import CorrectionLimits, DeliveryRules
from cityflow_assets.settings.section import Section


class Files(DeliveryRules):
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """How to read a date such as 01/02/2024, where its column cannot settle that."""
    decimal_mark: Literal[".", ","] | None = None
    """How to read a number such as 1.234, where its column cannot settle that."""


class RetailColumns(Section):
    order_id: str | None = None
    """The header of the order id. Unset, as for the others: the common ones are recognised."""
    store: str | None = None
    """The header of the store."""
    amount: str | None = None
    """The header of the amount."""
    date: str | None = None
    """The header of the order's date."""


class Retail(Files):
    columns: RetailColumns = RetailColumns()


class Events(Files):
    url: SecretStr | None = None
    """An HTTP endpoint that is asked for each day, with `start_date` and `end_date`."""


class Recipes(DeliveryRules):
    location: str = "published/recipe_chunks"
    """Where each day's chunks are saved as Parquet: a folder, taken from the data folder, or `s3://bucket/prefix`."""
    endpoint: str | None = None
    """The address of an S3-compatible store, such as `http://127.0.0.1:9000`. Unset: Amazon S3."""
    region: str = "us-east-1"
    """The bucket's region."""
    access_key_id: SecretStr | None = None
    """The store's access key. Unset: AWS's usual variables and files."""
    secret_access_key: SecretStr | None = None
    """The store's secret key."""


class PipelineSections(BaseModel):
    trips: CorrectionLimits = CorrectionLimits()
    retail: Retail = Retail()
    tolls: Files = Files()
    events: Events = Events()
    bikes: Files = Files()
    recipes: Recipes = Recipes()
