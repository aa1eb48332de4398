"""A scene in the formats that are slow to read, and the time that decoding one takes on all cores."""

import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from multiprocessing import get_context
from threading import Thread

import numpy as np
import rasterio
import rasterio.shutil
import rioxarray
from dask.system import CPU_COUNT

from tests.io.server import Handler


def jpeg_2000(image, folder):
    """As Sentinel-2 comes: a lossless file for each band, in tiles of 1024 px."""

    def write(band):
        options = {"reversible": True, "quality": 100, "blockxsize": 1024, "blockysize": 1024}
        rasterio.shutil.copy(f"vrt://{image}?bands={band}", folder / f"B{band}.jp2", "JP2OpenJPEG", **options)

    with rasterio.open(image) as source, ThreadPoolExecutor(CPU_COUNT) as threads:
        list(threads.map(write, source.indexes))


def cog(image, folder):
    options = {"compress": "deflate", "level": 1, "predictor": True, "overviews": "none"}
    rasterio.shutil.copy(image, folder / "image.tif", "COG", **options)


def netcdf(image, folder):
    """As xarray saves it, in the library's own chunks."""
    with rioxarray.open_rasterio(image) as scene:
        scene.attrs.pop("long_name", None)
        scene.encoding |= {"zlib": True, "complevel": 1}
        scene.rename("reflectance").to_netcdf(folder / "image.nc")


def one_strip(image, folder):
    with rasterio.open(image) as source:
        options = {"compress": "deflate", "zlevel": 1, "predictor": 2, "interleave": "pixel"}
        rasterio.shutil.copy(source, folder / "image.tif", "GTiff", blockysize=source.height, **options)


FORMATS = {
    "JPEG 2000": jpeg_2000,
    "remote COG": cog,
    "compressed NetCDF": netcdf,
    "one-strip TIFF": one_strip,
}


@contextmanager
def serving(folder):
    """The address of a server on loopback, which reads only the bytes that are asked for."""

    class Files(Handler):
        def do_GET(self):
            path = folder / self.path.lstrip("/")
            self.send_range(np.memmap(path, mode="r")) if path.is_file() else self.send_error(404)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def seconds_to_decode(paths):
    """Each row of blocks once, with no start-up. It takes processes, as HDF5 serves one thread at a time."""
    parts = []
    for path in paths:
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"), rasterio.open(path) as image:
            rows = image.block_shapes[0][0]
            parts += [(path, top, min(top + rows, image.height)) for top in range(0, image.height, rows)]
    with ProcessPoolExecutor(CPU_COUNT, get_context("spawn")) as processes:
        list(processes.map(_started, range(CPU_COUNT)))
        start = time.perf_counter()
        list(processes.map(_decode, *zip(*parts, strict=True)))
        return time.perf_counter() - start


def _started(_):
    time.sleep(0.5)  # so that each process takes one


def _decode(path, top, bottom):
    # Turned the other way up, a NetCDF file's rows would straddle its chunks.
    settings = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_NETCDF_BOTTOMUP": "NO"}
    with rasterio.Env(GDAL_NUM_THREADS=1, **settings), rasterio.open(path) as image:
        image.read(window=((top, bottom), (0, image.width)))
