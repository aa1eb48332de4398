"""Runs of one value along the rows of a map. NumPy alone, as some commands need no compiled code."""

import numpy as np

CELL = 256
# A run of labelled pixels: its place, its class, and a number for the feature or area that it is part of.
RUN = np.dtype([(name, "i8") for name in ("row", "col", "length", "value", "patch")])


def runs_in(
    values: np.ndarray, *others: np.ndarray, every: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The flat start and the length of each run along the rows.

    A run also ends where one of the `others` changes, and at each multiple of `every` columns.
    """
    begins = np.empty(values.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=begins[:, 1:])
    for other in others:
        begins[:, 1:] |= other[:, 1:] != other[:, :-1]
    begins[:, :: every or values.shape[1]] = True
    starts = np.flatnonzero(begins)
    return starts, np.diff(starts, append=values.size)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, end to end."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def runs_of(values: np.ndarray, labelled: np.ndarray, top: int, left: int) -> np.ndarray:
    """Return the runs of equal, labelled values in a window. None crosses a multiple of CELL columns."""
    used = np.flatnonzero(labelled.any(axis=1))
    if len(used) < len(values):
        values, labelled = values[used], labelled[used]
    starts, lengths = runs_in(values, labelled, every=CELL)
    wanted = labelled.take(starts)
    rows, cols = np.divmod(starts[wanted], values.shape[1])
    found = values[rows, cols]
    return np.rec.fromarrays([used[rows] + top, cols + left, lengths[wanted], found, found], RUN)
