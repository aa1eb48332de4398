import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from affine import Affine
from rasterio.warp import reproject

from geohmm import GeohmmError
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import open_stored
from tests.io.made import GEOREFERENCING, UTM, at, georeferencing, noise, write


@pytest.mark.parametrize("kind", GEOREFERENCING)
def test_georeferencing_survives_the_way_through_a_data_array(tmp_path, kind):
    source = write(tmp_path / "in.tif", noise(), **GEOREFERENCING[kind])
    grid = Grid.of(Grid.of(open_stored(source)).wrap(np.zeros((40, 50))))
    with rasterio.open(tmp_path / "out.tif", "w", count=1, dtype="uint8", **grid.profile):
        pass
    assert georeferencing(tmp_path / "out.tif") == georeferencing(source)


@pytest.mark.parametrize("kind", ["north-up", "south-up", "rotated", "geographic"])
@pytest.mark.parametrize("opener", [open_stored, rioxarray.open_rasterio])
@pytest.mark.parametrize("step", [1, 3, -1])
def test_a_slice_has_the_sliced_grid(tmp_path, kind, opener, step):
    profile = GEOREFERENCING[kind]
    sliced = opener(write(tmp_path / "in.tif", noise(), **profile))[:, 7::step, 11:30]
    found = rasterio.transform.xy(Grid.of(sliced).transform, [0, 2], [0, 5])
    expected = rasterio.transform.xy(profile["transform"], [7, 7 + 2 * step], [11, 16])
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_control_points_and_rpcs_follow_a_slice(tmp_path):
    gcps, rpcs = (
        Grid.of(open_stored(write(tmp_path / f"{kind}.tif", noise(), **GEOREFERENCING[kind]))[:, 7:, 11:])
        for kind in ("GCPs", "RPCs")
    )
    assert gcps.gcps[0][:4] == (-7, -11, -63, -32)
    assert (rpcs.rpcs.line_off, rpcs.rpcs.samp_off) == (13, 14)
    assert not gcps.has_transform


def test_one_row_keeps_its_pixel_size(tmp_path):
    assert Grid.of(open_stored(write(tmp_path / "in.tif", noise()))[:, 5:6]).transform == at(row=5)


def test_plain_float32_coordinates_in_degrees():
    lat, lon = (np.float32(start + 0.01 * np.arange(size)) for start, size in ((-32.995, 40), (-62.995, 50)))
    grid = Grid.of(xr.DataArray(noise()[0].T, dims=("lon", "lat"), coords={"lat": lat, "lon": lon}))
    assert (grid.shape, grid.crs.to_epsg()) == ((40, 50), 4326)
    np.testing.assert_allclose(grid.bounds, (-63, -33, -62.5, -32.6), atol=1e-4)


def test_uneven_coordinates_are_refused(tmp_path):
    with pytest.raises(GeohmmError, match="x is unevenly spaced"):
        Grid.of(open_stored(write(tmp_path / "in.tif", noise())).isel(x=[0, 1, 2, 9]))


def test_a_rotated_mask_lies_where_gdal_would_warp_it(tmp_path):
    mask, turned = noise(1, (70, 70), "uint8") % 2, at(-20, 5) * Affine.rotation(17)
    scene = open_stored(
        write(tmp_path / "scene.tif", noise(1), nodata=0),
        mask=write(tmp_path / "mask.tif", mask, transform=turned),
    )
    expected = np.zeros((1, 40, 50), "uint8")
    reproject(mask, expected, src_transform=turned, src_crs=UTM, dst_transform=at(), dst_crs=UTM)
    np.testing.assert_array_equal(scene == 0, expected == 1)
