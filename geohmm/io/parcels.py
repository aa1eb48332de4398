"""A layer of parcels on a raster's grid, and the same layer with what was found in each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely

from geohmm.compute.runner import batched
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, ending_of, name_of
from geohmm.io.raster.grid import Grid
from geohmm.io.tables import SHEETS, check_sheet_output, rename_clashes, write_sheet
from geohmm.io.vector.rasterize import feature_crs, in_pixels
from geohmm.io.vector.read import numbered_features, read_features
from geohmm.io.vector.write import LayerStyle, check_features_output, write_frame
from geohmm.io.zonal import Outlines


class Parcels:
    """`features` as the user gave them, and their `shapes` in pixel coordinates.

    A point, or a polygon that `is_thin` and holds no pixel's centre, has the shape of a pixel under it.
    """

    def __init__(self, source: Any, grid: Grid, *, points: bool = False) -> None:
        self.name, crs = name_of(source), feature_crs(grid)
        self.features = features = read_features(source, None)
        if not points and (shapely.get_dimensions(features.geometry.to_numpy()) != 2).any():
            raise GeohmmError(f"{self.name} has points or lines; parcels must be polygons")
        placed = features if features.crs == crs else numbered_features(features[["geometry"]], crs)
        self.shapes = shapes = np.full(len(features), shapely.Polygon())
        shapes[placed.index] = in_pixels(placed, grid, self.name)
        self.is_thin = ~shapely.is_empty(shapes)
        polygons = np.flatnonzero(self.is_thin & (shapely.get_dimensions(shapes) == 2))
        for some in batched(polygons, 2**14):
            self.is_thin[some[Outlines.of(shapes[some]).spans(grid.extent)[:, 0]]] = False
        corners = np.floor(shapely.get_coordinates(shapely.point_on_surface(shapes[self.is_thin]))).T
        shapes[self.is_thin] = shapely.box(*corners, *corners + 1)

    def with_columns(
        self, added: pd.DataFrame, output: PathLike | None, overwrite: bool, style: LayerStyle | None = None
    ) -> Any:
        """Return the features with more columns, and perhaps write them as a layer or a table."""
        result: Any = rename_clashes(self.features, added, "parcel").assign(**added)
        result = result[[*result.columns.drop("geometry"), "geometry"]]
        if output and ending_of(output) in SHEETS:
            write_sheet(result.drop(columns="geometry"), output, overwrite=overwrite)
        elif output:
            write_frame(result, output, overwrite=overwrite, style=style)
        return result


def check_parcels_output(path: PathLike, *, overwrite: bool, inputs: Sequence[object]) -> None:
    check = check_sheet_output if ending_of(path) in SHEETS else check_features_output
    check(path, overwrite=overwrite, inputs=inputs)
