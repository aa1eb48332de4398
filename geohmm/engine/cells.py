"""The fixed grid of cells, and the work on one chunk: read each cell with its halo, decode it and count."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from geohmm.compute.cache import is_uniform
from geohmm.compute.store import Totals, pack, unpack
from geohmm.io.blocks import BlockKey, assemble
from geohmm.io.raster.nodata import Storage
from geohmm.io.reader import ReadWindow
from geohmm.kernels import planes
from geohmm.kernels.counts import count_labels
from geohmm.kernels.planes import RING
from geohmm.kernels.posteriors import certainties
from geohmm.legend import NODATA
from geohmm.methods.decoder import Decoded, Decoder, Tile, decoder_of
from geohmm.model.features.features import Features
from geohmm.model.model import Model
from geohmm.window import Window

CELL = 512

Prior = Callable[[np.ndarray, Window], None]  # adds log priors to the scores of the tile that holds a window


def cell_size(channels: int, multiple: int = 1) -> int:
    """Return the side of a cell: less for many bands or classes, and the same for any chunks."""
    size = CELL // 2 ** ((channels > 40) + (channels > 256))
    return -(-size // multiple) * multiple


class Layout(NamedTuple):
    """How a scene is cut into cells, and into chunks of whole cells."""

    extent: Window
    cell: int
    chunk: int

    @classmethod
    def of(cls, extent: Window, cell: int, chunks: int | None = None) -> "Layout":
        return cls(extent, cell, cell * max(round((chunks or 2 * cell) / cell), 1))

    @property
    def chunks(self) -> list[Window]:
        return self.extent.cut(self.chunk)


def make_tile(stored: np.ndarray, cell: Window, around: Window, features: Features, storage: Storage) -> Tile:
    """Standardise the `stored` values of `around`, which is the cell with its halo."""
    frame = around.grown(RING)
    return Tile(features.spectra(stored, storage), (frame.top, frame.left), cell.within(frame)[:])


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One pass over a scene, as the task for a chunk sees it."""

    layout: Layout
    repeats: bool = False  # more passes will follow, so blocks are worth keeping
    isolated: bool = False  # cells have no halo, which will do for statistics

    @property
    def halo(self) -> int:
        """The pixels that a cell needs all round it."""
        raise NotImplementedError

    @property
    def rim(self) -> int:
        """The width of a chunk's border whose labels its neighbours need in the next pass."""
        return 0

    def around(self, window: Window) -> Window:
        return window.grown(self.halo * (not self.isolated)) & self.layout.extent

    def label_sources(self, chunk: Window) -> list[Window]:
        """List the chunks whose last labels this one needs."""
        return []

    def run(self, read: ReadWindow, chunk: Window, packed: Sequence[bytes]) -> tuple[Any, ...]:
        """Return a chunk's `Totals` and `Packed` labels, given the labels of its `label_sources`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ModelPass(Pass):
    """A pass of one model over one scene or season."""

    model: Model
    storage: Storage
    sweeps: range = range(1)
    adapt: bool = False  # count for the emissions too
    soft: bool = True  # count probabilities where the method has them, rather than labels
    sample_share: float = 1.0
    seed: int = 0
    prior: Prior | None = None
    kept: int = 0  # the first few planes of `certainty`, which `run` returns as well

    @cached_property
    def decoder(self) -> Decoder:
        return decoder_of(self.model)

    @property
    def halo(self) -> int:
        return self.decoder.halo(len(self.sweeps)) + self.model.features.reach

    @property
    def rim(self) -> int:
        sweeps = self.decoder.sweeps_per_pass
        return sweeps and self.decoder.halo(sweeps) + self.model.features.reach

    def label_sources(self, chunk: Window) -> list[Window]:
        near = self.around(chunk) if self.rim else chunk
        return [
            other & self.layout.extent for other in near.grid_windows(self.layout.chunk, self.layout.chunk)
        ]

    def run(self, read: ReadWindow, chunk: Window, packed: Sequence[bytes]) -> tuple[Any, ...]:
        labels, totals = np.full(chunk.shape, NODATA, np.uint8), Totals()
        certainty = np.full((self.kept, *chunk.shape), np.nan, np.float32)
        for cell, tile, last in self._tiles(read, chunk, packed):
            scores, place = self._scores(tile, cell), cell.within(chunk).slices
            decoded = self.decoder.decode(
                tile, planes.copy(scores) if self.kept else scores, last, self.sweeps
            )
            if self.kept:
                certainty[:, *place] = self.certainty(tile, scores, decoded)[: self.kept]
            labels[place] = self._count(tile, cell, decoded, last, totals)
        return totals, pack(labels, self.rim), certainty

    def decode_again(
        self, wanted: np.ndarray, read: ReadWindow, chunk: Window, packed: Sequence[bytes]
    ) -> np.ndarray:
        """Return the `wanted` planes of `certainty` for a chunk whose labels are final."""
        out = np.full((*wanted.shape, *chunk.shape), np.nan, np.float32)
        for cell, tile, last in self._tiles(read, chunk, packed):
            assert last is not None
            scores = self._scores(tile, cell)
            out[..., *cell.within(chunk).slices] = self.certainty(tile, scores, Decoded(last))[wanted]
        return out

    def _scores(self, tile: Tile, cell: Window) -> np.ndarray:
        scores = self.model.emission.scores(tile.spectra)
        if self.prior:
            self.prior(scores, self.around(cell))
        return scores

    def _tiles(
        self, read: ReadWindow, chunk: Window, packed: Sequence[bytes]
    ) -> Iterator[tuple[Window, Tile, np.ndarray | None]]:
        """Yield each cell that has data, its tile, and the last labels laid out like the tile."""
        sources, side = self.label_sources(chunk), self.layout.cell
        known = self.around(chunk) if self.rim else chunk
        if packed:
            pieces = [unpack(blob, (1, *other.shape)) for blob, other in zip(packed, sources, strict=True)]
            [labels] = assemble([*map(BlockKey, sources)], pieces, known)
        # Where the halo is narrow cells are halved, as whole tiles of two threads overflow a shared cache.
        halved = not self.rim and 8 * self.halo < side
        for cell in (cell & chunk for cell in chunk.grid_windows(side // (1 + halved), side)):
            around, last = self.around(cell), None
            if is_uniform(stored := read(around)) and np.isnan(self.storage.physical(stored[:, 0, :1])).all():
                continue
            tile = make_tile(stored, cell, around, self.model.features, self.storage)
            if packed:
                last, shared = np.full(tile.spectra.present.shape, NODATA, np.uint8), around & known
                last[shared.within(around.grown(RING)).slices] = labels[shared.within(known).slices]
            if tile.spectra.valid[Window(*tile.core).slices].any():
                yield cell, tile, last

    def certainty(self, tile: Tile, scores: np.ndarray, decoded: Decoded) -> np.ndarray:
        """Return (1 + class, y, x) of the cell: the calibrated probability of its labels, then of
        each class.
        """
        labels, _, posterior = decoded
        if posterior is None:
            posterior = self.decoder.posterior(tile, planes.copy(scores), labels)
        rows, cols = Window(*tile.core).slices
        out = planes.empty(len(labels[rows]), 1 + scores.shape[1], scores.shape[2])
        calibration = self.decoder.log_priors, self.model.own_weight, 1 / self.model.temperature
        certainties(posterior[rows], scores[rows], *calibration, labels[rows], out)
        return out.transpose(1, 0, 2)[..., cols]

    def _count(
        self, tile: Tile, cell: Window, decoded: Decoded, last: np.ndarray | None, totals: Totals
    ) -> np.ndarray:
        """Add a cell's statistics to `totals`, and return its labels."""
        decoder, core = self.decoder, Window(*tile.core)
        labels = np.ascontiguousarray(decoded.labels[core.slices])
        digest = zlib.crc32(labels.data, (cell.top * self.layout.extent.right + cell.left) % 2**32)
        totals.add({"classes": count_labels(labels, decoder.classes), "digest": np.array(digest)})
        before = last if decoded.before is None else decoded.before
        if before is not None and decoder.ready:
            totals.add({"changed": np.array(np.count_nonzero(labels != before[core.slices]))})
        if not (self.soft and decoder.ready):
            decoded = decoded._replace(posterior=None)
        totals.add(decoder.count(tile, decoded))
        if self.adapt:
            weights = decoded.posterior
            if weights is None:
                weights = planes.empty(len(decoded.labels), decoder.classes, decoded.labels.shape[1])
                weights[:] = decoded.labels[:, None] == np.arange(decoder.classes, dtype=np.uint8)[:, None]
            weights[: core.top] = weights[core.bottom :] = 0
            weights[..., : core.left] = weights[..., core.right :] = 0
            if (outliers := self.model.features.outliers(tile.spectra.values)).any():
                weights *= ~outliers[:, None]
            totals.add(
                self.model.density.statistics(tile.spectra, weights, partial(self._sample, cell, core))
            )
        return labels

    def _sample(self, cell: Window, core: Window, allowed: np.ndarray) -> tuple[np.ndarray, ...]:
        """Draw the same pixels of a cell in every pass, whichever chunk has it."""
        generator = np.random.default_rng([self.seed, cell.top, cell.left])
        count = generator.binomial(cell.size, self.sample_share)
        rows, cols = np.divmod(
            generator.choice(cell.size, count, replace=False, shuffle=False), cell.shape[1]
        )
        taken = allowed[core.slices][rows, cols]
        rows, cols = rows[taken], cols[taken]
        return (
            rows + core.top,
            cols + core.left,
            (rows + cell.top) * self.layout.extent.right + cols + cell.left,
        )
