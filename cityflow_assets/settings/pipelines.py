"""The sections of the pipelines."""

from pydantic import BaseModel, SecretStr

from cityflow_assets.settings.deliveries import CorrectionLimits, DeliveryRules
from cityflow_assets.settings.reading import FileReading, ReadingRules
from cityflow_assets.settings.section import SettingsSection


class OwnRules(SettingsSection):
    rules: dict[str, str] = {}
    """[Rules of your own](models.md#rules-of-your-own): from a reason to the SQL condition that rejects a row."""


class Trips(OwnRules, CorrectionLimits):
    pass


class Files(OwnRules, FileReading, DeliveryRules):
    pass


class Retail(Files):
    default_store: str | None = None
    """The store of rows that name none. Unset: such rows are rejected, unless a known export has a name for them."""


class Tolls(OwnRules, ReadingRules, DeliveryRules):
    """Its files have no headers to name."""


class Events(Files):
    url: SecretStr | None = None
    """An HTTP endpoint that is asked for each day, with `start_date` and `end_date`."""


class Recipes(Files):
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
    trips: Trips = Trips()
    retail: Retail = Retail()
    tolls: Tolls = Tolls()
    events: Events = Events()
    bikes: Files = Files()
    recipes: Recipes = Recipes()
