"""What `segment` returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pandas as pd
import xarray as xr

from geohmm.engine.run import Outcome
from geohmm.files import PathLike
from geohmm.io.maps.write import to_raster
from geohmm.io.raster.grid import Grid
from geohmm.legend import MapLegend
from geohmm.model.model import Model
from geohmm.training.by_date import accuracy_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from geohmm.analysis.accuracy import Assessment


@dataclass(frozen=True)
class Result:
    """A map, with the model that made it. Its arrays are lazy.

    Attributes
    ----------
    labels
        (y, x), with the scene's georeferencing and the legend. They are kept compressed on disk.
    history
        One row for each iteration: its stage, the pixels it used and the share that changed.
    stopped
        "converged", "cycle", "max-iter", or "converged-on-sample" if the model settled on sampled windows.
    training
        After training: each class's pixels, held-out accuracy and the classes it is confused with.
    holdout
        With `holdout`: the accuracy on the polygons that were kept back.
    """

    labels: xr.DataArray = field(repr=False)
    model: Model
    history: pd.DataFrame = field(repr=False)
    stopped: str
    training: pd.DataFrame | None = field(repr=False)
    holdout: "Assessment | None" = field(repr=False)
    scene: xr.DataArray = field(repr=False)
    _outcome: Outcome = field(repr=False)

    @property
    def by_date(self) -> pd.DataFrame | None:
        """For a trained season: each class's held-out accuracy, with the images up to each date."""
        return accuracy_table(self.model)

    @cached_property
    def confidence(self) -> xr.DataArray:
        """(y, x): the probability of each pixel's label. It takes a pass, unless the run wrote it."""
        return self._wrapped(self._outcome.confidence(), "confidence", ("y", "x"))

    @cached_property
    def probabilities(self) -> xr.DataArray:
        """(band, y, x), with one band for each class. They take a pass, unless the run wrote them."""
        array = self._wrapped(self._outcome.probabilities(), "probabilities", ("band", "y", "x"))
        array.attrs["geohmm_classes"] = msgspec.json.encode(
            MapLegend.of(self.model.legend, others=self.model.codes)
        ).decode()
        return array.assign_coords(band=list(self.model.legend.names))

    def _wrapped(self, values: Any, name: str, dims: tuple[str, ...]) -> xr.DataArray:
        array = Grid.of(self.scene).wrap(values, dims).rename(name)
        return array.assign_attrs(_FillValue=np.float32(np.nan), geohmm_run=self.labels.attrs["geohmm_run"])

    def to_raster(self, path: PathLike, *, overwrite: bool = False, co: Any = None) -> None:
        """Write the labels as a Cloud Optimized GeoTIFF with its legend files, or as Zarr."""
        to_raster(self.labels, path, overwrite=overwrite, co=co)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the map with its legend."""
        from geohmm.analysis.report.figures import plot_map

        return plot_map(self.labels, ax=ax)

    def _repr_html_(self) -> str:
        from geohmm.analysis.report.page import summary_html

        return summary_html(self.labels)
