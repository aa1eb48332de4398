"""Read one granule on the scene's grid, with every gap marked.

An image's rows are the variables that are read of it; a slot is a band's place in the scene.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Protocol

import dask.array as da
import numpy as np
from dask.base import tokenize

from geohmm.errors import GeohmmError
from geohmm.indices import Index
from geohmm.io.products.granule import Band, FlagBand, Granule
from geohmm.io.raster.align import Alignment, describe, footprint
from geohmm.io.raster.array import (
    ArrayRaster,
    Held,
    holding,
    is_held,
    lazy_array,
    maker_of,
    reader_of,
    registered,
)
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.nodata import is_missing, with_room_for_gaps, write_nodata
from geohmm.io.scene.bands import Feature, Image, needs_of
from geohmm.io.scene.fill import ENOUGH_BANDS
from geohmm.window import Window


class Mask(Protocol):
    """Marks gaps across bands: a quality layer, a mask file or polygons."""

    def gaps(self, rows: slice, cols: slice) -> np.ndarray:
        """True at the pixels of a window to leave out."""


def all_gaps(screens: Sequence[Mask], rows: slice, cols: slice) -> np.ndarray | None:
    """Where any of the screens marks a gap; None if there are none."""
    gaps = None
    for screen in screens:
        found = screen.gaps(rows, cols)
        gaps = found if gaps is None else gaps | found
    return gaps


# How to read a band on the scene's grid, and the part of the scene that it covers.
Aligner = Callable[[Band | FlagBand], tuple[Alignment, Window]]


@dataclass(frozen=True)
class FlagScreen:
    """A band of flags on the scene's grid. What it does not cover is a gap."""

    band: FlagBand
    alignment: Alignment

    def gaps(self, rows: slice, cols: slice) -> np.ndarray:
        found = self.alignment.read(self.band.read, rows, cols)
        if found is None:
            return np.ones(Window.at(rows, cols).shape, bool)
        flagged, outside = found
        return flagged if outside is None else flagged | outside


@dataclass(frozen=True)
class BandGroup:
    """Bands on one grid, which are resampled together."""

    bands: tuple[Band, ...]
    alignment: Alignment

    def read_into(self, out: np.ndarray, nodata: Sequence[float], rows: slice, cols: slice) -> None:
        def read(own_rows: slice, own_cols: slice) -> np.ndarray:
            shape = (len(out), *Window.at(own_rows, own_cols).shape)
            # On the scene's own lattice GDAL decodes straight into place.
            values = out if self.alignment.shift and shape == out.shape else np.empty(shape, out.dtype)
            start = 0
            for _, group in groupby(self.bands, lambda band: (id(band.raster), band.dtype)):
                indexes = [band.index for band in group]
                self.bands[start].opened.read(
                    indexes, own_rows, own_cols, values[start : start + len(indexes)]
                )
                start += len(indexes)
            for layer, band in zip(values, self.bands, strict=True):
                if band.ceiling and layer.max() > band.ceiling:
                    np.minimum(layer, band.ceiling, out=layer)
            return values

        found = self.alignment.read(read, rows, cols)
        if found is None:
            return write_nodata(out, np.ones(out.shape[1:], bool), nodata)
        values, outside = found
        if values is not out:
            out[...] = values
        if outside is not None:
            write_nodata(out, outside, nodata)


@dataclass(frozen=True)
class GranuleReader:
    """Reads a granule's bands into the rows `slots` of its image."""

    slots: tuple[int, ...]
    groups: tuple[BandGroup, ...]
    screens: tuple[FlagScreen, ...]
    window: Window  # the part of the scene that it covers
    joint_fills: tuple[float, ...]
    rescaling: tuple[tuple[float, float], ...]  # each band's gain and shift to its image's scaling, if needed

    @classmethod
    def of(cls, granule: Granule, variables: dict[str, Band], align: Aligner) -> "GranuleReader":
        """`variables` are the image's rows, each with the band whose scaling it has."""
        slot_of = {name: slot for slot, name in enumerate(variables)}
        bands = sorted(granule.bands, key=lambda band: slot_of[band.naming.name])
        groups = [tuple(group) for _, group in groupby(bands, lambda band: id(align(band)[0]))]
        edges = np.array([align(group[0])[1] for group in groups])
        rescaling = [
            (band.scale / to.scale, (band.offset - to.offset) / to.scale)
            for band, to in ((band, variables[band.naming.name]) for band in bands)
        ]
        return cls(
            tuple(slot_of[band.naming.name] for band in bands),
            tuple(BandGroup(group, align(group[0])[0]) for group in groups),
            tuple(FlagScreen(flag, align(flag)[0]) for flag in granule.flags),
            Window(*np.where([True, False] * 2, edges.min(0), edges.max(0)).tolist()),
            granule.joint_fills,
            tuple(rescaling) if set(rescaling) != {(1, 0)} else (),
        )

    @property
    def bands(self) -> list[Band]:
        return [band for group in self.groups for band in group.bands]

    @property
    def has_gaps(self) -> bool:
        """Whether it has any beyond its bands' own values for them."""
        return bool(self.screens or self.joint_fills) or not all(
            group.alignment.covers_target for group in self.groups
        )

    def read_into(self, out: np.ndarray, nodata: Sequence[float], rows: slice, cols: slice) -> None:
        if (Window.at(rows, cols) & self.window).is_empty:
            return write_nodata(out, np.ones(out.shape[1:], bool), nodata)
        gaps = all_gaps(self.screens, rows, cols)
        if gaps is None or not gaps.all():  # under cloud there is nothing to decode
            start = 0
            for group in self.groups:
                stop = start + len(group.bands)
                group.read_into(out[start:stop], nodata[start:stop], rows, cols)
                start = stop
            self._mark_fills(out, nodata)
            for values, (gain, shift) in zip(out, self.rescaling, strict=False):
                values *= gain
                values += shift
        if gaps is not None:
            write_nodata(out, gaps, nodata)

    def _mark_fills(self, out: np.ndarray, nodata: Sequence[float]) -> None:
        together = len(out) if len(out) >= ENOUGH_BANDS else 1
        for start in range(0, len(out), together):
            bands, markers = out[start : start + together], nodata[start : start + together]
            for fill in map(out.dtype.type, self.joint_fills):
                if (bands[0] == fill).any():
                    write_nodata(bands, (bands == fill).all(0), markers)
        for values, band, marker in zip(out, self.bands, nodata, strict=True):
            fills = [fill for fill in (*band.fills, *band.suspect) if fill != marker]
            if not fills and not band.valid:
                continue
            # Two quick passes mostly show that there is nothing to do.
            least, most = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
            for fill in (fill for fill in fills if least <= fill <= most):
                write_nodata(values[None], is_missing(values, fill), [marker])
            if band.valid and (least < band.valid[0] or most > band.valid[1]):
                write_nodata(values[None], (values < band.valid[0]) | (values > band.valid[1]), [marker])


LIFT = 32768
INDEX_LIMIT = 3.0  # a ratio is unbounded near a zero denominator


class BandStorage(NamedTuple):
    """Physical value = stored value * scale + offset."""

    scale: float
    offset: float
    nodata: float

    def lifted(self) -> "BandStorage":
        return BandStorage(self.scale, self.offset - LIFT * self.scale, self.nodata + LIFT)

    @classmethod
    def of_index(cls, dtype: np.dtype) -> "BandStorage":
        """Steps of 0.0001 in an integer type of 16 bits or more."""
        return {"f": cls(1, 0, np.nan), "i": cls(1e-4, 0, -32768), "u": cls(1e-4, -3.2, 0)}[dtype.kind]


class Output(NamedTuple):
    """Band `slot` of the scene is one of an image's rows, or an index of several."""

    slot: int
    rows: tuple[int, ...]
    formula: Index | None


@dataclass(frozen=True)
class ImageReader:
    granules: tuple[GranuleReader, ...]
    storage: tuple[BandStorage, ...]  # of each row
    outputs: tuple[Output, ...]
    leaders: tuple[int, ...]  # where all these rows are missing, so are the followers
    followers: tuple[int, ...]
    is_lifted: bool = False  # it is read as int16, and raised by 32768 to fit a uint16 scene

    def read_into(self, scene: np.ndarray, rows: slice, cols: slice) -> None:
        """Fill the image's bands of `scene` (band, y, x), in place where their order allows."""
        is_plain = [(one.rows, one.formula) for one in self.outputs] == [
            ((row,), None) for row in range(len(self.storage))
        ]
        view = _view(scene, [output.slot for output in self.outputs]) if is_plain else None
        values = np.empty((len(self.storage), *scene.shape[1:]), scene.dtype) if view is None else view
        self._read(values.view(np.int16) if self.is_lifted else values, rows, cols)
        if self.is_lifted:
            values += LIFT  # wraps round, as two's complement does
        for slot, inputs, index in self.outputs if view is None else ():
            if index:
                _derive(
                    scene[slot], index, [values[row] for row in inputs], [self.storage[row] for row in inputs]
                )
            else:
                scene[slot] = values[inputs[0]]

    def _read(self, out: np.ndarray, rows: slice, cols: slice) -> None:
        nodata = np.array([storage.nodata for storage in self.storage])
        wanted, filled = Window.at(rows, cols), set[int]()
        for granule in sorted(self.granules, key=lambda granule: (wanted & granule.window).is_empty):
            slots, is_first = list(granule.slots), granule.slots[0] not in filled
            box = wanted if is_first else wanted & granule.window
            if box.is_empty:
                continue
            window = out[:, *box.within(wanted).slices]
            view = _view(window, slots)
            held = window[slots] if view is None else view
            (GranuleReader.read_into if is_first else _fill_gaps)(
                granule, held, nodata[slots].tolist(), *box.slices
            )
            if view is None:
                window[slots] = held
            filled.update(slots)
        if self.followers:
            clouds = np.logical_and.reduce([is_missing(out[row], nodata[row]) for row in self.leaders])
            for row in self.followers:
                write_nodata(out[row : row + 1], clouds, nodata[row : row + 1])


def _view(array: np.ndarray, places: Sequence[int]) -> np.ndarray | None:
    """`array[places]` without a copy, if they are evenly spaced."""
    span = range(places[0], places[-1] + 1, max(places[1] - places[0], 1) if len(places) > 1 else 1)
    return array[span.start : span.stop : span.step] if list(span) == list(places) else None


def _fill_gaps(
    granule: GranuleReader, held: np.ndarray, nodata: Sequence[float], rows: slice, cols: slice
) -> None:
    """In a mosaic a pixel comes whole from the first scene that has the most of its bands."""
    lacking = _missing_bands(held, nodata)
    if lacking.any():
        part = np.empty(held.shape, held.dtype)
        granule.read_into(part, nodata, rows, cols)
        np.copyto(held, part, where=_missing_bands(part, nodata) < lacking)


def _missing_bands(values: np.ndarray, nodata: Sequence[float]) -> np.ndarray:
    count = np.zeros(values.shape[1:], np.uint16)
    for band, marker in zip(values, nodata, strict=True):
        count += is_missing(band, marker)
    return count


def _derive(
    out: np.ndarray, index: Index, bands: Sequence[np.ndarray], storage: Sequence[BandStorage]
) -> None:
    """sum(above x physical) / (sum(below x physical) + constant), stored as `BandStorage.of_index` says."""
    above, below = np.zeros(out.shape, np.float32), np.full(out.shape, index.constant, np.float32)
    gaps = np.zeros(out.shape, bool)
    with np.errstate(all="ignore"):
        for values, (scale, offset, nodata), up, down in zip(
            bands, storage, index.above, index.below, strict=True
        ):
            gaps |= is_missing(values, nodata)
            physical = values * np.float32(scale) + np.float32(offset)
            above += np.float32(up) * physical
            below += np.float32(down) * physical
        above /= below
    gaps |= ~np.isfinite(above)
    scale, offset, nodata = BandStorage.of_index(out.dtype)
    stored = (above.clip(-INDEX_LIMIT, INDEX_LIMIT) - np.float32(offset)) / np.float32(scale)
    out[...] = np.where(gaps, np.float32(nodata), stored if out.dtype.kind == "f" else np.rint(stored))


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


class _FromChunks:
    """Makes a chunk of the scene from those of its sources. Dask would take a dataclass apart."""

    def __init__(self, reader: SceneReader) -> None:
        self.reader = reader

    def __call__(self, *chunks: np.ndarray, block_info: Any = None) -> np.ndarray:
        window = Window(*(edge for span in block_info[None]["array-location"][1:] for edge in span))
        chunked = (source for source in self.reader.arrays if source[0].is_chunked)
        held = {
            variable.token: Held(values, indexes, alignment.shifted(window) or window)
            for (variable, indexes, alignment), values in zip(chunked, chunks, strict=True)
        }
        with holding(held):
            return self.reader.read(window)


def array_of(reader: SceneReader) -> da.Array:
    """Files are read by window. Dask arrays stay in the graph, so a cluster computes each chunk once."""
    if (unchanged := _unchanged(reader)) is not None:
        return unchanged
    name, arrays = f"scene-{tokenize(reader)}", []
    for variable, indexes, alignment in (source for source in reader.arrays if source[0].is_chunked):
        window = alignment.shifted(Window.of(reader.grid.shape))
        if window is None or window.shape != reader.grid.shape:
            raise GeohmmError(
                f"{variable.name} and the scene are on different grids ({describe(variable.grid)}; "
                f"{describe(reader.grid)}); align them with rio.reproject_match, or pass the files"
            )
        arrays.append(variable.chunks(indexes, *window.slices))
    if not arrays:
        return lazy_array(reader, name)
    chunks = (reader.shape[:1], *arrays[0].chunks[1:])
    arrays = [array.rechunk((-1, *chunks[1:]), method="tasks") for array in arrays]
    maker, meta = _FromChunks(reader), np.empty((0, 0, 0), reader.dtype)
    return registered(
        da.map_blocks(maker, *arrays, name=name, chunks=chunks, dtype=reader.dtype, meta=meta), maker
    )


def scene_reader_of(array: Any) -> SceneReader | None:
    """The reader of an array that `array_of` made, even if only Dask can run it."""
    reader = maker.reader if isinstance(maker := maker_of(array), _FromChunks) else reader_of(array)
    return reader if isinstance(reader, SceneReader) else None


def _unchanged(reader: SceneReader) -> da.Array | None:
    """The Dask array that the reader merely copies, as when a scene is opened again."""
    if len(reader.arrays) != 1 or reader.screens:
        return None
    variable, indexes, _ = reader.arrays[0]
    copied: dict[int, int] = {}
    for image in reader.images:
        for granule in image.granules:
            for row, band in zip(granule.slots, granule.bands, strict=True):
                is_marked = {*band.fills, *band.suspect} <= {image.storage[row].nodata} and not band.valid
                if band.raster is not variable or not is_marked or granule.has_gaps or image.followers:
                    return None
                copied |= {
                    one.slot: band.index for one in image.outputs if one.rows == (row,) and not one.formula
                }
    order = [copied.get(slot) for slot in range(len(reader.storage))]
    is_whole = order == list(range(1, len(variable.dtypes) + 1)) and variable.grid.shape == reader.grid.shape
    if not is_whole or variable.data.chunks is None or variable.data.dtype != reader.dtype:
        return None
    return variable.chunks(indexes, slice(None), slice(None))
