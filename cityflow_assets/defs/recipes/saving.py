"""Saves each day's chunks as Parquet, to a folder or an S3-compatible store."""

import posixpath
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cityflow_assets.core.errors import CityFlowError, Transient
from cityflow_assets.core.files import replacing
from cityflow_assets.core.query import Query
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.steps import Build
from cityflow_assets.store.s3 import S3


def save_chunks(build: Build) -> Query:
    """Runs inside the step's transaction, so a day that could not be saved stays stale."""
    in_order = Query("select * from validated_recipe_chunks order by recipe_date, recipe_name, recipe_id, kind")
    chunks = build.bind(in_order).to_arrow(build.db)
    saved_before = {slot.day for slot, entry in build.ledger.entries(build.step.main).items() if entry.row_count}
    s3 = S3(build.settings.recipes, "recipes")
    for day in build.batch.days:
        rows = chunks.filter(pc.field("recipe_date") == day)
        # A day that no longer has chunks gets an empty file, which overwrites the old one.
        if len(rows) or day in saved_before:
            _save(build.settings, s3, f"{day}.parquet", rows)
    return Query.from_file(__file__, "recipe_files")


def _save(settings: Settings, s3: S3, name: str, rows: pa.Table) -> None:
    location = settings.recipes.location
    if "://" in location.removeprefix("s3://"):
        raise CityFlowError("The setting recipes.location must be a folder or start with s3://.")
    place = str(settings.draft / "recipes" / name) if settings.draft else posixpath.join(location, name)
    try:
        if place.startswith("s3://"):
            pq.write_table(rows, place.removeprefix("s3://"), filesystem=s3.filesystem)
        else:
            with replacing(settings.home / Path(place).expanduser()) as draft:
                pq.write_table(rows, draft)
    except OSError as error:
        kind = Transient if "NETWORK_CONNECTION" in str(error) else CityFlowError
        raise kind(f"Cannot save {place}: {error}") from None
