"""How a map lies on the page: its proportions, scale bar and north arrow, and outlines over it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from geohmm.io.pixel_area import PixelAreas
from geohmm.io.raster.grid import Grid

SIDE = 1000  # the longer side, in the units of the drawings


@dataclass(frozen=True)
class Frame:
    """A pixel is `across` by `down` units of the drawing; `down` is negative where rows run upwards."""

    width: float
    height: float
    across: float
    down: float
    metres: float  # to a unit, or NaN
    north: float  # degrees clockwise from the top, or NaN

    @classmethod
    def of(cls, grid: Grid) -> "Frame":
        (rows, cols), (sides, rises) = grid.shape, PixelAreas(grid).central_sides()
        (down, across), north = sides, rises / sides
        known = np.isfinite(across * down) and across * down > 0
        across, down = (across, down) if known else (1, 1)
        metres = max(cols * across, rows * down) / SIDE
        flip = -1 if grid.has_transform and grid.crs and grid.transform.determinant > 0 else 1
        angle = np.degrees(np.arctan2(north[1], -flip * north[0]))
        sizes = cols * across, rows * down, across, flip * down
        return cls(*(size / metres for size in sizes), metres if known else np.nan, angle)  # type: ignore[call-arg]

    @property
    def scale_bar(self) -> dict[str, Any] | None:
        """A round length of up to a third of the width, with its `percent` of that width."""
        if np.isnan(most := self.width * self.metres / 3):
            return None
        length = max(step for step in np.array([1, 2, 5]) * 10 ** np.floor(np.log10(most)) if step <= most)
        text = f"{length / 1000:,g} km" if length >= 1000 else f"{length:g} m"
        return {"text": text, "percent": round(100 * length / (3 * most), 2)}

    def outlines(self, polygons: np.ndarray, tolerance: float) -> list[str]:
        """SVG paths of polygons in pixel coordinates."""
        return [
            "".join(
                "M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in ring.coords[:-1]) + "Z"
                for ring in shapely.get_rings(shapely.get_parts(shape))
            )
            for shape in shapely.simplify(self._placed(polygons), tolerance, preserve_topology=False)
        ]

    def label_places(self, polygons: np.ndarray) -> list[tuple[float, float] | None]:
        """The middle of each polygon's widest part on the map, if it has one."""
        inside = shapely.buffer(self._placed(polygons), 0)  # without the lines along the map's edge
        return [shapely.maximum_inscribed_circle(one, 5).coords[0] if one.area else None for one in inside]

    def _placed(self, polygons: np.ndarray) -> np.ndarray:
        scale, shift = (self.across, self.down), (0, self.height if self.down < 0 else 0)
        moved = shapely.transform(polygons, lambda points: points * scale + shift)
        return shapely.intersection(shapely.make_valid(moved), shapely.box(0, 0, self.width, self.height))
