"""TLC's taxi zones as shapes, from `taxi_zones.zip`. The libraries are imported late, since few runs need them."""

import struct
import zipfile
import zlib
from collections import Counter
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any

from cityflow_assets.core.errors import BadData

Point = tuple[float, float]
Ring = list[Point]


def zone_polygons(path: Path) -> dict[int, list[Ring]]:
    """Each zone's rings in New York State Plane feet: outlines clockwise, holes the other way."""
    return {
        zone: [shape.points[start:end] for start, end in pairwise([*shape.parts, len(shape.points)])]
        for zone, shape in shapes_by_zone(path).items()
    }


def zone_outlines(path: Path, tolerance_feet: int) -> dict[int, list[list[list[int]]]]:
    """For drawing: the outlines alone, with far fewer points, in whole feet."""
    import numpy as np
    import shapely

    def outlines(rings: list[Ring]) -> list[list[list[int]]]:
        lines = shapely.linestrings(np.concatenate(rings), indices=np.repeat(range(len(rings)), list(map(len, rings))))
        simple = shapely.simplify(lines[~shapely.is_ccw(lines)], tolerance_feet, preserve_topology=False)
        return [shapely.get_coordinates(line).astype(int).tolist() for line in simple]

    return {zone: outlines(rings) for zone, rings in zone_polygons(path).items()}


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
