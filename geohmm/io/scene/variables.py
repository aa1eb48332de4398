"""Give every granule its date and its masks, and every band its variable."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import filterfalse, islice
from pathlib import PurePosixPath
from posixpath import dirname

from geohmm.errors import GeohmmError, log
from geohmm.io.products.granule import TIMELESS, Band, Granule
from geohmm.io.products.quality_layers import QualityLayer, layer_of
from geohmm.io.raster.align import same_ground, shared_ground
from geohmm.io.scene.names import (
    COMMON_NAMES,
    Label,
    dates_in,
    key_of,
    numbered,
    occurrences,
    rest_of,
    spectral_word,
    steady_part,
    terrain_word,
    variables_of,
)


def with_found_dates(granules: Sequence[Granule], *, strict: bool) -> list[Granule]:
    """Take dates from the metadata, the file names or the folder names, whichever tells the most apart."""
    files = [one for one in granules if not (one.product and one.date) and one.step is None]
    tagged = [file.date for file in files]
    named = [one.date for one in dates_in([file.stem for file in files], strict=strict and not all(tagged))]
    sources = [tagged, named]
    if len({*tagged, *named} - {None}) < 2:
        folders = ["/".join(PurePosixPath(file.name).parts[-2:-4:-1]) for file in files]
        found = [one.date for one in dates_in(folders, strict=strict)]
        if len(set(found) - {None}) > 1:
            sources.append(found)
    sources.sort(key=lambda dates: -len(set(dates) - {None}))
    best = {file: next(filter(None, dates), None) for file, *dates in zip(files, *sources, strict=True)}
    return [replace(one, date=best.get(one, one.date)) for one in granules]


def with_given_dates(granules: list[Granule], dates: Sequence[str | None], *, mosaic: bool) -> list[Granule]:
    """Give one date to each input, or to each image that the inputs make, in the order given."""
    images = [
        one
        for one in granules
        if one.variables and not one.is_timeless and (one.product or not terrain_word(one.stem))
    ]
    if len(images) == 1 < len(dates) and None not in dates:
        at = granules.index(images[0])
        return [*granules[:at], *_cut(granules[at], dates), *granules[at + 1 :]]
    words = [
        spectral_word(f"{one.bands[0].name} {one.stem}") if len(one.bands) == 1 else "" for one in images
    ]
    # The first of these that gives as many groups as dates: each image, each input, the dates that they have,
    # each stack, the first B4 with the first B8 and so on, or all together.
    groupings: list[dict[Granule, Hashable]] = [
        {one: one for one in images},
        {one: one for one in granules if None in dates},
        {one: when for one in granules if (when := one.date or one.step)},
        {one: one for one in images if len(one.variables) > 1},
    ]
    if len(set(Counter(words).values())) == 1:
        groupings.append(dict(zip(images, occurrences(words), strict=True)))
    if mosaic or not _recurs(images):
        groupings.append(dict.fromkeys(images))
    for groups in groupings:
        if len(keys := dict.fromkeys(groups.values())) == len(dates):
            given = dict(zip(keys, dates, strict=True))
            return [_on(one, given[groups[one]]) if one in groups else one for one in granules]
    raise GeohmmError(
        f"--dates has {len(dates)} dates for {len(images)} images; give one for each, in their order"
    )


def within(granules: list[Granule], season: tuple[str, str] | None) -> list[Granule]:
    """Keep the granules of these days, and the timeless ones."""
    if season is None:
        return granules
    for granule in granules:
        if not (granule.date or granule.is_timeless):
            raise GeohmmError(f"--season needs dates, and {granule.name} has none; give them with --dates")
    (start, end), dates = season, [granule.date for granule in granules if granule.date]
    if not any(start <= day <= end for day in dates):
        span = f"runs from {min(dates)} to {max(dates)}" if dates else "has no dates"
        raise GeohmmError(f"no date lies in --season {start}/{end}; the input {span}")
    return [granule for granule in granules if start <= (granule.date or start) <= end]


def _repeats_a_stack(granules: Sequence[Granule]) -> bool:
    stacks = [one.variables for one in granules if len(one.variables) > 1]
    return len(set(stacks)) < len(stacks)


def _recurs(granules: Sequence[Granule]) -> bool:
    """Return whether two stacks have the same bands, or a name recurs on two dates."""
    files = {(one.variables, steady_part(rest_of(one)), one.date or one.step) for one in granules}
    return _repeats_a_stack(granules) or len({file[:2] for file in files}) < len(files)


def _on(granule: Granule, day: str | None) -> Granule:
    return replace(granule, date=day, step=None if day else TIMELESS)


def _cut(granule: Granule, dates: Sequence[str | None]) -> list[Granule]:
    """Cut a stack whose bands come date by date into a granule for each."""
    bands = [band for band in granule.bands if band.default]
    size, extra = divmod(len(bands), len(dates))
    words = [spectral_word(band.name) for band in bands]
    if extra or words != words[:size] * len(dates):
        raise GeohmmError(
            f"the {len(bands)} bands of {granule.name} do not make {len(dates)} dates of the same bands; "
            "check --dates, and that the bands come date by date"
        )
    if len(set(words[:size]) - {""}) < size:
        words = [""] * len(bands)
    named = map(Band.called, bands, words)
    return [_on(granule.with_bands(islice(named, size)), day) for day in dates]


def with_quality(granules: list[Granule], *, clouds: bool) -> list[Granule]:
    """Return the imagery with its masks, and its ancillary layers as bands that are no default.

    With `clouds`, a mask whose image cannot be told is dropped rather than refused.
    """
    split = list(map(_split, granules))
    masks = {image: image.masks for image in split if image.bands}
    if not any(image.variables for image in masks):
        return granules  # such layers alone are what the user wants mapped
    by_date = defaultdict(list)
    for image in masks:
        if image.variables and not (image.is_timeless or image.product):
            by_date[image.date].append(image)
    for original, layer in zip(granules, split, strict=True):
        if layer.bands:
            continue
        dates = (layer.date, None) if layer.date else by_date
        masked = _masked_by(original, [image for day in dates for image in by_date[day]])
        if masked and layer.masks[-1].flags not in [held.flags for image in masked for held in masks[image]]:
            for image in masked:
                masks[image] += layer.masks
        elif not clouds:
            raise GeohmmError(f"cannot tell which bands {layer.name} masks; name them alike, or leave it out")
    return [replace(image, masks=found) for image, found in masks.items()]


def file_layer(granule: Granule) -> QualityLayer | None:
    """Return the layer that the whole of a file is, going by its name."""
    layer = layer_of(granule.stem)
    if layer is None or layer.flags is None:
        return layer
    count = len(granule.bands)
    is_index = granule.bands[0].dtype.kind == "f" and spectral_word(layer.before)
    fits = count == 1 if layer.indexes == (1,) else count >= max(layer.indexes)
    return layer if fits and not is_index else None


def _split(granule: Granule) -> Granule:
    """Sort a granule's bands into imagery, ancillary layers and masks."""
    if granule.product:
        return granule
    whole, bands, masks = file_layer(granule), [], []
    for number, band in enumerate(granule.bands, 1):
        layer = whole or layer_of(band.name)
        if layer is None:
            bands.append(band)
        elif layer.flags is None:
            name = f"{layer.word}{number}" if len(granule.bands) > 1 else layer.word
            bands.append(replace(band, name=band.name or name, default=False))
        elif not whole or number in layer.indexes:
            masks.append(replace(band, name=layer.word, flags=layer.flags))
    if bands:  # the outline of a file of masks is not needed
        masks[:0] = granule.masks
    return granule.with_bands(bands, masks=tuple(masks))


def _masked_by(mask: Granule, images: list[Granule]) -> list[Granule]:
    """Return the images of a mask's ground that are named most like it."""
    layer = layer_of(mask.stem) or QualityLayer("")
    start, end = rf"{re.escape(layer.before)}(?![^\W_])", rf"(?<![^\W_]){re.escape(layer.after)}$"
    preferences: list[Callable[[Granule], object]] = [
        lambda image: same_ground(mask.grid, image.grid),
        lambda image: mask.step and image.step == mask.step,
        lambda image: image.name == mask.name,
        lambda image: dirname(image.name) == dirname(mask.name),
        lambda image: re.match(start, image.stem),
        lambda image: re.search(end, image.stem),
    ]
    images = [image for image in images if shared_ground(mask.grid, image.grid) > 0.5]
    for fits in preferences:
        images = list(filter(fits, images)) or images
    return images


def with_variables(granules: list[Granule], *, mosaic: bool) -> list[Granule]:
    """Give every band a variable, and timeless granules the step TIMELESS."""
    granules = _name_stacks(_name_band_files(_with_terrain(granules), mosaic), mosaic)
    return _joined(_with_timeless(granules, mosaic), mosaic)


def _with_terrain(granules: list[Granule]) -> list[Granule]:
    """Make elevation, slope and the like timeless beside imagery, unless they come on several dates."""
    words, times = {}, defaultdict(set)
    for granule in granules:
        for band in granule.bands:
            words[band] = terrain_word(band.name)
            if not (words[band] or granule.product) and (len(granule.bands) == 1 or not band.name):
                words[band] = terrain_word(granule.stem)
            times[words[band]].add(granule.when)
    if "" not in times:
        return granules
    parts = []
    for granule in granules:
        terrain = [band for band in granule.bands if words[band] and len(times[words[band]]) == 1]
        if rest := [band for band in granule.bands if band not in terrain]:
            parts.append(granule.with_bands(rest))
        if terrain:
            layer = _on(granule.with_bands(terrain, masks=() if rest else granule.masks), None)
            is_named = all(terrain_word(band.name) for band in terrain)
            parts.append(layer if is_named else _prefixed(layer, words[terrain[0]]))
    return parts


def _name_band_files(granules: list[Granule], mosaic: bool) -> list[Granule]:
    """Call a file of one band by its description, or else by what sets its name apart."""
    files = list(filter(_is_band_file, granules))
    if not files:
        return granules
    groups, descriptions = [_group(file, mosaic) for file in files], [file.variables[0] for file in files]
    recurs, in_group = Counter(descriptions), Counter(zip(descriptions, groups, strict=True))
    by_file = variables_of(list(map(rest_of, files)), groups, guess=not mosaic)
    has_stacks = any(len(one.variables) > 1 and not one.is_timeless for one in granules)
    has_dates, is_one_image = any(one.date for one in granules), len(set(groups)) == 1
    names = []
    for file, group, text, name in zip(files, groups, descriptions, by_file, strict=True):
        tells_apart = is_one_image or file.step or (recurs[text] > 1 and not (name and len(recurs) == 1))
        if text and in_group[text, group] == 1 and tells_apart:
            names.append(text)
        elif name or not (has_stacks or (has_dates and not file.date)):
            names.append(name)
        else:  # a number would be taken for a band of the other rasters
            names.append(spectral_word(rest_of(file)) or steady_part(rest_of(file)) or "layer")
    series = is_one_image and not has_dates and numbered(names)
    labels = series or [Label(name, step=file.step) for name, file in zip(names, files, strict=True)]
    named = {
        file: replace(_called(file, [label.variable], name, file.stem), step=label.step)
        for file, name, label in zip(files, names, labels, strict=True)
    }
    return [named.get(one, one) for one in granules]


def _name_stacks(granules: list[Granule], mosaic: bool) -> list[Granule]:
    """Call nameless bands by their numbers. Two kinds of image in a season must not share these."""
    dated = [one for one in granules if one.date and "" in one.variables and not _is_band_file(one)]
    named = {one: _called(one, _names(one)) for one in filterfalse(_is_band_file, granules)}
    if len({one.date for one in dated}) > 1:
        groups, kinds = [_group(one, mosaic) for one in dated], [""] * len(dated)
        if len(set(groups)) < len(dated):
            kinds = variables_of(list(map(rest_of, dated)), groups)
        differ = len({len(one.bands) for one in dated}) > 1
        for one, kind in zip(dated, kinds, strict=True):
            if kind or differ:
                named[one] = _prefixed(one, kind or f"of{len(one.bands)}")
    return [named.get(one, one) for one in granules]


def _with_timeless(granules: list[Granule], mosaic: bool) -> list[Granule]:
    """Make an undated raster timeless beside dates. Beside undated images, a file of one band may be."""
    images = [one for one in granules if not one.is_timeless]
    dated = {one.variables for one in images if one.date}
    for stray in (one for one in images if not one.date and one.variables in dated):
        log.warning(
            "%s has no date, so the images keep their order; state all dates with --dates.", stray.name
        )
        return [replace(one, date=None, step=one.step and None) for one in granules]
    has_stacks, is_series = (
        any(len(one.variables) > 1 for one in images),
        not mosaic and _repeats_a_stack(images),
    )

    def is_timeless(one: Granule) -> bool:
        if dated or one.step is not None:
            return one.is_timeless or bool(dated and not one.date)
        return has_stacks and _is_band_file(one) and (is_series or not spectral_word(one.variables[0]))

    taken = {key_of(name) for one in filterfalse(is_timeless, granules) for name in one.variables}
    layers = {}
    for one in filter(is_timeless, granules):
        layers[one] = replace(one, step=TIMELESS)
        if any(key_of(name) in taken or name.isdecimal() for name in one.variables):
            layers[one] = _prefixed(layers[one], "layer" if mosaic else one.stem)
        if not mosaic:
            taken.update(map(key_of, layers[one].variables))
    return [layers.get(one, one) for one in granules]


def _joined(granules: list[Granule], mosaic: bool) -> list[Granule]:
    """Join band files of one date, ground and mask. Nameless ones get their number in the date."""
    joined: dict[Hashable, Granule] = {}
    counts: Counter[Hashable] = Counter()
    for granule in granules:
        if not _is_band_file(granule):
            joined[granule] = granule
            continue
        band, group = granule.bands[0], _group(granule, mosaic)
        if band.name or mosaic:  # a variable that comes again starts another granule
            counts[group, band.name] += 1
        image = group, max(counts[group, band.name], 1)
        counts[image] += 1
        band = replace(band, name=band.name or str(counts[image]), number=counts[image])
        held = joined.get(key := (image, granule.masks), granule.with_bands(()))
        joined[key] = held.with_bands((*held.bands, band))
    return list(joined.values())


def _is_band_file(granule: Granule) -> bool:
    is_imagery = len(granule.bands) == len(granule.variables) == 1 and not granule.is_timeless
    return is_imagery and not (granule.product or granule.reopened)


def _group(granule: Granule, mosaic: bool) -> Hashable:
    """Return the date and, in a mosaic, the ground, to about an eighth of its size."""
    if not mosaic:
        return granule.when
    west, south, east, north = bounds = granule.grid.bounds
    step = 2 ** round(math.log2(min(east - west, north - south) / 8))
    return granule.when, *(round(edge / step) for edge in bounds)


def _names(granule: Granule) -> list[str]:
    return [band.name or str(number) for number, band in enumerate(granule.bands, 1)]


def _called(granule: Granule, names: Sequence[str], *aliases: str) -> Granule:
    bands = zip(granule.bands, names, strict=True)
    return granule.with_bands(band.called(COMMON_NAMES.get(n, n), *aliases) for band, n in bands)


def _prefixed(granule: Granule, prefix: str) -> Granule:
    names = _names(granule)
    return _called(granule, [f"{prefix}.{name}" for name in names] if len(names) > 1 else [prefix])
