"""Draw the manual's pictures of a generated season, and of one scene as each method maps it.

geohmm demo farm
python examples/compare_methods.py farm docs/images
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from PIL import Image

import geohmm

DETAIL = np.s_[280:480, 280:480]
METHODS = ["ml", "cep", "pcvt", "icm", "local-posterior", "bp"]


def save(panels, columns, path):
    rows = len(panels) // columns
    figure = Figure(figsize=(9, 9.9 * rows / columns), layout="constrained")
    for axes, (title, picture) in zip(figure.subplots(rows, columns).flat, panels, strict=True):
        axes.imshow(picture, interpolation="nearest")
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path, optimize=True)


def false_colour(scene):
    """Clouds are white."""
    values = scene.sel(band=["swir1", "nir", "red"]).values.transpose(1, 2, 0)[DETAIL]
    return np.nan_to_num((values / (0.4, 0.5, 0.2)).clip(0, 1), nan=1)


def main(farm, folder):
    farm, folder = Path(farm), Path(folder)
    scene, truth = geohmm.open_scene(farm / "image.tif"), geohmm.open_map(farm / "truth.tif").values
    image = "Generated scene", false_colour(scene)
    maps = {}
    for method in METHODS:
        result = geohmm.segment(scene, train=farm / "fields.gpkg", field="crop", method=method)
        labels, palette = result.labels.values, to_rgba_array(["white", *result.model.legend.colours])
        maps[method] = f"{(labels != truth)[truth > 0].mean():.1%} wrong", palette[labels[DETAIL]]
        print(method, maps[method][0])
    every = [(f"{method}: {wrong}", picture) for method, (wrong, picture) in maps.items()]
    save([image, ("Truth", palette[truth[DETAIL]]), *every], 4, folder / "methods.png")

    dates = {path.stem[-10:]: false_colour(geohmm.open_scene(path)) for path in sorted(farm.glob("season/*"))}
    cloudy = [(day, picture) for day, picture in dates.items() if 0.05 < (picture == 1).all(2).mean() < 0.6]
    crops = geohmm.open_map(farm / "crops.tif").values
    mapped = f"Crop map: {(crops != truth)[truth > 0].mean():.1%} wrong", palette[crops[DETAIL]]
    save([cloudy[0], cloudy[len(cloudy) // 2], cloudy[-1], mapped], 4, folder / "season.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
