"""Time the commands that follow `segment`, beside GDAL's programs where they are installed.

python -m tests.benchmarks.analysis MAP SCENE

SCENE is a folder with image.tif and truth.tif. The time in Python is that of a later call, so without
start-up; GDAL's leaves out a run on a small cut. Peak memory is the command's.
"""

import argparse
import logging
import shutil
import tempfile
import timeit
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely

import geohmm
from geohmm.options import flag
from tests.benchmarks.measure import GEOHMM, cost_of, read

MIN_PIXELS = 12
GDAL_STEPS = {
    "gdal_sieve.py": ["-q", "-st", str(MIN_PIXELS), "{map}", "{out}.tif"],
    "gdal_polygonize.py": ["-q", "{map}", "-f", "GPKG", "{out}.gpkg"],
}


def steps_for(path, scene, folder):
    """Each step's function, argument and options."""
    with rasterio.open(path) as file:
        box, crs, pixel_hectares = shapely.box(*file.bounds), file.crs, np.prod(file.res) / 1e4
    seeds = np.random.default_rng(0).uniform(box.bounds[:2], box.bounds[2:], (500, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=box))
    zones, points, legend = (folder / name for name in ("zones.gpkg", "points.gpkg", "legend.csv"))
    gpd.GeoDataFrame(geometry=shapely.intersection(cells, box), crs=crs).to_file(zones)
    drawn = geohmm.sample(path)
    drawn.assign(reference=drawn["map_value"]).to_file(points)
    legend.write_text("value,name\n" + "".join(f"{value},crop {value // 2}\n" for value in range(1, 255)))
    image, truth, min_area = scene / "image.tif", scene / "truth.tif", (MIN_PIXELS - 0.5) * pixel_hectares
    return {
        "info": ("info", image, {}),
        "areas": ("areas", path, {}),
        "areas, 500 zones": ("areas", path, {"zones": zones}),
        "areas, 500 points": ("areas", path, {"reference": points}),
        "sample": ("sample", path, {"output": folder / "sample.gpkg"}),
        "assess, a raster": ("assess", path, {"reference": truth}),
        "recode": ("recode", path, {"legend": legend, "output": folder / "out.tif"}),
        "sieve": ("sieve", path, {"min_area": min_area, "output": folder / "out.tif"}),
        "polygonize": ("polygonize", path, {"output": folder / "out.gpkg"}),
        "report": ("report", path, {"image": image, "reference": points, "output": folder / "out.html"}),
    }


def gdal_seconds(program, path, folder):
    labels = geohmm.open_map(path)
    row, col = np.array(labels.shape) // 2
    geohmm.to_raster(labels[row : row + 64, col : col + 64], cut := folder / "cut.tif", overwrite=True)
    start_up, whole = (
        cost_of([program, *(part.format(map=source, out=folder / name) for part in GDAL_STEPS[program])])
        for source, name in [(cut, "gdal-cut"), (path, "gdal")]
    )
    return (
        f"| {program} | {whole.seconds - start_up.seconds:.3f} | {whole.seconds:.2f} | {whole.megabytes:,} |"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("map", type=Path)
    parser.add_argument("scene", type=Path)
    parser.add_argument("steps", nargs="*", help="commands to time; by default all")
    parser.add_argument("--repeats", type=int, default=3, help="of each call in Python")
    options = parser.parse_args(arguments)
    logging.getLogger("geohmm").setLevel(logging.ERROR)

    def fastest(call):
        return min(timeit.repeat(call, number=1, repeat=options.repeats))

    print("| | Python, s | command, s | peak MB |\n|---|--:|--:|--:|")
    print(f"| reading the map | {fastest(partial(read, options.map)):.3f} | | |")
    with tempfile.TemporaryDirectory() as folder:
        for step, (name, source, given) in steps_for(options.map, options.scene, Path(folder)).items():
            if name in (options.steps or [name]):
                writing = {"overwrite": True} if "output" in given else {}
                seconds = fastest(partial(getattr(geohmm, name), source, **given, **writing))
                flags = [*(f"{flag(key)}={value}" for key, value in given.items()), *map(flag, writing)]
                cost = cost_of([*GEOHMM, name, source, *flags])
                print(f"| {step} | {seconds:.3f} | {cost.seconds:.2f} | {cost.megabytes:,} |", flush=True)
        for program in filter(shutil.which, [] if options.steps else GDAL_STEPS):
            print(gdal_seconds(program, options.map, Path(folder)))


if __name__ == "__main__":
    main()
