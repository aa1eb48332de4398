"""A TIFF of one strip is streamed, and gives what GDAL gives."""

import lzma
import os
import struct
import zlib

import numpy as np
import pytest
import rasterio
import tifffile
import zstandard
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from rasterio.transform import from_origin

from geohmm import GeohmmError
from geohmm.compute.cache import cache
from geohmm.io.raster import one_strip
from geohmm.io.raster.file import Raster
from geohmm.io.raster.gdal import gdal_scope
from geohmm.window import Window


@pytest.fixture(autouse=True)
def _every_file_is_large(monkeypatch):
    monkeypatch.setattr(one_strip, "LARGE", 0)
    monkeypatch.setattr(one_strip, "BLOCK_BYTES", 2**16)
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
    np.testing.assert_array_equal(raster.read([3, 1], Window(700, 2100, 5, 30)), expected, strict=True)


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
        Raster.open(path).read([1], Window(0, 9, 0, 9))


@pytest.mark.parametrize("place", np.linspace(0.1, 0.99, 20).round(3))
def test_a_changed_byte_in_a_deflated_strip_is_refused(tmp_path, place):
    written(path := tmp_path / "a.tif")
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= 1
    path.write_bytes(content)
    with pytest.raises(GeohmmError, match="damaged"):
        Raster.open(path).read([1], Window(0, 9, 0, 9))


def by_hand(path, values, code, predictor, order, planar, sparse):
    """A TIFF whose tags GDAL itself would never write together. `values` are (band, row, column)."""
    strips = values[:, :, :, None] if planar else values.transpose(1, 2, 0)[None]
    if predictor == 2:
        whole = strips.view(f"u{values.itemsize}")
        strips = np.diff(whole, axis=2, prepend=whole.dtype.type(0))
    pack = {
        1: bytes,
        8: zlib.compress,
        32946: zlib.compress,
        34925: lambda raw: lzma.compress(raw, preset=0),
        50000: zstandard.compress,
        32773: lambda raw: b"".join(b"\0" + raw[at : at + 1] for at in range(len(raw))),
    }[code]
    packed = [pack(strip.astype(strip.dtype.newbyteorder(order)).tobytes()) for strip in strips]
    layout = {"planarconfig": "separate" if planar else "contig", "rowsperstrip": values.shape[1]}
    shape = values.shape if planar else (*values.shape[1:], len(values))
    with tifffile.TiffWriter(path, byteorder=order) as tiff:
        spare = [(318, "H", 1, predictor)]  # becomes the predictor's tag, which tifffile would check
        tiff.write(iter(packed), shape=shape, dtype=values.dtype, compression=8, photometric=1,
                   extratags=spare, metadata=None, **layout)  # fmt: skip
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tags = tiff.pages.first.tags
        tags[259].overwrite(code)
        if sparse:
            for tag in 273, 279:
                tags[tag].overwrite((0, *tags[tag].value[1:]))
        tiff.filehandle.seek(tags[318].offset)
        tiff.filehandle.write(struct.pack(f"{order}H", 317))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    code=st.sampled_from([1, 8, 32946, 34925, 50000, 32773]),
    predictor=st.sampled_from([1, 2]),
    dtype=st.sampled_from(["uint8", "int16", "uint32", "float32"]),
    order=st.sampled_from("<>"),
    planar=st.booleans(),
    sparse=st.sampled_from([False, False, True]),
)
def test_any_tags_give_what_gdal_gives(tmp_path_factory, dtype, **tags):
    assume(not (tags["sparse"] and dtype == "uint8"))  # GDAL itself fails on those
    values = np.random.default_rng(0).integers(250, size=(2, 2010, 5)).astype(dtype)
    by_hand(path := tmp_path_factory.mktemp("tags") / "a.tif", values, **tags)
    with gdal_scope(), rasterio.open(path) as file:
        expected = file.read()
    if not tags["sparse"] and (tags["code"] not in (1, 32773) or tags["predictor"] == 1):
        np.testing.assert_array_equal(expected, values)
    raster = Raster.open(path)
    assert bool(raster.one_strip) == (tags["code"] != 1 and not tags["sparse"])
    np.testing.assert_array_equal(raster.read([1, 2], Window(0, 2010, 0, 5)), expected, strict=True)
