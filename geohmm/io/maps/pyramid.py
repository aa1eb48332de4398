"""Compress a raster's tiles and those of its overviews, block by block and in any order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from geohmm.io.maps.tiff import framed
from geohmm.window import Window

TILE = 512
HALF = TILE // 2


class Place(NamedTuple):
    level: int  # 0 for the image, 1 for the overview of half its size, and so on
    row: int
    col: int


Tiles = Iterator[tuple[Place, bytes]]


def padded_tiles(block: np.ndarray, window: Window, fill: float) -> Iterator[tuple[int, int, np.ndarray]]:
    """The row, column and values of each tile of a block (..., y, x) that splits none."""
    for part in window.cut(TILE):
        tile = block[..., *part.within(window).slices]
        if part.shape != (TILE, TILE):
            margins = [(0, 0)] * (block.ndim - 2) + [(0, TILE - size) for size in part.shape]
            tile = np.pad(tile, margins, constant_values=fill)
        yield part.top // TILE, part.left // TILE, tile


@dataclass
class Pyramid:
    """A task fills one with its block, and the client's takes the `quarters` that are left over."""

    shape: tuple[int, int]
    fill: float
    averaged: bool  # or else overviews take the nearest pixel, which invents no class
    quarters: dict[Place, dict[tuple[int, int], np.ndarray]] = field(default_factory=dict)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Of each level, down to one that is a single tile."""
        shapes = [self.shape]
        while max(shapes[-1]) > TILE:
            shapes.append((ceil(shapes[-1][0] / 2), ceil(shapes[-1][1] / 2)))
        return shapes

    def add_block(self, block: np.ndarray, window: Window) -> Tiles:
        for row, col, tile in padded_tiles(block.reshape(-1, *window.shape), window, self.fill):
            yield from self._climb(Place(0, row, col), tile)

    def merge(self, other: "Pyramid") -> Tiles:
        for place, quarters in other.quarters.items():
            yield from self._climb(place, self._joined(place, quarters))

    def _climb(self, place: Place, tile: np.ndarray | None) -> Tiles:
        """A tile, and each one above it that it completes."""
        while tile is not None:
            yield place, framed(isal_zlib.compress(_stored(tile), 1))
            if place.level + 1 == len(self.shapes):
                return
            (row, down), (col, across) = divmod(place.row, 2), divmod(place.col, 2)
            place = Place(place.level + 1, row, col)
            half = _averaged(tile) if self.averaged else tile[:, ::2, ::2].copy()
            tile = self._joined(place, {(down, across): half})

    def _joined(self, place: Place, quarters: dict[tuple[int, int], np.ndarray]) -> np.ndarray | None:
        """The tile at `place`, if these are the last of its quarters."""
        found = self.quarters[place] = self.quarters.get(place, {}) | quarters
        rows, cols = self.shapes[place.level]
        if len(found) < (1 + (rows > place.row * TILE + HALF)) * (1 + (cols > place.col * TILE + HALF)):
            return None
        tile = np.full((len(found[0, 0]), TILE, TILE), self.fill, found[0, 0].dtype)
        for (down, across), half in self.quarters.pop(place).items():
            tile[:, down * HALF : (down + 1) * HALF, across * HALF : (across + 1) * HALF] = half
        return tile


def _averaged(tile: np.ndarray) -> np.ndarray:
    """The mean of the known values in each square of four."""

    def sums(values: np.ndarray) -> np.ndarray:
        rows = values[:, ::2] + values[:, 1::2]
        return rows[..., ::2] + rows[..., 1::2]

    if not (gaps := np.isnan(tile)).any():
        return sums(tile) / 4
    with np.errstate(invalid="ignore"):
        return sums(np.where(gaps, 0, tile)) / (4 - sums(gaps.view(np.uint8)))


def _stored(tile: np.ndarray) -> np.ndarray:
    """Bands interleaved by pixel. Floats go through TIFF's predictor 3: byte planes, then differences."""
    tile = np.ascontiguousarray(tile, tile.dtype.newbyteorder("<"))
    if tile.dtype.kind != "f":
        return np.ascontiguousarray(tile.transpose(1, 2, 0))
    bands, size = len(tile), tile.itemsize
    planes = np.empty((TILE, size, TILE, bands), np.uint8)
    for band, values in enumerate(tile.view(np.uint8).reshape(bands, TILE, TILE, size)):
        planes[..., band] = values[..., ::-1].transpose(0, 2, 1)
    rows = planes.reshape(TILE, -1)
    rows[:, bands:] = rows[:, bands:] - rows[:, :-bands]
    return rows
