import geopandas as gpd
import numpy as np
import pytest
import shapely
from rasterio.features import shapes

from tests.farm import PROFILE, Farm, FarmSeason

FARM = Farm(448, seed=5)
TRUTH = FARM.rows(0, FARM.size)[1]


def field_numbers():
    index, inside = FARM.fields(0, FARM.size)
    return (np.ravel_multi_index(index, FARM.crops.shape)[1:-1, 1:-1] + 1).astype(np.int32) * inside


@pytest.fixture(scope="session")
def season(tmp_path_factory):
    return FarmSeason(FARM, images=12).write(tmp_path_factory.mktemp("season"))


@pytest.fixture(scope="session")
def register():
    """Every field of 30 pixels or more, with its crop and its number in `field_numbers`."""
    numbers = field_numbers()
    traced = shapes(numbers, numbers > 0, transform=PROFILE["transform"])
    layer = gpd.GeoDataFrame(
        [(int(number), shapely.geometry.shape(shape)) for shape, number in traced],
        columns=["number", "geometry"],
        crs=PROFILE["crs"],
    )
    layer = layer[layer.area >= 30 * 900].drop_duplicates("number", keep=False).reset_index(drop=True)
    return layer.assign(crop=np.array(FARM.legend.names)[FARM.crops.ravel()[layer["number"] - 1]])
