"""Ground that is unlike every class, and dates that are unlike their neighbours."""

from functools import partial

import dask.array as da
import numpy as np

from geohmm.compute.store import compressed, unpack
from geohmm.engine.cells import Layout, make_tile
from geohmm.engine.scene import Scene
from geohmm.errors import log
from geohmm.io.raster.nodata import Storage
from geohmm.io.reader import ReadWindow
from geohmm.io.scene.bands import listed
from geohmm.io.source import Source
from geohmm.legend import NODATA, REJECTED
from geohmm.model.bands import SAME_DATE, Bands, days_apart
from geohmm.model.domain import REACH, ApplicabilityDomain, Mahalanobis
from geohmm.model.emissions.emission import Density
from geohmm.model.features.season import Filler
from geohmm.model.model import Model
from geohmm.model.spectra import Spectra
from geohmm.window import Window

KNOWN_SHARE = 0.97
MARGIN = 1.5  # other fields lie further out than those that a class was fitted to
NOTABLE = 0.03
CLOSE_SHARE = 0.8  # of a model's own scene, that lies within its limit
OTHER_SEASON = 1.1  # the least limit for curves; real ones of other years mostly lie within it
UNMASKED = 0.1  # of a date's clear pixels


def nearest(density: Density, spectra: Spectra) -> np.ndarray:
    return Mahalanobis(*density.moments()).nearest(spectra).ravel()


def known_radius(distances: np.ndarray) -> float:
    return float(np.nanquantile(distances, KNOWN_SHARE))


def describe_domain(
    model: Model, scene: Scene, planes: Scene, radius: float | None, ground: tuple[float, ...]
) -> Model:
    """Add to a model what it keeps of its scene. Without a trained `radius`, the windows give it."""
    windows = planes.spectra(model.features)
    radius = max(radius or MARGIN * known_radius(nearest(model.density, windows)), 2.0)
    found = misfits(model, scene.sample, scene.bands, windows)
    limit = max(float(np.nanquantile(found, CLOSE_SHARE)), 0.01)
    if goes_by_curves(model):  # another year's weather adds to every distance
        limit = max(MARGIN * limit, OTHER_SEASON)
    unknown = unknown_share(model.density, radius, windows)
    return model.replace(
        familiar=ApplicabilityDomain(radius, unknown, ground, (limit, share_past(found, limit)))
    )


def goes_by_curves(model: Model) -> bool:
    """Return whether a model was trained to map other years, and any part of its calendar."""
    return model.features.is_season and model.bands.is_dated and model.emission.is_network


def means_on(model: Model, observed: Bands) -> np.ndarray:
    """Return the class means (class, band) of a scene's bands. A season's are those of the nearest dates."""
    if not (model.features.is_season and model.bands.is_dated):
        return model.means
    return model.means[:, days_apart(observed, model.bands).argmin(1)]


def misfits(model: Model, sample: np.ndarray, observed: Bands, windows: Spectra) -> np.ndarray:
    """Return how far some pixels lie from the nearest class.

    The planes of a season's network hide much of what it does not need, so there the clear values of
    `sample` (band, pixel) are compared with the classes' curves, in deviations of each variable.
    """
    if not goes_by_curves(model):
        return nearest(model.density, windows)
    means, spreads = model.means, np.zeros((len(observed), 1))
    for variable, bands in model.bands.series().items():
        spreads[np.equal(observed.variables, variable)] = means[:, bands].std() + 1e-12
    near = days_apart(observed, model.bands).min(1) <= SAME_DATE
    values = sample[near, :: sample.shape[1] // 1000 + 1]
    squares = (np.square((values - curve[near, None]) / spreads[near]) for curve in means_on(model, observed))
    with np.errstate(invalid="ignore"):
        return np.min([np.nansum(one.clip(max=4), 0) for one in squares], 0) / np.isfinite(values).sum(0)


def share_past(distances: np.ndarray, limit: float) -> float:
    return float(np.sum(distances > limit) / max(np.isfinite(distances).sum(), 1))


def unknown_share(density: Density, radius: float, windows: Spectra) -> float:
    """Return the share of the pixels that resembles no class."""
    return share_past(Mahalanobis(*density.moments()).unknown(windows, radius), 0)


def report_unknown(share: float) -> None:
    advice = "; label it, or pass --reject-unknown" * (share >= NOTABLE)
    log.info("%.1f%% of the scene resembles no trained class%s.", 100 * share, advice)


def report_dates(filler: Filler, scene: Scene) -> None:
    """Name the images of a season that are far brighter than their neighbours over much of the scene."""
    stored = scene.windows.sample(3000)
    shares = filler.spikes(stored).sum(1) / np.isfinite(stored).sum(1).clip(stored.shape[1] / 10)
    times, names = scene.bands.times, scene.bands.names
    if odd := {times[band] or names[band]: shares[band] for band in np.flatnonzero(shares >= UNMASKED)}:
        log.warning(
            "These dates look unmasked or corrupt, and such pixels are left out: %s.",
            listed([f"{day} ({share:.0%})" for day, share in odd.items()], 8),
        )


def reject_unknown(labels: da.Array, model: Model, planes: Scene, layout: Layout) -> da.Array:
    """Reject the class indices (y, x) where the ground resembles no class."""
    work, halo = partial(_find_unknown, model, planes.storage, layout), model.features.reach + REACH
    masks = Source(planes.pixels, layout.chunk).map(
        work, layout.chunks, halo=halo, title="Finding unknown ground"
    )
    blobs = np.array(masks, object).reshape(labels.numblocks)
    return da.map_blocks(_rejected, labels, da.from_array(blobs, 1), meta=np.empty((0, 0), np.uint8))


def _find_unknown(model: Model, storage: Storage, layout: Layout, read: ReadWindow, chunk: Window) -> bytes:
    distance, unknown = Mahalanobis(*model.density.moments()), np.zeros(chunk.shape, bool)
    for cell in chunk.cut(layout.cell):
        around = cell.grown(model.features.reach + REACH) & layout.extent
        tile = make_tile(read(around), cell, around, model.features, storage)
        found = distance.unknown(tile.spectra, model.familiar.radius)
        unknown[cell.within(chunk).slices] = found[Window(*tile.core).slices] == 1
    return compressed(unknown)


def _rejected(labels: np.ndarray, blob: np.ndarray) -> np.ndarray:
    return np.where(unpack(blob.item(), labels.shape, bool) & (labels != NODATA), REJECTED, labels)
