"""Which rows of a table of labels are dated to the season that is mapped."""

import logging

import pandas as pd

from geohmm.errors import GeohmmError
from geohmm.io.tables.names import headed

log = logging.getLogger("geohmm")

_START, _END = "(start|begin)date|date(start|from)", "enddate|date(end|to)"
_YEAR = "(crop|harvest|survey|ref|reference)?(year|yr)|season|campaign|a[nñ]o|ann[eé]e|jahr"
_DAY = (
    f"(survey|obs|observation|visit|sample|collection|image|ref|reference)?date|fecha|datum|{_START}|{_END}"
)
_YEARS = r"^((?:19|20)\d\d)(?:\.0| ?[-/_\u2013] ?((?:19|20)?\d\d))?$"  # 2024, 2023/24 or 2023-2024
_HALF_YEAR = pd.Timedelta(days=183)


def of_season(attributes: pd.DataFrame, dates: pd.Series, source: str) -> pd.Series:
    """Tell which rows may label images of these `dates`: all but those that are dated to another season."""
    columns = headed(attributes, f"{_YEAR}|{_DAY}")
    if not columns or dates.isna().all():
        return pd.Series(True, attributes.index)
    text = attributes[columns].astype("string").apply(lambda column: column.str.strip())
    first, last = dates.min(), dates.max()
    where = f"{source}, by its {' and '.join(columns)},"
    season = f"the images ({first:%Y-%m-%d} to {last:%Y-%m-%d})"
    # The order of day and month is the one in which more cells are dates.
    readings = [text.apply(_days, order=order) for order in (r"\3-\2-\1", r"\3-\1-\2")]
    most = max(days.count().sum() for days in readings)
    found = [_verdicts(text, days, first, last, where) for days in readings if days.count().sum() == most]
    if not found[0].equals(found[-1]):
        raise GeohmmError(f"{where} may have the day or the month first; write its dates as 2024-04-01")
    if unread := (found[0].isna() & text.fillna("").ne("").any(axis=1)).sum():
        log.warning(
            "%s has %d rows that cannot be placed in the season of %s; they train too.", where, unread, season
        )
    kept = found[0].fillna(True).astype(bool)
    if not kept.any():
        raise GeohmmError(
            f"{where} is of another season than {season}; give labels of this one, "
            "or rename those columns if the classes do not change"
        )
    if not kept.all():
        log.warning(
            "%s has %d rows of another season than %s; they are left out.", where, (~kept).sum(), season
        )
    return kept


def _days(text: pd.Series, order: str) -> pd.Series:
    """Read dates, putting the parts of those such as 01/04/2024 in this `order`. A bare year is no date."""
    text = text.mask(text.str.match(_YEARS, na=False))
    text = text.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}).*", order, regex=True).str.removesuffix(".0")
    named = text.str.contains(r"[A-Za-z]{3}.*\d{4}", na=False)  # 1 April 2024
    days = pd.to_datetime(text.mask(named), format="ISO8601", errors="coerce", utc=True)
    serials = text.str.extract(r"^(\d{5})$")[0].astype(float)  # as Excel counts days
    days = days.mask(serials.notna(), pd.to_datetime(serials, unit="D", origin="1899-12-30", utc=True))
    days = days.fillna(pd.to_datetime(text[named], format="mixed", errors="coerce", utc=True))
    return days.dt.tz_localize(None)


def _verdicts(
    text: pd.DataFrame, days: pd.DataFrame, first: pd.Timestamp, last: pd.Timestamp, where: str
) -> pd.Series:
    """Judge each row by its period, or else its year, or else the day of its survey; NA if it has none."""
    kept = pd.Series(pd.NA, text.index, "boolean")
    for names in zip(headed(text, _START), headed(text, _END), strict=False):
        start, end = (days[name] for name in names)
        shared = end.clip(upper=last) - start.clip(lower=first)
        kept = kept.fillna((2 * shared >= (end - start).clip(upper=last - first))[shared.notna()])
    for name in text:
        kept = kept.fillna(_by_year(text[name][kept.isna()], first, last, where))
    for name in days:
        seen = days[name][kept.isna()].dropna()
        near = (seen - (first + (last - first) / 2)).abs() <= max(_HALF_YEAR, (last - first) / 2)
        if near.any() or (seen < first).any():  # labels that all came later may have been drawn on the images
            kept = kept.fillna(near)
    return kept


def _by_year(text: pd.Series, first: pd.Timestamp, last: pd.Timestamp, where: str) -> pd.Series:
    """A season that spans New Year goes by either year, but not by both in one table."""
    parts = text.str.extract(_YEARS).dropna(subset=0).astype(float)
    start, end = parts[0], parts[0] + ((parts[1] - parts[0]) % 100).fillna(0)
    whole = (start <= first.year) & (end >= last.year)
    near = whole if whole.any() else (start <= last.year) & (end >= first.year)
    if start[near].nunique() > 1 and last - first < 2 * _HALF_YEAR:
        raise GeohmmError(
            f"{where} has rows of {' and '.join(sorted(set(text[near[near].index])))}, and either may "
            "mean this season; keep the right ones, or give each row a start_date and an end_date"
        )
    return near
