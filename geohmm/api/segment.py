"""`segment` and `fit`."""

import inspect
import math
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr
from msgspec.structs import asdict

from geohmm.api import first_model
from geohmm.api.carrying import carried, check_takes_probabilities
from geohmm.api.classifier import predicted
from geohmm.api.mapping import map_scene
from geohmm.api.pairing import open_for
from geohmm.api.prepared import Prepared
from geohmm.api.result import Result
from geohmm.api.review import LAYERS
from geohmm.api.settings import Settings, taking
from geohmm.choices import AnyDecoding
from geohmm.engine.cluster import check_workers, compute_on
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output
from geohmm.io.maps.probabilities import with_classes
from geohmm.io.maps.write import check_raster_output, to_raster
from geohmm.io.raster.ahead import reading_ahead, stop_reading_ahead
from geohmm.io.raster.file import absolute
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.handles import close_files
from geohmm.io.scene.open import examine_scene, pixel_files, settle_fill, source_files
from geohmm.model.emissions.probabilities import Probabilities
from geohmm.model.model import Model, load_model
from geohmm.options import FITTING, SECTIONS
from geohmm.training.pooling import Pool, read_pool


@taking([option for options in SECTIONS.values() for option in options])
def segment(input: Any, output: PathLike | None = None, **options: Any) -> Result:
    """Label every pixel of a scene or a season.

    One of `train`, `classes`, `model`, `from_probabilities` or a fitted classifier as `emission` says what
    the classes are. Where an option names a file, it also takes what the file would hold: a GeoDataFrame,
    an array or a `Model`. Without `threads`, `workers` or `scheduler`, work runs on the active
    `distributed.Client`, or else on a thread for each core.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .tif or .zarr to write the map to.

    Returns
    -------
    Result
        The lazy map, with its model, probabilities and held-out accuracy.

    Examples
    --------
    >>> result = geohmm.segment("scene.tif", train="fields.gpkg", field="crop")
    >>> result.model.legend.names[:3]
    ('maize', 'pasture', 'soybean')
    """
    inspect.signature(segment).bind(input, output, **options)
    settings = Settings.of(options)
    running, extra, model = settings.running, settings.output, settings.source.model
    saved = load_model(model) if isinstance(model, str | os.PathLike) else model
    if saved is not None and not isinstance(saved, Model):
        raise GeohmmError("`model` takes a geohmm model or its file; pass a classifier as `emission`")
    decoding = settings.decoding(saved.decoding if saved else None)
    with ExitStack() as stack:
        stack.callback(close_files)
        opened = open_input(input, settings, saved)
        _check_outputs(output, opened, settings)
        stack.enter_context(reading_ahead(pixel_files(opened), options))
        source, pool = settings.source, None
        if source.train is not None:
            seed = settings.fitting.seed
            pool = read_pool(settings.training, opened, field=source.field, legend=source.legend, seed=seed)
        labelled = pool.labelled if pool and pool.sources else None
        scene = Prepared(settle_fill(opened, labelled, saved.familiar.ground if saved else ()), settings)
        stop_reading_ahead()
        stack.enter_context(compute_on(running.threads, running.workers, running.scheduler))
        check_workers(scene.source.pixels, pixel_files(scene.scene))
        result = map_scene(scene, _begin(scene, decoding, saved, pool), pool)
        if output is not None:
            result.to_raster(output, overwrite=running.overwrite, co=extra.co)
        if extra.save_model is not None:
            result.model.save(extra.save_model, overwrite=running.overwrite)
        for name in "confidence", "probabilities":
            if (path := getattr(extra, name)) is not None:
                to_raster(getattr(result, name), path, overwrite=running.overwrite, co=extra.co)
    return replace(result)  # without the arrays that it has cached, which may lie on the cluster


@taking(FITTING)
def fit(input: Any, output: PathLike | None = None, **options: Any) -> Model:
    """Fit the model that `segment` would end with, given the same options.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .json to save the model to.

    Returns
    -------
    Model
        To apply to other scenes, as `segment(other, model=model)`.

    Examples
    --------
    >>> geohmm.fit("scene.tif", classes=4).legend.values
    (1, 2, 3, 4)
    """
    return segment(input, save_model=output, **options).model


def open_input(input: Any, settings: Settings, saved: Model | None) -> xr.DataArray:
    opening = asdict(settings.input)
    scene = examine_scene(input, **opening)
    if saved and isinstance(saved.emission, Probabilities):
        check_takes_probabilities(saved, scene)
    if saved:
        scene = open_for(saved.bands, scene, input, **opening)
    if settings.source.from_probabilities or (saved and isinstance(saved.emission, Probabilities)):
        # Such rasters often tag 0 as nodata, but it is a probability unless all classes have it.
        scene = scene.assign_coords(nodata=scene["nodata"].where(scene["nodata"] != 0))
        return with_classes(scene, input).assign_attrs(_FillValue=math.nan)
    return scene


def _begin(
    scene: Prepared, decoding: AnyDecoding, saved: Model | None, pool: Pool | None
) -> first_model.Beginning:
    source = scene.settings.source
    if saved:
        return carried(saved, scene, decoding)
    if pool:
        return first_model.trained(scene, decoding, pool)
    if source.classes is not None:
        return first_model.clustered(scene, decoding)
    if not source.from_probabilities:
        scene = predicted(scene, scene.settings.estimator)
    return first_model.from_probabilities(scene, decoding)


def _check_outputs(output: PathLike | None, scene: xr.DataArray, settings: Settings) -> None:
    extra, overwrite = settings.output, settings.running.overwrite
    training, pixels, inputs = settings.training, pixel_files(scene), [*source_files(scene), *settings.inputs]
    for train in training:
        if isinstance(train, str | os.PathLike) and absolute(os.fspath(train)) in pixels:
            raise GeohmmError(
                f"{train} is the training data and a band of the scene too; list the bands without it"
            )
    rasters = [path for path in (output, extra.confidence, extra.probabilities) if path is not None]
    models, reviews = ([] if path is None else [path] for path in (extra.save_model, extra.review))
    if len({Path(path).resolve() for path in rasters + models + reviews}) < len(rasters + models + reviews):
        raise GeohmmError("two outputs have the same name; give each its own")
    for path in rasters:
        check_raster_output(path, overwrite=overwrite, co=extra.co, inputs=inputs, is_labels=path is output)
    for path in models:
        check_output(path, overwrite=overwrite, inputs=inputs)
        if Path(path).suffix.lower() in (".tif", ".tiff", ".zarr"):
            raise GeohmmError(
                f"a model is not a raster, so it cannot be {Path(path).name}; end the name in .json"
            )
    for path in reviews:
        from geohmm.io.vector.write import check_features_output

        check_features_output(path, overwrite=overwrite, inputs=inputs, layers=LAYERS)
    if extra.min_area:
        from geohmm.analysis.sieve import check_min_area

        check_min_area(extra.min_area, Grid.of(scene))
