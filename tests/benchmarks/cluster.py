"""Measure what a cluster costs, with real scheduler and worker processes on loopback.

python -m tests.benchmarks.cluster FOLDER [GROUP...]

The groups traffic, scaling and continent give the manual's figures, and are the default. There are also
memory and graph. Scenes stay in FOLDER for the next run.
To compare with another checkout, run its own copy of this file with the same --scene.
"""

import argparse
import logging
import os
import resource
import tempfile
import time
from contextlib import contextmanager
from copy import deepcopy
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import psutil
import rasterio
import rasterio.shutil
from distributed import Client
from rasterio.transform import from_origin

import geohmm
from geohmm.engine.cells import CELL, Layout, ModelPass
from geohmm.engine.passes import Passes
from geohmm.io.raster.nodata import Storage
from geohmm.io.scene.open import open_stored, pixels_of
from geohmm.window import Window
from tests.benchmarks import season
from tests.benchmarks.speed import Bench
from tests.cluster.processes import Cluster

GROUPS = ["traffic", "scaling", "continent"]
CPU = "client CPU s", "scheduler CPU s", "worker CPU s"
AFRICA = 34_000_000_000  # pixels of 30 m
ITERATING = {"classes": 6, "fit_on": "all", "tol": 0, "max_iter": 3}


def cpu_seconds(*processes):
    parents = [psutil.Process(process.pid) for process in processes]
    return sum(sum(member.cpu_times()[:2]) for parent in parents for member in [parent, *parent.children()])


def clocks(cluster=None):
    """Seconds, and CPU seconds of the client, the scheduler and the workers."""
    groups = [[cluster.scheduler], cluster.workers.values()] if cluster else []
    return np.array([time.perf_counter(), time.process_time(), *(cpu_seconds(*group) for group in groups)])


def figures(costs):
    return (f"{cost:.2f}" for cost in costs)


def repeated(image, path, size):
    """A VRT of `size` pixels square, which lays a square image side by side."""
    rasterio.shutil.copy(image.absolute(), path, "VRT")
    tree = ElementTree.parse(path)
    side = int(tree.getroot().get("rasterXSize"))
    tree.getroot().attrib |= {"rasterXSize": str(size), "rasterYSize": str(size)}
    for band in tree.iter("VRTRasterBand"):
        band.remove(source := band.find("SimpleSource"))
        for top, left in product(range(0, size, side), repeat=2):
            band.append(copy := deepcopy(source))
            copy.find("DstRect").attrib |= {"yOff": str(top), "xOff": str(left)}
    tree.write(path)
    return path


def loopback_bytes():
    """All that crosses loopback, headers and heartbeats included; other programs should be quiet."""
    counters = psutil.net_io_counters(pernic=True)
    return counters["lo" if "lo" in counters else "lo0"].bytes_sent


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


@contextmanager
def around_each_full_pass(note):
    run = Passes.run

    def noting(self, *arguments):
        if self.spool:
            note()
        totals = run(self, *arguments)
        if self.spool:
            note()
        return totals

    Passes.run = noting
    try:
        yield
    finally:
        Passes.run = run


class ClusterBench(Bench):
    @contextmanager
    def cluster(self, workers, **options):
        with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
            cluster.add(workers, nanny=True, **options)
            yield cluster

    def image(self):
        return (self.options.scene or self.scene()) / "image.tif"

    def warm_up(self, **options):
        """Import and load the kernels in every process."""
        geohmm.segment(self.scene(1100) / "image.tif", chunks=CELL, **options)

    def timed(self, options, cluster=None, **where):
        """Of the fastest run from file to file."""
        self.warm_up(train=self.scene(1100) / "train.tif", **where)
        image, costs = self.image(), []
        for _ in range(self.options.repeats):
            start = clocks(cluster)
            geohmm.segment(image, self.output, overwrite=True, chunks=self.options.chunks, **options, **where)
            costs.append((clocks(cluster) - start).tolist())
        return min(costs)

    def scaling(self):
        heading("trained bp", "seconds", *CPU)
        trained = {"train": self.image().with_name("train.tif")}
        for count in 1, 2:
            row(f"{count} thread(s)", *figures(self.timed(trained, threads=count)), "", "")
        sure = {"confidence": self.output.with_stem("confidence")}
        for count, cases in (1, {"": {}}), (2, {"": {}, ", --confidence": sure}):
            with self.cluster(count) as cluster:
                for name, more in cases.items():
                    costs = self.timed(trained | more, cluster, scheduler=cluster.address)
                    row(f"{count} worker(s){name}", *figures(costs))

    def traffic(self):
        heading("a later iteration", "MB moved", "of the image", "scheduler CPU s", "worker CPU s", "share")
        scene = open_stored(self.image())
        cases = {
            "bp": (scene, {}),
            "cep": (scene, {"method": "cep"}),
            "icm, normal": (scene, {"method": "icm", "emission": "normal"}),
            "icm, normal, Dask array": (scene + 0, {"method": "icm", "emission": "normal"}),
        }
        with self.cluster(2) as cluster:
            marks = []

            def note():
                cpu = cpu_seconds(cluster.scheduler), cpu_seconds(*cluster.workers.values())
                marks.append([loopback_bytes(), *cpu])

            for name, (image, options) in cases.items():
                marks.clear()
                with around_each_full_pass(note):
                    where = {"scheduler": cluster.address, "chunks": self.options.chunks}
                    geohmm.segment(image, **ITERATING, **options, **where)
                moved, scheduler, workers = np.diff(marks[3::2], axis=0).mean(0)
                cpu = f"{scheduler:.2f}", f"{workers:.2f}", f"{scheduler / workers:.1%}"
                row(name, f"{moved / 1e6:.2f}", f"{moved / scene.nbytes:.2%}", *cpu)

    def large(self):
        size, image = self.options.large, self.image()
        return repeated(image, self.options.folder / f"{image.parent.name}-{size}.vrt", size)

    def stages(self, cluster, images, model):
        """The clocks of the pass, of the writing and of what came before, and the valid pixels."""
        start, marks = clocks(cluster), []
        with Client(cluster.address), around_each_full_pass(lambda: marks.append(clocks(cluster))):
            result = geohmm.segment(images, model=model, chunks=self.options.chunks)
            result.to_raster(self.output, overwrite=True)
            end = clocks(cluster)
        return marks[-1] - marks[0], end - marks[-1], marks[0] - start, result.history["pixels"].iloc[-1]

    def continent(self):
        """A large scene and a cloudy season on two workers, and what they imply for Africa."""
        size, side = self.options.large, self.options.season
        small = argparse.Namespace(folder=self.options.folder, given=None, size=min(side, 2048), seed=0)
        train, _, *images = season.Bench(small).season()
        (folder := self.options.folder / f"season-repeated-{side}").mkdir(exist_ok=True)
        dates = [repeated(image, folder / f"{image.stem}.vrt", side) for image in images]
        for_season = geohmm.fit(images, train=train)
        for_scene = geohmm.fit(self.image(), train=self.image().with_name("train.tif"))
        with self.cluster(2) as cluster:
            self.warm_up(train=self.scene(1100) / "train.tif", scheduler=cluster.address)
            geohmm.segment(images, model=for_season, scheduler=cluster.address)
            labelling, writing, _, pixels = self.stages(cluster, self.large(), for_scene)
            season_pass, _, sampling, season_pixels = self.stages(cluster, dates, for_season)
        both = labelling + writing
        heading("a saved model, two workers", "seconds", *CPU)
        row(f"{size:,} px: the pass", *figures(labelling))
        row(f"{size:,} px: writing the map", *figures(writing))
        row(f"{len(dates)} dates of {side:,} px: the pass", *figures(season_pass))
        print(f"\nOn the large scene, the client's CPU is {both[1] / both[3]:.2%} of the workers'.")
        print(f"Valid pixels: {pixels:,} in the scene and {season_pixels:,} in the season.")

        # The sample before the pass has decoded some blocks for it.
        per_pixel = (season_pass[3] + sampling[3]) / season_pixels + writing[3] / pixels
        heading(f"{AFRICA:,} pixels of the season", "CPU s", "minutes with 100 one-thread workers")
        parts = {"workers": per_pixel, "scheduler": both[2] / pixels, "client": both[1] / pixels}
        for name, cost in parts.items():
            row(name, f"{cost * AFRICA:,.0f}", f"{cost * AFRICA / (6000 if name == 'workers' else 60):.1f}")

    def memory(self):
        heading("cep --classes 6, two workers of 1.5 GB", "seconds", "peak worker MB", "restarted")
        image = self.large()
        with self.cluster(2, memory="1.5GB") as cluster:
            before, start = cluster.client.run(os.getpid), time.perf_counter()
            geohmm.segment(
                image, self.output, classes=6, method="cep", overwrite=True, scheduler=cluster.address
            )
            seconds = time.perf_counter() - start
            restarted = len(before.items() - cluster.client.run(os.getpid).items())
            peak = max(
                cluster.client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss).values()
            )
        row(f"{open_stored(image).shape[-1]:,} px", f"{seconds:.1f}", f"{peak // 1024:,}", restarted)

    def graph(self):
        heading("graph of a pass over 100,000 px square", "jobs", "seconds", "CPU s")
        side, path = 100_000, self.options.folder / "empty.tif"
        grid = {"width": side, "height": side, "crs": "EPSG:32721", "transform": from_origin(0, 0, 30, 30)}
        rasterio.open(
            path, "w", count=6, dtype="uint16", tiled=True, sparse_ok=True, bigtiff=True, **grid
        ).close()
        model = geohmm.fit(self.scene(1100) / "image.tif", classes=6, method="icm", max_iter=2)
        inputs = {"file": path, "Dask array": da.ones((6, side, side), np.uint16, chunks=(1, 2000, 2000)) * 2}
        with self.cluster(1) as cluster, Client(cluster.address):
            for name, image in inputs.items():
                start = time.perf_counter(), time.process_time()
                scene = open_stored(image)
                layout = Layout.of(Window.of((side, side)), CELL)
                step = ModelPass(
                    model=model,
                    storage=Storage(*(scene[field].values for field in Storage._fields)),
                    layout=layout,
                )
                passes = Passes(pixels_of(scene), layout, None)
                _, jobs = passes.plan(step, passes.tasks)
                seconds, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
                row(name, f"{len(jobs):,}", f"{seconds:.2f}", f"{cpu:.2f}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="*", default=GROUPS)
    parser.add_argument("--size", type=int, default=7680)
    parser.add_argument("--large", type=int, default=24_320, help="the size for `continent` and `memory`")
    parser.add_argument("--season", type=int, default=6144, help="the size of the season for `continent`")
    parser.add_argument("--scene", type=Path, help="a folder with image.tif and train.tif, to use instead")
    parser.add_argument("--chunks", type=int)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)
    logging.getLogger("geohmm").setLevel(logging.ERROR)
    bench = ClusterBench(options)
    for group in options.groups:
        getattr(bench, group)()


if __name__ == "__main__":
    main()
