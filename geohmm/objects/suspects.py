"""The review's page, which draws each suspect field's curve against those of two classes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from geohmm.analysis.report import charts
from geohmm.analysis.report.page import data_url, render
from geohmm.engine.scene import Scene
from geohmm.files import staged
from geohmm.io.parcels import Parcels
from geohmm.io.zonal import pool_pixels
from geohmm.legend import Legend
from geohmm.objects.curves import curves_of, greenness

MOST_DRAWN = 120
EXAMPLES = 40  # of each class, behind its ribbon


def write_suspects(path: Path, training: Any, scene: Scene, legend: Legend, *, overwrite: bool) -> None:
    """Write the page for the review's layer `training`. One image gives spectra in place of curves."""
    training, bands = training.reset_index(drop=True), scene.named_bands
    suspects, parts = training[training["suspect"]].nsmallest(MOST_DRAWN, "score"), {}
    if len(suspects):
        others = training[~training["suspect"]].dropna(subset="score").sample(frac=1, random_state=0)
        shown = pd.concat([suspects, others.groupby("label").head(EXAMPLES)])
        shapes = Parcels(shown[["geometry"]], scene.grid, points=True).shapes
        values, variable, sources = (
            scene.storage.physical(pool_pixels(scene.pixels, shapes).T),
            "spectrum",
            None,
        )
        x: Any = range(1, len(bands) + 1)
        if len(bands.images()) > 1:
            variable, sources = greenness(bands)
            values, images = curves_of(values, sources), bands.take(sources[:, 0])
            x = np.array(images.times, "M8[D]") if bands.is_dated else images.acquisitions
        curves = pd.DataFrame(values.T, shown.index, x)
        chart = charts.suspects(curves, suspects, curves[len(suspects) :].groupby(others["label"]), legend)
        parts = {"chart": data_url(chart, "svg+xml"), "variable": variable}
    counts = {"fields": len(training), "suspects": int(training["suspect"].sum()), "shown": len(suspects)}
    with staged(path, overwrite=overwrite) as scratch:
        scratch.write_text(render("suspects.html", **counts, **parts), "utf-8")
