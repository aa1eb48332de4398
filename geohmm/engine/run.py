"""Take a first model to the labels of a scene: iterations on windows, then passes over every pixel."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from msgspec.structs import asdict

from geohmm.compute.runner import on_the_client
from geohmm.compute.store import LabelStore, unpack
from geohmm.engine.cells import Layout, ModelPass, Prior, cell_size
from geohmm.engine.loop import Loop
from geohmm.engine.passes import Passes, store_labels
from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError, log
from geohmm.io.reader import Pixels
from geohmm.legend import NODATA, REJECTED, Legend
from geohmm.methods.decoder import decoder_of
from geohmm.model.model import Model
from geohmm.options import Fitting, Running
from geohmm.version import __version__


def start_passes(pixels: Pixels, cell: int, running: Running, inputs: Any, planes: int = 0) -> Passes:
    """Prepare the passes over a scene.

    A checkpoint is resumed if the pixels and `inputs` are what they were.
    """
    layout = Layout.of(pixels.extent, cell, running.chunks)
    fingerprint = running.checkpoint and tokenize(__version__, pixels.array.name, layout, inputs)
    return Passes(pixels, layout, LabelStore(running.checkpoint, fingerprint), planes)


def make_loop(scene: Scene, model: Model, fitting: Fitting) -> Loop:
    """Decide what the iterations learn. Clusters, whose scene is `thorough`, always adapt their emissions."""
    decoder = decoder_of(model)
    if decoder.classes > decoder.most_classes:
        raise GeohmmError(
            f"--method {model.decoding.method} takes at most {decoder.most_classes} classes; use bp or icm"
        )
    adapt = (fitting.adapt or scene.thorough) and fitting.update != "none"
    learn, soft = adapt or not decoder.ready, fitting.update == "soft"
    return Loop(scene.storage, fitting.tol, fitting.max_iter, fitting.seed, learn, adapt, soft)


@dataclass(frozen=True)
class Outcome:
    """The labels that `step` made and `passes` holds. Its class `order[k]` is class k of `model`."""

    model: Model
    step: ModelPass
    passes: Passes
    order: np.ndarray

    def labels(self, reject: float | None = None) -> da.Array:
        """Return class indices (y, x). Pixels with less confidence than `reject` are rejected."""
        table, passes = np.arange(256, dtype=np.uint8), self.passes
        table[self.order] = np.arange(len(self.order))
        if reject:
            rejected = da.where(Outcome.confidence(self) < reject, np.uint8(REJECTED), passes.lazy_labels())
            passes = Passes(passes.source.pixels, passes.layout)
            passes.labels = store_labels(rejected, passes.layout, 0, "Rejecting")
        return passes.lazy_labels(partial(_relabel, table))

    def confidence(self) -> da.Array:
        return self.passes.lazy_certainty(self.step, np.array(0))

    def probabilities(self) -> da.Array:
        return self.passes.lazy_certainty(self.step, 1 + self.order)


def label_scene(
    scene: Scene,
    model: Model,
    loop: Loop,
    fitting: Fitting,
    running: Running,
    *,
    legend: Legend,
    order: np.ndarray,
    first_labels: da.Array | None,
    planes: int,
    prior: Prior | None,
) -> Outcome:
    """Converge and label every pixel. `planes` of `ModelPass.certainty` are kept for the outputs.

    Class `order[k]` becomes class k of `legend`, except that clusters are numbered from dark to bright.
    """
    decoder, on_sample, windows = decoder_of(model), fitting.fit_on == "sample", None
    sampling = on_sample and not scene.windows.is_scene
    # Training data counts through the model that it gave.
    inputs = (
        scene.storage,
        scene.thorough,
        model,
        prior,
        asdict(fitting) | {"init": getattr(first_labels, "name", "")},
    )
    cell = cell_size(max(decoder.classes, len(scene.pixels.array)), decoder.cell_multiple)
    passes = start_passes(scene.pixels, cell, running, inputs, planes)
    passes.prior = prior
    fallbacks, first = decoder.fallback_strengths * (scene.thorough and on_sample), model
    if (sampling and loop.learn) or fallbacks:
        for factor in (1, *fallbacks):  # if smoothing wipes out a cluster, start again with less
            windows = scene.windows.passes(model)
            with on_the_client():
                model = loop.converge(first.replace(strength=first.strength * factor), windows, "windows")
            if not loop.lost.any():
                break
    if first_labels is not None and decoder.sweeps_per_pass:
        passes.labels = store_labels(first_labels, passes.layout, loop.step(model, passes).rim)
    model = loop.converge(model, passes, "full", batched=sampling, windows=windows)
    passes.bring_home()
    if scene.thorough:
        order = model.dark_to_bright()
    for row in loop.history:
        if "families" in row:
            row["families"] = [row["families"][k] for k in order]
    log.log(logging.WARNING if loop.stopped == "max-iter" else logging.INFO, "%s", loop.verdict)
    if loop.lost.any():
        remedy = "try fewer --classes" if scene.thorough else "if the scene has it, label more of it"
        log.warning(
            "Hardly any pixel has class %s; %s.", ", ".join(np.array(legend.names)[loop.lost[order]]), remedy
        )
    step = ModelPass(model=model, storage=scene.storage, layout=passes.layout, prior=prior)
    return Outcome(model.reordered(order).replace(legend=legend), step, passes, order)


def index_classes(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Replace a map's values by their places among the rising `values`; any other is nodata."""
    places = np.searchsorted(values, labels).clip(0, len(values) - 1)
    return np.where(values[places] == labels, places, NODATA).astype(np.uint8)


def _relabel(table: np.ndarray, blob: bytes, shape: tuple[int, int]) -> np.ndarray:
    labels = unpack(blob, shape)
    return labels.copy() if (np.diff(table) == 1).all() else table[labels]
