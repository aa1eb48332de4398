"""A TIFF of one strip is streamed, and gives what GDAL gives."""

import os

import numpy as np
import pytest
import rasterio
from rasterio.transform import from_origin

from geohmm import GeohmmError
from geohmm.engine.cache import cache
from geohmm.io.raster import one_strip
from geohmm.io.raster.file import Raster


@pytest.fixture(autouse=True)
def _every_file_is_large(monkeypatch):
    monkeypatch.setattr(one_strip, "LARGE", 0)
    monkeypatch.setattr(one_strip, "SLAB_BYTES", 2**16)
    yield
    cache.clear()


def written(path, dtype="uint16", **options):
    values = np.random.default_rng(0).normal(60, 40, (3, 2100, 37)).clip(-99 * ("u" not in dtype), 250)
    profile = {"count": 3, "height": 2100, "width": 37, "blockysize": 2100, "compress": "deflate"} | options
    with rasterio.open(path, "w", dtype=dtype, transform=from_origin(0, 0, 9, 9), **profile) as file:
        file.write(values.astype(dtype))
    return values.astype(dtype)


@pytest.mark.parametrize("layout", [{}, {"interleave": "band"}, {"endianness": "big"}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "codec", "predictor"),
    [("uint8", "lzw", 2), ("uint16", "deflate", 2), ("int16", "packbits", 1), ("int32", "zstd", 2),
     ("float32", "deflate", 3), ("float32", "lzw", 2), ("float64", "zstd", 3), ("float32", "lzma", 1)],
)  # fmt: skip
def test_every_codec_predictor_and_layout(tmp_path, dtype, codec, predictor, layout):
    written(path := tmp_path / "a & b.tif", dtype, compress=codec, predictor=predictor, **layout)
    raster = Raster.open(path)
    with rasterio.open(path) as file:
        expected = file.read([3, 1])[:, 700:, 5:30]
    assert raster.one_strip
    np.testing.assert_array_equal(raster.read([3, 1], slice(700, 2100), slice(5, 30)), expected, strict=True)


@pytest.mark.parametrize(
    "options", [{"blockysize": 1, "dtype": "uint8"}, {"blockysize": 2000}, {"nbits": 12}]
)
def test_other_files_are_left_to_gdal(tmp_path, options):
    written(tmp_path / "a.tif", **options)
    assert Raster.open(tmp_path / "a.tif").one_strip is None


@pytest.mark.parametrize("codec", ["deflate", "lzw", "zstd", "packbits"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, codec):
    written(path := tmp_path / "a.tif", compress=codec)
    os.truncate(path, path.stat().st_size - 5000)
    with pytest.raises(GeohmmError, match=r"a\.tif.*fetch it again"):
        Raster.open(path).read([1], slice(0, 9), slice(0, 9))


@pytest.mark.parametrize("place", np.linspace(0.1, 0.99, 20).round(3))
def test_a_changed_byte_in_a_deflated_strip_is_refused(tmp_path, place):
    written(path := tmp_path / "a.tif")
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1
    path.write_bytes(content)
    with pytest.raises(GeohmmError, match="damaged"):
        Raster.open(path).read([1], slice(0, 9), slice(0, 9))
