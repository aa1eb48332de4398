"""The stages that `segment`, `fit`, `extract` and `years` share, from opening the input to the result."""

import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from msgspec.structs import asdict

from geohmm.api.result import Result
from geohmm.api.settings import Settings
from geohmm.compute.cluster import check_workers, compute_on, free_promptly
from geohmm.compute.runner import on_the_client
from geohmm.engine.run import label_scene, make_loop
from geohmm.engine.scene import Scene, bands_of
from geohmm.errors import GeohmmError, log, public_name, table_log
from geohmm.files import is_path
from geohmm.io.legends import first_codes, read_legend, values_in
from geohmm.io.maps.open import label_array
from geohmm.io.raster.gdal import close_files
from geohmm.io.scene.bands import listed
from geohmm.io.scene.open import examine_scene, pixel_files, settle_fill, show_scene, source_files
from geohmm.legend import Legend, MapLegend
from geohmm.model.model import Model
from geohmm.options import AnyDecoding
from geohmm.training import initial, review
from geohmm.training.by_date import quote_accuracy, with_accuracy_by_date
from geohmm.training.classifier import predict
from geohmm.training.held_out import FEWEST_FIELDS, format_training_table
from geohmm.training.initial import InitialState
from geohmm.training.pooling import Pool, read_pool
from geohmm.transfer.bands import open_for
from geohmm.transfer.novelty import describe_domain, reject_unknown, report_unknown
from geohmm.transfer.previous import Previous
from geohmm.transfer.saved import transfer_model


@contextmanager
def closing_files() -> Iterator[None]:
    """Close the input's files when a call ends, since Windows locks those that are open."""
    try:
        yield
    finally:
        close_files()


def open_input(input: Any, settings: Settings, saved: Model | None = None) -> xr.DataArray:
    """Open a scene, with the bands that a `saved` model needs."""
    opening = asdict(settings.input)
    scene = examine_scene(input, **opening)
    if not saved and settings.input.bands is None and (unused := scene.attrs.get("left_out")):
        log.info("Not used as features, unless --bands names them: %s.", listed(unused, 12))
    if saved:
        saved.emission.check_bands(len(saved.legend), len(scene))
        scene = open_for(saved.bands, scene, input, **opening)
    if settings.source.from_probabilities or (saved and not saved.emission.describes_classes):
        # Such rasters often tag 0 as nodata, but it is a probability unless all classes have it.
        scene = scene.assign_coords(nodata=scene["nodata"].where(scene["nodata"] != 0))
        return scene.assign_attrs(_FillValue=math.nan)
    return scene


def read_training(
    opened: xr.DataArray, settings: Settings, ground: Sequence[float] = (), fewest: int = 2
) -> tuple[xr.DataArray, Pool | None]:
    """Read the training data, if any.

    Undeclared fill that it labels, or that is among `ground`, is ground.
    """
    source, pool = settings.source, None
    if source.train is not None:
        scene = Scene.of(opened, settings.fitting.seed)
        pool = read_pool(settings.training, scene, field=source.field, legend=source.legend, fewest=fewest)
    return settle_fill(opened, pool.labelled if pool and pool.sources else None, ground), pool


@contextmanager
def computing(arrays: Sequence[xr.DataArray], settings: Settings) -> Iterator[list[Scene]]:
    """Start the threads or join the cluster, and check that it can read these scenes."""
    running, clustering = settings.running, settings.source.classes is not None
    scenes = [Scene.of(array, settings.fitting.seed, thorough=clustering) for array in arrays]
    with compute_on(running.threads, running.workers, running.scheduler):
        for scene, array in zip(scenes, arrays, strict=True):
            check_workers(scene.pixels.probe(), pixel_files(array))
            if getattr(scene.pixels.reader, "is_remote", False):
                free_promptly()
        yield scenes


@contextmanager
def reading(
    input: Any, output: Any, check: Callable[..., Any], options: dict[str, Any], *others: Any
) -> Iterator[Scene]:
    """Open a scene for a command that needs no classes, once its `output` has passed the `check`."""
    settings = Settings.of(options, labelling=False)
    with closing_files():
        array = open_input(input, settings)
        if output is not None:
            inputs = [source_files(array), settings.inputs, others]
            check(output, overwrite=settings.running.overwrite, inputs=inputs)
        with computing([array], settings) as [scene]:
            yield scene


def start(
    scene: Scene,
    array: xr.DataArray,
    settings: Settings,
    decoding: AnyDecoding,
    saved: Model | None,
    pool: Pool | None,
) -> InitialState:
    """Get the first model from whichever option says what the classes are."""
    source, method, init = settings.source, settings.method, settings.fitting.init
    if saved:
        return InitialState(
            *transfer_model(saved, scene, decoding, source.priors, adapt=settings.fitting.adapt)
        )
    if pool:
        return initial.train(scene, pool, source, method, decoding, init)
    if source.classes is not None:
        return initial.cluster(scene, source, method, decoding, init)
    if not source.from_probabilities:
        scene = predict(scene, method.emission)
    stored = array.attrs.get("legends", ())
    return InitialState(initial.smooth_probabilities(scene, decoding, source.priors, stored=stored), scene)


def map_scene(
    scene: Scene,
    array: xr.DataArray,
    settings: Settings,
    decoding: AnyDecoding,
    saved: Model | None,
    pool: Pool | None,
) -> Result:
    """Fit, validate and label. `scene` reads `array`."""
    source, fitting, output = settings.source, settings.fitting, settings.output
    if output.parcels is not None:  # these import shapely
        from geohmm.io.parcels import Parcels
        from geohmm.objects.labelling import GaussianProcess, ParcelOutcome
    parcels, process = output.parcels is not None and Parcels(output.parcels, scene.grid), None
    previous = None if source.previous is None else Previous(source.previous, scene)
    model, planes, trainer, held_out, first_labels, training = start(
        scene, array, settings, decoding, saved, pool
    )
    legend, order = show_legend(model.legend, None if pool else source.legend)
    if pool and source.legend is not None:
        firsts, names = first_codes(read_legend(source.legend)), MapLegend.of(legend).names
        model = model.replace(
            codes={code: names[first] for code, first in firsts.items() if code != first in names}
        )
    if source.priors is not None:  # they are in the order of the values shown
        model = model.replace(priors=model.priors[order.argsort()])
    loop, fields, radius, holdout = make_loop(planes, model, fitting), None, None, None
    if trainer:
        model, training = trainer.validate(model, loop, planes, choose_priors=source.priors is None)
        assert pool
        model = with_accuracy_by_date(model, trainer, [one.bands for one in pool.samples], bool(pool.sources))
        if parcels and trainer.season:
            process = GaussianProcess.fit(trainer)
        fields, radius, trainer = trainer.scene_fields(), trainer.radius(), None  # the passes need its memory
        if fitting.fit_on == "all":
            model = model.replace(context={})
    if training is not None:
        table_log.info("%s", format_training_table(training))
        if few := training["name"][training["fields"] < FEWEST_FIELDS].tolist():
            log.warning(
                "Too few fields to learn %s well; label %d or more of each, or group them with other classes "
                "by giving their codes one name in --legend.", listed(few, 12), FEWEST_FIELDS,
            )  # fmt: skip
    if pool and fields:
        review.name_suspects(pool, fields)
    if expected := quote_accuracy(model, scene.named_bands):
        log.log(logging.DEBUG if pool and not pool.samples else logging.INFO, "%s", expected)
    if previous:
        previous.fit(
            model,
            planes,
            source.rotation,
            pool.labelled if pool and pool.sources and not source.holdout else None,
        )
    if planes is not scene:
        scene.forget_windows()
    kept = (
        1 + len(legend) if output.probabilities or parcels else int(bool(output.confidence or output.reject))
    )
    outcome = label_scene(
        planes,
        model,
        loop,
        fitting,
        settings.running,
        legend=legend,
        order=order,
        first_labels=first_labels,
        planes=kept,
        prior=previous,
    )
    if parcels:
        outcome = ParcelOutcome.of(outcome, parcels.shapes, scene, process)
    model, indices = outcome.model, outcome.labels(output.reject)
    if not saved and model.emission.describes_classes:
        model = describe_domain(model, scene, planes, radius, tuple(array.attrs.get("ground", ())))
        if pool:
            report_unknown(model.familiar.unknown)
    if model.features.is_season and (lacking := 1 - loop.history[-1]["pixels"] / scene.grid.extent.size):
        log.info("%.1f%% of the scene has no clear date to go by, and is nodata.", 100 * lacking)
    if output.reject_unknown:
        indices = reject_unknown(indices, model, planes, outcome.step.layout)
    record = {
        "settings": _record(array, settings, model, training),
        "history": loop.history,
        "stopped": loop.stopped,
        "expected": expected,
        "by_date": {"classes": model.legend.names, **{str(day): row for day, row in model.by_date.items()}},
    }
    labels = label_array(
        indices,
        scene.grid,
        legend,
        rejects=bool(output.reject or output.reject_unknown),
        run=record,
        others=model.codes,
    )
    with on_the_client():
        if output.min_area:
            from geohmm.analysis.sieve import sieve

            labels = sieve(labels, output.min_area)
        if held_out:
            from geohmm.analysis.accuracy import assess_pixels  # imports geopandas

            holdout = assess_pixels(labels, held_out.rows, held_out.cols, held_out.classes, legend)
            table_log.info("On the held-out training data:\n%s", holdout)
    result = Result(
        labels, model, pd.DataFrame(loop.history), loop.stopped, training, holdout, show_scene(array), outcome
    )
    if pool and fields and output.review is not None:
        from geohmm.objects.suspects import write_suspects

        overwrite = settings.running.overwrite
        judged = review.write_review(output.review, pool, fields, result.probabilities, overwrite=overwrite)
        if judged is not None:
            write_suspects(review.page_of(output.review), judged, scene, legend, overwrite=overwrite)
    return result


def show_legend(classes: Legend, source: Any) -> tuple[Legend, np.ndarray]:
    """Return the classes as a legend table gives them, and which of `classes` each of those is."""
    given, values = classes, list(classes.values)
    if source is not None:
        values = values_in(given := read_legend(source), classes, "the model")
    if not set(given.values) >= set(values):
        raise GeohmmError(
            f"the legend has values {listed(given.values)} and the map has {listed(values)}; "
            "give it a row for each class"
        )
    if len(set(values)) < len(values):
        raise GeohmmError("the model gives one name to several classes; merge them with `geohmm recode`")
    return given.only(sorted(values)), np.argsort(values)


def _record(
    array: xr.DataArray, settings: Settings, model: Model, training: pd.DataFrame | None
) -> dict[str, Any]:
    """List what made the map. Where it ran does not change it."""
    source, output = settings.source, settings.output

    def names(sources: Sequence[Any]) -> list[str]:
        return [public_name(one) for one in sources if is_path(one)]

    given = {
        "method": model.decoding.method,
        "emission": model.emission.name,
        "bands": list(model.bands.series()),
        "dates": [day.isoformat() for day in bands_of(array).dates],
        "sensors": sorted({re.sub(r" [\d-]+$", "", name) for name in array.attrs.get("products", ())})
        + ["radar"] * any(sensor.startswith("radar") for sensor in array["sensor"].values),
        "training": names(settings.training),
        "training_fields": training is not None and int(training["fields"].sum()),
        "model": "".join(names([source.model])),
        "steps": [step.__struct_config__.tag for step in model.features.steps],
        "priors": model.priors.round(6).tolist(),
        "classes": source.classes,
        "parcels": "".join(names([output.parcels])),
        "previous": "".join(names([source.previous])),
        "holdout": source.holdout,
        "reject": output.reject,
        "reject_unknown": output.reject_unknown,
        "min_area": output.min_area,
    }
    options = asdict(model.decoding) | asdict(settings.fitting) | {"init": None}
    return {name: value for name, value in given.items() if value} | {
        name: value for name, value in options.items() if value is not None
    }
