"""Put granules together as images, and choose among their bands by name or number."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from geohmm.errors import GeohmmError
from geohmm.indices import INDICES, Index
from geohmm.io.products.granule import TIMELESS, Band, Granule, Naming
from geohmm.io.raster.align import Alignment, describe, footprint, no_overlap, shared_ground, union
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.nodata import storables
from geohmm.io.scene.names import is_radar, key_of
from geohmm.options import MAX_BANDS
from geohmm.window import Window

BandChoice = str | int | Sequence[str | int] | None


def parse_bands(bands: BandChoice) -> list[str | int] | None:
    """A list of names and numbers. One string may hold several, and ranges: "red,nir" or "1-5,7"."""
    if bands is None:
        return None
    if not isinstance(bands, str):
        return [bands] if isinstance(bands, int) else [b if isinstance(b, str) else int(b) for b in bands]
    wanted: list[str | int] = []
    for part in filter(None, map(str.strip, bands.split(","))):
        if span := re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part):
            wanted += range(int(span[1]), int(span[2] or span[1]) + 1)
        else:
            wanted.append(part)
    return wanted


def choose(
    namings: Sequence[Naming], wanted: Sequence[str | int] | None, owner: str = "the scene"
) -> list[int]:
    """Positions of the wanted bands. An alias or number that several dates share picks all of them."""
    if wanted is None:
        chosen = [position for position, naming in enumerate(namings) if naming.default]
    else:
        matches = _matches(namings, wanted)
        if lacking := [band for band, found in zip(wanted, matches, strict=True) if not found]:
            index = INDICES.get(str(lacking[0]).lower())
            raise GeohmmError(
                f"{owner} lacks band {listed(lacking)}: wanted are {listed(wanted)}, "
                f"and it has {listed([naming.name for naming in namings])}"
                + (f"; {lacking[0]} is derived from bands named {listed(index.bands)}" if index else "")
            )
        chosen = [position for found in matches for position in found]
    if not chosen or len(set(chosen)) < len(chosen):
        raise GeohmmError(f"choose at least one band, and each only once; got {listed(wanted or ['none'])}")
    if len(chosen) > MAX_BANDS:
        raise GeohmmError(
            f"the scene has {len(chosen)} bands, over the limit of {MAX_BANDS}; pass --bands or --season"
        )
    return chosen


def listed(items: Sequence[object], most: int = 24) -> str:
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def _matches(namings: Sequence[Naming], wanted: Sequence[str | int]) -> list[list[int]]:
    named, known = defaultdict(list), defaultdict(list)
    for position, naming in enumerate(namings):
        named[key_of(naming.name)].append(position)
        for alias in {naming.number, *map(key_of, naming.aliases)}:
            known[alias].append(position)
    return [
        known[band] if isinstance(band, int) else named[key_of(band)] or known[key_of(band)]
        for band in wanted
    ]


log = logging.getLogger("geohmm")

NEIGHBOURS = 0.5  # scenes that share less ground than this are hardly dates of one place


@dataclass(frozen=True)
class Image:
    """One acquisition, or with number 0 the timeless layers. Granules that share variables are a mosaic."""

    number: int
    granules: tuple[Granule, ...]
    leaders: tuple[str, ...] = ()  # where all these variables are missing, so are the followers
    followers: tuple[str, ...] = ()

    @classmethod
    def of(cls, number: int, granules: Sequence[Granule]) -> "Image":
        """Other rasters of its date share the clouds of the main scene, unless they are radar."""

        def optical(granule: Granule) -> tuple[str, ...]:
            return tuple(name for name in granule.variables if not is_radar(name))

        main = max(
            granules, key=lambda one: (bool(optical(one) and (one.product or one.flags)), len(optical(one)))
        )
        others = (
            one for one in granules if main.date and one.date == main.date and not (one.product or one.flags)
        )
        followers = [name for one in others for name in optical(one) if name not in main.variables]
        return cls(number, tuple(granules), optical(main), tuple(dict.fromkeys(followers)))

    @cached_property
    def bands(self) -> dict[str, Band]:
        """Each variable's band in the first granule that has it."""
        bands: dict[str, Band] = {}
        for band in (band for granule in self.granules for band in granule.bands):
            bands.setdefault(band.naming.name, band)
        return bands

    @cached_property
    def dates(self) -> dict[str, str | None]:
        """Each variable's date in the first granule that has it."""
        return {band.naming.name: one.date for one in reversed(self.granules) for band in one.bands}


def images_of(granules: Sequence[Granule], *, mosaic: bool) -> list[Image]:
    """Images in order of time, or else as given, and then the timeless layers."""
    timed = [granule for granule in granules if granule.step != TIMELESS]
    is_series = _has_revisits(timed, mosaic)
    spellings: dict[str, str] = {}

    def spelt(granule: Granule) -> Granule:
        """B04 on one date is b4 on another."""
        names = [spellings.setdefault(key_of(band.naming.name), band.naming.name) for band in granule.bands]
        return replace(granule, bands=tuple(map(Band.called, granule.bands, names)))

    members = defaultdict(list)
    seen: Counter[Hashable] = Counter()
    for granule in timed:
        day, step = (granule.date or "", 1 if granule.date else granule.step or 1) if is_series else ("", 1)
        # A variable that its date already has starts another image.
        keys = [(day, step, key_of(name)) for name in granule.variables]
        members[day, 0 if mosaic else max((seen[key] for key in keys), default=0), step].append(
            spelt(granule)
        )
        seen.update(keys)
    kept = [members[key] for key in sorted(members) if any(granule.variables for granule in members[key])]
    images = [Image.of(number, own) for number, own in enumerate(kept, 1)]
    timeless = tuple(spelt(granule) for granule in granules if granule.step == TIMELESS)
    return [*images, Image(0, timeless)] if timeless else images


def grid_of(images: Sequence[Image], *, mosaic: bool) -> Grid:
    """The grid that holds the imagery. Timeless layers are brought onto it."""
    timed = [image for image in images if image.number] or images
    sources = {
        id(band.raster): (one, band.opened) for image in timed for one in image.granules for band in one.bands
    }
    first, first_source = next(iter(sources.values()))
    distinct: dict[Hashable, tuple[Granule, str, Grid]] = {}
    for granule, source in sources.values():
        distinct.setdefault(
            source.grid.key, (granule, granule.name if granule.product else source.name, source.grid)
        )
    if mosaic:
        _check_mosaic(images)
    else:
        for granule, name, grid in list(distinct.values())[1:]:
            same_day = first.date and granule.date == first.date
            _check_same_place((first_source.name, first_source.grid), (name, grid), same_day=bool(same_day))
    whole = union([grid for *_, grid in distinct.values()])
    for granule, name, grid in distinct.values():
        if Alignment.between(grid, whole, name).shift is None and not granule.product:
            log.info("%s is on another grid; resampling it by nearest neighbour.", name)
    for image in images[len(timed) :]:
        for name, band in image.bands.items():
            layers = [granule for granule in image.granules if name in granule.variables]
            if layers and not any(shared_ground(layer.grid, whole) for layer in layers):
                raise no_overlap(band.opened.name, describe(band.opened.grid), whole)
    return whole


def _has_revisits(granules: Sequence[Granule], mosaic: bool) -> bool:
    """Whether a variable is seen on two dates in one place. If not, rasters of any days make one image."""
    earlier: dict[str, dict[Hashable, list[Window]]] = defaultdict(dict)
    base = None
    for granule in granules:
        when, window = (granule.date, granule.step), Window.of((1, 1))
        if mosaic and not granule.tile:
            grid = granule.grid
            window = Window.at(*footprint(grid, base := base or grid))
        for seen in (earlier[key_of(name)] for name in granule.variables):
            others = (other for time, windows in seen.items() if time != when for other in windows)
            if any(
                not (both := window & other).is_empty
                and both.size >= NEIGHBOURS * min(window.size, other.size)
                for other in others
            ):
                return True
            seen.setdefault(when, []).append(window)
    return False


def _check_mosaic(images: Sequence[Image]) -> None:
    for image in images:
        owners: dict[str, Granule] = {}
        for granule in image.granules:
            names = [band.naming.name for band in granule.bands]
            first = next((owners[name] for name in names if name in owners), granule)
            owners = dict.fromkeys(names, granule) | owners
            if first is not granule and not (first.grid.has_transform and granule.grid.has_transform):
                raise GeohmmError(f"a mosaic needs georeferenced scenes; warp {granule.name} with gdalwarp")
            if sorted(_summary(granule)) != sorted(_summary(first)):
                raise GeohmmError(
                    f"a mosaic needs the same bands, but {first.name} has {listed(_summary(first))} "
                    f"and {granule.name} has {listed(_summary(granule))}; choose common bands with --bands, "
                    "or map them apart"
                )


def _summary(granule: Granule) -> list[str]:
    """Scalings may differ, but whole numbers with no scale cannot be compared with physical values."""
    return [
        band.naming.name + (" (unscaled)" if band.scale == 1 and "int" in band.dtype else "")
        for band in granule.bands
    ]


def _check_same_place(one: tuple[str, Grid], other: tuple[str, Grid], *, same_day: bool) -> None:
    """Dates of a stack show the same ground. Neighbouring scenes were meant as a mosaic."""
    (first_name, first), (name, grid) = one, other
    if grid.has_transform != first.has_transform or bool(grid.gcps) != bool(first.gcps):
        remedy = "georeference them alike"
    elif (shared := shared_ground(grid, first)) >= NEIGHBOURS:
        return
    elif not shared or same_day:
        remedy = "pass --mosaic to join scenes side by side"
    else:
        log.warning(
            "%s and %s hardly overlap, yet are stacked as dates; pass --mosaic to join them.",
            first_name,
            name,
        )
        return
    raise GeohmmError(
        f"{first_name} ({describe(first)}) and {name} ({describe(grid)}) "
        f"cannot be stacked, as they show different ground; {remedy}"
    )


class Feature(NamedTuple):
    """A band of the scene."""

    naming: Naming
    variable: str
    image: int  # the acquisition
    date: str | None
    formula: Index | None = None  # how it is derived, from variables of its image

    @property
    def needs(self) -> tuple[str, ...]:
        return self.formula.bands if self.formula else (self.variable,)


def features_of(images: Sequence[Image], given: Sequence[Granule]) -> list[Feature]:
    """Every band on offer: in the order `given`, unless several inputs make a series of dates."""
    bands = [(image, band) for image in images for band in image.bands.values()]
    timed = [image for image in images if image.number]
    is_one_input = len({granule.name for granule in given}) == 1
    if is_one_input or len(timed) < 2 or not timed[0].granules[0].date:
        places = {_identity(band): at for at, band in enumerate(band for one in given for band in one.bands)}
        bands.sort(key=lambda pair: places.get(_identity(pair[1]), 0))
    # Bands keep their numbers in a file or product, unless the scene is a mere row of rasters.
    is_row = all(len(image.bands) == 1 for image in timed) or (len(timed) == 1 and not is_one_input)
    is_row = is_row and not any(granule.product for granule in given)
    features = []
    for position, (image, band) in enumerate(bands, 1):
        variable, aliases, number, default = band.naming
        name = _name(variable, image, images)
        name = str(image.number) if is_row and name == f"1_{image.number}" else name
        number = position if is_row else number if image.number or is_one_input else None
        naming = Naming(name, (variable, *aliases), number, default)
        features.append(Feature(naming, variable, image.number, image.dates[variable]))
    return features


def features_as_opened(images: Sequence[Image]) -> list[Feature]:
    """The bands of a scene that is opened again, with the names and order that they have."""
    features = [
        Feature(Naming(band.naming.aliases[-1], (name,), band.index), name, image.number, image.dates[name])
        for image in images
        for name, band in image.bands.items()
    ]
    return sorted(features, key=lambda feature: feature.naming.number or 0)


def chosen(
    offered: list[Feature], images: Sequence[Image], wanted: Sequence[str | int] | None
) -> list[Feature]:
    """The wanted bands. An index that no image has is derived for each that can give it."""
    asked = {key_of(str(band)).partition("_")[0] for band in wanted or ()}
    features = list(offered)
    for name in sorted(asked & set(INDICES) - {key_of(feature.variable) for feature in offered}):
        for image in images:
            if index := _index_of(image, name):
                naming = Naming(_name(name, image, images), (name,))
                features.append(Feature(naming, name, image.number, image.dates[index.bands[0]], index))
    return [features[position] for position in choose([feature.naming for feature in features], wanted)]


def needs_of(features: Sequence[Feature]) -> dict[int, list[str]]:
    """The variables that are read of each image."""
    needs: dict[int, dict[str, None]] = defaultdict(dict)
    for feature in sorted(features, key=lambda feature: feature.formula is not None):
        needs[feature.image] |= dict.fromkeys(feature.needs)
    return {number: list(variables) for number, variables in needs.items()}


def trimmed(image: Image, variables: Collection[str], nodata: float | None = None) -> Image:
    """The image with only these variables, opened, and with every declared value that stands for a gap."""
    kept = set(variables)

    def cut(granule: Granule) -> Granule:
        bands = tuple(_opened(granule, one, nodata) for one in granule.bands if one.naming.name in kept)
        flags = tuple(replace(flag, raster=flag.opened) for flag in granule.flags if bands)
        return replace(granule, bands=bands, flags=flags)

    return replace(image, granules=tuple(granule for granule in map(cut, image.granules) if granule.bands))


def _identity(band: Band) -> Hashable:
    return band.raster if isinstance(band.raster, str) else id(band.raster), band.index


def _name(variable: str, image: Image, images: Sequence[Image]) -> str:
    is_series = image.number > 1 or any(other.number > 1 for other in images)
    return f"{variable}_{image.number}" if image.number and is_series else variable


def _opened(granule: Granule, band: Band, nodata: float | None) -> Band:
    if band.absent:
        present = [other.naming.name for other in granule.bands if not other.absent]
        raise GeohmmError(
            f"{band.raster} is missing; fetch it, or choose with --bands from {listed(present)}"
        )
    source = band.opened
    given = (*band.fills, source.nodata[band.index - 1], nodata)
    return replace(band, raster=source, fills=storables(given, source.dtypes[band.index - 1]))


def _index_of(image: Image, name: str) -> Index | None:
    """The index in terms of the image's own variables, if it has them."""
    index = INDICES[name]
    by_key = {key_of(alias): band for band in image.bands.values() for alias in band.naming.aliases}
    by_key |= {key_of(variable): band for variable, band in image.bands.items()}
    if not all(role in by_key for role in index.bands):
        return None
    bands = [by_key[role] for role in index.bands]
    if index.constant and any(band.scale == 1 and not band.absent and "int" in band.dtype for band in bands):
        raise GeohmmError(
            f"{name} needs reflectance from 0 to 1, and {image.granules[0].name} declares no scale; "
            "set one with `gdal_edit -scale`, or use ndvi"
        )
    return index._replace(bands=tuple(band.naming.name for band in bands))
