"""How well a map agrees with reference data."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from geohmm.analysis.maps import GAP_NAMES, checked_map, class_places, gather, legend_of
from geohmm.analysis.survey.estimators import Crosstab, Sample
from geohmm.analysis.survey.intervals import Estimate
from geohmm.analysis.survey.reference import Reference, read_reference
from geohmm.analysis.survey.reference_sample import PartialSample, Survey, UnfitSample, weigh_sample
from geohmm.analysis.zones import Zones
from geohmm.commands import checked
from geohmm.errors import GeohmmError, log
from geohmm.io.maps.open import LabelMap, MapSource
from geohmm.io.tables import aligned, figure, records
from geohmm.legend import Legend

_NOTES = {
    "points": "Figures are weighted by area, with 95% intervals. They hold only if the points are a "
    "random sample.",
    "segments": "There are no intervals: every surveyed pixel counts alike, whatever its segment's weight.",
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
        """Return what `geohmm assess --json` prints. Unknown figures are None."""
        [summary] = records(pd.DataFrame([vars(self)]).drop(columns=["confusion", "classes", "areas"]))
        rows, columns, counts = self.confusion.to_dict("split").values()
        confusion = {"map": rows, "reference": columns, "counts": counts}
        return summary | {"classes": records(self.classes.reset_index()), "confusion": confusion}

    def intervals(self, whose: str) -> np.ndarray:
        """Return rows of each class's accuracy and its limits, for "users" or "producers"."""
        return self.classes[[f"{whose}_{part}" for part in ("accuracy", "low", "high")]].to_numpy()

    def __repr__(self) -> str:
        counts = [["map \\ reference", *self.confusion]]
        counts += [[name, *(f"{count:,}" for count in row)] for name, *row in self.confusion.itertuples()]
        rows = zip(self.classes.index, self.intervals("users"), self.intervals("producers"), strict=True)
        accuracies = [["", "user's %", "producer's %"]]
        accuracies += [[name, _percent(*users), _percent(*producers)] for name, users, producers in rows]
        return "\n\n".join([self.headline, aligned(counts), aligned(accuracies), self.note])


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
    """Return the confusion matrix, kappa, and overall, user's and producer's accuracy.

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
    found, districts = read_reference(source, reference, field, match), Zones(source.grid, zones)
    if not districts:
        return assess_reference(found, districts)[0]
    if found.kind != "points":
        raise GeohmmError("--zones is for a sample of points; leave it out, and clip the reference instead")
    return _assess_survey(weigh_sample(found, districts, only_zones=True), match)


def assess_reference(found: Reference, zones: Zones) -> tuple[Assessment, Survey | None]:
    """Assess a map, and also return its survey if the reference is a sample that can be weighted."""
    note = _NOTES[found.kind]
    if found.kind == "points":
        try:
            return _assess_survey(survey := weigh_sample(found, zones), found.match), survey
        except UnfitSample as problem:
            if isinstance(problem, PartialSample) and "map_value" in found.rows:
                raise
            note = f"Figures are plain counts without intervals, since {str(problem).partition(';')[0]}."
    pairs = found.crosstab(found.on_data, legend_of(found.source, found.on_data["value"]))
    return _assess(pairs, note, found.match), None


def assess_pixels(
    labels: xr.DataArray, rows: np.ndarray, cols: np.ndarray, classes: np.ndarray, legend: Legend
) -> Assessment:
    """Assess a map at the pixels of drawn polygons, whose true `classes` are indices into its `legend`."""
    source, names = LabelMap.of(labels), [*legend.names, *GAP_NAMES]
    mapped = class_places(source, legend, pd.Series(gather(source.codes.vindex[rows, cols])))
    return _summarise(Crosstab(names, mapped % len(names), classes, mapped != -1), _NOTES["polygons"])


def _assess_survey(survey: Survey, match: bool) -> Assessment:
    result = _assess(survey.assessed(), _NOTES["points"], match)
    return result if match else replace(result, areas=survey.table().reset_index(drop=True))


def _assess(pairs: Crosstab, note: str, match: bool) -> Assessment:
    if match:
        return _match_clusters(pairs, note)
    if doubt := pairs.coding_doubt():
        log.warning(doubt)
    return _summarise(pairs, note)


def _match_clusters(pairs: Crosstab, note: str) -> Assessment:
    """Pair the map's clusters with the reference's classes, and give each cluster its class's row."""
    from scipy.optimize import linear_sum_assignment

    clusters = pairs.true.min()
    paired, classes = linear_sum_assignment(pairs.matrix()[:clusters, clusters:-2], maximize=True)
    spare, names = np.setdiff1d(range(clusters), paired), pairs.names[clusters:]
    places = np.arange(len(pairs.names)) - clusters
    places[paired], places[spare] = classes, len(names) - 2 + np.arange(len(spare))
    places[-2:] += len(spare)
    names[-2:-2] = [f"{pairs.names[at]} (unpaired)" for at in spare]
    matches = {pairs.names[at]: names[places[at]] for at in paired}
    listed = ", ".join(map(" = ".join, matches.items()))
    note = f"The map's classes were paired with the reference's for the best agreement: {listed}.\n{note}"
    moved = replace(pairs, names=names, mapped=places[pairs.mapped], true=places[pairs.true])
    return replace(_summarise(moved, note), matches=matches)


def _summarise(pairs: Crosstab, note: str) -> Assessment:
    names, (overall, users, producers) = pd.Index(pairs.names), pairs.accuracies()
    columns = _columns("users", users) | _columns("producers", producers)
    confusion = pd.DataFrame(pairs.counts()[:, :-2], names.rename("map"), names[:-2].rename("reference"))
    return Assessment(
        confusion[: -1 if confusion.iloc[-2].any() else -2],  # with the rejected pixels, if there are any
        pairs.kappa(),
        classes=pd.DataFrame(columns, names.rename("name"))[:-2],
        area_weighted=isinstance(pairs, Sample),
        note=note,
        **{name: value.item() for name, value in _columns("overall", overall).items()},
    )


def _columns(whose: str, estimate: Estimate) -> dict[str, np.ndarray]:
    return {f"{whose}_{name}": part for name, part in estimate.parts("accuracy").items()}


def _percent(share: float, low: float, high: float, unit: str = "") -> str:
    interval = "" if np.isnan(low) else f" ({100 * low:.1f} to {100 * high:.1f})"
    return figure(100 * share, ".1f") and f"{100 * share:.1f}{unit}{interval}"
