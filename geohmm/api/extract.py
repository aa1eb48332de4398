"""`extract`."""

import inspect
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from dask.base import tokenize
from msgspec.structs import asdict

from geohmm.api.prepared import Prepared
from geohmm.api.settings import Settings, taking
from geohmm.api.training import check_classes, of_pixels
from geohmm.engine.cluster import check_workers, compute_on
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output
from geohmm.io.raster.handles import close_files
from geohmm.io.scene.open import examine_scene, pixel_files, settle_fill, source_files
from geohmm.options import EXTRACTING
from geohmm.training.pixels import read_labelled
from geohmm.training.pooling import read_pool
from geohmm.training.samples import Samples, write_samples


@taking(EXTRACTING)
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
    inspect.signature(extract).bind(input, output, **options)
    if options.get("train") is None:
        raise GeohmmError("say which pixels to extract: give --train FILE")
    settings = Settings.of(options)
    source, running, seed = settings.source, settings.running, settings.fitting.seed
    with ExitStack() as stack:
        stack.callback(close_files)
        opened = examine_scene(input, **asdict(settings.input))
        if output is not None:
            check_output(output, overwrite=running.overwrite, inputs=[source_files(opened), settings.inputs])
            if Path(output).suffix.lower() != ".parquet":
                raise GeohmmError(f"cannot write samples to {Path(output).name}; end the name in .parquet")
        pool = read_pool(
            settings.training, opened, field=source.field, legend=source.legend, seed=seed, fewest=1
        )
        if pool.samples:
            raise GeohmmError(f"{pool.samples[0].source} is extracted already; give it to `segment --train`")
        scene = Prepared(settle_fill(opened, pool.labelled), settings)
        stack.enter_context(compute_on(running.threads, running.workers, running.scheduler))
        check_workers(scene.source.pixels, pixel_files(scene.scene))
        values_at = partial(of_pixels, scene.storage.physical)
        pixels, _ = read_labelled(scene.source, pool.labelled, len(pool.legend), values_at, seed)
        check_classes(pixels, pool)
        fields = pool.ground[pixels.fields] * len(pool.legend) + pixels.classes  # those that overlap are one
        pixels = pixels._replace(fields=np.unique(fields, return_inverse=True)[1])
        frame = Samples(pixels, scene.bands, pool.legend, tokenize(opened.data.name), scene.grid).to_frame()
    if output is not None:
        write_samples(frame, output, overwrite=running.overwrite)
    return frame
