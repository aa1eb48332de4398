"""Help to improve a map: which training labels look wrong, and where a new one would teach most."""

from pathlib import Path
from typing import TYPE_CHECKING

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from geohmm.compute.runner import visit_chunks
from geohmm.errors import log
from geohmm.files import PathLike
from geohmm.io.raster.grid import Grid, apply
from geohmm.io.scene.bands import listed
from geohmm.io.tables import rename_clashes
from geohmm.io.zonal import chunk_windows
from geohmm.training.groups import ranks
from geohmm.training.held_out import HeldOutFields
from geohmm.training.pixels import Labelled
from geohmm.training.pooling import Pool
from geohmm.window import Window

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


LAYERS = ("training", "to_label")
DOUBTFUL = 0.1  # the held-out probability of a field's own label, under which it is suspect
CELL = 8  # pixels; a place to label is a cell of this side inside a field
SPACING = 4 * CELL  # between two such places
PLACES = 100


def name_suspects(pool: Pool, fields: HeldOutFields) -> None:
    """Log one line that says where the labels that look wrong are: by feature, or by row and column."""
    if (suspect := _is_suspect(fields.probabilities, fields.classes)).any():
        names, described = pool.legend.names, []
        patches = _patch_table(pool).loc[fields.ids[suspect]].itertuples()
        for patch, other in zip(patches, fields.probabilities[suspect].argmax(1), strict=True):
            place = f"feature {patch.feature + 1}"
            if pool.sources[patch.source].features is None:
                place = f"row {patch.rows}, column {patch.cols}"
            described.append(f"{place} ({names[patch.classes]}, like {names[other]})")
        log.info(
            "These training labels look wrong: %s; --review shows them all.",
            listed([*dict.fromkeys(described)], 5),
        )


def write_review(
    path: PathLike, pool: Pool, fields: HeldOutFields, probabilities: xr.DataArray, *, overwrite: bool
) -> "GeoDataFrame | None":
    """Write and return the training features with their verdicts, and write where labels would teach most."""
    from geohmm.io.vector.write import LayerStyle, Stream, write_layers

    grid, names, layers = Grid.of(probabilities), pool.legend.names, {}
    colours = pool.legend.colour_by_name
    sums, places = _scan(probabilities.data, pool)
    if pool.sources:
        # The map itself has not seen the fields that training did not need to read.
        means = sums.div(sums.sum(axis=1), axis=0)
        means.iloc[fields.ids] = fields.probabilities
        training = _training(pool, means, grid)
        layers["training"] = Stream.of(training, LayerStyle("label", colours, outlined='"suspect"'))
    form = LayerStyle("predicted", colours, choices={"label": {name: name for name in names}})
    layers["to_label"] = Stream.of(_to_label(places, grid, names), form)
    write_layers(layers, path, overwrite=overwrite)
    return training if pool.sources else None


def page_of(path: PathLike) -> Path:
    """Name the page that goes with a review."""
    return Path(path).with_name(f"{Path(path).stem}_curves.html")


def _is_suspect(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Find the fields whose label is both unlikely and not the likeliest class."""
    return probabilities[range(len(classes)), classes] < probabilities.max(1).clip(max=DOUBTFUL)


def _patch_table(pool: Pool) -> pd.DataFrame:
    """Return each patch's first pixel, its source's number, and its feature's index there."""
    tables = []
    for number, source in enumerate(pool.sources):
        firsts = pd.DataFrame(source.pixels._asdict()).groupby("patches").first()
        tables.append(firsts.assign(source=number, feature=source.patch_features))
    return pd.concat(tables)


def _training(pool: Pool, means: pd.DataFrame, grid: Grid) -> "GeoDataFrame":
    """Give the features a verdict from their patches' `means`. One with no data has no prediction."""
    patches, names = _patch_table(pool).join(means), pd.array(pool.legend.names, "string")
    by_feature = patches.groupby(["source", "feature"])
    labels, found = by_feature["classes"].first(), by_feature[list(means)].mean().to_numpy()
    scores = found[range(len(labels)), labels]
    added = pd.DataFrame({"label": names[labels], "predicted": names[found.argmax(1)]}, labels.index)
    added.loc[np.isnan(scores), "predicted"] = None
    layers = [_outlines(one.pixels, grid) if one.features is None else one.features for one in pool.sources]
    if len(layers) > 1:  # ids must not turn into floats, and an attribute whose type differs becomes text
        layers = [layer.convert_dtypes() for layer in layers]
        types = pd.concat(layer.dtypes for layer in layers).astype(str).groupby(level=0).nunique()
        layers = [layer.astype({name: "string" for name in layer if types[name] > 1}) for layer in layers]
    features = pd.concat(dict(enumerate(layers)))
    added = added.assign(score=scores.round(4), suspect=_is_suspect(found, labels)).reindex(features.index)
    return rename_clashes(features, added, "training").assign(
        **added.assign(suspect=added["suspect"].eq(True))
    )


def _outlines(pixels: Labelled, grid: Grid) -> "GeoDataFrame":
    """Return the convex hull of each patch of a label raster."""
    import geopandas as gpd
    import shapely

    spans = pd.Series(pixels.cols).groupby([pixels.patches, pixels.rows]).agg(["min", "max"])
    patches, rows, left, right = spans.reset_index().to_numpy().T
    cols = np.column_stack([left, left, right + 1, right + 1])
    corners = np.dstack(apply(grid.transform, cols, np.add.outer(rows, [0, 1, 0, 1])))
    hulls = shapely.convex_hull(
        shapely.geometrycollections(shapely.linestrings(corners), indices=ranks(patches))
    )
    return gpd.GeoDataFrame(geometry=hulls, crs=grid.crs or None)


def _scan(probabilities: da.Array, pool: Pool) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the summed probabilities (patch, class), and the most doubtful places of each chunk."""
    labelled, (_, height, width) = pool.labelled, probabilities.chunksize
    inside = pd.Series(labelled.rows).groupby([labelled.rows // height, labelled.cols // width]).indices
    parts = [labelled.take(inside.get(index, [])) for index in np.ndindex(probabilities.numblocks[1:])]
    windows = chunk_windows(probabilities)
    sums, places = np.zeros((len(pool.ground), len(probabilities))), []

    def keep(number: int, found: tuple[np.ndarray, np.ndarray]) -> None:
        np.add.at(sums, parts[number].patches, found[0])
        places.append(found[1])

    visit_chunks(probabilities, _scan_chunk, list(zip(windows, parts, strict=True)), keep, "Reviewing")
    return pd.DataFrame(sums), np.concatenate(places)


def _scan_chunk(chunk: np.ndarray, window: Window, labelled: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of training pixels, and rows of (margin, row, column, first, second class).

    A cell's margin is the mean lead of each pixel's likeliest class. On an edge both sides are sure, so
    only doubt about a whole field gives a small one. Cells with a training pixel or a gap have none.
    """
    rows, cols = labelled.rows - window.top, labelled.cols - window.left
    down, across = np.floor_divide(window.shape, CELL)
    cells = chunk[:, : down * CELL, : across * CELL].reshape(len(chunk), down, CELL, across, CELL)
    *_, second, first = np.partition(cells, -2, axis=0)
    margins = np.pad((first - second).mean((1, 3)), (0, 1), constant_values=np.nan)
    margins[rows // CELL, cols // CELL] = np.nan
    lowest = np.argsort(margins, axis=None)[: np.isfinite(margins).sum()][: 10 * PLACES]
    i, j = np.divmod(lowest, across + 1)
    ranked = np.argsort(-cells[:, i, :, j].mean((2, 3)))[:, :2]
    places = margins[i, j], window.top + (i + 0.5) * CELL, window.left + (j + 0.5) * CELL, ranked
    return np.nan_to_num(chunk[:, rows, cols].T), np.column_stack(places)


def _to_label(places: np.ndarray, grid: Grid, names: tuple[str, ...]) -> "GeoDataFrame":
    """Choose the most doubtful places that lie apart, which is known as margin sampling."""
    import geopandas as gpd

    left = np.unique(places, axis=0)  # sorted by margin
    chosen: list[np.ndarray] = []
    while len(left) and len(chosen) < PLACES:
        chosen.append(left[0])
        left = left[abs(left - left[0])[:, 1:3].max(1) >= SPACING]
    margins, rows, cols, *classes = np.reshape(chosen, (-1, 5)).T
    first, second = map(pd.array(names, "string").take, np.array(classes, int))
    points = gpd.points_from_xy(*apply(grid.transform, cols + 0.5, rows + 0.5), crs=grid.crs or None)
    columns = {"rank": np.arange(len(rows)) + 1, "label": "", "predicted": first, "second": second}
    return gpd.GeoDataFrame(columns | {"margin": margins.round(4)}, geometry=points)
