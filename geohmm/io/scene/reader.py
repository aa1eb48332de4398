"""Read windows of a scene: on one grid, in one type, with every gap marked."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from geohmm.io.products.granule import Band, FlagBand
from geohmm.io.raster.align import Alignment, footprint
from geohmm.io.raster.array import ArrayRaster, Held, holding, is_held
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.nodata import with_room_for_gaps, write_nodata
from geohmm.io.scene.granule_reader import GranuleReader, Mask, all_gaps
from geohmm.io.scene.image_reader import BandStorage, ImageReader, Output
from geohmm.io.scene.images import Image
from geohmm.io.scene.selection import Feature, needs_of
from geohmm.window import Window


@dataclass(frozen=True)
class SceneReader:
    grid: Grid
    dtype: np.dtype
    storage: tuple[BandStorage, ...]  # of each band
    images: tuple[ImageReader, ...]
    screens: tuple[Mask, ...]

    @classmethod
    def of(
        cls, images: Sequence[Image], features: Sequence[Feature], grid: Grid, screens: tuple[Mask, ...]
    ) -> "SceneReader":
        alignments: dict[Hashable, tuple[Alignment, Window]] = {}

        def align(band: Band | FlagBand) -> tuple[Alignment, Window]:
            own = band.opened.grid
            if own.key not in alignments:
                alignments[own.key] = (
                    Alignment.between(own, grid, band.opened.name),
                    Window.at(*footprint(own, grid)),
                )
            return alignments[own.key]

        # An image's rows are its variables: the scene's first, so that they can be read in place.
        needs = needs_of(features)
        rows = [
            {name: image.bands[name] for name in (*needs[image.number], *image.bands)} for image in images
        ]
        granules = [
            [GranuleReader.of(one, own, align) for one in image.granules]
            for image, own in zip(images, rows, strict=True)
        ]
        masked = [bool(screens or set(image.followers) & set(image.bands)) for image in images]
        # A DEM in int16 must not widen a whole uint16 season to 32 bits.
        derived = {feature.image for feature in features if feature.formula}
        signed = [
            image.number == 0 and 0 not in derived and _dtype(parts) == np.int16
            for image, parts in zip(images, granules, strict=True)
        ]
        dtype, markers = _storage(granules, masked, signed, bool(derived))
        outputs = defaultdict(list)
        for slot, feature in enumerate(features):
            outputs[feature.image].append((slot, feature))
        readers, storage = [], dict[int, BandStorage]()
        for image, own, parts, is_signed in zip(images, rows, granules, signed, strict=True):
            row = {name: at for at, name in enumerate(own)}
            stored = tuple(BandStorage(band.scale, band.offset, next(markers)) for band in own.values())
            made = tuple(
                Output(slot, tuple(row[name] for name in one.needs), one.formula)
                for slot, one in outputs[image.number]
            )
            is_lifted = is_signed and dtype == np.uint16
            shown = [one.lifted() if is_lifted else one for one in stored]
            storage |= {
                one.slot: BandStorage.of_index(dtype) if one.formula else shown[one.rows[0]] for one in made
            }
            leaders, followers = (
                tuple(row[name] for name in names if name in own)
                for names in (image.leaders, image.followers)
            )
            readers.append(ImageReader(tuple(parts), stored, made, leaders, followers, is_lifted))
        return cls(
            grid, dtype, tuple(storage[slot] for slot in range(len(features))), tuple(readers), screens
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return (len(self.storage), *self.grid.shape)

    @property
    def granules(self) -> list[GranuleReader]:
        return [granule for image in self.images for granule in image.granules]

    @cached_property
    def sources(self) -> list[tuple[Band | FlagBand, Alignment]]:
        """Every band and mask that is read."""
        bands = [
            (band, group.alignment)
            for granule in self.granules
            for group in granule.groups
            for band in group.bands
        ]
        return [
            *bands,
            *((screen.band, screen.alignment) for granule in self.granules for screen in granule.screens),
        ]

    @cached_property
    def arrays(self) -> list[tuple[ArrayRaster, tuple[int, ...], Alignment]]:
        """The arrays among the sources, with their bands that are read."""
        found, indexes = {}, defaultdict(set)
        for band, alignment in self.sources:
            if isinstance(band.raster, ArrayRaster):
                found[band.raster.token] = band.raster, alignment
                indexes[band.raster.token].add(band.index or 1)
        return [
            (variable, tuple(sorted(indexes[token])), alignment)
            for token, (variable, alignment) in found.items()
        ]

    @cached_property
    def block(self) -> Window:
        """The largest of the files' blocks, on the first one's grid."""
        aligned = [
            (band.opened.block_shape, how.shift)
            for band, how in self.sources
            if how.shift and isinstance(band, Band)
        ]
        shapes, shifts = np.array(aligned or [((256, 256), (0, 0))]).swapaxes(0, 1)
        # Dates are a little apart, so their strips fall short of the scene's width.
        whole = 1.5 * shapes.max(0) > self.grid.shape
        top, left = np.where(whole, 0, -shifts[0]).tolist()
        rows, cols = np.where(whole, self.grid.shape, shapes.max(0)).tolist()
        return Window(top, top + rows, left, left + cols)

    def take(self, bands: Sequence[int]) -> "SceneReader":
        """A reader of only these bands, which gives the same values."""
        slots, images = {band: slot for slot, band in enumerate(bands)}, []
        for image in self.images:
            if outputs := tuple(
                one._replace(slot=slots[one.slot]) for one in image.outputs if one.slot in slots
            ):
                images.append(replace(image, outputs=outputs))
        return replace(self, storage=tuple(self.storage[band] for band in bands), images=tuple(images))

    @property
    def slow(self) -> bool:
        return any(band.opened.is_slow for band, _ in self.sources)

    def split(self, most: int) -> list["SceneReader"]:
        """Readers of about `most` consecutive bands each, no two of which decode the same file."""
        slots: dict[str, list[int]] = defaultdict(list)
        for image in self.images:
            for name in {band.opened.name for granule in image.granules for band in granule.bands}:
                slots[name] += [output.slot for output in image.outputs]
        joined = {slot for own in slots.values() if own for slot in range(min(own) + 1, max(own) + 1)}
        starts = [0]
        for slot in range(1, len(self.storage)):
            if slot - starts[-1] >= most and slot not in joined:
                starts.append(slot)
        return [self.take(range(*ends)) for ends in pairwise([*starts, len(self.storage)])]

    def with_ground(self, values: Collection[float]) -> "SceneReader":
        """A reader that does not take these values for undeclared fill."""

        def kept(granule: GranuleReader) -> GranuleReader:
            return replace(
                granule, joint_fills=tuple(fill for fill in granule.joint_fills if fill not in values)
            )

        return replace(
            self, images=tuple(replace(one, granules=tuple(map(kept, one.granules))) for one in self.images)
        )

    def read(self, window: Window) -> np.ndarray:
        """Stored values (band, y, x) of a window that lies inside the scene."""
        rows, cols = window.slices
        out = np.empty((len(self.storage), *Window.at(rows, cols).shape), self.dtype)
        gaps = all_gaps(self.screens, rows, cols)
        if gaps is None or not gaps.all():
            with holding(dict(self._fetched(Window.at(rows, cols)))):
                for image in self.images:
                    image.read_into(out, rows, cols)
        if gaps is not None:
            write_nodata(out, gaps, [storage.nodata for storage in self.storage])
        return out

    def _fetched(self, window: Window) -> Iterator[tuple[str, Held]]:
        """All dates of each variable in one read, since a stored chunk often spans them."""
        for variable, indexes, alignment in self.arrays:
            box = alignment.shifted(window)
            if box and not is_held(variable):
                yield variable.token, Held(variable.read(indexes, *box.slices), indexes, box)


def _dtype(granules: list[GranuleReader]) -> np.dtype:
    return np.result_type(*{band.dtype for granule in granules for band in granule.bands})


def _storage(
    images: list[list[GranuleReader]], masked: list[bool], signed: list[bool], derives: bool
) -> tuple[np.dtype, Iterator[float]]:
    """A type that holds every band, and for each row of each image a value that marks its gaps."""
    granules = [granule for own in images for granule in own]
    others = [
        granule for own, is_signed in zip(images, signed, strict=True) if not is_signed for granule in own
    ]
    dtype = _dtype(others if others and _dtype(others) == np.uint16 else granules)
    if rescales := any(granule.rescaling for granule in granules):
        dtype = np.promote_types(dtype, np.float32)
    elif derives and dtype.itemsize == 1:
        dtype = np.dtype("int16")
    markers, needed = [], []
    for own, is_masked in zip(images, masked, strict=True):
        rows, gappy = defaultdict(list), set[int]()
        for granule in own:
            gappy.update(granule.slots if is_masked or granule.has_gaps else ())
            for slot, band in zip(granule.slots, granule.bands, strict=True):
                rows[slot].append(band)
        for slot, bands in sorted(rows.items()):
            fills = [(*band.fills, *(band.suspect if dtype.kind != "f" else ())) for band in bands]
            shared = (fill for fill in fills[0] if all(fill in others for others in fills))
            markers.append(np.nan if rescales else next(shared, np.nan))
            needed.append(slot in gappy or any(fills) or any(band.valid for band in bands))
    dtype, markers = with_room_for_gaps(dtype, markers, needed)
    return dtype, iter(markers)
