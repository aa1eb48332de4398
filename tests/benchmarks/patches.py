"""Error in percent of every method and of the installed peers, after training on patches of labelled scenes.

A scene is a folder with image.tif, train.tif, truth.tif and, if the truth is split, test.tif.
"""

import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

import geohmm
from geohmm.options import METHODS
from tests.benchmarks import peers
from tests.benchmarks.measure import cost_of, error, read


def squares(shape, side):
    """Each pixel's number in a grid of squares."""
    return np.arange(shape[0])[:, None] // side * shape[1] + np.arange(shape[1]) // side


def patch_side(truth, train):
    """The largest grid of whose squares each class of `train` takes all the truth or none."""

    def fits(side):
        patches = squares(truth.shape, side) * 256 + truth
        return np.array_equal(np.isin(patches, patches[train > 0]), train > 0)

    return next(filter(fits, range(32, 0, -1)))


def fresh_split(truth, like, side, seed):
    """Other squares of the grid, over a tenth of each class but no more than `like` has; and the rest."""
    generator, grid, train = np.random.default_rng(seed), squares(truth.shape, side), np.zeros_like(truth)
    for value in np.unique(truth[truth > 0]):
        own = truth == value
        numbers, sizes = generator.permutation(np.unique(grid[own], return_counts=True), axis=1)
        wanted = min(own.sum() / 10, np.count_nonzero(like == value))
        train[own & np.isin(grid, numbers[sizes.cumsum() - sizes < wanted])] = value
    return train, truth * ~ndimage.binary_dilation(train, np.ones((5, 5)))


def figures_of(folder, splits):
    image, train, truth = folder / "image.tif", read(folder / "train.tif"), read(folder / "truth.tif")
    test = read(folder / "test.tif") if (folder / "test.tif").exists() else truth
    result = geohmm.segment(image, train=train)
    yield "bp (the default)", error(result.labels.values, test)
    if splits:
        side = patch_side(truth, train)
        pairs = [fresh_split(truth, train, side, seed) for seed in range(splits)]
        errors = [error(geohmm.segment(image, train=known).labels.values, rest) for known, rest in pairs]
        yield f"bp, mean of {splits} other splits", np.mean(errors)
    for method, emission in [
        *((name, "mixture") for name in list(METHODS)[1:]),
        ("cep", "normal"),
        ("ml", "normal"),
    ]:
        labels = geohmm.segment(image, train=train, method=method, emission=emission).labels.values
        yield f"{method}, {emission}", error(labels, test)
    forest = peers.trained("forest", result.scene.data, train)
    yield "random forest through bp", error(geohmm.segment(image, emission=forest).labels.values, test)
    alone = geohmm.segment(image, emission=forest, method="ml").labels.values
    yield "random forest, 5x5 majority", error(peers.majority(alone, forest.classes_), test)
    if peers.installed("smap"):
        with tempfile.TemporaryDirectory() as scratch:
            cost_of(peers.command("smap", image, folder / "train.tif", Path(scratch, "map.tif")))
            yield "GRASS i.smap", error(read(Path(scratch, "map.tif")), test)
    clusters = geohmm.segment(image, classes=int(truth.max())).labels.values
    yield "bp without training, matched", error(clusters, test, match=True)
