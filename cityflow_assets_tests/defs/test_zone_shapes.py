import numpy as np
import pyproj
import pytest
import shapely

from cityflow_assets.core.errors import BadData
from cityflow_assets.defs.zones.zone_map import NO_POSITION, OUTSIDE_ZONES, POINTS_WORTH_A_GRID, ZoneMap
from cityflow_assets.defs.zones.zone_shapes import shapes_by_zone, zone_outlines
from cityflow_assets.demo.zones import write_zone_shapes

JFK, TIMES_SQUARE, ATLANTIC = (-73.7781, 40.6413), (-73.9855, 40.758), (-70.0, 39.0)


def zones_of(path, points):
    return ZoneMap(path).zones(*np.array(points, float).reshape(-1, 2).T).tolist()


def test_every_zone_has_a_shape_and_a_point_finds_its_own(tmp_path):
    path = write_zone_shapes(tmp_path)
    polygons = zone_outlines(path, 100)
    assert {zone for zone, rings in polygons.items() if rings} == set(range(1, 264))
    to_degrees = pyproj.Transformer.from_crs("EPSG:2263", "EPSG:4269", always_xy=True).transform
    corners = (polygons[zone][0][:-1] for zone in (1, 57, 105))
    middles = [to_degrees(*(sum(axis) / len(ring) for axis in zip(*ring, strict=True))) for ring in corners]
    assert zones_of(path, [*middles, ATLANTIC, (0.5, 0.5)]) == [1, 57, 105, OUTSIDE_ZONES, OUTSIDE_ZONES]
    assert zones_of(path, [(None, None), (0, 0), (-73.9, 0), (-740, 40.7), (-73.9, np.inf)]) == [NO_POSITION] * 5
    assert zones_of(path, []) == []


def test_tlcs_own_file(real_data):
    path = real_data / "tlc" / "taxi_zones.zip"
    assert {zone for zone, rings in zone_outlines(path, 100).items() if all(rings)} == set(range(1, 264))
    assert zones_of(path, [JFK, TIMES_SQUARE, ATLANTIC]) == [132, 230, OUTSIDE_ZONES]


@pytest.mark.parametrize("real", [False, True])
def test_the_grid_agrees_with_testing_each_point_in_feet(tmp_path, request, real):
    path = request.getfixturevalue("real_data") / "tlc/taxi_zones.zip" if real else write_zone_shapes(tmp_path)
    shapes = {zone: shapely.geometry.shape(shape) for zone, shape in shapes_by_zone(path).items()}
    corners = shapely.get_coordinates(shapely.segmentize([*shapes.values()], 500))
    random, count = np.random.default_rng(0), POINTS_WORTH_A_GRID
    feet = random.choice(corners, count) + random.normal(size=(count, 2)) * random.choice(
        [20, 100, 1e3, 1e5], (count, 1)
    )
    expected, tree = np.full(count, OUTSIDE_ZONES), shapely.STRtree(shapely.points(feet))
    for zone in sorted(shapes, reverse=True):
        expected[tree.query(shapes[zone], "intersects")] = zone
    degrees = pyproj.Transformer.from_crs("EPSG:2263", "EPSG:4269", always_xy=True).transform(*feet.T)
    wrong = ZoneMap(path).zones(*degrees) != expected
    borders = shapely.union_all(shapely.boundary([*shapes.values()])) if wrong.any() else None
    assert all(shapely.distance(borders, shapely.points(feet[wrong])) < 0.003)  # A millimetre.


def test_a_cut_file_is_named(tmp_path):
    path = write_zone_shapes(tmp_path)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(BadData, match=r"taxi_zones\.zip"):
        shapes_by_zone(path)
