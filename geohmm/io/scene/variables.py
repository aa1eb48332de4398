"""Give every granule its date and its masks, and every band its variable."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from datetime import date
from pathlib import PurePosixPath
from posixpath import dirname

from geohmm.errors import GeohmmError
from geohmm.io.products.granule import TIMELESS, Band, FlagBand, Granule
from geohmm.io.products.quality_layers import QualityLayer, layer_of
from geohmm.io.raster.align import same_ground, shared_ground
from geohmm.io.scene.names import (
    COMMON_NAMES,
    dates_in,
    key_of,
    numbered,
    occurrences,
    rest_of,
    spectral_word,
    steady_part,
    stem_of,
    terrain_word,
    variables_of,
)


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


def with_quality(granules: Sequence[Granule], *, clouds: bool) -> list[Granule]:
    """The imagery, with its masks as flags and its ancillary layers as bands that are no default.

    With `clouds`, a mask whose image cannot be told is dropped rather than refused.
    """
    split = [_split(granule) for granule in granules]
    images = [granule for granule in split if granule.bands]
    if not any(granule.variables for granule in images):
        return list(granules)  # such layers alone are what the user wants mapped
    by_date = defaultdict(list)
    for at, image in enumerate(images):
        if image.variables and image.step != TIMELESS:
            by_date[image.date].append(at)
    for original, mask in zip(granules, split, strict=True):
        if mask.bands:
            continue
        dates = (mask.date, None) if mask.date else list(by_date)
        masked = _masked_by(original, images, [at for date in dates for at in by_date[date]])
        if not masked or any(
            held.flags == mask.flags[-1].flags for at in masked for held in images[at].flags
        ):
            if clouds:
                continue
            raise GeohmmError(f"cannot tell which bands {mask.name} masks; name them alike, or leave it out")
        for at in masked:
            images[at] = replace(images[at], flags=(*images[at].flags, *mask.flags))
    return images


def file_layer(granule: Granule) -> QualityLayer | None:
    """The layer that the whole of a file is, going by its name."""
    layer = None if granule.product else layer_of(stem_of(granule))
    if layer is None or layer.flags is None:
        return layer
    count = len(granule.bands)
    is_index = granule.bands[0].dtype.startswith("float") and spectral_word(layer.before)
    fits = count == 1 if layer.indexes == (1,) else count >= max(layer.indexes)
    return layer if fits and not is_index else None


def _split(granule: Granule) -> Granule:
    if granule.product:
        return granule
    whole, bands, flags = file_layer(granule), [], []
    for number, band in enumerate(granule.bands, 1):
        layer = whole or layer_of(band.naming.name)
        if layer is None:
            bands.append(band)
        elif layer.flags is None:
            name = band.naming.name or layer.word + (str(number) if len(granule.bands) > 1 else "")
            bands.append(band.with_naming(name=name, default=False))
        elif not whole or number in layer.indexes:
            flags.append(FlagBand(band.raster, band.index, layer.flags, layer.word))
    outline = granule.flags if bands else ()
    return replace(granule, bands=tuple(bands), flags=(*outline, *flags))


def _masked_by(mask: Granule, images: list[Granule], places: list[int]) -> list[int]:
    """Of the images of its date and ground, those that are named most like it."""
    layer = layer_of(stem_of(mask)) or QualityLayer("")
    start, end = rf"{re.escape(layer.before)}(?![^\W_])", rf"(?<![^\W_]){re.escape(layer.after)}$"
    preferences: list[Callable[[Granule], object]] = [
        lambda image: same_ground(mask.grid, image.grid),
        lambda image: mask.step and image.step == mask.step,
        lambda image: image.name == mask.name,
        lambda image: dirname(image.name) == dirname(mask.name),
        lambda image: re.match(start, stem_of(image)),
        lambda image: re.search(end, stem_of(image)),
    ]
    places = [
        at for at in places if not images[at].product and shared_ground(mask.grid, images[at].grid) > 0.5
    ]
    for fits in preferences:
        places = [at for at in places if fits(images[at])] or places
    return places


log = logging.getLogger("geohmm")


def with_variables(granules: Sequence[Granule], *, mosaic: bool) -> list[Granule]:
    """Granules whose bands all have a variable; timeless ones have the step TIMELESS."""
    granules = _name_stacks(_name_band_files(_with_terrain(granules), mosaic), mosaic)
    return _joined(_with_timeless(granules, mosaic), mosaic)


def _with_terrain(granules: Sequence[Granule]) -> list[Granule]:
    """Elevation, slope and the like are timeless beside imagery, unless they come on several dates."""

    def word(granule: Granule, band: Band) -> str:
        by_file = not granule.product and (len(granule.bands) == 1 or not band.naming.name)
        return terrain_word(band.naming.name) or (terrain_word(stem_of(granule)) if by_file else "")

    times = defaultdict(set)
    for granule in granules:
        for band in granule.bands:
            times[word(granule, band)].add((granule.date, granule.step))
    lasting = {name for name, own in times.items() if name and len(own) == 1 and "" in times}
    parts = []
    for granule in granules if lasting else ():
        terrain = tuple(band for band in granule.bands if word(granule, band) in lasting)
        if rest := tuple(band for band in granule.bands if word(granule, band) not in lasting):
            parts.append(replace(granule, bands=rest))
        if terrain:
            layer = replace(
                granule, bands=terrain, flags=() if rest else granule.flags, date=None, step=TIMELESS
            )
            is_named = all(terrain_word(band.naming.name) for band in terrain)
            parts.append(layer if is_named else _prefixed(layer, word(granule, terrain[0])))
    return parts or list(granules)


def _name_band_files(granules: list[Granule], mosaic: bool) -> list[Granule]:
    """A file of one band is called by its description, or else by what sets its name apart."""
    files = {at: granule for at, granule in enumerate(granules) if _is_band_file(granule)}
    if not files:
        return granules
    groups = [_group(file, mosaic) for file in files.values()]
    descriptions = [file.variables[0] for file in files.values()]
    recurs, in_group = Counter(descriptions), Counter(zip(descriptions, groups, strict=True))
    by_file = variables_of(list(map(rest_of, files.values())), groups, guess=not mosaic)
    has_stacks = any(len(one.variables) > 1 and one.step != TIMELESS for one in granules)
    has_dates, is_one_image = any(one.date for one in granules), len(set(groups)) == 1
    names = []
    for file, group, own, name in zip(files.values(), groups, descriptions, by_file, strict=True):
        tells_apart = is_one_image or file.step or (recurs[own] > 1 and not (name and len(recurs) == 1))
        if own and in_group[own, group] == 1 and tells_apart:
            names.append(own)
        elif name or not (has_stacks or (has_dates and not file.date)):
            names.append(name)
        else:  # a number would be taken for a band of the other rasters
            names.append(spectral_word(rest_of(file)) or steady_part(rest_of(file)) or "layer")
    series = numbered(names) if is_one_image and not has_dates else None
    named = list(granules)
    for number, ((at, file), name) in enumerate(zip(files.items(), names, strict=True)):
        named[at] = _called(file, [series[number].variable if series else name], name, stem_of(file))
        named[at] = replace(named[at], step=series[number].step) if series else named[at]
    return named


def _name_stacks(granules: list[Granule], mosaic: bool) -> list[Granule]:
    """Nameless bands have their numbers. Two kinds of image in a season must not share these."""
    stacks = {at: one for at, one in enumerate(granules) if "" in one.variables and not _is_band_file(one)}
    dated = {at: one for at, one in stacks.items() if one.date}
    kinds = {}
    if len({one.date for one in dated.values()}) > 1:
        if len(set(groups := [_group(one, mosaic) for one in dated.values()])) < len(dated):
            kinds = dict(zip(dated, variables_of(list(map(rest_of, dated.values())), groups), strict=True))
        if len({len(one.bands) for one in dated.values()}) > 1:
            kinds = {at: kinds.get(at) or f"of{len(one.bands)}" for at, one in dated.items()}
    named = [one if _is_band_file(one) else _called(one, _names(one)) for one in granules]
    return [_prefixed(granules[at], kinds[at]) if kinds.get(at) else one for at, one in enumerate(named)]


def _with_timeless(granules: list[Granule], mosaic: bool) -> list[Granule]:
    """An undated raster is timeless beside dates. Beside undated images, a file of one band may be."""
    images = [one for one in granules if one.step != TIMELESS]
    dated = {one.variables for one in images if one.date}
    for stray in (one for one in images if not one.date and one.variables in dated):
        log.warning("%s has no date, so the images keep their order; --dates gives them theirs.", stray.name)
        return [replace(one, date=None, step=one.step and None) for one in granules]
    stacks = [one.variables for one in images if len(one.variables) > 1]
    is_series = not mosaic and len(set(stacks)) < len(stacks)

    def is_timeless(one: Granule) -> bool:
        if dated or one.step is not None:
            return one.step == TIMELESS or bool(dated and not one.date)
        return bool(stacks and _is_band_file(one) and (is_series or not spectral_word(one.variables[0])))

    taken = {key_of(name) for one in granules if not is_timeless(one) for name in one.variables}
    found = list(granules)
    for at, one in enumerate(granules):
        if is_timeless(one):
            clashes = any(key_of(name) in taken or name.isdecimal() for name in one.variables)
            found[at] = replace(
                _prefixed(one, "layer" if mosaic else stem_of(one)) if clashes else one, step=TIMELESS
            )
            taken.update(() if mosaic else map(key_of, found[at].variables))
    return found


def _joined(granules: list[Granule], mosaic: bool) -> list[Granule]:
    """Band files of one date, ground and mask as one granule. Nameless ones get their number in the date."""
    joined: dict[Hashable, Granule] = {}
    counts: Counter[Hashable] = Counter()
    for at, granule in enumerate(granules):
        if not _is_band_file(granule):
            joined[at] = granule
            continue
        band, group = granule.bands[0], _group(granule, mosaic)
        if band.naming.name or mosaic:  # a variable that comes again starts another granule
            counts[group, band.naming.name] += 1
        image = group, max(counts[group, band.naming.name], 1)
        counts[image] += 1
        band = band.with_naming(name=band.naming.name or str(counts[image]), number=counts[image])
        key = image, tuple((id(flag.raster), flag.index) for flag in granule.flags)
        held = joined.get(key, replace(granule, bands=()))
        joined[key] = replace(held, bands=(*held.bands, band))
    return list(joined.values())


def _is_band_file(granule: Granule) -> bool:
    is_imagery = len(granule.bands) == len(granule.variables) == 1 and granule.step != TIMELESS
    return is_imagery and not (granule.product or granule.reopened)


def _group(granule: Granule, mosaic: bool) -> Hashable:
    """The date and, in a mosaic, the ground, to about an eighth of its size."""
    if not mosaic:
        return granule.date, granule.step
    west, south, east, north = bounds = granule.grid.bounds
    unit = 2 ** round(math.log2(min(east - west, north - south) / 8))
    return granule.date, granule.step, tuple(round(edge / unit) for edge in bounds)


def _names(granule: Granule) -> list[str]:
    return [band.naming.name or str(number) for number, band in enumerate(granule.bands, 1)]


def _called(granule: Granule, names: Sequence[str], *aliases: str) -> Granule:
    bands = zip(granule.bands, names, strict=True)
    return replace(granule, bands=tuple(band.called(COMMON_NAMES.get(n, n), *aliases) for band, n in bands))


def _prefixed(granule: Granule, prefix: str) -> Granule:
    names = _names(granule)
    return _called(granule, [f"{prefix}.{name}" for name in names] if len(names) > 1 else [prefix])
