"""Read what the names of files and bands say: the variable, and the date or place in a series.

No other code reads meaning out of a name, bar the tables of products and quality layers.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from itertools import count, takewhile
from typing import Any, Literal, NamedTuple, NoReturn

import pandas as pd

from geohmm.errors import GeohmmError
from geohmm.indices import INDICES
from geohmm.io.products.granule import TIMELESS, Band, Granule, iso_date
from geohmm.io.products.quality_layers import layer_of

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_PARTS = {
    "Y": r"(?P<Y>19[7-9]\d|20\d\d)",
    "M": r"(?P<M>\d\d)",
    "D": r"(?P<D>\d\d)",
    "m": r"(?P<M>\d\d?)",
    "d": r"(?P<D>\d\d?)",
    "J": r"(?P<J>[0-3]\d\d)",
    "N": rf"(?<![a-z])(?P<N>{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS)})(?![a-z])",
    "-": r"[-_./ ]",
    "T": r"(?:\d{4}|\d{6})?",  # the time of day
    "W": r"(?<!(?<![a-z])[a-z])",  # not after a lone letter: S2_Mar2024 has no day
    "A": "doy",  # as AppEEARS writes a day of the year
    "L": r"L[CEOTM]\d{7}",  # an early Landsat identifier, up to its date
}


def _forms(*forms: str) -> list[re.Pattern[str]]:
    patterns = ("".join(_PARTS.get(letter, letter) for letter in form) for form in forms)
    return [re.compile(rf"(?<!\d){pattern}(?!\d)", re.IGNORECASE) for pattern in patterns]


_YEAR_FIRST = _forms("Y-M-D", "YMDT", "Y-?N-?d", "dN-?Y", "Wd-N-?Y", "N-?d,?-Y", "LYJ", "YJ", "AYJT")
_DAY_FIRST = _forms("d-m-Y", "DMY")
_MONTH_FIRST = _forms("m-d-Y", "MDY")
_LOOSE = _forms("Y-m-d", "Y-(?:doy)?J", "Y-?N", "N-?Y", "Y-?M")  # these may as well be other numbers
_SHORT_YEAR = re.compile(r"(?<![\d.-])[0-3]\d([-.])[0-3]\d\1\d\d(?!\1?\d)")  # as in 15-01-24
_NO_DATE = ("", "-", "none", "nat")


class Dated(NamedTuple):
    date: str | None
    rest: str  # the name without it


def dates_in(names: Sequence[str], *, strict: bool = True) -> list[Dated]:
    """Find the first date in each name, or a later one if only that varies. A month is its 15th day.

    All are read in the one order of day and month that fits the most. If `strict`, doubt is refused.
    """
    forms = [_YEAR_FIRST + order for order in ([], _DAY_FIRST, _MONTH_FIRST)]
    readings = usual, day_first, month_first = [[_find(name, one) for name in names] for one in forms]
    found = max(readings, key=_count)
    if strict and day_first != month_first and _count(day_first) == _count(month_first):
        if _varies(found):
            name = next(name for at, name in enumerate(names) if day_first[at] != month_first[at])
            _refuse(name, "could be day first or month first")
        return usual
    if _varies(found):
        if strict:
            _check_second_dates(names, found, forms[readings.index(found)])
        return found
    if _count(found):
        later = dates_in([one.rest for one in found], strict=strict)
        is_complete = all(one.date for one, first in zip(later, found, strict=True) if first.date)
        return later if _varies(later) and is_complete else found
    short = [_SHORT_YEAR.search(name) for name in names]
    if strict and all(short) and len({match and match[0] for match in short}) > 1:
        _refuse(names[0], "has a year of two digits")
    loose = [_find(name, _LOOSE) for name in names]
    return loose if _varies(loose) else found


def _check_second_dates(names: Sequence[str], found: list[Dated], forms: list[re.Pattern[str]]) -> None:
    """Refuse names with two dates that both vary, unless the first is surely the image's.

    It is if it comes before the second, as the start of a period or an acquisition does, and if it tells
    apart all names that differ only in their dates and times.
    """
    seconds, seen = [_find(one.rest, forms) for one in found], dict[Hashable, str]()
    for name, (first, _), (second, rest) in zip(names, found, seconds, strict=True):
        if first and second:
            is_shared = seen.setdefault((first, re.sub(r"T\d+", "", rest)), second) != second
            if is_shared or (second < first and _varies(seconds)):
                _refuse(name, f"could be {first} or {second}")


def without_dates(name: str) -> str:
    found = _find(name, _YEAR_FIRST + _DAY_FIRST + _MONTH_FIRST)
    while (later := _find(found.rest, _YEAR_FIRST)).date:
        found = later
    return (found if found.date else _find(name, _LOOSE)).rest


def parse_dates(dates: Any) -> list[str | None] | None:
    """Parse the option `dates`: a sequence, or one string with commas. None marks a timeless input."""
    if dates is None:
        return None
    texts = _items(getattr(dates, "values", dates), ",")
    return [None if text.lower() in _NO_DATE else _day(text, "--dates") for text in texts]


def parse_season(season: Any) -> tuple[str, str] | None:
    """Parse the option `season`: START/END or a pair, both included.

    Either may be a month, a year or empty.
    """
    if season is None:
        return None
    ends = _items(season, "/")
    if re.fullmatch(r"\d{4}(-\d\d)?", "/".join(ends)):
        ends *= 2
    if len(ends) != 2:
        raise GeohmmError(f"--season is {season}; give START/END, as in 2024-03-01/2024-10-31")
    start, end = _limit(ends[0], "start", "1900-01-01"), _limit(ends[1], "end", "2100-01-01")
    if start > end:
        raise GeohmmError(f"--season ends on {end}, before it starts on {start}; give START/END")
    return start, end


def _items(option: Any, separator: str) -> list[str]:
    """Return the texts in an option: a sequence, one string with separators, or a single value."""
    if isinstance(option, str) or not hasattr(option, "__iter__"):
        option = str(option).split(separator)
    return [str(item).strip() for item in option]


def _limit(text: str, side: Literal["start", "end"], farthest: str) -> str:
    """Return the day on which a season starts or ends."""
    if text.lower() in (*_NO_DATE, ".."):
        return farthest
    if re.fullmatch(r"(19|20)\d\d(-(0[1-9]|1[012]))?", text):
        return str(pd.Period(text).asfreq("D", side))
    return _day(text, "--season")


def _day(text: str, option: str) -> str:
    if found := _find(text, [*_YEAR_FIRST, _LOOSE[0]]).date:
        return found
    raise GeohmmError(f"{option} has {text}, which is no date; write it as in 2024-03-31")


def _refuse(name: str, doubt: str) -> NoReturn:
    raise GeohmmError(
        f"the date in {name} {doubt}; give one for each image, in the order of the input, "
        "as in --dates 2024-01-15,2024-02-20"
    )


def _varies(found: list[Dated]) -> bool:
    return len({one.date for one in found} - {None}) > 1


def _count(found: list[Dated]) -> int:
    return sum(one.date is not None for one in found)


def _find(name: str, forms: Sequence[re.Pattern[str]]) -> Dated:
    found = [(match, day) for form in forms for match in form.finditer(name) if (day := _date_of(match))]
    if not found:
        return Dated(None, name)
    match, day = min(found, key=lambda pair: pair[0].start())
    return Dated(day, f"{name[: match.start()]}_{name[match.end() :]}")


def _date_of(match: re.Match[str]) -> str | None:
    parts: dict[str, Any] = match.groupdict()
    if "J" in parts:
        return iso_date(parts["Y"] + parts["J"])
    if "N" in parts:
        parts["M"] = [name[:3] for name in _MONTHS].index(parts["N"][:3].lower()) + 1
    with suppress(ValueError):
        return date(int(parts["Y"]), int(parts["M"]), int(parts.get("D", 15))).isoformat()
    return None


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z\d])(?:{pattern})(?![a-z\d])", re.IGNORECASE)


_INDEX = _word("|".join([*INDICES, "evi2", "[mo]?savi", "gndvi", "lai"]))
_RADAR = _word("vv|vh|hh|hv")
_SPECTRAL = _word(
    r"(?:S[RT]_)?B\d\d?A?|coastal|blue|green|red(?:_?edge_?\d?)?|nir\d{0,2}|swir\d{0,2}|pan"
    rf"|{_INDEX.pattern}|{_RADAR.pattern}"
)
_TERRAIN = _word(
    r"(?:nasa|cop|g)?dem\d*|d[st]m|srtm\w*|elev(?:ation)?|altitude|slope|aspect|hillshade|terrain|topo\w*|t[wpr]i"
)
# What changes from one image of a series to the next: satellites, tiles, orbits and long numbers.
_VARYING = re.compile(
    r"S[12][A-D]|L[CEOT]0\d|M[OY]D\w*|[LS]30|T\d\d[A-Z]{3}|[RN]\d{3}|[A-Z]?\d{4,}\w*", re.IGNORECASE
)
_NUMBERED = (
    re.compile(r"(?P<variable>.+)_(?P<step>\d{1,3})"),
    re.compile(r"(?P<step>\d{1,3})_(?P<variable>.+)"),
)


class Label(NamedTuple):
    """What a band's description says."""

    variable: str
    date: str | None = None
    step: int | None = None


# Other spellings in STAC catalogues.
COMMON_NAMES = {"swir16": "swir1", "swir22": "swir2"}


@lru_cache(4096)
def key_of(name: str) -> str:
    """Return what is the same for B04 and b4."""
    name = name.strip().casefold()
    return re.sub(r"^b0(?=\d)", "b", COMMON_NAMES.get(name, name))


def rest_of(granule: Granule) -> str:
    """Return the file's name without its date."""
    return without_dates(granule.stem) if granule.date else granule.stem


def spectral_word(name: str) -> str:
    """Return the one band or index that a name mentions, if any."""
    words = set(_SPECTRAL.findall(name))
    return words.pop() if len(words) == 1 else ""


def terrain_word(name: str) -> str:
    return "" if _SPECTRAL.search(name) else "".join(_TERRAIN.findall(name)[-1:])


def steady_part(name: str) -> str:
    """Return a name without what changes from one image of a series to the next."""
    return "_".join(word for word in _words(name) if not _VARYING.fullmatch(word))


def is_radar(variable: str) -> bool:
    return bool(_RADAR.search(variable))


def sensor_of(band: Band | str) -> str:
    """Return what a band, or a variable, is gap-filled with."""
    stated, name = ("", band) if isinstance(band, str) else (band.sensor, band.name)
    return stated or ("radar" if is_radar(name) else "optical")


def split_by_layers(granules: list[Granule]) -> list[Granule]:
    """Take the nameless layers of red.tif, nir.tif and the like for dates, if each file is one variable."""
    stacks = [one for one in granules if len(one.bands) > 1 and not any(band.name for band in one.bands)]
    words = {one: word for one in stacks if (word := spectral_word(one.stem))}
    if len({*words.values()}) < max(len(words), 2) or len({len(one.bands) for one in words}) > 1:
        return granules
    parts = {
        one: [one.with_bands([band.called(word)], date=None, step=n) for n, band in enumerate(one.bands, 1)]
        for one, word in words.items()
    }
    return [part for one in granules for part in parts.get(one, [one])]


def split_by_labels(granule: Granule, *, strict: bool) -> list[Granule]:
    """Return a granule for each date that the descriptions of a stack's bands tell apart.

    They may be like 20240115_B4, red_2, 0_B4 or ndvi_May, or a set of names that repeats.
    """
    if granule.product or granule.step is not None or len(granule.bands) == 1:
        return [granule]
    names, parts = [band.name for band in granule.bands], defaultdict(list)
    labels = all(names) and (_dated(names, strict) or numbered(names) or _monthly(names) or _repeated(names))
    if not labels:
        usable = all(names) and len(set(map(key_of, names))) == len(names)
        labels = [Label(name if usable or layer_of(name) else "") for name in names]
    for band, (variable, day, step) in zip(granule.bands, labels, strict=True):
        # The date in the name of a series is that of its period, and of none of its images.
        parts[day if step is not None else granule.date, step].append(band.called(variable))
    return [granule.with_bands(bands, date=day, step=step) for (day, step), bands in parts.items()]


def variables_of(names: Sequence[str], groups: Sequence[Hashable], *, guess: bool = False) -> list[str]:
    """Find what tells each name, without its date, from the others of its group. It may be empty.

    That is a band or index word, or a part that recurs in other groups, or if we may `guess` any part.
    """
    steady = _distinct(list(map(steady_part, names)))
    everywhere = set.intersection(*(set(_SPECTRAL.findall(name)) for name in names))
    known = [
        spectral_word(" ".join(set(_SPECTRAL.findall(name)) - everywhere))
        or (spectral_word(" ".join(_INDEX.findall(name))) if len(names) > 1 else "")
        for name in names
    ]
    members = defaultdict(list)
    for at, key in enumerate(groups):
        members[key].append(at)
    seen, found = Counter(steady), [""] * len(names)
    for group in members.values():
        options: list[list[Any]] = [
            [known[at] for at in group],
            [known[at] or (seen[steady[at]] > 1 and steady[at]) for at in group],
        ]
        if guess:
            options.append(_distinct([names[at] for at in group]))
        chosen = next((one for one in options if all(one) and len(set(map(key_of, one))) == len(group)), [])
        for at, variable in zip(group, chosen, strict=False):
            if not variable.isdecimal():
                found[at] = variable
    return found


def _dated(labels: Sequence[str], strict: bool) -> list[Label] | None:
    dates = dates_in(labels, strict=strict)
    dated = {at: one for at, one in enumerate(dates) if one.date}
    if 2 * len(dated) <= len(labels):
        return None
    # Two tiles or satellites of one day are two images.
    images = [(day, *filter(_VARYING.fullmatch, _words(rest))) for day, rest in dated.values()]
    variables = variables_of([one.rest for one in dated.values()], images, guess=True)
    found, steps = [Label(label, None, TIMELESS) for label in labels], dict[Hashable, int]()
    for (at, (day, rest)), image, variable in zip(dated.items(), images, variables, strict=True):
        layer = layer_of(rest)
        name = "_".join(filter(None, (layer.word, layer.after))) if layer else variable or spectral_word(rest)
        found[at] = Label(name, day, steps.setdefault(image, len(steps) + 1))
    return found


def numbered(labels: Sequence[str]) -> list[Label] | None:
    """Take numbers for dates, if they run on from 0 or 1 and every date has the same variables."""
    for pattern in _NUMBERED:
        pairs = {
            label: (match["variable"], int(match["step"]))
            for label in labels
            if (match := pattern.fullmatch(label))
        }
        variables = {variable for variable, _ in pairs.values()}
        # Earth Engine leaves the first of B4, B4_1 and B4_2 without a number.
        pairs |= {label: (label, 0) for label in variables.intersection(labels)}
        found = set(pairs.values())
        steps = sorted({step for _, step in found})
        is_series = len(steps) > 1 and steps[0] <= 1 and steps[-1] - steps[0] < len(steps)
        is_complete = len(found) == len(variables) * len(steps) == sum(label in pairs for label in labels)
        is_named = len(variables) > 1 or any(
            map(_SPECTRAL.fullmatch, variables - {"rededge", "red_edge", "swir", "nir"})
        )
        if is_series and is_complete and is_named and 2 * len(found) > len(labels):
            known = {label: Label(name, None, step - steps[0] + 1) for label, (name, step) in pairs.items()}
            return [known.get(label, Label(label, None, TIMELESS)) for label in labels]
    return None


def _monthly(labels: Sequence[str]) -> list[Label] | None:
    """Take the names of months for places in a series: as they come, unless that is by the alphabet."""
    found = [re.search(_PARTS["N"], label, re.IGNORECASE) for label in labels]
    months = list(dict.fromkeys(match[0][:3].lower() for match in found if match))
    if len(months) > 2 and months == sorted(months):
        months = [name[:3] for name in _MONTHS if name[:3] in months]
    return numbered(
        [
            f"{'_'.join(_words(label.replace(match[0], '')))}_{months.index(match[0][:3].lower()) + 1}"
            if match
            else label
            for label, match in zip(labels, found, strict=True)
        ]
    )


def _repeated(labels: Sequence[str]) -> list[Label] | None:
    counts = Counter(labels)
    repeats_evenly = len(set(counts.values())) == 1 and len(counts) < len(labels)
    if not (repeats_evenly and (len(counts) > 1 or spectral_word(labels[0]))):
        return None
    return [Label(label, None, step) for label, step in zip(labels, occurrences(labels), strict=True)]


def occurrences(items: Sequence[Hashable]) -> list[int]:
    """Count which occurrence of itself each item is, from 1."""
    counters: dict[Hashable, Iterator[int]] = defaultdict(lambda: count(1))
    return [next(counters[item]) for item in items]


def _words(name: str) -> list[str]:
    return re.findall(r"[^-_.() ]+", name)


def _distinct(names: Sequence[str]) -> list[str]:
    """Return each name without the words at the start and at the end that all share."""
    words = list(map(_words, names))
    for _ in ("start", "end"):
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))))
        words = [rest[shared:][::-1] for rest in words]
    return list(map("_".join, words))
