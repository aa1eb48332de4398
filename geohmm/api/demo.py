"""The whole job on a generated season."""

from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geohmm.analysis.accuracy import Assessment, assess
from geohmm.analysis.areas import areas
from geohmm.analysis.polygons import polygonize
from geohmm.analysis.report.page import report
from geohmm.api.farm import CROPS, GRID, Farm, season, write
from geohmm.api.segment import segment
from geohmm.commands import checked
from geohmm.files import PathLike, check_output, make_folder, staged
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
    dated = season(folder / "season")
    images = [*dated.values()]
    make_folder(images[0].parent)
    image, truth, fields, districts, crops, page = paths = [folder / name for name in FILES]
    for path in paths + images:
        check_output(path, overwrite=overwrite)
    with staged(images[0], overwrite=overwrite) as scratch:
        for day, path in dated.items():
            farm.write_cloudy(day, scratch.with_name(path.name))
    with staged(image, overwrite=overwrite) as scratch:
        write(farm.image(date(2024, 7, 18), 1), scratch)
        write(farm.crops[farm.fields][None].astype(np.uint8) + 1, scratch.with_name(truth.name))
    labelled: Any = polygonize(GRID.wrap(farm.fields), nodata=np.nan)
    labelled = labelled[labelled["value"] % 4 == 0]
    names = np.array([*CROPS])[farm.crops[labelled["value"]]]
    write_frame(labelled[["geometry"]].assign(crop=names), fields, overwrite=overwrite)
    west, south, east, north = GRID.bounds
    middle = (south + north) / 2
    halves = shapely.box(west, [middle, south], east, [north, middle])
    halves = gpd.GeoDataFrame({"district": ["North", "South"]}, geometry=halves, crs=GRID.crs)
    write_frame(halves, districts, overwrite=overwrite)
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
