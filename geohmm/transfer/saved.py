"""Fit a saved model to another scene, and refuse it if the order of the dates or the ground misfits."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from msgspec.structs import replace

from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError
from geohmm.io.scene.bands import listed
from geohmm.kernels.planes import RING
from geohmm.methods.decoder import decoder_class
from geohmm.model.bands import Bands, Storage, onto_calendar
from geohmm.model.domain import Mahalanobis
from geohmm.model.emissions.emission import ONLY_SMOOTHS, add_up_evenly
from geohmm.model.features.filters import median_roughness
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model, parse_priors
from geohmm.model.spectra import Spectra
from geohmm.options import AnyDecoding, IcmOptions
from geohmm.transfer.novelty import report_uncovered, report_unknown, unknown_share
from geohmm.transfer.radiometry import (
    REMEDY,
    align_phenology,
    fields_in,
    normalise_radiometry,
    odd_dates,
    season_planes,
)

PIXELS, MOST_ORDERS, MOST_MOVES = 600, 64, 6
CLOSER = 0.25  # in mean log squared distance; from a right order, others gained 0.15 at most


def check_order(models: Sequence[Model], scene: Scene) -> None:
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


def _local_means(scene: Scene) -> np.ndarray:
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
        numbers = groupings[0]
        groupings = [numbers.reshape(-1, run) for run in range(1, numbers.size) if numbers.size % run == 0]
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
    return Mahalanobis(*model.density.moments()).nearest(spectra)[RING : RING + orders, RING : RING + pixels]


MOST_UNKNOWN = 1 / 3  # of the ground that the model knew in its own scene
ROUGHNESS_SHIFT = 0.25  # in logs; well within the spread of one class


def transfer_model(
    model: Model, scene: Scene, decoding: AnyDecoding, priors: Any, *, adapt: bool
) -> tuple[Model, Scene]:
    """Fit a saved model to the scene and to the options given now.

    Return it with the scene that its passes read.
    """
    if not (model.emission.describes_classes or adapt):
        _check_probabilities(model, scene)
    else:
        model, scene = _fitting(model, scene)
    kept = decoder_class(decoding.method).parameters if decoding.method == model.decoding.method else ()
    context = {name: value for name, value in model.context.items() if name in kept}
    if isinstance(decoding, IcmOptions) and decoding.beta is not None:
        context["beta"] = np.array(decoding.beta)
    if priors is not None:
        model = model.replace(priors=parse_priors(priors, model.legend, None))
    if decoding.method != model.decoding.method:
        model = model.replace(temperature=1.0, own_weight=0.0)
    return model.replace(decoding=decoding, context=context), scene


def _check_probabilities(model: Model, scene: Scene) -> None:
    unit = model.features.step(Standardise).spread[0]
    if not add_up_evenly(scene.sample) or np.nansum(scene.sample, 0).max() > 2 * unit:
        raise GeohmmError(ONLY_SMOOTHS)


def _fitting(model: Model, scene: Scene) -> tuple[Model, Scene]:
    """Return the corrected model, and the scene that its passes read."""
    observed = model.bands
    if model.features.is_season and model.bands.is_dated:
        onto_calendar(model.bands, scene.bands.take(np.flatnonzero(np.isfinite(scene.sample).any(1))))
        observed = onto_calendar(model.bands, scene.bands)[1]
    shares, candidates = [], _candidates(model, scene, observed)
    check_order([model, *candidates], scene)
    for candidate in candidates:
        features, planes = candidate.features, scene
        if features.is_season:
            scene = odd_dates(candidate.familiar.radiometry, model.bands, scene)
            observed = align_phenology(candidate, observed, scene)
            report_uncovered(
                (projector := features.projector(model.bands, observed, scene.storage)).filler, scene
            )
            planes = scene.project(projector)
        windows = planes.spectra(features)
        shares.append(unknown_share(candidate.density, candidate.familiar.radius, windows))
        if shares[-1] - model.familiar.unknown <= MOST_UNKNOWN * (1 - model.familiar.unknown):
            report_unknown(shares[-1])
            return _for_roughness(candidate, windows), planes
    raise GeohmmError(f"{min(shares):.0%} of the scene resembles no class of the model; {REMEDY}")


def _for_roughness(model: Model, windows: Spectra) -> Model:
    """Another sensor or resampling changes the roughness of every class, so spectra alone must do."""
    usual, found = model.features.usual_roughness, median_roughness(windows.roughness)
    alike = usual is not None and found is not None and abs(found - usual) < ROUGHNESS_SHIFT
    return model if alike else model.replace(features=model.features.without_roughness())


def _candidates(model: Model, scene: Scene, observed: Bands) -> list[Model]:
    if model.familiar.radiometry:
        return [_corrected(model, scene, observed)]
    # With no spectra to go by, the one other reading is that it was fitted to stored values.
    scale, offset, _ = scene.storage
    stored = model.features.corrected(1 / scale, -offset / scale, observed)
    return [model, model.replace(features=stored)]


def _corrected(model: Model, scene: Scene, observed: Bands) -> Model:
    known, fields = model.familiar.radiometry, fields_in(scene)
    gain, shift, seen = normalise_radiometry(
        known, model.bands, observed, scene.sample, fields, "the scene", whole=True
    )
    if model.features.is_season:  # its dates share their variable's correction
        series = observed.series()
        first = [series[variable][0] for variable in model.bands.variables]
        gain, shift = gain[first], shift[first]
    features = model.features.corrected(gain, shift, model.bands)
    return model.replace(features=features, familiar=replace(model.familiar, radiometry=seen))
