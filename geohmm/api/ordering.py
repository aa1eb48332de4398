"""Refuse an undated stack whose dates, or unnamed bands, are not in the model's order."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from geohmm.api.matching import fields_in, season_planes
from geohmm.api.prepared import Prepared
from geohmm.errors import GeohmmError
from geohmm.io.scene.bands import listed
from geohmm.kernels.planes import RING
from geohmm.model.bands import Bands, Storage
from geohmm.model.familiar import Deviations
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model

PIXELS, MOST_ORDERS, MOST_MOVES = 600, 64, 6
CLOSER = 0.25  # in mean log squared distance; from a right order, others gained 0.15 at most


def check_order(models: Sequence[Model], scene: Prepared) -> None:
    """`models` are one model, with and without its corrections.

    A correction of each date's gain can hide a wrong order, so every order takes the model that suits it.
    """
    bands = models[0].bands
    if bands.is_dated or len(orders := _orders(bands)) == 1:
        return
    sample = _local_means(scene)
    best, distances = orders[0], _mean_distances(models, sample[orders.T])
    given = distances[0]
    for _ in range(MOST_MOVES):  # hill climbing; the right order seldom takes a step
        if not distances.min() < distances[0] - CLOSER / 4:
            break
        best = best[orders[distances.argmin()]]
        distances = _mean_distances(models, sample[best[orders].T])
    # A few fields may well look like other classes in reverse.
    needed = max(CLOSER, fields_in(scene) ** -0.5)
    if distances[0] < min(given - needed, np.log(models[0].familiar.radius)):
        raise GeohmmError(
            "the scene's dates or bands seem to be in another order than the model's, as they fit it "
            f"much better with the bands as {listed(list(best + 1))}; put them in the order of "
            "the fit, or train on this scene"
        )


def _local_means(scene: Prepared) -> np.ndarray:
    """Physical values (band, pixel), averaged over 3 x 3 pixels since noise blurs the orders' difference."""
    values = scene.windows.values
    places = np.argwhere(np.isfinite(np.fmax.reduce(values)))
    places, last = places[:: len(places) // PIXELS + 1], np.subtract(values.shape[1:], 1)
    around = [values[:, *np.minimum(places + step, last).T] for step in np.ndindex(3, 3)]
    return scene.storage.physical(np.mean(around, 0)).astype(np.float32)


def _orders(bands: Bands) -> np.ndarray:
    """Orders (order, band) to try: as given, reversed, moved by one date, and with two dates swapped."""
    given, images = np.arange(len(bands)), bands.images()
    groupings = [np.array([[*image.values()] for image in images if [*image] == [*images[0]]])]
    if len(images) == 1 and all(map(str.isdecimal, images[0])):  # any run of bands may be a date
        own = groupings[0]
        groupings = [own.reshape(-1, run) for run in range(1, own.size) if own.size % run == 0]
    moves = [(dates, dates[::-1]) for dates in groupings]
    moves += [(dates, np.roll(dates, step, 0)) for dates in groupings for step in (1, -1)]
    swaps = [
        (b - a, dates[[a, b]]) for dates in groupings for a, b in combinations(range(len(dates[:48])), 2)
    ]
    moves += [(pair, pair[::-1]) for _, pair in sorted(swaps, key=lambda swap: (swap[0], -swap[1].size))]
    orders = np.tile(given, (len(moves[:MOST_ORDERS]) + 1, 1))
    for order, (places, moved) in zip(orders[1:], moves, strict=False):
        order[places] = moved
    return np.array(list(dict.fromkeys(map(tuple, orders))))


def _mean_distances(models: Sequence[Model], stacks: np.ndarray) -> np.ndarray:
    """(order,): the mean log distance of `stacks` (band, order, pixel) from the classes."""
    logs = np.log([_distances(model, stacks) + 1e-6 for model in models])  # (model, order, pixel)
    logs = logs[..., np.isfinite(logs).all((0, 1))]
    return logs.sum(2).min(0) / max(logs.shape[2], 1)


def _distances(model: Model, stacks: np.ndarray) -> np.ndarray:
    """(order, pixel): the squared deviations a plane from the nearest class."""
    features, (bands, orders, pixels) = model.features, stacks.shape
    if features.is_season:
        planes = season_planes(model, model.bands, Storage.plain(bands), stacks.reshape(bands, -1))
        stacks = planes.T.reshape(-1, orders, pixels)
    spectra = features.step(Standardise).spectra(stacks, Storage.plain(len(stacks)))
    return Deviations(*model.density.moments()).nearest(spectra)[RING : RING + orders, RING : RING + pixels]
