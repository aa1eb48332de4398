"""Ground that a model cannot map: unlike every class, or unseen for much of the season."""

import logging
from functools import partial

import dask.array as da
import numpy as np

from geohmm.compute.store import compressed, unpack
from geohmm.engine.cells import Layout, make_tile
from geohmm.engine.scene import Scene
from geohmm.io.reader import ReadWindow
from geohmm.io.source import Source
from geohmm.legend import NODATA, REJECTED
from geohmm.model.bands import Storage
from geohmm.model.domain import REACH, ApplicabilityDomain, Mahalanobis
from geohmm.model.emissions.emission import Density
from geohmm.model.features.season import Filler
from geohmm.model.model import Model
from geohmm.model.radiometry import Radiometry
from geohmm.model.spectra import Spectra
from geohmm.window import Window

log = logging.getLogger("geohmm")

KNOWN_SHARE = 0.97
MARGIN = 1.5  # other fields lie further out than those that a class was fitted to
NOTABLE = 0.03


def nearest(density: Density, spectra: Spectra) -> np.ndarray:
    return Mahalanobis(*density.moments()).nearest(spectra).ravel()


def known_radius(distances: np.ndarray) -> float:
    return float(np.nanquantile(distances, KNOWN_SHARE))


def describe_domain(
    model: Model,
    planes: Scene,
    radius: float | None,
    radiometry: tuple[Radiometry | None, ...],
    ground: tuple[float, ...],
) -> Model:
    """Add to a model what it keeps of its scene. Without a trained `radius`, the windows give it."""
    windows = planes.spectra(model.features)
    radius = max(radius or MARGIN * known_radius(nearest(model.density, windows)), 2.0)
    return model.replace(
        familiar=ApplicabilityDomain(
            radius, unknown_share(model.density, radius, windows), radiometry, ground
        )
    )


def unknown_share(density: Density, radius: float, windows: Spectra) -> float:
    """Return the share of the pixels that resembles no class."""
    unknown = Mahalanobis(*density.moments()).unknown(windows, radius)
    return float(np.nansum(unknown) / max(np.isfinite(unknown).sum(), 1))


def report_unknown(share: float) -> None:
    advice = "; label it, or pass --reject-unknown" * (share >= NOTABLE)
    log.info("%.1f%% of the scene resembles no trained class%s.", 100 * share, advice)


def report_uncovered(filler: Filler, scene: Scene) -> None:
    """How much of a season's ground has clear dates, but too few to be mapped."""
    stored = scene.windows.sample(5000)
    imaged = np.isfinite(stored[~scene.bands.timeless]).any(0)
    if (share := np.mean(np.isnan(filler.coverage(stored))[imaged])) >= 0.01:
        log.warning(
            "%.0f%% of the scene lacks clear dates for much of the season, and is left as nodata.",
            100 * share,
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
