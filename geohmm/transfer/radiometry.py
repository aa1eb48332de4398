"""Match a scene to a model's own: in encoding, gain and offset, and in how early its year is."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError
from geohmm.io.scene.bands import listed
from geohmm.model.bands import Bands, Storage
from geohmm.model.domain import band_groups, clear_pixels
from geohmm.model.features.season import GapFill, Project
from geohmm.model.model import Model
from geohmm.model.radiometry import Radiometry
from geohmm.model.spectra import Spectra
from geohmm.transfer.novelty import nearest

log = logging.getLogger("geohmm")

FIELD = 400  # pixels that count as one independent observation
MOST_FIELDS = 150
DELAYS = range(-24, 25, 4)  # days by which a year may be early or late
CLOSER = 0.03  # in mean log distance from the classes, that a delay must gain
LEAST_OVERLAP = 0.5  # a scene of a few land covers could be shifted onto any others
REMEDY = "check its bands, units and dates, mask ground of other kinds, or train on it"


def normalise_radiometry(
    known: Sequence[Radiometry | None],
    calendar: Bands,
    observed: Bands,
    sample: np.ndarray,
    fields: float,
    source: str,
    *,
    whole: bool,
) -> tuple[np.ndarray, np.ndarray, tuple[Radiometry | None, ...]]:
    """Return the gain and shift of each `observed` band, and the `known` spectra as they look without them.

    `sample` (band, pixel) holds about that many `fields`. One that is not of a `whole` scene may
    rightly hold other ground than the known.
    """
    gain, shift, seen = np.ones(len(observed)), np.zeros(len(observed)), list(known)
    fields = float(np.clip(fields, 4, MOST_FIELDS))
    for number, (spectra, group) in enumerate(zip(known, band_groups(calendar, observed), strict=True)):
        if spectra is None or (pixels := clear_pixels(sample, group)) is None:
            continue
        names = [observed.variables[band] for band in group[0]]
        factor, term = spectra.conversion(pixels)
        plain, *others = spectra.corrections(pixels * factor + term)
        best = spectra.chosen([plain, *others], fields)
        if best is not plain and (
            spectra.overlap(best) < LEAST_OVERLAP or best.gain.max() > 3 * best.gain.min()
        ):
            # Half a nat is a shift of one deviation.
            misfits = plain.shares[-1] > 0.5 or others[0].likelihood - plain.likelihood > len(names) / 2
            if (whole and misfits) or abs(np.log(best.gain).mean()) > np.log(10):
                raise GeohmmError(
                    f"no gain or offset makes {listed(names)} of {source} fit the classes; {REMEDY}"
                )
            best = plain
        if best is not plain or (factor, term) != (1, 0):
            gain[group], shift[group] = both = best.gain * factor, best.gain * term + best.shift
            seen[number] = spectra.seen_through(*both)
            _tell_correction(source, names, *both)
    return gain, shift, tuple(seen)


def odd_dates(known: Sequence[Radiometry | None], calendar: Bands, scene: Scene) -> Scene:
    """Return the season with any date that is encoded otherwise than the `known` spectra
    converted to them.
    """
    gain, shift = np.ones(len(scene.bands)), np.zeros(len(scene.bands))
    for spectra, group in zip(known, band_groups(calendar, scene.bands), strict=False):
        for image in group:
            if spectra and (pixels := clear_pixels(scene.sample, image[None])) is not None:
                gain[image], shift[image] = both = spectra.conversion(pixels)
                if both != (1, 0):
                    names = [scene.bands.variables[band] for band in image]
                    source = f"the image of {scene.bands.times[image[0]] or scene.bands.names[image[0]]}"
                    _tell_correction(source, names, gain[image], shift[image])
    scale, offset, _ = scene.storage
    storage = Storage(scale * gain, offset * gain + shift, scene.storage.nodata)
    return dataclasses.replace(scene, storage=storage, known_windows=scene.windows)


def fields_in(scene: Scene) -> float:
    """About how many independent observations its windows hold."""
    return float(np.isfinite(np.fmax.reduce(scene.windows.values)).sum() / FIELD)


def season_planes(model: Model, observed: Bands, storage: Storage, stored: np.ndarray) -> np.ndarray:
    """(pixel, plane) of `stored` (band, pixel), however little of the calendar they cover."""
    rows = replace(model.features.step(GapFill), coverage=0.0).on(model.bands, observed, storage)(stored).T
    planes = model.features.step(Project).apply(rows)
    planes[np.isnan(rows).all(1)] = np.nan
    return planes


def align_phenology(model: Model, observed: Bands, scene: Scene) -> Bands:
    """Another year's bands, moved by the days that bring its pixels nearest to the classes.

    A few fields could be moved onto another crop, so that takes a scene of many.
    """
    if observed.times == scene.bands.times or not observed.is_dated or fields_in(scene) < MOST_FIELDS / 2:
        return observed
    stored, distances = scene.windows.sample(4000), {}
    for delay in DELAYS:
        planes = season_planes(model, observed.moved(-delay), scene.storage, stored)
        distances[delay] = np.nanmean(np.log(nearest(model.density, Spectra.from_rows(planes)) + 1e-6))
    if not distances[delay := min(distances, key=distances.__getitem__)] < distances[0] - CLOSER:
        return observed
    log.info(
        "Taking the season as %d days %s than the model's.", abs(delay), "later" if delay > 0 else "earlier"
    )
    return observed.moved(-delay)


def _tell_correction(source: str, names: list[str], gain: np.ndarray, shift: np.ndarray) -> None:
    changes = [f"x {g:.5g} {s:+.4g}" for g, s in zip(gain, shift, strict=True)]
    each = [f"{name} {change}" for name, change in zip(names, changes, strict=True)]
    log.info(
        "Correcting %s: %s.",
        source,
        listed(each) if len(set(changes)) > 1 else f"{listed(names)} {changes[0]}",
    )
