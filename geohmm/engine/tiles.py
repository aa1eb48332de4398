"""The work of one task: read each cell with its halo, score it, decode it and count."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from geohmm.box import Box
from geohmm.engine.layout import Layout
from geohmm.engine.reading import Windows, assemble
from geohmm.engine.spool import Packed, pack, unpack
from geohmm.kernels import planes
from geohmm.kernels.confidence import certainties
from geohmm.kernels.counts import count_labels
from geohmm.kernels.planes import RING
from geohmm.legend import NODATA
from geohmm.methods.decoder import Decoded, Decoder, Tile, decoder_of
from geohmm.model.bands import Storage
from geohmm.model.calibration import with_own_evidence
from geohmm.model.features.features import Features
from geohmm.model.model import Model
from geohmm.model.totals import Totals


def tile_of(windows: Windows, cell: Box, window: Box, features: Features, storage: Storage) -> Tile:
    frame = window.grown(RING)
    return Tile(features.spectra(windows(window), storage), (frame.top, frame.left), cell.within(frame)[:])


def framed(tile: Tile, box: Box, labels: np.ndarray, window: Box) -> np.ndarray:
    """The labels of `box`, laid out like the tile of `window`."""
    out = np.full(tile.spectra.present.shape, NODATA, np.uint8)
    shared = window & box
    out[shared.within(window.grown(RING)).slices] = labels[shared.within(box).slices]
    return out


@dataclass(frozen=True)
class Pass:
    """One pass over the scene, as a task sees it."""

    model: Model
    storage: Storage
    layout: Layout
    sweeps: range = range(1)
    adapt: bool = False  # count for the emissions too
    soft: bool = True  # count probabilities where the method has them, rather than labels
    sample_share: float = 1.0
    seed: int = 0
    isolated: bool = False  # cells have no halo, which will do for statistics

    @cached_property
    def decoder(self) -> Decoder:
        return decoder_of(self.model)

    @property
    def halo(self) -> int:
        return self.decoder.halo(len(self.sweeps)) + self.model.features.reach

    def cells(self, task: Box) -> list[Box]:
        """Where the halo is narrow they are halved, as whole tiles of two threads overflow a shared cache."""
        side = self.layout.cell
        halved = not self.decoder.sweeps_per_pass and 8 * self.halo < side
        return [cell & task for cell in task.grid_boxes(side // 2 if halved else side, side)]

    def around(self, box: Box) -> Box:
        return box if self.isolated else box.grown(self.halo) & self.layout.scene

    def tile(self, windows: Windows, cell: Box) -> Tile:
        return tile_of(windows, cell, self.around(cell), self.model.features, self.storage)

    def last_labels(self, task: Box, packed: Sequence[bytes]) -> tuple[Box, np.ndarray]:
        """The last labels, from the task's own and the rims of its neighbours."""
        boxes = self.label_sources(task)
        pieces = [unpack(blob, box.shape) for blob, box in zip(packed, boxes, strict=True)]
        known = self.around(task) if self.decoder.sweeps_per_pass else task
        return known, assemble(known, boxes, pieces)

    def label_sources(self, task: Box) -> list[Box]:
        return self.layout.tasks_near(self.around(task)) if self.decoder.sweeps_per_pass else [task]

    def rim(self) -> int:
        """The width of border that the next pass can need from a neighbour."""
        sweeps = self.decoder.sweeps_per_pass
        return self.decoder.halo(sweeps) + self.model.features.reach if sweeps else 0


def run_task(
    step: Pass, windows: Windows, task: Box, packed: Sequence[bytes], kept: np.ndarray | None = None
) -> tuple[Totals, Packed]:
    """`kept` (plane, y, x) is for the task's first few planes of `certainty`."""
    last = step.last_labels(task, packed) if packed else None
    labels, totals = np.full(task.shape, NODATA, np.uint8), Totals()
    for cell in step.cells(task):
        tile, place = step.tile(windows, cell), cell.within(task).slices
        if tile.spectra.valid[Box(*tile.core).slices].any():
            start = framed(tile, *last, step.around(cell)) if last and step.decoder.sweeps_per_pass else None
            scores = step.model.emission.scores(tile.spectra)
            decoded = step.decoder.decode(
                tile, scores if kept is None else planes.copy(scores), start, step.sweeps
            )
            if kept is not None:
                kept[:, *place] = certainty(step, tile, scores, decoded)[: len(kept)]
            labels[place] = _counted(step, tile, cell, decoded, last, totals)
    return totals, pack(labels, step.rim())


def certainty(step: Pass, tile: Tile, scores: np.ndarray, decoded: Decoded) -> np.ndarray:
    """(1 + class, y, x) of the cell: the calibrated probability of its labels, and then of each class."""
    labels, _, posterior = decoded
    if posterior is None:
        posterior = step.decoder.posterior(tile, planes.copy(scores), labels)
    top, bottom, left, right = tile.core
    out = planes.empty(bottom - top, 1 + posterior.shape[1], posterior.shape[2])
    model, posterior, power = step.model, posterior[top:bottom], 1 / step.model.temperature
    if model.own_weight:
        scores = scores[top:bottom]
        posterior = with_own_evidence(posterior, scores, model.priors, model.own_weight, model.temperature)
    certainties(posterior, 1.0 if model.own_weight else power, labels[top:bottom], out)
    return out.transpose(1, 0, 2)[..., left:right]


def _counted(
    step: Pass, tile: Tile, cell: Box, decoded: Decoded, last: tuple[Box, np.ndarray] | None, totals: Totals
) -> np.ndarray:
    """The cell's labels, once its statistics are in `totals`."""
    decoder, core = step.decoder, Box(*tile.core)
    labels = np.ascontiguousarray(decoded.labels[core.slices])
    place = cell.top * step.layout.scene.right + cell.left
    totals.add({"classes": count_labels(labels, decoder.classes)})
    totals.add({"digest": np.array(zlib.crc32(labels.data, place % 2**32))})
    if decoded.before is not None:
        totals.add({"changed": np.array(np.count_nonzero(labels != decoded.before[core.slices]))})
    elif last and decoder.ready:
        totals.add({"changed": np.array(np.count_nonzero(labels != last[1][cell.within(last[0]).slices]))})
    if not (step.soft and decoder.ready):
        decoded = decoded._replace(posterior=None)
    totals.add(decoder.count(tile, decoded))
    if step.adapt:
        weights = decoded.posterior
        if weights is None:
            weights = planes.empty(len(decoded.labels), decoder.classes, decoded.labels.shape[1])
            weights[:] = decoded.labels[:, None] == np.arange(decoder.classes, dtype=np.uint8)[:, None]
        weights[: core.top] = weights[core.bottom :] = 0
        weights[..., : core.left] = weights[..., core.right :] = 0
        if (wild := step.model.features.wild(tile.spectra.values)).any():
            weights *= ~wild[:, None]
        totals.add(step.model.density.statistics(tile.spectra, weights, partial(_sample, step, cell, core)))
    return labels


def _sample(
    step: Pass, cell: Box, core: Box, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same pixels in every pass, whichever task has the cell."""
    generator = np.random.default_rng([step.seed, cell.top, cell.left])
    count = generator.binomial(cell.size, step.sample_share)
    rows, cols = np.divmod(generator.choice(cell.size, count, replace=False, shuffle=False), cell.shape[1])
    taken = allowed[core.slices][rows, cols]
    rows, cols = rows[taken], cols[taken]
    return rows + core.top, cols + core.left, (rows + cell.top) * step.layout.scene.right + cols + cell.left
