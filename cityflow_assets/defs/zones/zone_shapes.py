"""TLC's taxi zones as shapes, from `taxi_zones.zip`. The libraries are imported late, since few runs need them."""

import struct
import zipfile
import zlib
from collections import Counter
from io import BytesIO
from pathlib import Path
from typing import Any

from cityflow_assets.core.errors import BadData


def zone_outlines(path: Path, tolerance_feet: int) -> dict[int, list[list[list[int]]]]:
    """For drawing: without holes, with far fewer points, in whole New York State Plane feet."""
    import shapely

    def outlines(shape: Any) -> list[list[list[int]]]:
        rings = shapely.get_exterior_ring(shapely.get_parts(shapely.geometry.shape(shape)))
        simple = shapely.simplify(rings, tolerance_feet, preserve_topology=False)
        return [shapely.get_coordinates(ring).astype(int).tolist() for ring in simple]

    return {zone: outlines(shape) for zone, shape in shapes_by_zone(path).items()}


def shapes_by_zone(path: Path) -> dict[int, Any]:
    import shapefile

    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(name).suffix.lower(): name for name in archive.namelist() if "__MACOSX" not in name}
            shp, dbf = (BytesIO(archive.read(members[suffix])) for suffix in (".shp", ".dbf"))
        rows = shapefile.Reader(shp=shp, dbf=dbf).shapeRecords(fields=["OBJECTID", "LocationID"])
        uses = Counter(row.record["LocationID"] for row in rows)
        # TLC's file gives zone 57 the LocationID 56, and zones 104 and 105 that of 103. Their OBJECTID is right.
        return {
            int(row.record["LocationID" if uses[row.record["LocationID"]] == 1 else "OBJECTID"]): row.shape
            for row in rows
        }
    except (zipfile.BadZipFile, zlib.error, struct.error, KeyError, ValueError, shapefile.ShapefileException) as error:
        raise BadData(f"{path.name} is not TLC's zipped shapefile of taxi zones.") from error
