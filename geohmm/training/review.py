"""Help to improve a map: which training labels look wrong, and where a new one would teach most."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.array.core import slices_from_chunks

from geohmm.compute.runner import visit_chunks
from geohmm.files import PathLike
from geohmm.io.raster.grid import Grid, apply
from geohmm.io.scene.bands import listed
from geohmm.io.tables import rename_clashes
from geohmm.legend import Legend
from geohmm.training.held_out import HeldOutFields
from geohmm.training.labels import Training
from geohmm.training.pooling import Pool
from geohmm.window import Window

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

log = logging.getLogger("geohmm")

LAYERS = ("training", "to_label")
DOUBTFUL = 0.1  # the held-out probability of a field's own label, under which it is suspect
SQUARE = 8  # pixels; a place to label is a square inside a field
SPACING = 4  # squares between two such places
PLACES = 100


def name_suspects(pool: Pool, fields: HeldOutFields) -> None:
    """One line, with features by their number in the layer."""
    suspect = _is_suspect(fields.probabilities, fields.classes)
    if suspect.any():
        names, places = np.array(pool.legend.names), _patch_table(pool).loc[fields.ids[suspect], "place"]
        pairs = zip(places, fields.classes[suspect], fields.probabilities[suspect].argmax(1), strict=True)
        described = [f"{place} ({names[label]}, like {names[other]})" for place, label, other in pairs]
        log.info(
            "These training labels look wrong: %s; --review shows them all.",
            listed([*dict.fromkeys(described)], 5),
        )


def write_review(
    path: PathLike,
    pool: Pool,
    fields: HeldOutFields,
    probabilities: xr.DataArray,
    *,
    overwrite: bool,
) -> None:
    from geohmm.io.vector.write import Layer, LayerStyle, write_layers

    grid, legend, patches = Grid.of(probabilities), pool.legend, len(pool.patch_classes)
    sums, places = _scan(probabilities, pool, patches)
    # The map itself has not seen the fields that training did not need to read.
    means = sums / np.where(sums.any(1), sums.sum(1), np.nan)[:, None]
    means[fields.ids] = fields.probabilities
    colours = dict(zip(legend.names, legend.colours, strict=True))
    layers = {
        "to_label": Layer(
            _to_label(places, grid, legend),
            "Point",
            LayerStyle("predicted", colours, choices={"label": legend.names}),
        )
    }
    if pool.sources:
        training = _training(pool, means, grid)
        kinds = {kind.removeprefix("Multi") for kind in training.geom_type}
        kind = (
            ("Multi" * any(training.geom_type.str.startswith("Multi")) + kinds.pop())
            if len(kinds) == 1
            else "Unknown"
        )
        layers = {
            "training": Layer(training, kind, LayerStyle("label", colours, outlined='"suspect"')),
            **layers,
        }
    write_layers(layers, path, overwrite=overwrite)


def _is_suspect(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    own = probabilities[np.arange(len(classes)), classes]
    return (own < DOUBTFUL) & (own < probabilities.max(1))


def _patch_table(pool: Pool) -> pd.DataFrame:
    """Each patch's class, source and feature there, and words for where to find it."""
    tables = []
    for number, source in enumerate(pool.sources):
        first = np.unique(source.patches, return_index=True)[1]
        if source.patch_features is None:
            features = np.arange(len(first))
            places = [
                f"row {row}, column {col}"
                for row, col in zip(source.rows[first], source.cols[first], strict=True)
            ]
        else:
            features = source.patch_features
            places = [f"feature {feature + 1}" for feature in features]
        tables.append(pd.DataFrame({"source": number, "feature": features, "place": places}))
    return pd.concat(tables, ignore_index=True).assign(label=pool.patch_classes)


def _training(pool: Pool, means: np.ndarray, grid: Grid) -> "GeoDataFrame":
    """The features with their own attributes. One that labels no pixel with data has no prediction."""
    patches, names, layers, verdicts = _patch_table(pool), np.array(pool.legend.names, object), [], []
    for number, source in enumerate(pool.sources):
        own = patches[patches["source"] == number]
        by_feature = pd.DataFrame(means[own.index]).groupby(own["feature"].to_numpy()).mean()
        labels, found = own.groupby("feature")["label"].first().to_numpy(), by_feature.to_numpy()
        scores = found[np.arange(len(labels)), labels]
        columns = {
            "label": names[labels],
            "predicted": pd.Series(names[found.argmax(1)], dtype="string").mask(np.isnan(scores)).array,
            "score": scores.round(4),
            "suspect": _is_suspect(found, labels),
        }
        features = _outlines(source, grid) if source.features is None else source.features
        layers.append(features)
        verdicts.append(pd.DataFrame(columns, by_feature.index).reindex(features.index))
    added = pd.concat(verdicts, ignore_index=True)
    added["suspect"] = added["suspect"].eq(True)
    return rename_clashes(_stacked(layers), added, "training").join(added)


def _stacked(layers: list["GeoDataFrame"]) -> "GeoDataFrame":
    """Join layers without turning ids into floats. An attribute whose type differs between them is text."""
    if len(layers) > 1:
        layers = [layer.convert_dtypes() for layer in layers]
        types = pd.concat([layer.dtypes for layer in layers]).astype(str).groupby(level=0).nunique()
        layers = [layer.astype({name: "string" for name in layer if types[name] > 1}) for layer in layers]
    return pd.concat(layers, ignore_index=True)


def _outlines(source: Training, grid: Grid) -> "GeoDataFrame":
    """The convex hull of each patch of a label raster."""
    import geopandas as gpd
    import shapely

    pixels = pd.DataFrame({"patch": source.patches, "row": source.rows, "col": source.cols})
    spans = pixels.groupby(["patch", "row"])["col"].agg(["min", "max"]).reset_index()
    rows = spans["row"].to_numpy()[:, None] + [0, 1, 0, 1]
    cols = spans[["min", "min", "max", "max"]].to_numpy() + np.array([0, 0, 1, 1])
    corners = np.column_stack(apply(grid.transform, cols.ravel(), rows.ravel()))
    hulls = shapely.convex_hull(shapely.multipoints(corners, indices=spans["patch"].to_numpy().repeat(4)))
    return gpd.GeoDataFrame(geometry=hulls, crs=grid.crs or None)


def _scan(probabilities: xr.DataArray, pool: Pool, patches: int) -> tuple[np.ndarray, np.ndarray]:
    """The summed probabilities (patch, class), and the most doubtful places of each block."""
    array, labelled = probabilities.data, pool.labelled
    boxes = [Window.at(*slices[1:]) for slices in slices_from_chunks(array.chunks)]
    members = labelled.by_window(max(array.chunksize[1:]), Window.of(array.shape[1:])) if patches else {}
    inside = [members.get(box, np.zeros(0, int)) for box in boxes]
    sums, places = np.zeros((patches, len(array))), []

    def keep(number: int, found: tuple[np.ndarray, np.ndarray]) -> None:
        np.add.at(sums, labelled.patches[inside[number]], found[0])
        places.append(found[1])

    arguments: list[Any] = [
        (box, labelled.rows[at] - box.top, labelled.cols[at] - box.left)
        for box, at in zip(boxes, inside, strict=True)
    ]
    visit_chunks(array, _scan_block, arguments, keep, "Reviewing")
    return sums, np.concatenate(places)


def _scan_block(
    block: np.ndarray, box: Window, rows: np.ndarray, cols: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of training pixels, and rows of (margin, row, column, first class, second class).

    A square's margin is the mean lead of each pixel's likeliest class. On an edge both sides are sure, so
    only doubt about a whole field gives a small one.
    """
    classes, down, across = len(block), box.shape[0] // SQUARE, box.shape[1] // SQUARE
    squares = block[:, : down * SQUARE, : across * SQUARE].reshape(classes, down, SQUARE, across, SQUARE)
    best = np.partition(squares, -2, axis=0)
    margins = np.pad((best[-1] - best[-2]).mean((1, 3)), (0, 1), constant_values=np.nan)
    margins[rows // SQUARE, cols // SQUARE] = np.nan
    i, j = np.unravel_index(
        np.argsort(margins, axis=None)[: min(np.isfinite(margins).sum(), 10 * PLACES)], margins.shape
    )
    ranked = np.argsort(-squares[:, i, :, j].mean((2, 3)), axis=1)[:, :2]
    places = np.column_stack(
        [margins[i, j], box.top + (i + 0.5) * SQUARE, box.left + (j + 0.5) * SQUARE, ranked]
    )
    return np.nan_to_num(block[:, rows, cols].T), places


def _to_label(places: np.ndarray, grid: Grid, legend: Legend) -> "GeoDataFrame":
    """Margin sampling: the most doubtful places that lie apart."""
    import geopandas as gpd

    left = places[np.lexsort(places.T[2::-1])]
    chosen: list[np.ndarray] = []
    while len(left) and len(chosen) < PLACES:
        chosen.append(left[0])
        left = left[np.abs(left[:, 1:3] - left[0, 1:3]).max(1) >= SPACING * SQUARE]
    margins, rows, cols, first, second = np.reshape(chosen, (-1, 5)).T
    names = np.array(legend.names, object)
    columns = {
        "rank": np.arange(1, len(rows) + 1),
        "label": pd.array([""] * len(rows), "string"),
        "predicted": pd.array(names[first.astype(int)], "string"),
        "second": pd.array(names[second.astype(int)], "string"),
        "margin": margins.round(4),
    }
    points = gpd.points_from_xy(*apply(grid.transform, cols + 0.5, rows + 0.5))
    return gpd.GeoDataFrame(columns, geometry=points, crs=grid.crs or None)
