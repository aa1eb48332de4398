"""`segment`, `fit` and `extract`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from dask.base import tokenize

from geohmm.api.result import Result
from geohmm.api.settings import Settings
from geohmm.api.stages import closing_files, computing, map_scene, open_input, read_training
from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output, ending_of, is_path
from geohmm.io.maps.write import check_raster_output, to_raster
from geohmm.io.raster.file import absolute
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import pixel_files, source_files
from geohmm.model.model import Model, load_model
from geohmm.training.review import LAYERS, page_of
from geohmm.training.samples import write_samples
from geohmm.training.trainer import extract_samples


@checked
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
    settings = Settings.of(options)
    running, extra, model = settings.running, settings.output, settings.source.model
    saved = load_model(model) if is_path(model) else model
    if saved is not None and not isinstance(saved, Model):
        raise GeohmmError("`model` takes a geohmm model or its file; pass a classifier as `emission`")
    decoding = settings.decoding(saved.decoding if saved else None)
    with closing_files():
        opened = open_input(input, settings, saved)
        _check_outputs(output, opened, settings)
        array, pool = read_training(opened, settings, saved.familiar.ground if saved else ())
        with computing([array], settings) as [scene]:
            result = map_scene(scene, array, settings, decoding, saved, pool)
            for name, path in (
                ("labels", output),
                ("confidence", extra.confidence),
                ("probabilities", extra.probabilities),
            ):
                if path is not None:
                    to_raster(getattr(result, name), path, overwrite=running.overwrite, co=extra.co)
            if extra.save_model is not None:
                result.model.save(extra.save_model, overwrite=running.overwrite)
    return replace(result)  # without the arrays that it has cached, which may lie on the cluster


@checked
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


def _check_outputs(output: PathLike | None, scene: xr.DataArray, settings: Settings) -> None:
    extra, overwrite = settings.output, settings.running.overwrite
    training, pixels, inputs = settings.training, pixel_files(scene), [*source_files(scene), *settings.inputs]
    for train in training:
        if is_path(train) and absolute(os.fspath(train)) in pixels:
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
        if ending_of(path) in (".tif", ".tiff", ".zarr"):
            raise GeohmmError(
                f"a model is not a raster, so it cannot be {Path(path).name}; end the name in .json"
            )
    for path in reviews:
        from geohmm.io.vector.write import check_features_output

        check_features_output(path, overwrite=overwrite, inputs=inputs, layers=LAYERS)
        check_output(page_of(path), overwrite=overwrite, inputs=inputs)
    if extra.min_area:
        from geohmm.analysis.sieve import check_min_area

        check_min_area(extra.min_area, Grid.of(scene))


@checked
def extract(input: Any, output: PathLike | None = None, **options: Any) -> pd.DataFrame:
    """Keep a scene's labelled pixels with their series, to train on together with other scenes and years.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .parquet to write them to.

    Returns
    -------
    DataFrame
        A row for each pixel that training would use: `value`, `class`, `field`, `row`, `col`, and each band's
        physical value. Give it, or the file, to `segment` as `train`.

    Examples
    --------
    >>> samples = geohmm.extract("scene.tif", train="fields.gpkg")
    >>> list(samples.columns[:7])
    ['value', 'class', 'field', 'row', 'col', 'blue', 'green']
    """
    if options.get("train") is None:
        raise GeohmmError("say which pixels to extract: give --train FILE")
    settings = Settings.of(options)
    running = settings.running
    with closing_files():
        opened = open_input(input, settings)
        if output is not None:
            check_output(output, overwrite=running.overwrite, inputs=[source_files(opened), settings.inputs])
            if ending_of(output) != ".parquet":
                raise GeohmmError(f"cannot write samples to {Path(output).name}; end the name in .parquet")
        array, pool = read_training(opened, settings, fewest=1)
        assert pool
        if pool.samples:
            raise GeohmmError(f"{pool.samples[0].source} is extracted already; give it to `segment --train`")
        with computing([array], settings) as [scene]:
            frame = extract_samples(scene, pool, tokenize(opened.data.name)).to_frame()
    if output is not None:
        write_samples(frame, output, overwrite=running.overwrite)
    return frame
