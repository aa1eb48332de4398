"""From a first model to a result."""

import logging
import os
import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from msgspec.structs import asdict

from geohmm.api import review
from geohmm.api.first_model import Beginning
from geohmm.api.prepared import Prepared, bands_of
from geohmm.api.result import Result
from geohmm.api.run import Run
from geohmm.api.unknown import familiar, tell_unknown, trained_radius, without_unknown
from geohmm.engine.runner import on_the_client
from geohmm.errors import GeohmmError, public_name
from geohmm.io.maps.map_legend import MapLegend
from geohmm.io.maps.open import label_array
from geohmm.io.scene.bands import listed
from geohmm.io.tables.legends import read_legend, values_in
from geohmm.legend import NODATA, REJECTED, Legend
from geohmm.model.emissions.emission import Density
from geohmm.model.model import Model
from geohmm.training.pixels import Labelled
from geohmm.training.pooling import Pool
from geohmm.training.table import training_table

if TYPE_CHECKING:
    from geohmm.analysis.accuracy import Assessment

tables = logging.getLogger("geohmm.tables")


def map_scene(scene: Prepared, beginning: Beginning, pool: Pool | None) -> Result:
    source, output, planes = scene.settings.source, scene.settings.output, beginning.scene
    model, trainer = beginning.model, beginning.trainer
    legend, order = shown_legend(model.legend, None if pool else source.legend)
    if source.priors is not None:  # they are in the order of the values shown
        model = model.but(priors=model.priors[order.argsort()])
    run, training, holdout, fields, radius = Run(planes, model), beginning.table, None, None, None
    if trainer:
        training, fields, radius = run.validate(trainer), review.own_fields(trainer), trained_radius(trainer)
    if training is not None:
        tables.info("%s", training_table(training))
    if pool and fields:
        review.name_suspects(pool, fields)
    describing = source.model is None and isinstance(model.emission, Density)
    radiometry = scene.radiometry if describing else ()
    trainer, beginning = None, beginning._replace(trainer=None)  # the passes need its memory
    if planes is not scene:
        scene.forget_windows()

    outcome = run.finish(beginning.labels, legend, order)
    model, history, stopped = run.model, run.loop.history, run.loop.stopped
    if describing:
        ground = tuple(scene.scene.attrs.get("ground", ()))
        model = model.but(familiar=familiar(model, planes, radius, radiometry, ground))
        if pool:
            tell_unknown(model.familiar.unknown)
    indices = outcome.labels(output.reject)
    if output.reject_unknown:
        indices = without_unknown(indices, model, planes)
    record = {"settings": _recorded(scene, model, training), "history": history, "stopped": stopped}
    rejects = bool(output.reject or output.reject_unknown)
    labels = label_array(indices, scene.grid, model.legend, rejects=rejects, run=record)
    with on_the_client():
        if output.min_area:
            from geohmm.analysis.sieve import sieve

            labels = sieve(labels, output.min_area)
        if beginning.held_out:
            holdout = _assessed(labels, beginning.held_out, model.legend)
            tables.info("On the held-out training data:\n%s", holdout)
    result = Result(labels, model, pd.DataFrame(history), stopped, training, holdout, scene.scene, outcome)
    if pool and fields and output.review is not None:
        overwrite = scene.settings.running.overwrite
        review.write_review(output.review, pool, fields, result.probabilities, legend, overwrite=overwrite)
    return result


def shown_legend(own: Legend, source: Any) -> tuple[Legend, np.ndarray]:
    """The classes `own` as a legend table gives them, and which of `own` each of those is."""
    if source is None:
        return MapLegend.of(own).only(own.values), np.argsort(own.values)
    given = read_legend(source)
    values = values_in(given, own, "the model")
    if not set(given.values) >= set(values):
        raise GeohmmError(
            f"the legend has values {listed(given.values)} and the map has {listed(values)}; "
            "give it a row for each class"
        )
    if len(set(values)) < len(values):
        raise GeohmmError("the model gives one name to several classes; merge them with `geohmm recode`")
    return MapLegend.of(given).only(values), np.argsort(values)


def _assessed(labels: xr.DataArray, held_out: Labelled, legend: Legend) -> "Assessment":
    from geohmm.analysis.accuracy import assess_pairs  # imports geopandas
    from geohmm.analysis.blocks import values_at

    codes = values_at(labels.data, held_out.rows, held_out.cols)
    mapped = np.where(np.isin(codes, legend.values), np.searchsorted(legend.values, codes), REJECTED)
    return assess_pairs(
        np.where(codes == labels.attrs["_FillValue"], NODATA, mapped), held_out.classes, legend
    )


def _recorded(scene: Prepared, model: Model, training: pd.DataFrame | None) -> dict[str, Any]:
    """What made the map. Where it ran does not change it."""
    settings, saved = scene.settings, scene.settings.source.model
    recorded = {
        "method": model.decoding.method,
        "emission": model.emission.name,
        "bands": list(model.bands.series()),
        "dates": [day.isoformat() for day in bands_of(scene.scene).dates] or None,
        "sensors": sorted({re.sub(r" [\d-]+$", "", name) for name in scene.scene.attrs.get("products", ())})
        or None,
        "training": [public_name(one) for one in settings.training if isinstance(one, str | os.PathLike)]
        or None,
        "training_fields": None if training is None else int(training["fields"].sum()),
        "model": public_name(saved) if isinstance(saved, str | os.PathLike) else None,
        "steps": [step.__struct_config__.tag for step in model.features.steps],
        "priors": model.priors.round(6).tolist(),
        **asdict(model.decoding),
        "classes": settings.source.classes,
        "holdout": settings.source.holdout,
        "reject": settings.output.reject,
        "reject_unknown": settings.output.reject_unknown or None,
        "min_area": settings.output.min_area,
        **asdict(settings.fitting),
        "init": None,
    }
    return {name: value for name, value in recorded.items() if value is not None}
