"""Saves each day's chunks as Parquet, to a folder or an S3-compatible store."""

from collections.abc import Callable
from functools import partial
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
    save = None
    for day in build.batch.days:
        rows = chunks.filter(pc.field("recipe_date") == day)
        # A day that no longer has chunks gets an empty file, which overwrites the old one.
        if len(rows) or day in saved_before:
            save = save or _saver(build.settings)
            save(f"{day}.parquet", rows)
    return Query.from_file(__file__, "recipe_files")


def _saver(settings: Settings) -> Callable[[str, pa.Table], None]:
    location = settings.recipes.location
    if location.startswith("s3://"):
        save = partial(_save_to_s3, S3(settings.recipes, "recipes"), location.removeprefix("s3://").rstrip("/"))
    elif "://" in location:
        raise CityFlowError("The setting recipes.location must be a folder or start with s3://.")
    else:
        save = partial(_save_to_folder, settings.home / Path(location).expanduser())
    return partial(_save_to_folder, settings.draft / "recipes") if settings.draft else save


def _save_to_folder(folder: Path, name: str, rows: pa.Table) -> None:
    try:
        with replacing(folder / name) as draft:
            pq.write_table(rows, draft)
    except OSError as error:
        raise CityFlowError(f"Cannot save {folder / name}: {error.strerror or error}.") from error


def _save_to_s3(s3: S3, prefix: str, name: str, rows: pa.Table) -> None:
    try:
        pq.write_table(rows, f"{prefix}/{name}", filesystem=s3.filesystem)
    except OSError as error:
        kind = Transient if "NETWORK_CONNECTION" in str(error) else CityFlowError
        raise kind(f"Cannot save s3://{prefix}/{name}: {error}") from None
