"""Finds the taxi zones of millions of points. Import it late: its libraries are slow to load."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyproj
import shapely

from cityflow_assets.defs.zones.zone_shapes import shapes_by_zone

LON_LAT, STATE_PLANE_FEET = "EPSG:4269", "EPSG:2263"
"""Both on the NAD83 datum, so the projection needs no grid files."""
NO_POSITION, OUTSIDE_ZONES = 0, 265
ON_A_BORDER = -1
LONGEST_EDGE_FEET = 200
"""An edge that is straight in feet is a curve in degrees. At this length they differ by less than a millimetre."""
GRID_SIDE = 5000
"""Cells of about ten metres, in 50 MB."""
POINTS_WORTH_A_GRID = 100_000


class ZoneMap:
    """TLC's shapes in degrees. Only one thread may use it at a time."""

    def __init__(self, path: Path) -> None:
        zones, shapes = zip(*sorted(shapes_by_zone(path).items()), strict=True)
        to_degrees = pyproj.Transformer.from_crs(STATE_PLANE_FEET, LON_LAT, always_xy=True).transform
        in_feet = shapely.segmentize([shapely.geometry.shape(shape) for shape in shapes], LONGEST_EDGE_FEET)
        self._zones, self._shapes = zones, shapely.transform(in_feet, to_degrees, interleaved=False)
        shapely.prepare(self._shapes)
        west, south, east, north = shapely.total_bounds(self._shapes)
        # The outermost cells touch no zone, so points beyond the grid can be clipped to them.
        self._cell_width, self._cell_height = (east - west) / (GRID_SIDE - 4), (north - south) / (GRID_SIDE - 4)
        self._west, self._south = west - 2 * self._cell_width, south - 2 * self._cell_height

    def zones(self, longitudes: np.ndarray, latitudes: np.ndarray) -> np.ndarray:
        """Each point's zone; on a border, the lower id. Zero, NaN and impossible degrees are NO_POSITION."""
        known = (longitudes != 0) & (latitudes != 0) & (abs(longitudes) <= 180) & (abs(latitudes) <= 90)
        x, y = longitudes[known], latitudes[known]
        if len(x) < POINTS_WORTH_A_GRID:
            found = self._by_shapes(x, y)
        else:
            found = self._grid[self._row(y) * GRID_SIDE + self._column(x)]
            on_a_border = np.flatnonzero(found == ON_A_BORDER)
            found[on_a_border] = self._by_shapes(x[on_a_border], y[on_a_border])
        zones = np.full(len(known), NO_POSITION, np.int16)
        zones[known] = found
        return zones

    def _by_shapes(self, longitudes: np.ndarray, latitudes: np.ndarray) -> np.ndarray:
        """Tests each distinct point against the shapes whose bounds hold it."""
        # As complex numbers, the points come out sorted from west to east.
        points, places = np.unique(longitudes + 1j * latitudes, return_inverse=True)
        x, y = points.real.copy(), points.imag.copy()
        zones = np.full(len(points), OUTSIDE_ZONES, np.int16)
        for zone, shape in zip(self._zones, self._shapes, strict=True):
            west, south, east, north = shape.bounds
            strip = slice(x.searchsorted(west), x.searchsorted(east, "right"))
            unplaced = (y[strip] >= south) & (y[strip] <= north) & (zones[strip] == OUTSIDE_ZONES)
            near = strip.start + np.flatnonzero(unplaced)
            zones[near[shapely.intersects_xy(shape, x[near], y[near])]] = zone
        return zones[places]

    @cached_property
    def _grid(self) -> np.ndarray:
        """Row by row, the zone that each cell lies wholly in, or ON_A_BORDER."""
        border = self._border_cells()
        # The cells from one border cell to the next are all in one zone, so only the first is tested.
        starts = np.unique(np.concatenate([[0], border, border + 1]))
        rows, columns = np.divmod(starts, GRID_SIDE)
        is_clear = ~np.isin(starts, border)
        zones = np.full(len(starts), ON_A_BORDER, np.int16)
        zones[is_clear] = self._by_shapes(
            self._west + (columns[is_clear] + 0.5) * self._cell_width,
            self._south + (rows[is_clear] + 0.5) * self._cell_height,
        )
        return np.repeat(zones, np.diff(starts, append=GRID_SIDE**2))

    def _border_cells(self) -> np.ndarray:
        """Borders are cut into edges shorter than a cell, each of which stays within the cells at its corners."""
        lines = shapely.get_parts(shapely.boundary(self._shapes))
        short = shapely.segmentize(lines, 0.9 * min(self._cell_width, self._cell_height))
        points, line = shapely.get_coordinates(short, return_index=True)
        rows, columns = self._row(points[:, 1]), self._column(points[:, 0])
        first = np.flatnonzero(line[:-1] == line[1:])
        ends = (first, first + 1)
        return np.unique([rows[one] * GRID_SIDE + columns[other] for one in ends for other in ends])

    def _column(self, longitudes: np.ndarray) -> np.ndarray:
        return ((longitudes - self._west) / self._cell_width).clip(0, GRID_SIDE - 1).astype(np.int32)

    def _row(self, latitudes: np.ndarray) -> np.ndarray:
        return ((latitudes - self._south) / self._cell_height).clip(0, GRID_SIDE - 1).astype(np.int32)
