"""Give granules their dates: from metadata or names, or from the option `dates`."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import date
from pathlib import PurePosixPath

from geohmm.errors import GeohmmError
from geohmm.io.products.granule import TIMELESS, Granule
from geohmm.io.scene.dates import dates_in
from geohmm.io.scene.names import occurrences, rest_of, spectral_word, steady_part, stem_of, terrain_word


def with_own_dates(granules: Sequence[Granule], *, strict: bool) -> list[Granule]:
    """Dates from the metadata, the file names or the folder names, whichever tells the most apart."""
    places = [at for at, one in enumerate(granules) if not (one.product and one.date) and one.step is None]
    files = [granules[at] for at in places]
    tagged = [granule.date for granule in files]
    named = [one.date for one in dates_in(list(map(stem_of, files)), strict=strict and not all(tagged))]
    sources = [tagged, named]
    if len({*tagged, *named} - {None}) < 2:
        folders = ["/".join(PurePosixPath(granule.name).parts[-2:-4:-1]) for granule in files]
        found = [one.date for one in dates_in(folders, strict=strict)]
        sources += [found] if len(set(found) - {None}) > 1 else []
    sources.sort(key=lambda dates: -len(set(dates) - {None}))
    dated = list(granules)
    for at, *dates in zip(places, *sources, strict=True):
        dated[at] = replace(granules[at], date=next(filter(None, dates), None))
    return dated


def with_given_dates(
    granules: Sequence[Granule], dates: Sequence[str | None], *, mosaic: bool
) -> list[Granule]:
    """One date for each input, or for each image that the inputs make, in the order given."""
    images = [at for at, granule in enumerate(granules) if granule.variables and not _is_timeless(granule)]
    if len(images) == 1 and len(dates) > 1 and None not in dates:
        at = images[0]
        return [*granules[:at], *_cut(granules[at], dates), *granules[at + 1 :]]
    words = [spectral_word(_label(granules[at])) for at in images]
    # The first of these that gives as many groups as dates: each image, each input, the dates that they have,
    # each stack, the first B4 with the first B8 and so on, or all together.
    groupings: list[dict[int, Hashable]] = [
        {at: at for at in images},
        {at: at for at in range(len(granules)) if None in dates},
        {at: own for at, granule in enumerate(granules) if (own := granule.date or granule.step)},
        {at: at for at in images if len(granules[at].variables) > 1},
        dict(zip(images, occurrences(words), strict=True)) if len(set(Counter(words).values())) == 1 else {},
        dict.fromkeys(images) if mosaic or not _recurs([granules[at] for at in images]) else {},
    ]
    for groups in groupings:
        if len(keys := dict.fromkeys(groups.values())) == len(dates):
            given = dict(zip(keys, dates, strict=True))
            return [_on(one, given[groups[at]]) if at in groups else one for at, one in enumerate(granules)]
    raise GeohmmError(
        f"--dates has {len(dates)} dates for {len(images)} images; give one for each, in their order"
    )


def within(granules: Sequence[Granule], season: tuple[date, date] | None) -> list[Granule]:
    """The granules of these days, and the timeless ones."""
    if season is None:
        return list(granules)
    start, end = (day.isoformat() for day in season)
    dates = sorted({granule.date for granule in granules if granule.date})
    if undated := [granule.name for granule in granules if not granule.date and granule.step != TIMELESS]:
        raise GeohmmError(f"--season needs dates, and {undated[0]} has none; give them with --dates")
    if not any(start <= day <= end for day in dates):
        span = f"runs from {dates[0]} to {dates[-1]}" if dates else "has no dates"
        raise GeohmmError(f"no date lies in --season {start}/{end}; the input {span}")
    return [granule for granule in granules if not granule.date or start <= granule.date <= end]


def _recurs(granules: Sequence[Granule]) -> bool:
    """Whether two stacks have the same bands, or a name recurs on two dates: they cannot be one image."""
    stacks = [one.variables for one in granules if len(one.variables) > 1]
    files = {(one.variables, steady_part(rest_of(one)), one.date or one.step) for one in granules}
    return len(set(stacks)) < len(stacks) or len({file[:2] for file in files}) < len(files)


def _label(granule: Granule) -> str:
    return f"{granule.bands[0].naming.name} {stem_of(granule)}" if len(granule.bands) == 1 else ""


def _is_timeless(granule: Granule) -> bool:
    return granule.step == TIMELESS or bool(not granule.product and terrain_word(stem_of(granule)))


def _on(granule: Granule, day: str | None) -> Granule:
    return replace(granule, date=day, step=None if day else TIMELESS)


def _cut(granule: Granule, dates: Sequence[str | None]) -> list[Granule]:
    """A stack whose bands come date by date, as a granule for each."""
    bands = [band for band in granule.bands if band.naming.default]
    size, extra = divmod(len(bands), len(dates))
    words = [spectral_word(band.naming.name) for band in bands]
    if extra or words != words[:size] * len(dates):
        raise GeohmmError(
            f"the {len(bands)} bands of {granule.name} do not make {len(dates)} dates of the same bands; "
            "check --dates, and that the bands come date by date"
        )
    names = words if len(set(words[:size]) - {""}) == size else [""] * len(bands)
    bands = [band.called(name) for band, name in zip(bands, names, strict=True)]
    parts = [tuple(bands[start : start + size]) for start in range(0, len(bands), size)]
    return [_on(replace(granule, bands=part), day) for part, day in zip(parts, dates, strict=True)]
