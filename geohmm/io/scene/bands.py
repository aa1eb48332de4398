"""Put granules together as images, and choose among their bands by name or number."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import filterfalse, starmap
from typing import Any, TypeVar

from geohmm.errors import GeohmmError, log
from geohmm.indices import Index, index_named
from geohmm.io.products.granule import Band, Granule, Naming
from geohmm.io.raster.align import (
    Alignment,
    describe,
    footprint,
    no_overlap,
    shared_ground,
    shared_part,
    union,
)
from geohmm.io.raster.file import BandSource
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.nodata import storables
from geohmm.io.scene.names import is_radar, key_of, sensor_of
from geohmm.options import MAX_BANDS
from geohmm.window import Window

Named = TypeVar("Named", bound=Naming)
BandChoice = str | int | Sequence[str | int] | None


def parse_bands(bands: BandChoice) -> list[str | int] | None:
    """Return a list of names and numbers. One string may hold several, and ranges: "red,nir" or "1-5,7"."""
    if bands is None:
        return None
    if isinstance(bands, int):
        return [bands]
    if not isinstance(bands, str):
        return [band if isinstance(band, str) else int(band) for band in bands]
    wanted: list[str | int] = []
    for part in filter(None, map(str.strip, re.split(r",(?![^(]*\))", bands))):
        if span := re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part):
            wanted += range(int(span[1]), int(span[2] or span[1]) + 1)
        else:
            wanted.append(part)
    return wanted


def choose(
    offered: Sequence[Named], wanted: Sequence[str | int] | None, owner: str = "the scene"
) -> list[Named]:
    """Pick the wanted bands. An alias or number that several dates share picks all of them."""
    chosen = [band for band in offered if band.default]
    if wanted is not None:
        named: dict[Any, list[Named]] = defaultdict(list)
        known = defaultdict(list)
        for band in offered:
            named[key_of(band.name)].append(band)
            for alias in {band.number, *map(key_of, band.aliases)}:
                known[alias].append(band)
        known |= named
        keys = [key_of(name) if isinstance(name, str) else name for name in wanted]
        if lacking := [name for name, key in zip(wanted, keys, strict=True) if key not in known]:
            index = index_named(str(lacking[0]).lower())
            raise GeohmmError(
                f"{owner} lacks band {listed(lacking)}: wanted are {listed(wanted)}, "
                f"and it has {listed([band.name for band in offered])}"
                + (f"; {lacking[0]} is derived from bands named {listed(index.bands)}" if index else "")
            )
        chosen = [band for key in keys for band in known[key]]
    if not chosen or len(set(chosen)) < len(chosen):
        raise GeohmmError(
            f"choose at least one band with --bands, and each only once; got {listed(wanted or ['none'])}"
        )
    if len(chosen) > MAX_BANDS:
        raise GeohmmError(
            f"the scene has {len(chosen)} bands, over the limit of {MAX_BANDS}; pass --bands or --season"
        )
    return chosen


def listed(items: Sequence[object], most: int = 24) -> str:
    """Join the first few items, for a message."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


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
        """Make an image in which other rasters of its date share the main scene's clouds, bar radar."""
        optical = {one: tuple(filterfalse(is_radar, one.variables)) for one in granules}
        main = max(
            granules, key=lambda one: (bool(optical[one] and (one.product or one.masks)), len(optical[one]))
        )
        others = (
            one for one in granules if main.date and one.date == main.date and not (one.product or one.masks)
        )
        followers = tuple(name for one in others for name in optical[one] if name not in main.variables)
        return cls(number, tuple(granules), optical[main], followers)

    @cached_property
    def bands(self) -> dict[str, Band]:
        """Each variable's band in the first granule that has it."""
        bands: dict[str, Band] = {}
        for band in (band for granule in self.granules for band in granule.bands):
            bands.setdefault(band.name, band)
        return bands

    @cached_property
    def dates(self) -> dict[str, str | None]:
        """Each variable's date in the first granule that has it."""
        return {band.name: one.date for one in reversed(self.granules) for band in one.bands}


def images_of(granules: Sequence[Granule], *, mosaic: bool) -> list[Image]:
    """Return the images in order of time, or else as given, and then the timeless layers."""
    timed = [granule for granule in granules if not granule.is_timeless]
    is_series = _has_revisits(timed, mosaic)
    spellings: dict[str, str] = {}

    def spelt(granule: Granule) -> Granule:
        """B04 on one date is b4 on another."""
        names = [spellings.setdefault(key_of(band.name), band.name) for band in granule.bands]
        return granule.with_bands(map(Band.called, granule.bands, names))

    members = defaultdict(list)
    seen: Counter[Hashable] = Counter()
    for granule in timed:
        day, step = "", 1
        if is_series:
            day, step = (granule.date, 1) if granule.date else ("", granule.step or 1)
        # A variable that its date already has starts another image, unless they are a mosaic.
        keys = [(day, step, key_of(name)) for name in granule.variables if not mosaic]
        members[day, max((seen[key] for key in keys), default=0), step].append(spelt(granule))
        seen.update(keys)
    kept = [members[key] for key in sorted(members) if any(granule.variables for granule in members[key])]
    images = list(starmap(Image.of, enumerate(kept, 1)))
    if timeless := tuple(spelt(granule) for granule in granules if granule.is_timeless):
        images.append(Image(0, timeless))
    return images


def with_sensors_apart(granules: Sequence[Granule]) -> list[Granule]:
    """Add its sensor to a variable that several have, since each is filled on its own dates."""
    sensors = defaultdict(set)
    for band in (band for one in granules for band in one.bands):
        sensors[band.name].add(sensor_of(band))

    def named(band: Band) -> Band:
        is_shared = len(sensors[band.name]) > 1
        return band.called(f"{band.name}.{sensor_of(band).split()[-1]}") if is_shared else band

    return [one.with_bands(map(named, one.bands)) for one in granules]


def grid_of(images: Sequence[Image], *, mosaic: bool) -> Grid:
    """Return the grid that holds the imagery. Timeless layers are brought onto it."""
    timed = [image for image in images if image.number] or images
    owners = {band.opened: one for image in timed for one in image.granules for band in one.bands}
    distinct: dict[Hashable, BandSource] = {}
    for source in owners:
        distinct.setdefault(source.grid.key, source)
    first, *others = sources = distinct.values()
    if mosaic:
        _check_mosaic(images)
    else:
        for source in others:
            _check_same_place(first, source, same_day=owners[source].date == (owners[first].date or ""))
    whole = union([source.grid for source in sources])
    for source in sources:
        if not Alignment.between(source.grid, whole, source.name).shift and not owners[source].product:
            log.info("%s is on another grid; resampling it by nearest neighbour.", source.name)
    for image in images[len(timed) :]:
        for name, band in image.bands.items():
            layers = [granule for granule in image.granules if name in granule.variables]
            if layers and not any(shared_ground(layer.grid, whole) for layer in layers):
                raise no_overlap(band.opened.name, describe(band.opened.grid), whole)
    return whole


def _has_revisits(granules: Sequence[Granule], mosaic: bool) -> bool:
    """Return whether a variable is seen on two dates in one place. If not, all rasters make one image."""
    earlier: dict[str, dict[Hashable, list[Window]]] = defaultdict(dict)
    for granule in granules:
        window = Window.of((1, 1))
        if mosaic and not granule.tile:
            window = footprint(granule.grid, next(one for one in granules if not one.tile).grid)
        for seen in (earlier[key_of(name)] for name in granule.variables):
            others = (other for time, windows in seen.items() if time != granule.when for other in windows)
            if any(shared_part(window, other) >= NEIGHBOURS for other in others):
                return True
            seen.setdefault(granule.when, []).append(window)
    return False


def _check_mosaic(images: Sequence[Image]) -> None:
    for image in images:
        owners: dict[str, Granule] = {}
        for granule in image.granules:
            names = [band.name for band in granule.bands]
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
    """Name the bands. Scalings may differ, but unscaled numbers cannot be compared with physical values."""
    return [band.name + (" (unscaled)" if band.is_unscaled else "") for band in granule.bands]


def _check_same_place(first: BandSource, other: BandSource, *, same_day: bool) -> None:
    """Refuse to stack scenes of different ground as dates. Neighbours were meant as a mosaic."""
    if other.grid.has_transform != first.grid.has_transform or bool(other.grid.gcps) != bool(first.grid.gcps):
        cause = "they are not georeferenced alike; give both a CRS and a transform, or leave one out"
    elif (shared := shared_ground(other.grid, first.grid)) >= NEIGHBOURS:
        return
    elif not shared or same_day:
        cause = "they show different ground; pass --mosaic to join scenes side by side"
    else:
        log.warning(
            "%s and %s hardly overlap, yet are stacked as dates; pass --mosaic to join them.",
            first.name,
            other.name,
        )
        return
    raise GeohmmError(
        f"{first.name} ({describe(first.grid)}) and {other.name} ({describe(other.grid)}) "
        f"cannot be stacked, as {cause}"
    )


@dataclass(frozen=True, eq=False)
class Feature(Naming):
    """A band of the scene."""

    variable: str
    image: int  # the acquisition
    date: str | None
    formula: Index | None = None  # how it is derived, from variables of its image

    @property
    def variables(self) -> tuple[str, ...]:
        """Those of its image that it is read from."""
        return self.formula.bands if self.formula else (self.variable,)


def features_of(images: Sequence[Image], given: Sequence[Granule]) -> list[Feature]:
    """List every band on offer: in the order `given`, unless several inputs make a series of dates."""
    bands = [(image, band) for image in images for band in image.bands.values()]
    timed = [image for image in images if image.number]
    is_one_input = len({granule.name for granule in given}) == 1
    if is_one_input or len(timed) < 2 or not timed[0].granules[0].date:
        listing = (band for one in given for band in one.bands)
        places = {(band.raster, band.index): at for at, band in enumerate(listing)}
        bands.sort(key=lambda pair: places.get((pair[1].raster, pair[1].index), 0))
    # Bands keep their numbers in a file or product, unless the scene is a mere row of rasters.
    is_row = all(len(image.bands) == 1 for image in timed) or (len(timed) == 1 and not is_one_input)
    is_row = is_row and not any(granule.product for granule in given)
    features = []
    for position, (image, band) in enumerate(bands, 1):
        name, number = _name(band.name, image, images), band.number
        if is_row:
            number = position
            if name == f"1_{image.number}":
                name = str(image.number)
        elif not (image.number or is_one_input):
            number = None
        features.append(
            Feature(
                name,
                band.name,
                image.number,
                image.dates[band.name],
                aliases=(band.name, *band.aliases),
                number=number,
                default=band.default,
            )
        )
    return features


def features_as_opened(images: Sequence[Image]) -> list[Feature]:
    """List the bands of a scene that is opened again, with the names and order that they have."""
    features = [
        Feature(band.aliases[-1], name, image.number, image.dates[name], aliases=(name,), number=band.index)
        for image in images
        for name, band in image.bands.items()
    ]
    return sorted(features, key=lambda feature: feature.number or 0)


def select_features(
    offered: list[Feature], images: Sequence[Image], wanted: Sequence[str | int] | None
) -> list[Feature]:
    """Pick the wanted bands. An index that no image has is derived for each that can give it."""
    asked = {re.sub(r"^([a-z]+)_\d+$", r"\1", key_of(str(band))) for band in wanted or ()}
    derived = [
        Feature(
            _name(name, image, images),
            name,
            image.number,
            image.dates[index.bands[0]],
            index,
            aliases=(name,),
        )
        for name in sorted(asked - {key_of(feature.variable) for feature in offered})
        for image in images
        if (index := _index_of(image, name))
    ]
    return choose(offered + derived, wanted)


def trimmed(image: Image, variables: set[str], nodata: float | None = None) -> Image:
    """Return the image with only these variables, opened, and with every declared value that is a gap."""
    granules = [
        one.with_bands(bands, masks=tuple(replace(mask, raster=mask.opened) for mask in one.masks))
        for one in image.granules
        if (bands := [_opened(one, band, nodata) for band in one.bands if band.name in variables])
    ]
    return replace(image, granules=tuple(granules))


def _name(variable: str, image: Image, images: Sequence[Image]) -> str:
    is_series = any(other.number > 1 for other in images)
    return f"{variable}_{image.number}" if image.number and is_series else variable


def _opened(granule: Granule, band: Band, nodata: float | None) -> Band:
    if band.absent:
        present = [other.name for other in granule.bands if not other.absent]
        raise GeohmmError(
            f"{band.raster} is missing; fetch it, or choose with --bands from {listed(present)}"
        )
    band = replace(band, raster=band.opened)
    return replace(band, fills=storables((*band.fills, band.nodata, nodata), band.dtype))


def _index_of(image: Image, name: str) -> Index | None:
    """Return the index in terms of the image's variables, if it has them."""
    if not (index := index_named(name)):
        return None
    by_key = {key_of(alias): band for band in image.bands.values() for alias in band.aliases}
    by_key |= {key_of(variable): band for variable, band in image.bands.items()}
    if set(map(key_of, index.bands)) - set(by_key):
        return None
    bands = [by_key[key_of(role)] for role in index.bands]
    if index.constant and any(not band.absent and (band.is_unscaled or band.scale > 1) for band in bands):
        raise GeohmmError(
            f"{name} needs reflectance from 0 to 1, and {image.granules[0].name} declares no such scale; "
            "set one with `gdal_edit -scale`, or use ndvi"
        )
    return index._replace(bands=tuple(band.name for band in bands))
