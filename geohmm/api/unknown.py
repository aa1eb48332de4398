"""Ground that a model cannot map: unlike every class, or unseen for much of the season."""

import logging
from functools import partial

import dask.array as da
import numpy as np
from dask.array.core import slices_from_chunks

from geohmm.api.prepared import Prepared
from geohmm.box import Box
from geohmm.engine.layout import Layout
from geohmm.engine.reading import Source, Windows
from geohmm.engine.spool import compressed, unpack
from geohmm.engine.tiles import tile_of
from geohmm.legend import NODATA, REJECTED
from geohmm.model.bands import Storage
from geohmm.model.emissions.emission import Density
from geohmm.model.familiar import REACH, Deviations, Familiar
from geohmm.model.features.season import Filler
from geohmm.model.model import Model
from geohmm.model.radiometry import Radiometry
from geohmm.model.spectra import Spectra
from geohmm.training.trainer import Trainer

log = logging.getLogger("geohmm")

KNOWN_SHARE = 0.97
MARGIN = 1.5  # other fields lie further out than those that a class was fitted to
NOTABLE = 0.03


def trained_radius(trainer: Trainer) -> float:
    """The distance within which nearly all pixels of a trained class lie, in fields seen or held out."""
    seen, held_out = MARGIN * _reach(nearest(trainer.fit(), Spectra.from_rows(trainer.planes))), []
    for fold, (features, emission) in trainer.fold_fits.items():
        rows = trainer.planes_of(features, trainer.pixels.values[trainer.folds == fold])
        held_out.append(nearest(emission, Spectra.from_rows(rows)))
    # One odd field must not make all ground familiar.
    return float(np.clip(_reach(np.concatenate(held_out)), seen, 4 * seen)) if held_out else seen


def nearest(density: Density, spectra: Spectra) -> np.ndarray:
    return Deviations(*density.moments()).nearest(spectra).ravel()


def _reach(distances: np.ndarray) -> float:
    return float(np.nanquantile(distances, KNOWN_SHARE))


def familiar(
    model: Model,
    planes: Prepared,
    radius: float | None,
    radiometry: tuple[Radiometry | None, ...],
    ground: tuple[float, ...],
) -> Familiar:
    """What the model keeps of its scene. Without a trained `radius`, the windows give it."""
    windows = planes.spectra(model.features)
    radius = max(radius or MARGIN * _reach(nearest(model.density, windows)), 2.0)
    return Familiar(radius, unknown_share(model.density, radius, windows), radiometry, ground)


def unknown_share(density: Density, radius: float, windows: Spectra) -> float:
    """The share of the pixels that resembles no class."""
    unknown = Deviations(*density.moments()).unknown(windows, radius)
    return float(np.nansum(unknown) / max(np.isfinite(unknown).sum(), 1))


def tell_unknown(share: float) -> None:
    advice = "; label it, or pass --reject-unknown" * (share >= NOTABLE)
    log.info("%.1f%% of the scene resembles no trained class%s.", 100 * share, advice)


def tell_uncovered(filler: Filler, scene: Prepared) -> None:
    """How much of a season's ground has clear dates, but too few to be mapped."""
    stored = scene.windows.sample(5000)
    imaged = np.isfinite(stored[~scene.bands.timeless]).any(0)
    if (share := np.mean(np.isnan(filler.coverage(stored))[imaged])) >= 0.01:
        log.warning(
            "%.0f%% of the scene lacks clear dates for much of the season, and is left as nodata.",
            100 * share,
        )


def without_unknown(labels: da.Array, model: Model, planes: Prepared) -> da.Array:
    """Class indices (y, x), rejected where the ground resembles no class."""
    boxes = [Box.at(*slices) for slices in slices_from_chunks(labels.chunks)]
    masks: dict[Box, bytes] = {}
    source = Source(planes.source.pixels, int(labels.chunksize[0]))
    work = partial(_unknown_in, model, planes.storage, planes.layout(len(model.legend)))
    source.visit(
        boxes, work, masks.__setitem__, halo=model.features.reach + REACH, title="Finding unknown ground"
    )
    blobs = np.array([masks[box] for box in boxes], object).reshape(labels.numblocks)
    return da.map_blocks(_rejected, labels, da.from_array(blobs, 1), meta=np.empty((0, 0), np.uint8))


def _unknown_in(model: Model, storage: Storage, layout: Layout, windows: Windows, task: Box) -> bytes:
    deviations, unknown = Deviations(*model.density.moments()), np.zeros(task.shape, bool)
    for cell in task.cut(layout.cell):
        around = cell.grown(model.features.reach + REACH) & layout.scene
        tile = tile_of(windows, cell, around, model.features, storage)
        found = deviations.unknown(tile.spectra, model.familiar.radius)
        unknown[cell.within(task).slices] = found[Box(*tile.core).slices] == 1
    return compressed(unknown)


def _rejected(labels: np.ndarray, blob: np.ndarray) -> np.ndarray:
    return np.where(unpack(blob.item(), labels.shape, bool) & (labels != NODATA), REJECTED, labels)
