"""Hectares by class and by zone, as mapped and as corrected with a reference sample."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from geohmm.analysis.background import checked_map
from geohmm.analysis.crosstab import coding_doubt
from geohmm.analysis.reference import Reference, read_reference
from geohmm.analysis.surveyed import Survey
from geohmm.analysis.tally import Tally, tally
from geohmm.analysis.zone_layers import Zones, by_zone, read_zones, write_zone_layer
from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.files import PathLike
from geohmm.io.maps.open import MapSource
from geohmm.io.tables import aligned, check_sheet_output, figure, write_sheet
from geohmm.io.vector.write import check_features_output
from geohmm.legend import REJECTED_NAME

log = logging.getLogger("geohmm")

NODATA_NAME = "(no data)"


@checked
def areas(
    labels: MapSource,
    *,
    zones: Any = None,
    zone_field: str | None = None,
    reference: Any = None,
    field: str | None = None,
    nodata: float | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """The ground area of each class, as mapped and as corrected for the map's errors.

    Parameters
    ----------
    labels
        The map: a path, or an array of labels.
    zones, zone_field
        Polygons, and the attribute that names them. Polygons with one name are one zone, and zones may
        overlap.
    reference, field
        Labelled points from a random sample, and the attribute that holds their true class. With `zones`,
        the estimates include nodata within them if the points were drawn there too.
    nodata
        A value of the map that marks gaps, besides any that it declares; NaN if every value is a class.
    output, overwrite
        Also write the table to a .csv or .json file, or the zones with their areas to a .gpkg; and whether
        to replace that file.

    Returns
    -------
    DataFrame
        `value`, `name`, `pixels`, `hectares` and `percent` of the classified area. Rejected and nodata
        pixels follow in rows that have no percent, so that hectares add up to the whole map or zone.
        A reference adds `estimate_ha`, its 95% interval `low_ha` to `high_ha`, that interval's longer side
        `ci95_ha`, the standard error `se_ha`, and the `points` on the mapped class. Zones add `zone` and
        their own attributes.

    Examples
    --------
    >>> table = geohmm.areas("map.tif", zones="districts.gpkg", reference="points.gpkg")
    >>> bool((table["low_ha"] <= table["high_ha"]).all())
    True
    """
    if field is not None and reference is None:
        raise GeohmmError("--field names a field of the reference; give --reference too, or use --zone-field")
    source = checked_map(labels, nodata)
    as_layer = output is not None and Path(output).suffix.lower() == ".gpkg"
    if as_layer and zones is None:
        raise GeohmmError("a .gpkg holds zones with their areas; give --zones, or write .csv or .json")
    if output is not None:
        check = check_features_output if as_layer else check_sheet_output
        check(output, overwrite=overwrite, inputs=[labels, source.files, zones, reference])
    districts = read_zones(zones, zone_field, source.grid)
    if reference is None:
        totals = tally(source, districts.in_pixels if districts else None)
        table = area_table(totals, source.key.rejected)
    else:
        found = read_reference(source, reference, field)
        if found.kind != "points":
            raise GeohmmError(
                "error-adjusted areas need a random sample of points, since drawn polygons and rasters "
                "favour some ground over the rest; draw one with `geohmm sample`"
            )
        check_coding(survey := Survey.of(source, found, districts.in_pixels if districts else None), found)
        totals, table = survey.whole, estimated_table(survey, source.key.rejected, districts)
    note_unknown_hectares(totals.unit_hectares)
    result = by_zone(table, districts)
    if output is not None and districts and as_layer:
        write_zone_layer(table, districts, totals.legend, output, overwrite)
    elif output is not None:
        write_sheet(result, output, overwrite=overwrite)
    return result


def note_unknown_hectares(unit_hectares: float) -> None:
    if np.isnan(unit_hectares):
        log.warning("The map has no CRS or pixel size, so its hectares are unknown.")


def check_coding(survey: Survey, reference: Reference) -> None:
    """Refuse numbers that look like another legend's. Names are what they are."""
    if doubt := coding_doubt(survey.pairs):
        if reference.pairs["label"].dtype.kind == "i":
            raise GeohmmError(doubt)
        log.warning(doubt)


def area_table(totals: Tally, rejected: int | None) -> pd.DataFrame:
    """Rows indexed by zone number."""
    return _without_empty_gaps(_full_table(totals, rejected, list(totals.legend.names)), len(totals.legend))


def estimated_table(survey: Survey, rejected: int | None, zones: Zones | None = None) -> pd.DataFrame:
    """As `area_table`, with estimates: for the zones, or else for all the ground that was sampled."""
    totals, names = survey.by_zone if zones else survey.whole, survey.pairs.names[:-1]
    found, points = survey.zone_areas() if zones else survey.areas()
    if zones and not survey.with_nodata and (gaps := totals.pixels[:, -1].sum()):
        log.warning(
            "The estimates leave out %d pixels of nodata in the zones, which the labelled points do not "
            "cover. To estimate whole zones, draw the sample with --zones.", gaps,
        )  # fmt: skip
    columns = {
        "estimate": found.value,
        "ci95": found.ci95,
        "se": found.se,
        "low": found.low,
        "high": found.high,
    }
    table = _full_table(totals, rejected, names)
    for name, amounts in columns.items():  # no ground is truly rejected or nodata
        padded = np.pad(amounts[:, :-2], ((0, 0), (0, 2)), constant_values=np.nan)
        table[f"{name}_ha"] = padded.ravel() * totals.unit_hectares
    table["points"] = points.ravel()
    return _without_empty_gaps(table, len(names))


def format_areas(table: pd.DataFrame) -> str:
    """The table for a terminal."""
    form, texts = hectare_format(table), ["zone", "value", "name"][0 if "zone" in table else 1 :]
    adjusted = ["points", "estimate", "95% from", "to"] if "estimate_ha" in table else []
    lines = [[*texts, "pixels", "hectares", "percent", *adjusted]]
    for row in table.to_dict("records"):
        cells = ["" if pd.isna(row[column]) else str(row[column]) for column in texts]
        cells += [f"{row['pixels']:,}", figure(row["hectares"], form), figure(row["percent"], ".2f")]
        if adjusted:
            cells += [
                f"{row['points']:,}",
                *(figure(row[f"{end}_ha"], form) for end in ("estimate", "low", "high")),
            ]
        lines.append(cells)
    if "zone" not in table:
        total = ["", "total", f"{table['pixels'].sum():,}", figure(table["hectares"].sum(min_count=1), form)]
        lines.append(total + [""] * (1 + len(adjusted)))
    return aligned(lines, len(texts))


def hectare_format(table: pd.DataFrame) -> str:
    """Hundredths of a hectare, or square metres for a map of a plot."""
    return ",.4f" if table["hectares"].max() < 10 else ",.2f"


def _full_table(totals: Tally, rejected: int | None, names: list[str]) -> pd.DataFrame:
    """`names` may go on past the legend, with classes that only the reference has."""
    zones, weights = len(totals.pixels), totals.weights
    percent = np.full(weights.shape, np.nan)
    with np.errstate(invalid="ignore"):
        percent[:, :-2] = weights[:, :-2] / weights[:, :-2].sum(axis=1, keepdims=True) * 100
    values = [*totals.legend.values, *[None] * (len(names) - len(totals.legend)), rejected, None]
    classes = pd.DataFrame({"value": pd.array(values, "Int64"), "name": [*names, REJECTED_NAME, NODATA_NAME]})
    table = classes.iloc[np.tile(classes.index, zones)].set_axis(np.repeat(np.arange(zones), len(classes)))
    hectares = weights.ravel() * totals.unit_hectares
    return table.assign(pixels=totals.pixels.ravel(), hectares=hectares, percent=percent.ravel())


def _without_empty_gaps(table: pd.DataFrame, classes: int) -> pd.DataFrame:
    return table[(np.arange(len(table)) % (classes + 2) < classes) | (table["pixels"] > 0)]
