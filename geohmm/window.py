"""A rectangle of pixels."""

from collections.abc import Iterator
from math import prod
from operator import call
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """A window of the scene."""

    top: int
    bottom: int
    left: int
    right: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Window":
        return cls(0, shape[0], 0, shape[1])

    @classmethod
    def at(cls, rows: slice, cols: slice) -> "Window":
        return cls(rows.start, rows.stop, cols.start, cols.stop)

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_empty(self) -> bool:
        return min(self.shape) <= 0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def grown(self, margin: int) -> "Window":
        return Window(self.top - margin, self.bottom + margin, self.left - margin, self.right + margin)

    def __and__(self, other: "Window") -> "Window":
        return Window(
            max(self.top, other.top),
            min(self.bottom, other.bottom),
            max(self.left, other.left),
            min(self.right, other.right),
        )

    def __or__(self, other: "Window") -> "Window":
        """Return the smallest window that holds both."""
        return Window(*map(call, (min, max, min, max), self, other))

    def moved(self, down: int, right: int) -> "Window":
        return Window(self.top + down, self.bottom + down, self.left + right, self.right + right)

    def holds(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return (rows >= self.top) & (rows < self.bottom) & (cols >= self.left) & (cols < self.right)

    def within(self, other: "Window") -> "Window":
        """Return the same pixels, counted from `other`'s corner."""
        return self.moved(-other.top, -other.left)

    def grid_windows(self, height: int, width: int, corner: tuple[int, int] = (0, 0)) -> Iterator["Window"]:
        """Yield the windows of a grid anchored at `corner` that meet this one, in reading order."""
        for top in range(self.top - (self.top - corner[0]) % height, self.bottom, height):
            for left in range(self.left - (self.left - corner[1]) % width, self.right, width):
                yield Window(top, top + height, left, left + width)

    def rows_of(self, height: int) -> list["Window"]:
        """Cut the window into parts of this height and its full width."""
        return [part & self for part in self.grid_windows(height, self.shape[1], (self.top, self.left))]

    def cut(self, size: int) -> list["Window"]:
        return [window & self for window in self.grid_windows(size, size)]
