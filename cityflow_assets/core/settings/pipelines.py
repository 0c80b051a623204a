"""The sections of the pipelines."""

from pydantic import BaseModel, SecretStr

from cityflow_assets.core.settings.deliveries import CorrectionLimits, DeliveryRules, Inbox
from cityflow_assets.core.settings.lake import S3Access
from cityflow_assets.core.settings.reading import FileReading, ReadingRules
from cityflow_assets.core.settings.section import SettingsSection


class OwnRules(SettingsSection):
    rules: dict[str, str] = {}
    """[Rules of your own](models.md#rules-of-your-own): from a reason to the SQL condition that rejects a row."""


class Trips(OwnRules, Inbox, CorrectionLimits):
    pass


class Files(OwnRules, Inbox, FileReading, DeliveryRules):
    pass


class Retail(Files):
    default_store: str | None = None
    """The store of rows that name none. Unset: such rows are rejected, unless a known export has a name for them."""


class Tolls(OwnRules, Inbox, ReadingRules, DeliveryRules):
    """Its files have no headers to name."""


class Events(Files):
    url: SecretStr | None = None
    """An HTTP endpoint that is asked for each day, with `start_date` and `end_date`."""


class Recipes(S3Access, Files):
    location: str = "published/recipe_chunks"
    """Where each day's chunks are saved as Parquet: a folder, taken from the data folder, or `s3://bucket/prefix`."""


class PipelineSections(BaseModel):
    trips: Trips = Trips()
    retail: Retail = Retail()
    tolls: Tolls = Tolls()
    events: Events = Events()
    bikes: Files = Files()
    recipes: Recipes = Recipes()
