"""Gives rows the taxi zones of their positions: 265 outside all zones, and null without a position.

The libraries are imported late, since few runs need them.
"""

from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING

from cityflow_assets.core.files import replacing
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Query, literal_path
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.store.connections import release_memory, scratch

if TYPE_CHECKING:
    import pyarrow as pa

    from cityflow_assets.defs.zones.zone_map import ZoneMap

PLACING_VERSION = "1"
"""Raise it when the same position and shapes would give another zone."""
BLOCK_ROWS = 32
BATCH_ROWS = 2**18
ROWS_WITH_ZONES = Query.from_file(__file__, "rows_with_zones", block_rows=BLOCK_ROWS)

_one_at_a_time = RLock()
"""A ZoneMap is not thread-safe, and placing two files at once would take twice the memory."""


def zones_at(longitudes: "pa.Array", latitudes: "pa.Array", shapes: LandedFile) -> "pa.Array":
    with _one_at_a_time:
        import pyarrow as pa

        from cityflow_assets.defs.zones.zone_map import NO_POSITION

        degrees = (axis.to_numpy(zero_copy_only=False) for axis in (longitudes, latitudes))
        zones = _zone_map(shapes.path, shapes.digest).zones(*degrees)
        return pa.array(zones, mask=zones == NO_POSITION)


def with_row_zones(rows: Query, positions: Query, file: LandedFile, version: str, shapes: LandedFile) -> Query:
    """A file's rows, with a `pickup_zone` and a `dropoff_zone` for each.

    `positions` has the longitude and latitude of the pickup and then of the dropoff, for every `source_row` in order.
    Their zones are kept in the cache until the file, `version` or the shapes change.
    """
    key = digest(file.name, file.digest, version, shapes.digest, PLACING_VERSION, str(BLOCK_ROWS))
    target = Path(f"{file.cache}.zones.{key}.parquet")
    if not target.exists():
        with _one_at_a_time:
            if _write_blocks(positions, shapes, target) > BATCH_ROWS:
                _zone_map.cache_clear()
                release_memory()
        file.forget("zones.*.parquet", keep=target)
    # Several files may be read in one query, so the parameter needs a name of its own.
    path = {f"zones_{key}": literal_path(target)}
    blocks = Query(f"select * from read_parquet($zones_{key}, hive_partitioning = false)", **path)
    return ROWS_WITH_ZONES.given(numbered_rows=rows, zone_blocks=blocks)


def _write_blocks(positions: Query, shapes: LandedFile, target: Path) -> int:
    """Returns the number of rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    pickups, dropoffs = [], []
    with scratch() as db:
        for batch in positions.relation(db).to_arrow_reader(BATCH_ROWS):
            pickups.append(zones_at(batch[0], batch[1], shapes))
            dropoffs.append(zones_at(batch[2], batch[3], shapes))
    ends = {"pickup_zones": _in_blocks(pickups), "dropoff_zones": _in_blocks(dropoffs)}
    blocks = pa.table({"block": pa.arange(0, len(ends["pickup_zones"])), **ends})
    with replacing(target, durable=False) as draft:
        pq.write_table(blocks, draft, BATCH_ROWS // BLOCK_ROWS)
    return sum(map(len, pickups))


def _in_blocks(batches: list["pa.Array"]) -> "pa.Array":
    import pyarrow as pa

    zones = pa.chunked_array(batches, pa.int16()).combine_chunks()
    return pa.ListArray.from_arrays([*range(0, len(zones), BLOCK_ROWS), len(zones)], zones)


@lru_cache(maxsize=1)
def _zone_map(path: Path, digest: str) -> "ZoneMap":
    """Cached for the next file. `digest` is only part of the cache key, so that new shapes give a new map."""
    from cityflow_assets.defs.zones.zone_map import ZoneMap

    return ZoneMap(path)
