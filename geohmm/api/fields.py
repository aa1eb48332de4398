"""`fields`."""

from typing import Any

import numpy as np
import pyarrow as pa
from geopandas import GeoDataFrame

from geohmm.analysis.polygons import SCHEMA, trace_map
from geohmm.analysis.sieve import check_min_area, sieve_codes
from geohmm.api.stages import reading
from geohmm.commands import checked
from geohmm.files import PathLike
from geohmm.io.maps.open import LabelMap
from geohmm.io.pixel_area import UNITS_PER_PIXEL, PixelAreas
from geohmm.io.vector.write import as_frame, check_features_output, write_frame
from geohmm.legend import MapLegend
from geohmm.objects.boundaries import number_fields

FEWEST_PIXELS = 20  # a smaller region is all edge


@checked
def fields(input: Any, output: PathLike | None = None, **options: Any) -> GeoDataFrame:
    """Find the boundaries of fields in a season or a scene, without labels.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .gpkg, .parquet, .shp or .geojson to write them to.

    Returns
    -------
    GeoDataFrame
        Polygons that cover all ground with data and do not overlap, with their `field` number, `pixels` and
        `hectares`. Give them to `segment` as `parcels`.

    Examples
    --------
    >>> list(geohmm.fields("scene.tif").columns)
    ['field', 'pixels', 'hectares', 'geometry']
    """
    with reading(input, output, check_features_output, options) as scene:
        grid, (areas, least) = scene.grid, (PixelAreas(scene.grid), FEWEST_PIXELS * UNITS_PER_PIXEL)
        if "min_area" in options:
            areas, least = check_min_area(options["min_area"], grid)
        codes = sieve_codes(number_fields(scene, options.get("chunks")), areas, least, (0,), is_map=False)
        (source := LabelMap(codes, grid, 0, MapLegend())).check_placed()
        table = pa.Table.from_batches(trace_map(source), SCHEMA).drop_columns(["value", "name"])
    found = as_frame(table.add_column(0, "field", [np.arange(len(table)) + 1]), grid.crs)
    if output is not None:
        write_frame(found, output, overwrite=options.get("overwrite", False))
    return found
