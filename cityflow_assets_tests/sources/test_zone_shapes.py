import pyproj
import pytest

from cityflow_assets.demo.zones import write_zone_shapes
from cityflow_assets.errors import BadData
from cityflow_assets.sources.zone_shapes import zone_outlines, zone_polygons, zones_of

JFK, TIMES_SQUARE, ATLANTIC = (-73.7781, 40.6413), (-73.9855, 40.758), (-70.0, 39.0)


def test_every_zone_has_a_shape_and_a_point_finds_its_own(tmp_path):
    path = write_zone_shapes(tmp_path)
    polygons = zone_polygons(path)
    assert set(polygons) == set(range(1, 264)) == {zone for zone, rings in zone_outlines(path, 100).items() if rings}
    to_degrees = pyproj.Transformer.from_crs("EPSG:2263", "EPSG:4269", always_xy=True).transform
    corners = (polygons[zone][0][:-1] for zone in (1, 57, 105))
    middles = [to_degrees(*(sum(axis) / len(ring) for axis in zip(*ring, strict=True))) for ring in corners]
    assert zones_of(path, [*middles, ATLANTIC, (None, None)]) == [1, 57, 105, None, None]
    assert zones_of(path, []) == []


def test_tlcs_own_file(real_data):
    path = real_data / "tlc" / "taxi_zones.zip"
    assert set(zone_polygons(path)) == set(range(1, 264))
    assert zones_of(path, [JFK, TIMES_SQUARE, ATLANTIC]) == [132, 230, None]


def test_a_cut_file_is_named(tmp_path):
    path = write_zone_shapes(tmp_path)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(BadData, match=r"taxi_zones\.zip"):
        zone_polygons(path)
