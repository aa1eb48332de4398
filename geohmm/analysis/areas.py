"""Hectares by class and by zone, as mapped and as corrected with a reference sample."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from geohmm.analysis.maps import checked_map
from geohmm.analysis.survey.reference import Reference, read_reference
from geohmm.analysis.survey.reference_sample import Survey, weigh_sample
from geohmm.analysis.survey.segments import SegmentSurvey
from geohmm.analysis.zones import Tally, Zones
from geohmm.commands import checked
from geohmm.errors import GeohmmError, log
from geohmm.files import PathLike, ending_of
from geohmm.io.maps.open import MapSource
from geohmm.io.tables import aligned, check_sheet_output, figure, write_sheet
from geohmm.io.vector.write import check_features_output

_SURVEYS: dict[str, Any] = {"points": weigh_sample, "segments": SegmentSurvey}
_HEADINGS = {"estimate_ha": "estimate", "low_ha": "95% from", "high_ha": "to"}
_FORMS = {
    "zone": "", "value": "", "name": "", "from": "", "to": "",
    "pixels": ",.0f", "points": ",.0f", "segments": ",.0f", "percent": ".2f", "efficiency": ".1f",
}  # fmt: skip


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
    """Return the ground area of each class, as mapped and as corrected for the map's errors.

    Parameters
    ----------
    labels
        The map: a path, or an array of labels.
    zones, zone_field
        Polygons, and the attribute that names them. Polygons with one name are one zone, and zones may
        overlap.
    reference, field
        Labelled points from a random sample, or the polygons of surveyed segments, and the attribute that
        holds their true class. With `zones`, the estimates include nodata within them if the sample does.
    nodata
        A value of the map that marks gaps, besides any that it declares; NaN if every value is a class.
    output, overwrite
        Also write the table as .csv, .xlsx, .json or .parquet, or the zones with their areas as .gpkg; and
        whether to replace that file.

    Returns
    -------
    DataFrame
        `value`, `name`, `pixels`, `hectares` and `percent` of the classified area. Rejected and nodata
        pixels follow in rows that have no percent, so that hectares add up to the whole map or zone.
        A reference adds `estimate_ha`, its 95% interval `low_ha` to `high_ha`, that interval's longer side
        `ci95_ha`, the standard error `se_ha`, and the `points` on the mapped class, or else the surveyed
        `segments` and the `efficiency` over them alone. Zones add `zone` and their own attributes.

    Examples
    --------
    >>> table = geohmm.areas("map.tif", zones="districts.gpkg", reference="points.gpkg")
    >>> bool((table["low_ha"] <= table["high_ha"]).all())
    True
    """
    source, as_layer = checked_map(labels, nodata), ending_of(output or "") == ".gpkg"
    if as_layer and zones is None:
        raise GeohmmError("a .gpkg holds zones with their areas; give --zones, or write a table such as .csv")
    if output is not None:
        check = check_features_output if as_layer else check_sheet_output
        check(output, overwrite=overwrite, inputs=[labels, source.files, zones, reference])
    districts = Zones(source.grid, zones, zone_field)
    if reference is None:
        table = Tally.of(source, *districts.shapes).table()
    else:
        found = read_reference(source, reference, field)
        if found.kind not in _SURVEYS:
            raise GeohmmError(
                "error-adjusted areas need a random sample of points, or of segments with the fields "
                "segment, stratum and weight, since other polygons and rasters favour some ground over the "
                "rest; draw one with `geohmm sample`"
            )
        survey = _SURVEYS[found.kind](found, districts)
        check_coding(survey, found)
        table = survey.zone_table() if districts else survey.table()
    note_unknown_hectares(table)
    result = districts.label(table)
    if output and as_layer:
        districts.write_layer(table, source.key.legend(table["value"].dropna().unique()), output, overwrite)
    elif output:
        write_sheet(result, output, overwrite=overwrite)
    return result


def note_unknown_hectares(table: pd.DataFrame) -> None:
    if table["hectares"].hasnans:
        log.warning("The map has no CRS or pixel size, so its hectares are unknown; georeference it.")


def check_coding(survey: Survey | SegmentSurvey, reference: Reference) -> None:
    """Refuse numbers that look like another legend's. Names are what they are."""
    if doubt := survey.sample.coding_doubt():
        if reference.rows["label"].dtype.kind == "i":
            raise GeohmmError(doubt)
        log.warning(doubt)


def format_areas(table: pd.DataFrame) -> str:
    """Lay out a table from `areas` for a terminal."""
    columns = ["zone", "value", "name", "pixels", "hectares", "percent"]
    if "estimate_ha" in table:
        columns += ["points", "segments", *_HEADINGS, "efficiency"]
    total = {"name": "total", **table[["pixels", "hectares"]].sum(min_count=1)}
    return format_table(table.filter(columns), [] if "zone" in table else [total])


def format_table(table: pd.DataFrame, totals: Sequence[dict] = ()) -> str:
    """Lay out a table above its `totals`. The columns before `pixels` are text."""
    hectares = ",.4f" if table["hectares"].max() < 10 else ",.2f"  # square metres for a map of a plot
    lines = [
        [figure(row.get(column), _FORMS.get(column, hectares)) for column in table]
        for row in [*table.to_dict("records"), *totals]
    ]
    return aligned([list(table.rename(columns=_HEADINGS)), *lines], list(table).index("pixels"))
