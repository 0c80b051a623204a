"""Synthetic taxi zones, as a lookup and as shapes in TLC's layouts."""

import csv
import io
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapefile

NEWARK, JFK, LA_GUARDIA, UNKNOWN, OUTSIDE = 1, 132, 138, 264, 265
AIRPORTS = {NEWARK: "Newark Airport", JFK: "JFK Airport", LA_GUARDIA: "LaGuardia Airport"}

# Each area's zone ids, and its corners clockwise from the south-west in thousands of State Plane feet.
AREAS = [
    ("Bronx", range(2, 45), [(1003, 230), (1011, 271), (1044, 262), (1036, 234)]),
    ("Brooklyn", range(45, 106), [(976, 152), (994, 206), (1018, 182), (1016, 150)]),
    ("Queens", sorted({*range(106, 175)} - {*AIRPORTS}), [(1020, 183), (997, 215), (1060, 217), (1060, 183)]),
    ("Manhattan", range(175, 244), [(977, 196), (1001, 259), (1007, 256), (989, 196)]),
    ("Staten Island", range(244, 264), [(915, 122), (932, 173), (968, 170), (950, 135)]),
    ("EWR", [NEWARK], [(932, 184), (932, 197), (942, 197), (942, 184)]),
    ("Queens", [JFK], [(1031, 166), (1031, 182), (1054, 182), (1054, 166)]),
    ("Queens", [LA_GUARDIA], [(1014, 218), (1014, 226), (1024, 226), (1024, 218)]),
]
STATE_PLANE_FEET = (  # EPSG:2263
    'PROJCS["NAD_1983_StatePlane_New_York_Long_Island_FIPS_3104_Feet",GEOGCS["GCS_North_American_1983",'
    'DATUM["D_North_American_1983",SPHEROID["GRS_1980",6378137,298.257222101]],PRIMEM["Greenwich",0],'
    'UNIT["Degree",0.0174532925199433]],PROJECTION["Lambert_Conformal_Conic"],'
    'PARAMETER["False_Easting",984250],PARAMETER["False_Northing",0],PARAMETER["Central_Meridian",-74],'
    'PARAMETER["Standard_Parallel_1",40.6666666667],PARAMETER["Standard_Parallel_2",41.0333333333],'
    'PARAMETER["Latitude_Of_Origin",40.1666666667],UNIT["Foot_US",0.3048006096012192]]'
)


def _zone_name(zone: int) -> str:
    return AIRPORTS.get(zone, f"Synthetic zone {zone}")


def write_zone_lookup(folder: Path) -> Path:
    """Write taxi_zone_lookup.csv with 265 zones, of which only the airports and the last two are real."""
    rows = [(UNKNOWN, "Unknown", "N/A", "N/A"), (OUTSIDE, "N/A", "Outside of NYC", "N/A")]
    for borough, zones, _ in AREAS:
        service = {"EWR": "EWR", "Manhattan": "Yellow Zone"}.get(borough, "Boro Zone")
        rows += [(z, borough, _zone_name(z), "Airports" if z in (JFK, LA_GUARDIA) else service) for z in zones]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "taxi_zone_lookup.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        header = ("LocationID", "Borough", "Zone", "service_zone")
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows([header, *sorted(rows)])
    return path


def write_zone_shapes(folder: Path) -> Path:
    """Write taxi_zones.zip, a shapefile in which each borough is a grid of cells about where it lies."""
    parts = {suffix: io.BytesIO() for suffix in ("shp", "shx", "dbf")}
    cells = sorted((z, borough, ring) for borough, zones, corners in AREAS for z, ring in _cells([*zones], corners))
    with shapefile.Writer(shp=parts["shp"], shx=parts["shx"], dbf=parts["dbf"]) as shapes:
        shapes.field("OBJECTID", "N", 9)
        shapes.field("Shape_Leng", "F", 19, 3)
        shapes.field("Shape_Area", "F", 19, 3)
        shapes.field("zone", "C", 254)
        shapes.field("LocationID", "N", 4)
        shapes.field("borough", "C", 254)
        for zone, borough, ring in cells:
            shapes.poly([ring])
            length, area = sum(map(math.dist, ring, ring[1:])), abs(shapefile.signed_area(ring))
            shapes.record(zone, length, area, _zone_name(zone), zone, borough)
    parts["prj"] = io.BytesIO(STATE_PLANE_FEET.encode())
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "taxi_zones.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for suffix, part in parts.items():
            archive.writestr(zipfile.ZipInfo(f"taxi_zones.{suffix}"), part.getvalue(), zipfile.ZIP_DEFLATED)
    return path


def _cells(zones: list[int], corners: list[tuple[int, int]]) -> Iterator[tuple[int, list]]:
    """Cut a quadrilateral into a clockwise ring per zone, in rows from south to north."""
    south_west, north_west, north_east, south_east = np.array(corners) * 1000
    aspect = math.dist(south_west, north_west) / math.dist(south_west, south_east)
    rows = np.array_split(zones, round(math.sqrt(len(zones) * aspect)))
    west = np.linspace(south_west, north_west, len(rows) + 1)
    east = np.linspace(south_east, north_east, len(rows) + 1)
    for y, row in enumerate(rows):
        low, high = (np.linspace(west[edge], east[edge], len(row) + 1).tolist() for edge in (y, y + 1))
        for x, zone in enumerate(row.tolist()):
            yield zone, [low[x], high[x], high[x + 1], low[x + 1], low[x]]
