"""Run a function on each block of a map, on threads or on the active cluster."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import pandas as pd
from dask.array.core import slices_from_chunks
from dask.task_spec import Task

from geohmm.compute.runner import visit_chunks

Window = tuple[slice, slice]
Arguments = tuple[Any, ...] | None


def windows_of(codes: da.Array) -> list[Window]:
    """The blocks' places, row by row."""
    return slices_from_chunks(codes.chunks)


def build_blocks(like: da.Array, function: Callable[..., Any], arguments: Sequence[Arguments]) -> da.Array:
    """The lazy array, chunked as `like`, whose blocks are `function(*arguments[number])`."""
    name = f"{function.__name__.strip('_')}-{uuid4().hex}"
    keys = [(name, *at) for at in np.ndindex(like.numblocks)]
    graph = {key: Task(key, function, *given or ()) for key, given in zip(keys, arguments, strict=True)}
    return da.Array(graph, name, like.chunks, like.dtype)


def gather_blocks(
    codes: da.Array, function: Callable[..., Any], arguments: Sequence[Arguments], title: str | None
) -> list[Any]:
    """The results of `visit_chunks` in block order, None for the blocks left out."""
    results: list[Any] = [None] * len(arguments)
    visit_chunks(codes, function, arguments, results.__setitem__, title)
    return results


def values_at(codes: da.Array, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """The values of some pixels; only their blocks are read."""
    tops, lefts = (np.cumsum((0, *sizes)) for sizes in codes.chunks)
    down, across = tops.searchsorted(rows, "right") - 1, lefts.searchsorted(cols, "right") - 1
    members = pd.Series(rows).groupby(down * codes.numblocks[1] + across).indices
    arguments: list[Arguments] = [None] * codes.npartitions
    for number, at in members.items():
        arguments[number] = rows[at] - tops[down[at]], cols[at] - lefts[across[at]]
    values = np.empty(len(rows), np.int64)
    visit_chunks(codes, _pick, arguments, lambda number, found: values.put(members[number], found), "Reading")
    return values


def _pick(block: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    return block[rows, cols]
