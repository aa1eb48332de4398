"""Draw a map, and the image that it came from, at screen size."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from geohmm.analysis.maps import gather
from geohmm.io.maps.open import LabelMap, MapSource, count_values
from geohmm.io.raster.grid import Grid
from geohmm.legend import Legend, rgb

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PREVIEW_SIDE = 1024


class Preview(NamedTuple):
    """Every `step`th pixel of a map."""

    codes: np.ndarray
    legend: Legend
    step: int

    @classmethod
    def of(cls, source: LabelMap) -> "Preview":
        step = -(-max(source.codes.shape) // PREVIEW_SIDE)
        codes = gather(source.codes[::step, ::step], "Drawing")
        return cls(codes, source.key.shown(count_values(codes).keys() - {source.nodata}), step)

    def rgba(self, legend: Legend) -> np.ndarray:
        picture = np.zeros((*self.codes.shape, 4), np.uint8)
        for value, _, colour in legend.entries:
            picture[self.codes == value] = (*rgb(colour), 255)
        return picture


def plot_map(labels: MapSource, ax: "Axes | None" = None) -> "Axes":
    """Draw a map with its legend and return its axes."""
    import matplotlib.pyplot as plt
    from matplotlib.patches import Patch

    source = LabelMap.of(labels)
    preview = Preview.of(source)
    ax = ax or plt.subplots(figsize=(7.5, 5.5), layout="constrained")[1]
    _show(ax, preview.rgba(preview.legend), source.grid, preview.step)
    handles = [Patch(color=colour) for colour in preview.legend.colours]
    window = ax.legend(handles, preview.legend.names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in window.get_texts():
        text.set_parse_math(False)
    return ax


def _show(ax: "Axes", picture: np.ndarray, grid: Grid, step: int) -> None:
    from matplotlib.transforms import Affine2D

    to_map = Affine2D(np.reshape(grid.transform[:9], (3, 3)))
    extent = (0, picture.shape[1] * step, picture.shape[0] * step, 0)
    ax.imshow(picture, extent=extent, transform=to_map + ax.transData, interpolation="nearest")
    west, south, east, north = grid.bounds
    ax.set(xlim=(west, east), ylim=(south, north) if grid.has_transform else (north, south))
    ax.ticklabel_format(style="plain", useOffset=False)
    ax.locator_params(nbins=4)
