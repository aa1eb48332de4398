"""One crop for each parcel, by a vote of its pixels in a map or in class probabilities."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from geohmm.analysis.maps import checked_map, physical, whole_legend
from geohmm.commands import checked
from geohmm.errors import GeohmmError, log
from geohmm.files import PathLike
from geohmm.io.legends import legend_of_bands
from geohmm.io.maps.open import LabelMap, SeveralBands
from geohmm.io.names import BLANKS, class_key, name_key
from geohmm.io.parcels import Parcels, check_parcels_output
from geohmm.io.raster.grid import Grid
from geohmm.io.reader import Pixels
from geohmm.io.scene.bands import listed
from geohmm.io.scene.open import open_stored, source_files
from geohmm.io.tables import to_numbers
from geohmm.io.vector.fields import label_field
from geohmm.io.vector.read import name_of
from geohmm.io.vector.write import LayerStyle
from geohmm.io.zonal import INNER_WEIGHT, Outlines, count_values, pool_pixels
from geohmm.legend import Legend, MapLegend
from geohmm.model.emissions.emission import add_up_evenly

if TYPE_CHECKING:
    import geopandas as gpd


UNSURE, SURE = -(2**30), 2 / 3  # the code of pixels whose likeliest class has no more than this probability
MIXED, MIXED_PIXELS = 0.25, 10  # the share and the pixels from which a second class is a crop of its own


@checked
def parcels(
    labels: Any,
    parcels: Any,
    *,
    declared: str | None = None,
    nodata: float | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> "gpd.GeoDataFrame":
    """Find the class of each parcel, by a vote of its pixels in which those on its edge count a quarter.

    Parameters
    ----------
    labels
        A map, or class probabilities with a band for each class: a path or an array.
    parcels
        Polygons in any CRS: a vector file or a GeoDataFrame. They may overlap.
    declared
        The attribute that holds each parcel's declared class, as a name or a value.
    nodata
        A stored value that marks gaps, besides any that `labels` declares.
    output, overwrite
        Also write the result as .gpkg, .shp, .geojson or .parquet, or without shapes as .csv, .xlsx or .json;
        and whether to replace that file.

    Returns
    -------
    GeoDataFrame
        The parcels with their own attributes, the class `predicted`, its `share` of the vote, the `second`
        class, the `pixels` with data, and whether it is `mixed`, with a quarter or more plainly of a second
        crop. With `declared`, `agrees` is true or false, or blank where either class is unknown to the map.

    Examples
    --------
    >>> fields = geohmm.parcels("map.tif", "fields.gpkg", declared="crop")
    >>> bool(fields["agrees"].mean() > 0.8)
    True
    """
    source, coded, chances = _open_evidence(labels, nodata)
    if output is not None:
        check_parcels_output(output, overwrite=overwrite, inputs=[labels, source.files, parcels])
    layer = Parcels(parcels, source.grid)
    field = declared and label_field(layer.features.drop(columns="geometry"), declared, layer.name)
    found = count_values({"value": source.codes}, Outlines.of(layer.shapes), inner_weight=INNER_WEIGHT)
    found = found[found["value"] != source.nodata]
    pixels = np.bincount(found["zone"], found["pixels"], len(layer.shapes)).astype(int) * ~layer.is_thin
    first, second = _top_two(found.groupby(["zone", "value"])["area"].sum(), len(pixels))
    is_mixed = (second["share"] >= MIXED) & (second["share"] * pixels >= MIXED_PIXELS)
    if chances:
        means = pd.DataFrame(pool_pixels(chances, layer.shapes), columns=source.key.classes)
        votes = means.sort_index(axis=1).stack().rename_axis(["zone", "value"])
        first, second = _top_two(votes[votes > 0], len(pixels))
    seen = pd.concat([first, second])["value"].dropna().unique()
    # A declared class may be on the map without winning in any parcel.
    legend = source.key.shown([*seen, *whole_legend(source).values] if field else seen)
    names = pd.Series(legend.names, legend.values, "str")
    added = pd.DataFrame(
        {
            "predicted": first["value"].map(names),
            "share": first["share"],
            "second": second["value"].map(names),
            "pixels": pixels,
            "mixed": is_mixed
            & (first["value"] != source.key.rejected)
            & (second["value"] != source.key.rejected),
        }
    )
    if field:
        added["agrees"] = _agreement(
            layer.features[field], first["value"], source.key, coded, legend, layer.name
        )
    if blank := added["predicted"].isna().sum():
        log.warning("%d of %d parcels lie off the map or on nodata, and get no class.", blank, len(added))
    colours = legend.colour_by_name
    style = LayerStyle("predicted", colours, {"": "no data"}, outlined='NOT "agrees"' if field else None)
    return layer.with_columns(added, output, overwrite, style)


def _open_evidence(labels: Any, nodata: float | None) -> tuple[LabelMap, bool, Pixels | None]:
    """Open a map, or else probabilities, which also give a map of the classes that they are sure of.

    The second item says whether the classes' values are their codes, and not mere band numbers.
    """
    try:
        return checked_map(labels, nodata), True, None
    except SeveralBands:
        scene = open_stored(labels, nodata=np.nan if nodata is None else nodata)
    stored = scene.attrs.get("legends", ())
    legend = legend_of_bands(scene["band"].to_numpy().astype(str).tolist(), stored)
    chances = physical(scene).map_blocks(_as_chances, name_of(labels), meta=np.empty((0, 0, 0), np.float32))
    codes = chances.map_blocks(_sure_classes, np.array(legend.values), drop_axis=0, dtype=np.int32)
    key = MapLegend.of(legend, others=MapLegend.decode(stored[0]).names if stored else {})
    source = LabelMap(codes, Grid.of(scene), UNSURE - 1, key, files=tuple(source_files(scene)))
    return source, bool(stored), Pixels(chances, np.full(len(legend), np.nan))


def _as_chances(values: np.ndarray, name: str) -> np.ndarray:
    """Make each pixel's probabilities add up to 1, or NaN where none is above 0."""
    if (values < -1e-3).any() or not add_up_evenly(values[:, ::7, ::7].reshape(len(values), -1)):
        raise GeohmmError(
            f"the bands of {name} are not class probabilities; give those, or a map as FILE or FILE:BAND"
        )
    sums = (values := np.fmax(values, 0)).sum(0)
    return values / np.where(sums > 0, sums, np.nan)


def _sure_classes(chances: np.ndarray, values: np.ndarray) -> np.ndarray:
    best = chances.max(0)
    return np.where(best > SURE, values[chances.argmax(0)], UNSURE - np.isnan(best)).astype(np.int32)


def _top_two(votes: pd.Series, count: int) -> list[pd.DataFrame]:
    """Return each parcel's `value` with most votes and its `share` of them, and the same for the runner-up.

    Ties go to the lower value, and unsure pixels vote for none.
    """
    shares = (votes / votes.groupby("zone").transform("sum")).round(4).reset_index(name="share")
    ranked = shares[shares["value"] != UNSURE].sort_values(["share", "value"], ascending=[False, True])
    return [ranked.groupby("zone").nth(place).set_index("zone").reindex(range(count)) for place in (0, 1)]


def _agreement(
    declared: pd.Series, predicted: pd.Series, key: MapLegend, coded: bool, legend: Legend, source: str
) -> pd.Series:
    """Compare names first, and then numbers with the classes' values. The result is blank where either is
    unknown.
    """
    classes = {
        value: class_key(key.name_of(value))
        for value in (*key.names, *legend.values)
        if value != key.rejected
    }
    by_code = {value: name for value, name in classes.items() if coded}
    by_code |= {int(name): name for name in classes.values() if name.isdecimal()}
    text = declared.astype("string")
    given = pd.Series(
        [label for label in text.dropna().unique() if name_key(label) not in BLANKS], dtype=object
    )
    names = given.map(class_key)
    keys = names.where(names.isin(classes.values()), to_numbers(given).map(by_code)).set_axis(given)
    if not keys.count():
        raise GeohmmError(
            f"field {declared.name!r} of {source} ({listed(given, 8) or 'empty'}) has none of the map's "
            f"classes ({listed(legend.names, 8)}); check --declared, or name the classes with `geohmm recode`"
        )
    if keys.hasnans:
        log.warning(
            "The map has no class %s; `agrees` is blank where that is declared.",
            listed(keys.index[keys.isna()], 8),
        )
    return (text.map(keys).astype("string") == predicted.map(classes).astype("string")).astype("boolean")
