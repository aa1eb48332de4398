"""How well a map agrees with reference data."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from geohmm.analysis.areas import estimated_table
from geohmm.analysis.background import checked_map
from geohmm.analysis.blocks import values_at
from geohmm.analysis.crosstab import Crosstab, coding_doubt, crosstab
from geohmm.analysis.reference import Reference, read_reference
from geohmm.analysis.survey.design import PartialSample, UnfitSample
from geohmm.analysis.survey.estimators import Sample, cohens_kappa
from geohmm.analysis.survey.intervals import Estimate
from geohmm.analysis.surveyed import Survey
from geohmm.analysis.zone_layers import read_zones
from geohmm.commands import checked
from geohmm.errors import GeohmmError
from geohmm.io.maps.open import LabelMap, MapSource
from geohmm.io.tables import aligned, figure, records
from geohmm.legend import NODATA, REJECTED, REJECTED_NAME, Legend

log = logging.getLogger("geohmm")

_PARTS = {"accuracy": "value", "ci95": "ci95", "se": "se", "low": "low", "high": "high"}
_NOTES = {
    "points": "Figures are weighted by area, with 95% intervals. They hold only if the points are a "
    "random sample.",
    "polygons": "There are no intervals: drawn polygons are not a random sample, and the pixels in one are "
    "alike. For intervals, label points from `geohmm sample`.",
    "raster": "There are no intervals: all the labelled pixels were compared, not a random sample.",
}


@dataclass(frozen=True, repr=False)
class Assessment:
    """Accuracies are shares from 0 to 1.

    Each has a 95% interval from `low` to `high`, whose longer side is `ci95`, and a standard error `se`.
    These are NaN unless the reference is a sample of points.
    """

    confusion: pd.DataFrame  # counts, with the map's classes as rows and the reference's as columns
    kappa: float
    overall_accuracy: float
    overall_ci95: float
    overall_se: float
    overall_low: float
    overall_high: float
    classes: pd.DataFrame  # by name: users_accuracy, users_ci95 and so on, and the same for producers
    area_weighted: bool
    note: str
    matches: dict[str, str] = field(default_factory=dict)  # the reference class given to each of the map's
    areas: pd.DataFrame | None = None  # from a point sample, as `geohmm.areas` gives them

    @property
    def headline(self) -> str:
        overall = _percent(self.overall_accuracy, self.overall_low, self.overall_high, "%")
        kappa = figure(self.kappa, ".3f") or "undefined"
        return f"Overall accuracy {overall}, kappa {kappa}, from {self.confusion.to_numpy().sum():,} pixels"

    def to_dict(self) -> dict[str, Any]:
        """What `geohmm assess --json` prints; unknown figures are None."""
        names = ("kappa", *(f"overall_{part}" for part in _PARTS), "area_weighted", "note", "matches")
        summary = records(pd.DataFrame([{name: getattr(self, name) for name in names}]))[0]
        matrix = self.confusion
        confusion = {
            "map": list(matrix.index),
            "reference": list(matrix),
            "counts": matrix.to_numpy().tolist(),
        }
        return summary | {"classes": records(self.classes.reset_index()), "confusion": confusion}

    def __repr__(self) -> str:
        counts = [["map \\ reference", *self.confusion.columns]]
        counts += [[name, *(f"{count:,}" for count in row)] for name, *row in self.confusion.itertuples()]
        shares = zip(self.classes.index, self._percents("users"), self._percents("producers"), strict=True)
        accuracies = [["", "user's %", "producer's %"], *map(list, shares)]
        return "\n\n".join([self.headline, aligned(counts), aligned(accuracies), self.note])

    def _percents(self, whose: str) -> list[str]:
        shares = self.classes[[f"{whose}_{part}" for part in ("accuracy", "low", "high")]]
        return [_percent(*row) for row in shares.to_numpy()]


@checked
def assess(
    labels: MapSource,
    reference: Any,
    *,
    field: str | None = None,
    match: bool = False,
    zones: Any = None,
    nodata: float | None = None,
) -> Assessment:
    """The confusion matrix, kappa, and overall, user's and producer's accuracy.

    Parameters
    ----------
    labels
        The map: a path, or an array of labels.
    reference
        Points, polygons or a label raster, in any CRS. Points are taken as a random sample, and give
        area-weighted figures with intervals. Text labels are compared with the classes' names, numbers
        with their values. Rejected pixels count as wrong.
    field
        The attribute that holds the true class.
    match
        First pair the map's clusters with the reference's classes, one to one, so that most agree.
    zones
        Polygons: assess only the map within them, as a sample that was drawn with `zones` needs.
    nodata
        A value of the map that marks gaps, besides any that it declares; NaN if every value is a class.

    Returns
    -------
    Assessment
        With `overall_accuracy`, `kappa`, and the DataFrames `confusion` and `classes`. It prints as a table.

    Examples
    --------
    >>> result = geohmm.assess("map.tif", "points.gpkg")
    >>> result.overall_low < result.overall_accuracy <= result.overall_high
    True
    """
    source = checked_map(labels, nodata)
    found = read_reference(source, reference, field, match=match)
    districts = read_zones(zones, None, source.grid)
    if not districts:
        return assess_reference(source, found, None, match)[0]
    if found.kind != "points":
        raise GeohmmError("--zones is for a sample of points; leave it out, and clip the reference instead")
    survey = Survey.of(source, found, districts.in_pixels, match=match, only_zones=True)
    return _assess(source, survey.pairs, survey, _NOTES["points"], match)


def assess_reference(
    source: LabelMap, found: Reference, zones: np.ndarray | None, match: bool
) -> tuple[Assessment, Survey | None]:
    """With the survey, as `Survey.of` makes it, if the reference is a sample that can be weighted."""
    note = _NOTES[found.kind]
    if found.kind == "points":
        try:
            survey = Survey.of(source, found, zones, match=match)
            return _assess(source, survey.pairs, survey, note, match), survey
        except UnfitSample as problem:
            if isinstance(problem, PartialSample) and "map_value" in found.design:
                raise
            note = f"Figures are plain counts without intervals, since {str(problem).partition(';')[0]}."
    pairs = crosstab(found, source.key.legend(found.pairs["value"]), source.key.rejected, match=match)
    return _assess(source, pairs, None, note, match), None


def assess_pairs(mapped: np.ndarray, true: np.ndarray, legend: Legend) -> Assessment:
    """The accuracy of pixels from drawn polygons, as class indices; `mapped` may hold 255 and 254."""
    mapped, true = np.ravel(mapped).astype(np.int64), np.ravel(true).astype(np.int64)
    known = mapped != NODATA
    if not known.any():
        raise GeohmmError("the map has no data at any reference pixel; check the reference's place")
    names = [*legend.names, REJECTED_NAME]
    pairs = Crosstab(
        names, np.minimum(mapped[known], len(legend)), true[known], np.ones(known.sum(), np.int64)
    )
    return _summarise(pairs, None, _NOTES["polygons"])


def _assess(source: LabelMap, pairs: Crosstab, survey: Survey | None, note: str, match: bool) -> Assessment:
    if match:
        return _matched(pairs, survey.assessed() if survey else None, note)
    if doubt := coding_doubt(pairs):
        log.warning(doubt)
    if survey is None:
        return _summarise(pairs, None, note)
    table = estimated_table(survey, source.key.rejected).reset_index(drop=True)
    return replace(_summarise(pairs, survey.assessed(), note), areas=table)


def _matched(pairs: Crosstab, sample: Sample | None, note: str) -> Assessment:
    """`pairs` has the reference's classes after the map's; each paired cluster takes its class's row."""
    from scipy.optimize import linear_sum_assignment

    agreement, clusters, last = (sample or pairs).matrix(), pairs.true.min(), len(pairs.names) - 1
    paired, classes = linear_sum_assignment(agreement[:clusters, clusters:-1], maximize=True)
    kept = np.concatenate([np.arange(clusters, last), np.setdiff1d(np.arange(clusters), paired), [last]])
    names = [f"{pairs.names[at]} (unpaired)" if at < clusters else pairs.names[at] for at in kept]
    places = np.empty(last + 1, np.int64)
    places[kept], places[paired] = np.arange(len(kept)), classes
    matches = {pairs.names[one]: names[other] for one, other in zip(paired, classes, strict=True)}
    listed = ", ".join(f"{one} = {other}" for one, other in matches.items())
    note = f"The map's classes were paired with the reference's for the best agreement: {listed}.\n{note}"
    moved = Crosstab(names, places[pairs.mapped], places[pairs.true], pairs.count)
    sample = sample and replace(sample, mapped=moved.mapped, true=moved.true, classes=len(names))
    return replace(_summarise(moved, sample, note), matches=matches)


def _summarise(pairs: Crosstab, sample: Sample | None, note: str) -> Assessment:
    """The last class is that of rejected pixels. Without a `sample` every pair weighs the same."""
    counts, names = pairs.matrix(), pairs.names
    if sample:
        overall = sample.overall_accuracy()
        users, producers = sample.users_accuracy(), sample.producers_accuracy()
    else:
        with np.errstate(invalid="ignore"):
            shares = counts.trace() / counts.sum(), *(counts.diagonal() / counts.sum(axis) for axis in (1, 0))
        overall, users, producers = (Estimate(share, *[share * np.nan] * 3) for share in shares)
    columns = {
        f"{whose}_{part}": getattr(estimate, attribute)[:-1]
        for whose, estimate in (("users", users), ("producers", producers))
        for part, attribute in _PARTS.items()
    }
    confusion = pd.DataFrame(
        counts[:, :-1], pd.Index(names, name="map"), pd.Index(names[:-1], name="reference")
    )
    return Assessment(
        confusion if counts[-1].any() else confusion.iloc[:-1],
        cohens_kappa((sample or pairs).matrix()),
        classes=pd.DataFrame(columns, pd.Index(names[:-1], name="name")),
        area_weighted=sample is not None,
        note=note,
        **{f"overall_{part}": getattr(overall, attribute).item() for part, attribute in _PARTS.items()},
    )


def _percent(share: float, low: float, high: float, unit: str = "") -> str:
    text = figure(100 * share, ".1f")
    return text and text + unit + ("" if np.isnan(low) else f" ({100 * low:.1f} to {100 * high:.1f})")


def assess_pixels(
    labels: xr.DataArray, rows: np.ndarray, cols: np.ndarray, classes: np.ndarray, legend: Legend
) -> Assessment:
    """Assess a map at pixels whose true `classes` are indices into its `legend`."""
    codes = values_at(labels.data, rows, cols)
    mapped = np.where(np.isin(codes, legend.values), np.searchsorted(legend.values, codes), REJECTED)
    return assess_pairs(np.where(codes == labels.attrs["_FillValue"], NODATA, mapped), classes, legend)
