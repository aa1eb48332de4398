"""Put granules together as images, one for each acquisition, and find the grid that holds them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from geohmm.errors import GeohmmError
from geohmm.io.products.granule import TIMELESS, Band, Granule
from geohmm.io.raster.align import Alignment, describe, footprint, no_overlap, shared_ground, union
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.bands import key_of, listed
from geohmm.io.scene.names import is_radar
from geohmm.window import Window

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
