"""Decode several years of one scene: EM on a sample of pixels' chains, then a pass over all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from geohmm.compute.store import SAMPLE, Packed, Totals, compressed, unpack
from geohmm.engine.cells import Pass, make_tile
from geohmm.engine.passes import Passes
from geohmm.engine.scene import sample_size
from geohmm.io.reader import ReadWindow
from geohmm.io.source import SMALLEST_CHUNK, Source
from geohmm.kernels import planes
from geohmm.kernels.planes import RING
from geohmm.legend import NODATA
from geohmm.methods.decoder import decoder_of
from geohmm.methods.years import Chain, Year
from geohmm.model.spectra import Spectra
from geohmm.window import Window

SAMPLED = 2**24  # pixels; a scene of no more is sampled all over, a larger one around its windows
SETTLED = 0.005  # the divergence in nats from the whole scene's rotation that is not worth another pass


@dataclass(frozen=True, kw_only=True)
class YearsPass(Pass):
    """A pass over a scene that has each year's class probabilities in turn as its bands."""

    years: tuple[Year, ...]
    chain: Chain

    @property
    def halo(self) -> int:
        """That of `bp`. Its outermost pixels weigh so little that the chain's filter needs no more."""
        return max(decoder_of(year.model).halo(1) for year in self.years)

    def converge(self, passes: Passes, windows: Sequence[Window]) -> Chain:
        """Fit the chain near `windows` and make a pass; and another, if the whole scene shows that they
        misled.
        """
        blocks, is_large = self.layout.extent.cut(SMALLEST_CHUNK), self.layout.extent.size > SAMPLED
        blocks = [one for one in blocks if not is_large or any(not (one & at).is_empty for at in windows)]
        strides = [self._stride(sum(block.size for block in blocks))] * len(blocks)
        found = Source(passes.source.pixels).map(self._lattice, blocks, strides, title="Learning")
        chain = self._fit(np.concatenate(found))
        totals = passes.run(replace(self, chain=chain), "Pass 1")
        if is_large and (whole := self._fit(totals.sample().astype(np.float32))).divergence(chain) > SETTLED:
            chain, totals = whole, passes.run(replace(self, chain=whole), "Pass 2")
        return chain.learn(totals)

    def _fit(self, sample: np.ndarray) -> Chain:
        return self.chain.fitted(sample.reshape(-1, *self.chain.shares.shape).swapaxes(0, 1))

    def _stride(self, pixels: int) -> int:
        """Return the spacing of a lattice over this many pixels that gives a sample of the allowed size."""
        return math.ceil(math.sqrt(pixels / sample_size(self.chain.shares.size)))

    def _by_year(self, stored: np.ndarray) -> list[np.ndarray]:
        return np.split(stored, np.cumsum([len(year.places) for year in self.years[:-1]]))

    def _rows(self, evidence: np.ndarray) -> np.ndarray:
        """Turn evidence (year, y, class, x) into a row for each pixel."""
        return evidence.transpose(1, 3, 0, 2).reshape(-1, self.chain.shares.size)

    def _lattice(self, read: ReadWindow, block: Window, stride: int) -> np.ndarray:
        """Return the evidence of every `stride`-th row and column, from a mosaic of 3 x 3 patches."""
        rows, cols = (
            (np.arange(min(stride, size) // 2, size, stride)[:, None] + [-1, 0, 1]).ravel().clip(0, size - 1)
            for size in block.shape
        )
        patches = zip(self.years, self._by_year(read(block).take(rows, 1).take(cols, 2)), strict=True)
        evidence = self._evidence(
            [year.model.features.spectra(stored, year.storage) for year, stored in patches]
        )
        return self._rows(evidence[:, RING + 1 : RING + len(rows) : 3, :, RING + 1 : RING + len(cols) : 3])

    def _evidence(self, spectra: Sequence[Spectra]) -> np.ndarray:
        rows, cols = spectra[0].present.shape
        evidence = planes.empty(len(spectra), rows, self.chain.shares.shape[1], cols)
        for year, each, out in zip(self.years, spectra, evidence, strict=True):
            year.evidence(each, out)
        return evidence

    def run(self, read: ReadWindow, chunk: Window, packed: Sequence[bytes]) -> tuple[Totals, Packed]:
        labels, totals = np.full((len(self.years), *chunk.shape), NODATA, np.uint8), Totals()
        stride = self._stride(self.layout.extent.size)
        for cell in chunk.cut(self.layout.cell):
            around = self.around(cell)
            tiles = [
                make_tile(stored, cell, around, year.model.features, year.storage)
                for year, stored in zip(self.years, self._by_year(read(around)), strict=True)
            ]
            core = Window(*tiles[0].core)
            if not any(mapped := [tile.spectra.present[core.slices].any() for tile in tiles]):
                continue
            evidence = self._evidence([tile.spectra for tile in tiles])
            top, left = core.top + -cell.top % stride, core.left + -cell.left % stride
            sample = self._rows(evidence[:, top : core.bottom : stride, :, left : core.right : stride])
            first = cell.top * self.layout.extent.right + cell.left * cell.shape[0]  # earlier cells' pixels
            totals.add({SAMPLE: np.column_stack([first + np.arange(len(sample)), sample])})
            totals.add(self.chain.follow(evidence, core))
            for number in np.flatnonzero(mapped):
                year = self.years[number]
                found = year.labels(tiles[number], evidence[number])[core.slices]
                table = np.array([*year.places, NODATA], np.uint8)
                labels[number, *cell.within(chunk).slices] = table.take(found, mode="clip")
        return totals, Packed(msgspec.msgpack.encode([*map(compressed, labels)]), b"")


def unpack_year(number: int, blob: bytes, shape: tuple[int, int]) -> np.ndarray:
    """Return one year's labels from those that `YearsPass` packed for a chunk."""
    return unpack(msgspec.msgpack.decode(bytes(blob))[number], shape)
