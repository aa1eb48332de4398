"""From which week a crop can be told: held-out accuracy with the images up to each date."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from geohmm.model.bands import Bands, into_year_of
from geohmm.model.model import Model
from geohmm.training.held_out import FEWEST_FIELDS, few_of
from geohmm.training.trainer import Trainer

MOST_DATES = 16  # that are tried; a run on another date quotes a figure between two of them
OVERALL = "(all classes)"


def with_accuracy_by_date(model: Model, trainer: Trainer, others: Sequence[Bands], is_local: bool) -> Model:
    """Add each class's accuracy and then the overall one, by date.

    The labels come from the scene itself if `is_local`, and from the seasons of the bands `others`.
    """
    if not (trainer.season and model.bands.is_dated and (trainer.folds >= 0).any()):
        return model
    bands, filler, tested = trainer.season.spoiler.bands, trainer.season.spoiler.filler, trainer.folds >= 0
    few = np.flatnonzero(tested)[few_of(trainer.groups[tested])[0]]
    _, first, groups = np.unique(trainer.groups[few], return_index=True, return_inverse=True)
    truth, areas = trainer.pixels.classes[few][first], np.bincount(groups, trainer.areas[few])
    classes, dates, by_date = len(model.legend), bands.dates, {}
    known = np.bincount(truth, minlength=classes) >= FEWEST_FIELDS
    for day in (
        dates[at] for at in np.unique(np.linspace(len(dates) - 1, 0, MOST_DATES).round().astype(int))
    ):
        is_later = [bool(time and time > day) for time in bands.times]
        rows = filler(np.where(is_later, np.nan, trainer.season.series[few]).T).T
        scores = np.zeros((classes, len(few)))
        for fold, (features, emission) in trainer.fits.items():
            if len(held := np.flatnonzero(trainer.folds[few] == fold)):
                scores[:, held] = emission.row_scores(trainer.planes_of(features, rows[held]))
        # The decoder pools a field's evidence, and so does this mean. A pixel with no clear date is nodata.
        is_mapped = np.isfinite(rows).any(1)
        mapped = np.bincount(groups, is_mapped)
        means = np.array([np.bincount(groups, one * is_mapped) for one in scores]) / mapped.clip(1)
        is_right = np.argmax(means + np.log(model.priors)[:, None], 0) == truth
        right = areas * is_right * mapped / np.bincount(groups)
        found = np.bincount(truth, right, classes) / np.bincount(truth, areas, classes).clip(1e-9)
        by_date[day] = [*np.where(known, found.round(3), None), round(right.sum() / areas.sum(), 3).item()]  # type: ignore[call-overload]
    years = {_year_of(model.bands, one) for one in [*others, *[bands] * is_local] if one.is_dated}
    return model.replace(by_date=by_date, label_years=tuple(sorted(years)))


def _year_of(calendar: Bands, observed: Bands) -> int:
    """Return the year in which the season of the `observed` bands begins."""
    moved = observed.dates[0] - into_year_of(calendar, observed).dates[0]
    return calendar.dates[0].year + round(moved.days / 365.25)


def accuracy_table(model: Model) -> pd.DataFrame | None:
    """Return the model's accuracy by date, with a column for each class and one for all."""
    dates = pd.DatetimeIndex(list(model.by_date), name="date")
    table = pd.DataFrame(list(model.by_date.values()), dates, [*model.legend.names, OVERALL], float)
    return table if len(table) else None


def quote_accuracy(model: Model, observed: Bands) -> str:
    """Say what accuracy to expect with the `observed` images, and from which year that figure comes."""
    if (table := accuracy_table(model)) is None or not observed.is_dated:
        return ""
    days, last = [*map(date.toordinal, model.by_date)], into_year_of(model.bands, observed).dates[-1]
    *found, overall = (np.interp(last.toordinal(), days, column) for column in table.to_numpy().T)
    each = [f"{name} {one:.0%}" for name, one in zip(model.legend.names, found, strict=True) if one >= 0]
    text = (
        f"With images up to {observed.dates[-1].day} {observed.dates[-1]:%B}, held-out fields were mapped "
        f"{overall:.0%} right" + f" ({', '.join(each)})" * bool(each) + "."
    )
    if others := sorted({*model.label_years} - {_year_of(model.bands, observed)}):
        text += (
            f" That rests on fields of another year, {', '.join(map(str, others))}; this year's may be lower."
        )
    return text
