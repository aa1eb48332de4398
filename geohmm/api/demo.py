"""The whole job on a generated season."""

from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray as xr

from geohmm.analysis.accuracy import Assessment, assess
from geohmm.analysis.areas import areas
from geohmm.analysis.polygons import polygonize
from geohmm.analysis.report.page import report
from geohmm.api.farm import Farm, FarmSeason
from geohmm.api.segment import segment
from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output, staged
from geohmm.io.maps.open import open_map
from geohmm.io.vector.write import write_frame

FILES = ("image.tif", "truth.tif", "fields.gpkg", "districts.gpkg", "crops.tif", "report.html")


class Demo(NamedTuple):
    areas: pd.DataFrame
    accuracy: Assessment
    report: Path


@checked
def demo(folder: PathLike = "geohmm-demo", *, overwrite: bool = False) -> Demo:
    """Generate a cloudy season on a farm, map it, check the map against the truth and write a report.

    Parameters
    ----------
    folder
        Where to put the season's images, one clear image, the training fields, the map and the report.
    overwrite
        Replace those of an earlier demo.

    Returns
    -------
    Demo
        The `areas`, the `accuracy` and the path of the `report`.

    Examples
    --------
    >>> geohmm.demo("first-map").accuracy.overall_accuracy > 0.9
    True
    """
    folder, farm = Path(folder), Farm()
    season = FarmSeason(farm)
    images = [folder / "season" / f"farm_{day}.tif" for day in season.dates]
    try:
        images[0].parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GeohmmError(f"cannot make the folder {folder}: {error.strerror}; choose another") from error
    image, truth, fields, districts, crops, page = paths = [folder / name for name in FILES]
    for path in paths + images:
        check_output(path, overwrite=overwrite)
    with staged(images[0], overwrite=overwrite) as scratch:
        season.write(scratch.parent)
    with staged(image, overwrite=overwrite) as scratch:
        farm.write(scratch.parent)
        train = scratch.with_name("train.tif")
        polygons: Any = polygonize(train)
        train.unlink()
    names = np.array(farm.legend.names)[polygons["value"] - 1]
    write_frame(polygons[["geometry"]].assign(crop=names), "Polygon", fields, overwrite=overwrite)
    write_frame(_districts(open_map(truth)), "Polygon", districts, overwrite=overwrite)
    segment(images, crops, train=fields, field="crop", overwrite=overwrite)
    report(
        crops,
        page,
        image=images,
        reference=truth,
        zones=districts,
        zone_field="district",
        overwrite=overwrite,
    )
    return Demo(areas(crops), assess(crops, truth), page)


def _districts(labels: xr.DataArray) -> gpd.GeoDataFrame:
    west, south, east, north = labels.rio.bounds()
    middle = (south + north) / 2
    halves = shapely.box(west, [middle, south], east, [north, middle])
    return gpd.GeoDataFrame({"district": ["North", "South"]}, geometry=halves, crs=labels.rio.crs)
