"""One pass over a scene, and the labels that it leaves."""

from collections.abc import Callable
from functools import partial
from operator import call, itemgetter
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import List, Task

from geohmm.box import Box
from geohmm.engine.blocks import UNIT, Place
from geohmm.engine.cache import MOST_FILES, Block, cache
from geohmm.engine.chunks import Feed, fits_cluster, held
from geohmm.engine.homes import homes_by_place, homes_of_kept
from geohmm.engine.layout import Layout
from geohmm.engine.pixels import Pixels, Windows
from geohmm.engine.reading import Source
from geohmm.engine.runner import Graph, active_client, run, same, spare_disk
from geohmm.engine.spool import Packed, Spool
from geohmm.engine.tiles import Pass, run_task
from geohmm.model.totals import Totals

LINEAGE = 10  # passes that a lost worker's labels may have to be computed through again
STRIP_BYTES = 96 * 2**20  # of a Dask task's held pixels or certainties, which move and spill together
SURVEY_EVERY = 6  # a survey takes one square in this many
SURVEY_SQUARES = 32, 400  # at least and at most


class Passes:
    """Runs passes over one scene.

    On a cluster the labels stay on the workers, and so do the pixels of an array that fits there.
    The first `planes` of `tiles.certainty` are kept for the outputs, on disk or on the workers.
    """

    def __init__(self, pixels: Pixels, layout: Layout, spool: Spool | None, planes: int = 0) -> None:
        self.planes, self._planes_bytes = planes, 4 * planes * layout.scene.size
        self.source, self.layout, self.spool = Source(pixels, layout.chunk), layout, spool
        self.tasks = self.source.in_reading_order(layout.scene.cut(layout.chunk))
        self.labels: dict[Box, Packed] = {}
        self.number = 0
        self.spooled = True
        if spool:
            spool.resume(self.tasks)
        self._certainties: dict[Box, Block] = {}
        self._name = uuid4().hex
        self._held: dict[Box, Task] = {}  # each task's window with its halo, on the workers
        self._homes: dict[Box, str] = {}  # the worker that has each task's pixels

    @property
    def certainties(self) -> dict[Box, Any]:
        """Of the last pass, by task. Those on workers go when the run ends."""
        return cache.on_workers.get(self._name, self._certainties)

    def survey(self, seed: int) -> "Passes | None":
        """Passes over squares that are spread evenly over a large scene; None for a small one."""
        scene = self.layout.scene
        squares = scene.cut(UNIT)
        if (count := min(len(squares) // SURVEY_EVERY, SURVEY_SQUARES[-1])) < SURVEY_SQUARES[0]:
            return None
        # One at random from each stretch of the grid.
        chosen = (np.arange(count) + np.random.default_rng(seed).random(count)) * len(squares) / count
        survey = Passes(self.source.pixels, Layout(scene, UNIT, UNIT), None)
        survey.source, survey.tasks = Source(self.source.pixels), [squares[int(number)] for number in chosen]
        return survey

    def run(self, step: Pass, title: str | None = None) -> Totals:
        self.number += 1
        self.certainties.clear()
        spool = self.spool
        kept: dict[Box, Packed] = {}
        # Labels that start again from the spool have no lineage.
        keeping = bool(spool and active_client() and (self.number == 1 or self.number % LINEAGE != 1))
        self.spooled = not spool or spool.durable or not keeping or self.number == 1
        totals = spool.totals(self.number) if spool else None
        if totals is None:
            totals, kept = self._compute(step, keeping, title)
        if spool and self.spooled:
            spool.finish(self.number, totals)
            kept = self._in_spool(spool) | kept
        self.labels = kept
        return totals

    def _compute(self, step: Pass, keeping: bool, title: str | None) -> tuple[Totals, dict[Box, Packed]]:
        totals, tasks, labels = Totals(), [], {}
        for task in self.tasks:
            if self.spool and (done := self.spool.task_totals(self.number, task)) is not None:
                totals.add(done)
            else:
                tasks.append(task)

        def consume(number: int, result: Any) -> None:
            if not self.spool:
                result, labels[tasks[number]] = result
            elif self.spooled:
                result, packed = result
                self.spool.put(self.number, tasks[number], packed, result)
            totals.add(result)

        keep = ([same, _rim] if step.rim() else [same]) if keeping else []
        fetch: Callable[[Any], Any] = same if self.spooled else itemgetter(0)
        with_planes = bool(self.planes and step.decoder.ready and self._planes_bytes < spare_disk() / 4)
        graph, work = self.plan(step, tasks, with_planes=with_planes)
        sharing = self._sharing(tasks)
        if planes_stay := with_planes and active_client():
            keep = [_without_planes if part is same else part for part in keep] + [itemgetter(2)]
            fetch = _without_planes if fetch is same else fetch
            most = STRIP_BYTES // (4 * self.planes * self.layout.chunk**2)
            sharing["longest"] = max(min(sharing["longest"], most), 1)
        kept = run(graph, work, consume, title, fetch=fetch, keep=keep, **sharing)
        if planes_stay:
            cache.on_workers[self._name] = {task: own.pop() for task, own in zip(tasks, kept, strict=True)}
        if keeping:
            for task, (result, *rim) in zip(tasks, kept, strict=True):
                labels[task] = Packed(Task(None, _whole, result), rim[0] if rim else b"")
            if sharing["homes"]:  # a task that an idle worker took stays there
                self._homes |= zip(tasks, homes_of_kept([own[0] for own in kept]), strict=True)
        return totals, labels

    def _sharing(self, tasks: list[Box]) -> dict[str, Any]:
        homes = [self._homes.get(task, "") for task in tasks] if self._homes else self.source.homes(tasks)
        if not self._held:
            return self.source.sharing | {"homes": homes}
        longest = max(STRIP_BYTES // (self.source.pixels.pixel_bytes * self.layout.chunk**2), 1)
        return {"longest": longest, "even": True, "homes": homes}

    def plan(self, step: Pass, tasks: list[Box], *, with_planes: bool = False) -> tuple[Graph, list[Task]]:
        graph, windows = self._feed(step)
        work: Callable[..., Any] = run_task
        if with_planes:
            work = partial(_run_with_planes, self.planes) if active_client() else self._run_and_keep
        return graph, [
            Task(None, work, step, windows(step.around(task)), task, self.last(step, task)) for task in tasks
        ]

    def _run_and_keep(
        self, step: Pass, windows: Windows, task: Box, packed: list[bytes]
    ) -> tuple[Totals, Packed]:
        totals, labels, kept = _run_with_planes(self.planes, step, windows, task, packed)
        self._certainties[task] = cache.to_disk(kept, self._planes_bytes // MOST_FILES)
        return totals, labels

    def _feed(self, step: Pass) -> Feed:
        source, boxes = self.source, [step.around(task) for task in self.tasks]
        if source.files or not fits_cluster(source.pixels):
            return source.feed(again=step.adapt or self.number > 1)
        if self._held.keys() != set(boxes):
            graph, windows = source.feed()
            cuts = [Task(None, call, windows(box), box) for box in boxes]
            sharing = source.sharing | {"homes": homes_by_place(self.tasks, source.scene, striped=False)}
            kept = run(graph, cuts, lambda *_: None, "Reading", fetch=len, keep=[same], **sharing)
            self._held = {box: held([Place(0, box)], own) for box, own in zip(boxes, kept, strict=True)}
            self._homes = dict(zip(self.tasks, homes_of_kept([own for [own] in kept]), strict=True))
        return {}, self._held.__getitem__

    def last(self, step: Pass, task: Box) -> List:
        """The task argument that becomes what `Pass.last_labels` takes."""
        sources = step.label_sources(task) if self.labels else []
        return List(*(self.labels[box].whole if box == task else self.labels[box].rim for box in sources))

    def bring_home(self) -> None:
        """Spool the last pass's labels, so that they outlive the cluster, and leave nothing there."""
        assert self.spool
        spool = self.spool
        if not self.spooled:
            fetches = [Task(None, Packed, *self.labels[task]) for task in self.tasks]
            put = partial(spool.put, self.number)
            run({}, fetches, lambda number, packed: put(self.tasks[number], packed), **self.source.sharing)
        self.labels, self._held = self._in_spool(spool), {}

    def _in_spool(self, spool: Spool) -> dict[Box, Packed]:
        return {task: spool.labels(self.number, task) for task in self.tasks}


def _run_with_planes(
    planes: int, step: Pass, windows: Windows, task: Box, packed: list[bytes]
) -> tuple[Totals, Packed, np.ndarray]:
    kept = np.full((planes, *task.shape), np.nan, np.float32)
    return *run_task(step, windows, task, packed, kept), kept


def _without_planes(result: tuple[Totals, Packed, np.ndarray]) -> tuple[Totals, Packed]:
    return result[:2]


def _whole(result: tuple[Totals, Packed]) -> bytes:
    return result[1].whole


def _rim(result: tuple[Totals, Packed]) -> bytes:
    return result[1].rim
