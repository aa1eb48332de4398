"""Time geohmm from file to file on generated scenes, beside the peers that are installed.

python -m tests.benchmarks.speed FOLDER [GROUP...]

The groups are peers, methods, emissions, inputs, layouts, small and large.
Scenes stay in FOLDER for the next run.
"""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage

import geohmm
from geohmm.options import EMISSIONS, METHODS
from tests.benchmarks import peers
from tests.benchmarks.formats import FORMATS, seconds_to_decode, serving
from tests.benchmarks.measure import GEOHMM, cost_of, error, read
from tests.farm import Farm

IMPORTS = "import dask.array, numba, rasterio, rioxarray, xarray"
FROM_PYTHON = """import geohmm, sys
geohmm.segment(sys.argv[3:], train=sys.argv[1]).to_raster(sys.argv[2], overwrite=True)
"""
FLOOR = f"""{IMPORTS}, sys
from concurrent.futures import ThreadPoolExecutor
def decode(path, top):
    with rasterio.Env(GDAL_CACHEMAX=2**26), rasterio.open(path) as image:
        image.read(window=((top, min(top + rows, image.height)), (0, image.width)))
with rasterio.open(sys.argv[3]) as image, ThreadPoolExecutor(dask.system.CPU_COUNT) as threads:
    rows = max(image.block_shapes[0][0], 256)
    strips = [(path, top) for path in sys.argv[3:] for top in range(0, image.height, rows)]
    list(threads.map(decode, *zip(*strips)))
with rasterio.open(sys.argv[1]) as truth:
    grid = {{name: truth.meta[name] for name in truth.meta if name != "driver"}}
    grid.update(compress="deflate", level=1, resampling="nearest")
    with rasterio.open(sys.argv[2], "w", "COG", **grid) as copy:
        copy.write(truth.read())
"""


class Bench:
    def __init__(self, options):
        self.options, self.size, self.rows = options, options.size, {}
        self.output = options.folder / "map.tif"

    def scene(self, size=None, classes=6, bands=6, **creation):
        size = size or self.size
        folder = self.options.folder / "-".join(map(str, [size, classes, bands, *creation.values()]))

        def write(scratch):
            Farm(size, classes=classes, bands=bands).write(scratch, **creation)
            if bands >= 18:
                add_clouds(scratch / "image.tif")

        return made_once(folder, write)

    def row(self, name, command, scene=None, match=False, repeats=None):
        cost = self.rows[name] = cost_of(command, repeats or self.options.repeats)
        wrong = f"{error(read(self.output), read(scene / 'truth.tif'), match):.1f}" if scene else ""
        print(f"| {name} | {cost.seconds:.2f} | {cost.megabytes:,} | {wrong} |", flush=True)

    def segment(self, name, scene, *options, scored=True, images=None):
        clusters = "--classes" in options
        source = [] if clusters else ["--train", scene / "train.tif"]
        command = [
            *GEOHMM,
            "segment",
            *(images or [scene / "image.tif"]),
            "-o",
            self.output,
            "--overwrite",
            *source,
            *options,
        ]
        self.row(name, command, scene if scored else None, clusters)

    def floor(self, name, scene):
        self.row(name, [sys.executable, "-c", FLOOR, scene / "truth.tif", self.output, scene / "image.tif"])

    def peers(self):
        scene = self.options.scene or self.scene()
        self.segment("geohmm", scene)
        self.segment("geohmm --classes 6", scene, "--classes", "6")
        self.floor("floor", scene)
        for peer in filter(peers.installed, ["smap", "qda", "cluster-smap"]):
            command = peers.command(peer, scene / "image.tif", scene / "train.tif", self.output)
            self.row(peer, command, scene, match="cluster" in peer, repeats=1)
            ours = self.rows["geohmm --classes 6" if "cluster" in peer else "geohmm"]
            print(f"| {peer} over geohmm | {self.rows[peer].seconds / ours.seconds:.1f}x | | |")

    def methods(self):
        scene = self.options.scene or self.scene()
        for method in METHODS:
            self.segment(method, scene, "--method", method)
        self.segment("cep, normal", scene, "--method", "cep", "--emission", "normal")
        self.segment("cep, 4 directions", scene, "--method", "cep", "--directions", "4")
        self.segment("domain conversion", scene, "--domain-conversion")
        self.segment("with confidence", scene, "--confidence", self.output.with_stem("confidence"))
        self.segment("with --min-area 1", scene, "--min-area", "1")
        self.row(
            "from Python",
            [sys.executable, "-c", FROM_PYTHON, scene / "train.tif", self.output, scene / "image.tif"],
            scene,
        )

    def emissions(self):
        for emission in EMISSIONS:
            self.segment(emission, self.options.scene or self.scene(), "--emission", emission)

    def inputs(self):
        """Each slow format, against the usual run plus decoding that format once on all cores."""
        scene, root = self.options.scene or self.scene(), self.options.folder.absolute()
        os.environ["no_proxy"] = "127.0.0.1"
        self.segment("the usual run", scene)
        with serving(root) as address:
            for name, write in FORMATS.items():
                folder = made_once(
                    root / f"{scene.name}-{write.__name__}", partial(write, scene / "image.tif")
                )
                images = sorted(path for path in folder.iterdir() if path.suffix != ".xml")
                if "remote" in name:
                    images = [f"{address}/{folder.name}/{path.name}" for path in images]
                self.segment(name, scene, images=images)
                decoding = seconds_to_decode(images)
                ratio = self.rows[name].seconds / (self.rows["the usual run"].seconds + decoding)
                print(f"| {name}: decoding it once | {decoding:.2f} | | |")
                print(f"| {name}: over that plus the usual run | {ratio:.2f}x | | |", flush=True)
        blocks = {"blockxsize": 1024, "blockysize": 1024, "interleave": "pixel", "zlevel": 1}
        self.segment("10 bands in blocks of 1024", self.scene(self.size * 10_980 // 7680, bands=10, **blocks))

    def layouts(self):
        sentinel = round(self.size * 10_980 / 7680)
        scenes = {
            "tiled": self.scene(),
            "striped": self.scene(tiled=False),
            "float32": self.scene(dtype="float32"),
            "2 classes": self.scene(classes=2),
            "16 classes": self.scene(classes=16),
            "10 bands, 1.43 times as wide": self.scene(sentinel, bands=10),
            "6 bands, as wide, in blocks of 1024": self.scene(sentinel, blockxsize=1024, blockysize=1024),
            "36 bands with clouds, half as wide": self.scene(self.size // 2, bands=36),
        }
        if self.options.real:
            scenes["real, mirrored"] = mirrored(self.options.real, self.options.folder, self.size)
        for name, scene in scenes.items():
            self.segment(name, scene)
            self.floor(f"{name}: floor", scene)
        for name in "tiled", "16 classes":
            self.segment(f"{name}: icm", scenes[name], "--method", "icm")

    def small(self):
        chip = self.scene(256)
        self.row("--help", [*GEOHMM, "--help"])
        self.row("importing the dependencies", [sys.executable, "-c", IMPORTS])
        self.segment("256 px chip", chip)
        seconds = []
        for _ in range(3):
            start = time.perf_counter()
            geohmm.segment(chip / "image.tif", self.output, train=chip / "train.tif", overwrite=True)
            seconds.append(time.perf_counter() - start)
        print(f"| 256 px chip, later call in Python | {min(seconds):.2f} | | |")
        with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
            repeats, self.options.repeats = self.options.repeats, 1
            self.segment("256 px chip, first run after install", chip)
            self.options.repeats = repeats
        del os.environ["NUMBA_CACHE_DIR"]

    def large(self):
        self.segment("usual size", self.scene())
        self.segment("ten times the pixels", self.scene(round(self.size * 24_320 / 7680)), scored=False)


def made_once(folder, write):
    """`write(path)` fills the folder, unless an earlier run has."""
    if not folder.exists():
        write(scratch := Path(tempfile.mkdtemp(dir=folder.parent)))
        scratch.rename(folder)
    return folder


def add_clouds(path):
    """Blank a different 30% of each date of six bands."""
    with rasterio.open(path, "r+") as image:
        for first in range(1, image.count, 6):
            haze = np.random.default_rng(first).normal(size=(24, 24)).astype(np.float32)
            haze = ndimage.zoom(haze, image.width / 24, order=1)
            bands = list(range(first, first + 6))
            image.write(image.read(bands) * (haze < np.quantile(haze[::8, ::8], 0.7)), bands)


def mirrored(source, folder, size):
    """A real scene's folder, reflected again and again up to `size`; the training labels appear once."""
    target = folder / f"{source.name}-{size}"
    target.mkdir(exist_ok=True)
    for name in "image.tif", "truth.tif", "train.tif":
        with rasterio.open(source / name) as small:
            padding = [(0, 0), (0, size - small.height), (0, size - small.width)]
            values = np.pad(small.read(), padding, "constant" if name == "train.tif" else "symmetric")
            profile = small.meta | {"width": size, "height": size, "tiled": True, "compress": "deflate"}
        with rasterio.open(target / name, "w", **profile) as large:
            large.write(values)
    return target


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="*", default=["peers"])
    parser.add_argument("--size", type=int, default=7680)
    parser.add_argument("--repeats", type=int, default=2, help="of geohmm's runs; the first may compile")
    parser.add_argument("--scene", type=Path, help="a folder with image, train and truth.tif, to use instead")
    parser.add_argument("--real", type=Path, help="such a folder, to mirror up to full size for `layouts`")
    options = parser.parse_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(options)
    for group in options.groups:
        print(f"\n| {group} | seconds | peak MB | error % |\n|---|--:|--:|--:|")
        getattr(bench, group)()


if __name__ == "__main__":
    main()
