"""Choose a worker for each task, so that pixels which a worker has got stay of use to it."""

from collections.abc import Sequence
from math import sqrt

from dask.task_spec import Task

from geohmm.box import Box
from geohmm.engine.runner import ask


def homes_by_place(boxes: Sequence[Box], scene: Box, *, striped: bool) -> list[str]:
    """Each worker has its own part of the scene, whichever boxes are asked for. Empty on threads.

    Parts are near to square, as the blocks along their borders are needed on both sides.
    """
    threads = ask(lambda client: client.nthreads())
    seats = [worker for worker in sorted(threads) for _ in range(threads[worker])]
    height, width = scene.shape
    tiers = height if striped else max(round(sqrt(len(threads) * height / width)), 1)

    def along(box: Box) -> float:
        """How far, from 0 to 1, its centre lies on a path through the tiers."""
        tier = (box.top + box.bottom) * tiers // (2 * height)
        return (tier + (box.left + box.right) / (2 * width)) / tiers

    return [seats[int(along(box) * len(seats))] for box in boxes] if seats else []


def homes_of_kept(kept: Sequence[Task]) -> list[str]:
    """The worker that holds each of the results that `run` has kept; "" if it has just been lost."""
    futures = [task.args[0] for task in kept]
    holders = ask(lambda client: client.who_has(futures))
    return [min(holders[future.key], default="") for future in futures]
