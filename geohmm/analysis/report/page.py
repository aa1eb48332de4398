"""One self-contained HTML page about a map."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import pyproj

from geohmm.analysis.accuracy import assess_reference
from geohmm.analysis.areas import check_coding, note_unknown_hectares
from geohmm.analysis.maps import checked_map
from geohmm.analysis.report import charts
from geohmm.analysis.report.figures import Preview
from geohmm.analysis.report.frame import Frame
from geohmm.analysis.report.imagery import SPARSER, Imagery
from geohmm.analysis.report.rounding import significant
from geohmm.analysis.report.tables import accuracy_parts, area_rows, district_parts
from geohmm.analysis.survey.reference import read_reference
from geohmm.analysis.survey.segments import SegmentSurvey
from geohmm.analysis.zones import Tally, Zones
from geohmm.commands import checked
from geohmm.errors import GeohmmError, public, public_name
from geohmm.files import PathLike, check_output, ending_of, is_path, staged
from geohmm.io.maps.open import LabelMap, MapSource
from geohmm.legend import Legend
from geohmm.version import __version__

MAX_SUMMARY_PIXELS = 10**8  # showing a variable in a notebook must not start a long run


@checked
def report(
    labels: MapSource,
    output: PathLike,
    *,
    image: Any = None,
    zones: Any = None,
    zone_field: str | None = None,
    reference: Any = None,
    field: str | None = None,
    match: bool = False,
    title: str | None = None,
    nodata: float | None = None,
    overwrite: bool = False,
    **image_options: Any,
) -> None:
    """Write a page with the map, its areas and how it was made. The page needs no other file or network.

    Parameters
    ----------
    labels
        The map: a path, or an array of labels.
    output, overwrite
        The .html file, and whether to replace it.
    image
        What was mapped, in any form that `segment` takes: adds a picture, and crop calendars or spectra.
    zones, zone_field
        Polygons, and the attribute that names them: adds a table and maps of the districts.
    reference, field, match
        As for `assess`: adds accuracy and, from a point sample, corrected areas with their intervals.
    title
        The heading; by default the map's file name.
    nodata
        A stored value that marks gaps in the map and the image, besides any that they declare.
    **image_options
        `bands`, `mask`, `aoi`, `dates`, `season` and `mosaic`, as for `open_scene`.

    Returns
    -------
    None

    Examples
    --------
    >>> geohmm.report("map.tif", "areas.html", image="scene.tif", reference="points.gpkg")
    """
    if ending_of(output) not in (".html", ".htm"):
        raise GeohmmError(f"cannot write a report named {Path(output).name}; end the name in .html")
    source = checked_map(labels, nodata)
    check_output(output, overwrite=overwrite, inputs=[labels, source.files, image, zones, reference])
    districts = Zones(source.grid, zones, zone_field)
    frame = Frame.of(source.grid)
    survey: Any = None
    parts: dict[str, Any] = {}
    if reference is not None:
        found = read_reference(source, reference, field, match=match)
        accuracy, survey = assess_reference(found, districts)
        if by_segments := found.kind == "segments":
            survey = SegmentSurvey(found, districts)
        parts = accuracy_parts(accuracy) | {"by_points": found.kind == "points", "by_segments": by_segments}
        training = (source.run or {}).get("settings", {}).get("training") or ()
        parts["on_training"] = is_path(reference) and public_name(reference) in training
    if survey and not match:
        check_coding(survey, found)
        totals, table = survey.tally, survey.table()
        zone_table = districts and survey.zone_table()
        parts |= {"within_districts": survey.within_zones, "with_nodata": survey.with_nodata}
    else:
        totals = Tally.of(source, districts.whole, *districts.polygons)
        table, zone_table = totals.table(slice(1)), totals.table(slice(1, None))
    note_unknown_hectares(table)
    preview = Preview.of(source)
    legend = source.key.shown({*totals.legend.values, *preview.legend.values})
    parts |= area_rows(table, legend)
    if districts:
        parts |= district_parts(zone_table, districts, parts["rows"], frame)
    if image is not None:
        options = image_options | {"nodata": nodata}
        imagery = Imagery(image, options, source.grid, preview.step, preview.codes != source.nodata)
        parts |= _image_parts(imagery, preview, source.key.legend(legend.values), frame)
    page = render(
        "report.html",
        title=title or (public_name(labels) if is_path(labels) else "Label map"),
        grid=_describe_grid(source, frame),
        frame=frame,
        map=_png(preview.rgba(legend), frame),
        legend=legend,
        **parts | _run_parts(source.run or {}, legend),
    )
    with staged(output, overwrite=overwrite) as scratch:
        scratch.write_text(page, "utf-8")


def summary_html(labels: MapSource) -> str:
    """A thumbnail with the areas, for a notebook; only the legend if the map is too large to read at once."""
    source = LabelMap.of(labels)
    legend, frame, parts = source.key.shown(), Frame.of(source.grid), {}
    if source.codes.size <= MAX_SUMMARY_PIXELS:
        totals = Tally.of(source, Zones(source.grid).whole)
        legend = source.key.shown(totals.legend.values)
        parts = area_rows(totals.table(), legend)
        parts["map"] = _png(Preview.of(source).rgba(legend), frame)
    return render("summary.html", grid=_describe_grid(source, frame), legend=legend, **parts)


def render(template: str, **parts: Any) -> str:
    loader = jinja2.PackageLoader("geohmm.analysis.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"day": _day, "data_url": data_url}
    return environment.get_template(template).render(parts, version=__version__)


def _describe_grid(source: LabelMap, frame: Frame) -> str:
    (height, width), crs = source.grid.shape, source.grid.crs
    size = significant(np.sqrt(abs(frame.across * frame.down)) * frame.metres, 2)
    system = pyproj.CRS(crs).name if crs else "no CRS"
    return f"{width:,} by {height:,} pixels{size and f' of {size} m'}, {system}"


def _image_parts(imagery: Imagery, preview: Preview, classes: Legend, frame: Frame) -> dict[str, Any]:
    picture, bands = imagery.picture()
    codes, profile = preview.codes[::SPARSER, ::SPARSER], imagery.profile
    return {
        "image": _png(picture, frame),
        "image_bands": bands["variable"].to_numpy()[:3].tolist(),
        "picture_dates": _days(bands),
        "image_dates": _days(imagery.scene),
        "profiles": charts.profiles(profile, codes, classes, is_series=imagery.is_series),
        "series_of": imagery.is_series and str(profile["variable"].to_numpy()[0]),
    }


def _days(bands: Any) -> list[str]:
    return pd.DatetimeIndex(bands["time"]).dropna().strftime("%Y-%m-%d").unique().tolist()


def _day(text: str) -> str:
    day = pd.to_datetime(text, errors="coerce")
    return str(text) if pd.isna(day) else f"{day.day} {day.month_name()} {day.year}"


def _run_parts(run: dict[str, Any], legend: Legend) -> dict[str, Any]:
    settings = run.get("settings", {})
    return {
        "expected": run.get("expected"),
        "by_date": charts.accuracy_by_date(dict(run.get("by_date") or {}), legend),
        "dates": sorted(settings.get("dates") or ()),
        "settings": {name: _in_words(value) for name, value in settings.items() if value is not None},
        "stopped": run.get("stopped"),
        "convergence": charts.convergence(run.get("history", [])),
    }


def _in_words(setting: Any) -> str:
    if isinstance(setting, list):
        return ", ".join(map(_in_words, setting))
    return f"{setting:.4g}" if isinstance(setting, float) else public(setting)


def _png(picture: np.ndarray, frame: Frame) -> str:
    from matplotlib.image import imsave

    buffer = io.BytesIO()
    imsave(buffer, picture[::-1].copy() if frame.down < 0 else picture, format="png")
    return data_url(buffer.getvalue(), "png")


def data_url(content: bytes, kind: str = "svg+xml") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
