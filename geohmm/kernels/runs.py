"""Runs of one value along the rows of a map. NumPy alone, as some commands need no compiled code."""

import numpy as np

CELL = 256
RUN = np.dtype([("row", "i8"), ("col", "i8"), ("length", "i8"), ("value", "i8")])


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
    """Runs of equal, labelled values in a window. None crosses a multiple of CELL columns."""
    used = np.flatnonzero(labelled.any(axis=1))
    if len(used) < len(values):
        values, labelled = values[used], labelled[used]
    width = values.shape[1]
    starts, lengths = runs_in(values, labelled, every=CELL)
    wanted = labelled.ravel()[starts]
    starts = starts[wanted]
    runs = np.empty(len(starts), RUN)
    runs["row"], runs["col"] = used[starts // width] + top, starts % width + left
    runs["length"], runs["value"] = lengths[wanted], values.ravel()[starts]
    return runs
