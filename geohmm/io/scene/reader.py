"""Read windows of a scene: on one grid, in one type, with every gap marked.

A scene is a table with a `Row` for each stored band that is read. The rows of one granule share their masks
and are decoded together. The granules of one image are joined where they overlap, and share their clouds.
Each band of the scene is one of an image's variables, or an index of several.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import groupby, pairwise
from operator import or_
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize

from geohmm.errors import GeohmmError
from geohmm.indices import REFLECTANCE, USUAL_LIMIT, Index
from geohmm.io.products.granule import Band
from geohmm.io.raster.align import Alignment, describe
from geohmm.io.raster.array import ArrayRaster, lazy_array, maker_of, registered
from geohmm.io.raster.file import BandSource, stack_into
from geohmm.io.raster.gdal import is_remote
from geohmm.io.raster.grid import Grid
from geohmm.io.raster.nodata import is_missing, storables, write_nodata
from geohmm.io.scene.bands import Feature, Image
from geohmm.io.scene.fill import ENOUGH_BANDS
from geohmm.window import Window

LIFT = 32768  # raises an int16 DEM to fit a uint16 scene, which would otherwise need 32 bits
# The scale, offset and nodata value of an index, by the kind of the scene's type.
INDEX_STORAGE = {"f": (1, 0, np.nan), "i": (1e-4, 0, -32768), "u": (1e-4, -3.2, 0)}


class Mask(NamedTuple):
    """What the user leaves out of every band.

    Each part gives True there, for a window of the uncropped scene.
    """

    parts: tuple[Callable[[Window], np.ndarray], ...]
    crop: Window  # the scene's place in the uncropped one

    def gaps(self, window: Window) -> np.ndarray:
        moved = window.moved(self.crop.top, self.crop.left)
        return reduce(or_, (part(moved) for part in self.parts), np.zeros(window.shape, bool))


class Row(NamedTuple):
    """One stored band, and what becomes of it in the scene."""

    band: Band  # its source, its variable, its scaling and its values for gaps
    alignment: Alignment
    image: int
    granule: int  # within the image
    extent: Window  # the part of the scene that the granule covers
    masks: tuple[tuple[Band, Alignment], ...]  # the granule's; what they do not cover is a gap
    joint_fills: tuple[float, ...]  # gaps where all the granule's bands hold one of them
    leads: bool  # where all the image's leading bands are missing, so are those that follow
    follows: bool
    has_gaps: bool  # beyond the band's own values for them
    scale: float  # these three are its variable's in the scene
    offset: float
    nodata: float = np.nan

    @property
    def variable(self) -> tuple[int, str]:
        return self.image, self.band.name

    @property
    def rescaling(self) -> tuple[float, float]:
        """The gain and the shift to its variable's scaling, which is that of a mosaic's first granule."""
        return self.band.scale / self.scale, (self.band.offset - self.offset) / self.scale


class Held(NamedTuple):
    """A window of some of an array's bands, in memory. It is read in the array's place."""

    values: np.ndarray
    indexes: Sequence[int]  # rising
    window: Window

    def read(self, indexes: Sequence[int], window: Window, out: np.ndarray | None = None) -> np.ndarray:
        part = self.values[:, *window.within(self.window).slices]
        return stack_into(out, [part[bisect_left(self.indexes, index)] for index in indexes])


Holdings = Mapping[Any, Held]  # by the array


@dataclass(frozen=True)
class SceneReader:
    """The `Reader` of every opened scene."""

    grid: Grid
    dtype: np.dtype
    rows: tuple[Row, ...]  # by image, and within that by granule
    features: tuple[Feature, ...]  # the scene's bands
    mask: Mask
    is_lifted: bool  # the timeless layers are raised by LIFT

    @classmethod
    def of(
        cls, images: Sequence[Image], features: Sequence[Feature], grid: Grid, mask: Mask
    ) -> "SceneReader":
        """List the rows of the images, and choose a type that holds them all and can mark their gaps."""
        rows = list(_rows_of(images, features, grid, is_masked=bool(mask.parts)))
        derived = {feature.image for feature in features if feature.formula}
        dtype = _common_type(rows)
        timed, timeless = (
            _common_type(row for row in rows if row.image),
            _common_type(row for row in rows if not row.image),
        )
        if any(feature.formula and feature.formula.limit > USUAL_LIMIT for feature in features):
            dtype = np.promote_types(dtype, np.float32)
        elif (timed, timeless) == ("uint16", "int16") and 0 not in derived:
            dtype = timed
        elif derived and dtype.itemsize == 1:
            dtype = np.dtype("int16")
        dtype, nodata = _with_room_for_gaps(rows, dtype)
        rows = [row._replace(nodata=nodata[row.variable]) for row in rows]
        return cls(grid, dtype, tuple(rows), tuple(features), mask, (dtype, timeless) == ("uint16", "int16"))

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.features), *self.grid.shape

    @cached_property
    def storage(self) -> np.ndarray:
        """The scale, the offset and the nodata value of each band, as three rows."""
        stored = {row.variable: (row.scale, row.offset, row.nodata) for row in self.rows}
        index = INDEX_STORAGE[self.dtype.kind]
        scale, offset, nodata = np.transpose(
            [stored.get((one.image, one.variable), index) for one in self.features]
        )
        lift = np.where([self.is_lifted and not one.image for one in self.features], LIFT, 0.0)
        return np.array([scale, offset - lift * scale, nodata + lift])

    @cached_property
    def sources(self) -> dict[BandSource, tuple[Alignment, list[int]]]:
        """Every file and array that is read, with its alignment and the rising numbers of its bands."""
        found: dict[BandSource, tuple[Alignment, set[int]]] = {}
        for band, alignment in (pair for row in self.rows for pair in (row[:2], *row.masks)):
            found.setdefault(band.opened, (alignment, set()))[1].add(band.index)
        return {source: (alignment, sorted(indexes)) for source, (alignment, indexes) in found.items()}

    @cached_property
    def block(self) -> Window:
        """The largest of the files' blocks, on the first one's grid."""
        aligned = [
            (row.band.opened.block_shape, row.alignment.shift) for row in self.rows if row.alignment.shift
        ]
        shapes, shifts = np.array(aligned or [((256, 256), (0, 0))]).swapaxes(0, 1)
        # Dates are a little apart, so their strips fall short of the scene's width.
        whole = 1.5 * shapes.max(0) > self.grid.shape
        block = Window.of(np.where(whole, self.grid.shape, shapes.max(0)).tolist())
        return block.moved(*np.where(whole, 0, -shifts[0]).tolist())

    @property
    def slow(self) -> bool:
        return any(source.is_slow for source in self.sources)

    @property
    def is_remote(self) -> bool:
        return any(is_remote(source.name) for source in self.sources)

    @cached_property
    def _slots(self) -> dict[int, dict[str, int]]:
        """The place of each band in the scene, by image and variable."""
        slots: dict[int, dict[str, int]] = defaultdict(dict)
        for slot, feature in enumerate(self.features):
            slots[feature.image][feature.variable] = slot
        return slots

    def take(self, bands: Iterable[int]) -> "SceneReader":
        """Return a reader of only these bands, which gives the same values."""
        features = tuple(self.features[band] for band in bands)
        images = {feature.image for feature in features}
        return replace(self, features=features, rows=tuple(row for row in self.rows if row.image in images))

    def split(self, most: int) -> list["SceneReader"]:
        """Return readers of about `most` consecutive bands each, no two of which decode the same file."""
        slots: dict[str, list[int]] = defaultdict(list)
        for name, image in {
            (band.opened.name, row.image) for row in self.rows for band in (row.band, *dict(row.masks))
        }:
            slots[name] += self._slots[image].values()
        joined = {slot for shared in slots.values() for slot in range(min(shared) + 1, max(shared) + 1)}
        starts = [0]
        for slot in range(len(self.features)):
            if slot - starts[-1] >= most and slot not in joined:
                starts.append(slot)
        return [self.take(range(*ends))._narrowed() for ends in pairwise([*starts, len(self.features)])]

    def _narrowed(self) -> "SceneReader":
        """Keep whole numbers in their own type, where only another sensor has made the scene's floats."""
        dtype = _common_type(self.rows)
        is_plain = all(row.rescaling == (1, 0) and storables([row.nodata], dtype) for row in self.rows)
        if (
            self.dtype.kind == "f" != dtype.kind
            and is_plain
            and not any(one.formula for one in self.features)
        ):
            return replace(self, dtype=dtype)
        return self

    def with_ground(self, values: Collection[float]) -> "SceneReader":
        """Return a reader that does not take these values for undeclared fill."""
        rows = (
            row._replace(joint_fills=tuple(fill for fill in row.joint_fills if fill not in values))
            for row in self.rows
        )
        return replace(self, rows=tuple(rows))

    def read(self, window: Window, chunks: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Return stored values (band, y, x).

        `chunks` hold the window of each source that only Dask computes.
        """
        out, gaps = np.empty((len(self.features), *window.shape), self.dtype), self.mask.gaps(window)
        if not gaps.all():
            held, given = {}, iter(chunks)
            for source, (alignment, indexes) in self.sources.items():
                # All dates of an array are read at once, since a stored chunk often spans them.
                if isinstance(source, ArrayRaster) and (part := alignment.shifted(window)):
                    values = next(given) if source.is_chunked else source.read(indexes, part)
                    held[source] = Held(values, indexes, part)
            for image, rows in groupby(self.rows, lambda row: row.image):
                if self.is_lifted and not image:
                    self._read_image(list(rows), held, window, out.view(np.int16))
                    out[list(self._slots[image].values())] += LIFT  # wraps round, as two's complement does
                else:
                    self._read_image(list(rows), held, window, out)
        write_nodata(out, gaps, self.storage[2])
        return out

    def _read_image(self, rows: Sequence[Row], held: Holdings, window: Window, out: np.ndarray) -> None:
        """Fill one image's bands of `out`, decoding straight into place where their order allows."""
        slots, planes = self._slots[rows[0].image], dict[str, _Plane]()
        granules = [list(granule) for _, granule in groupby(rows, lambda row: row.granule)]
        for granule in sorted(granules, key=lambda granule: (window & granule[0].extent).is_empty):
            names = [row.band.name for row in granule]
            if names[0] in planes:
                _fill_gaps(granule, held, window, planes)
            else:
                values = _room_in(out, [slots.get(name, -1) for name in names])
                _read_granule(granule, held, window, values)
                planes |= zip(names, map(_Plane, granule, values), strict=True)
        if followers := [plane for plane in planes.values() if plane.row.follows]:
            clouds = np.logical_and.reduce([plane.gaps for plane in planes.values() if plane.row.leads])
            for row, values in followers:
                write_nodata([values], clouds, [row.nodata])
        for name, slot in slots.items():
            if index := self.features[slot].formula:
                _derive(index, [planes[name] for name in index.bands], out[slot])
            else:
                out[slot] = planes[name].values  # NumPy copies nothing if they are in place


def _rows_of(
    images: Sequence[Image], features: Sequence[Feature], grid: Grid, is_masked: bool
) -> Iterator[Row]:
    """List each granule's bands in the scene's order, so that they can be decoded in place."""
    slots = {(feature.image, feature.variable): slot for slot, feature in enumerate(features)}
    alignments: dict[Hashable, Alignment] = {}

    def align(band: Band) -> tuple[Band, Alignment]:
        source = band.opened
        if (key := source.grid.key) not in alignments:
            alignments[key] = Alignment.between(source.grid, grid, source.name)
        return band, alignments[key]

    for image in images:
        shares_clouds = not set(image.followers).isdisjoint(image.bands)
        for number, granule in enumerate(image.granules):
            bands = sorted(granule.bands, key=lambda band: slots.get((image.number, band.name), len(slots)))
            aligned, masks = list(map(align, bands)), tuple(map(align, granule.masks))
            extent = reduce(or_, (alignment.footprint for _, alignment in aligned))
            is_whole = all(alignment.covers_target for _, alignment in aligned)
            has_gaps = any([is_masked, shares_clouds, masks, granule.joint_fills, not is_whole])
            for band, alignment in aligned:
                first = image.bands[band.name]
                yield Row(
                    band, alignment, image.number, number, extent, masks, granule.joint_fills,
                    leads=band.name in image.leaders, follows=band.name in image.followers,
                    has_gaps=has_gaps, scale=first.scale, offset=first.offset,
                )  # fmt: skip


def _common_type(rows: Iterable[Row]) -> np.dtype:
    return np.result_type(bool, *{row.band.dtype for row in rows})


def _with_room_for_gaps(
    rows: Sequence[Row], dtype: np.dtype
) -> tuple[np.dtype, dict[tuple[int, str], float]]:
    """Return the scene's type, and for each variable a value that marks its gaps, or NaN.

    That is one that means "no data" in all the variable's granules. Without one, any value of an integer band
    may be real, so the type has to grow.
    """
    floats, shared = np.promote_types(dtype, np.float32), dict[tuple[int, str], Any]()
    if any(row.rescaling != (1, 0) for row in rows):
        return floats, defaultdict(lambda: np.nan)
    for row in rows:
        fills = row.band.fills if dtype.kind == "f" else row.band.fills + row.band.suspect
        shared[row.variable] = [fill for fill in shared.get(row.variable, fills) if fill in fills]
    nodata = {variable: next(iter(fills), np.nan) for variable, fills in shared.items()}
    needy = (row for row in rows if row.has_gaps or row.band.fills or row.band.suspect or row.band.valid)
    lacking = [row.variable for row in needy if not shared[row.variable]]
    if not lacking:
        return dtype, nodata
    if dtype.itemsize == 1:
        return np.dtype("int16"), nodata | dict.fromkeys(lacking, -32768.0)
    return floats, nodata


class _Plane(NamedTuple):
    """A window (y, x) of one of an image's variables."""

    row: Row
    values: np.ndarray

    @property
    def gaps(self) -> np.ndarray:
        return is_missing(self.values, self.row.nodata)


def _room_in(out: np.ndarray, slots: list[int]) -> np.ndarray:
    """Return `out[slots]` if that needs no copy, and else a new array of its shape."""
    span = slice(slots[0], slots[-1] + 1, max([1, *np.diff(slots[:2])]))
    if list(range(len(out))[span]) == slots:
        return out[span]
    return np.empty((len(slots), *out.shape[1:]), out.dtype)


def _runs(
    rows: Sequence[Row], values: np.ndarray, key: Callable[[Row], Any]
) -> Iterator[tuple[list[Row], np.ndarray]]:
    """Group neighbouring rows that have the same key.

    Each run comes with its part of `values` (row, y, x).
    """
    for _, group in groupby(rows, key):
        run = list(group)
        yield run, values[: len(run)]
        values = values[len(run) :]


def _read_granule(rows: Sequence[Row], held: Holdings, window: Window, out: np.ndarray) -> None:
    """Read one granule's rows into `out` and mark their gaps.

    Masks come first: under cloud nothing is decoded.
    """
    gaps = np.full(window.shape, (window & rows[0].extent).is_empty)
    for band, alignment in rows[0].masks:
        if not gaps.all():
            gaps |= alignment.read(partial(_read_flags, band, held), window, np.array([True]))[0][0]
    if not gaps.all():
        for run, values in _runs(rows, out, lambda row: id(row.alignment)):  # these are resampled together
            with np.errstate(invalid="ignore"):  # a band without a nodata value covers the scene
                nodata = np.array([row.nodata for row in run]).astype(out.dtype)
            values[...] = run[0].alignment.read(partial(_decode, run, held, values), window, nodata)[0]
        _mark_fills(rows, out)
    write_nodata(out, gaps, [row.nodata for row in rows])


def _read_flags(band: Band, held: Holdings, window: Window) -> np.ndarray:
    assert band.flags
    return band.flags.flagged(held.get(band.raster, band.opened).read([band.index], window))


def _decode(rows: Sequence[Row], held: Holdings, out: np.ndarray, window: Window) -> np.ndarray:
    """Read rows on their own grid, with one call for each file. They go into `out` if it has their shape."""
    if window.shape != out.shape[1:]:
        out = np.empty((len(rows), *window.shape), out.dtype)
    for run, values in _runs(rows, out, lambda row: (row.band.raster, row.band.dtype)):
        source = run[0].band.opened
        held.get(source, source).read([row.band.index for row in run], window, values)
    for row, values in zip(rows, out, strict=True):
        if (ceiling := row.band.ceiling) and values.max() > ceiling:
            np.minimum(values, ceiling, out=values)
    return out


def _mark_fills(rows: Sequence[Row], out: np.ndarray) -> None:
    """Turn each value that stands for a gap into its variable's nodata value, and rescale the others."""
    # Among few bands, each has its own undeclared fill.
    for run, values in _runs(rows, out, lambda row: len(rows) >= ENOUGH_BANDS or row.band.name):
        for fill in map(out.dtype.type, run[0].joint_fills):
            if (values[0] == fill).any():
                write_nodata(values, (values == fill).all(0), [row.nodata for row in run])
    # Radar or weather in the same file has values under the clouds.
    optical = [
        _Plane(*pair) for pair in zip(rows, out, strict=True) if REFLECTANCE.fullmatch(pair[0].band.name)
    ]
    for fill in map(out.dtype.type, rows[0].joint_fills * (ENOUGH_BANDS <= len(optical) < len(rows))):
        gaps = np.logical_and.reduce([plane.values == fill for plane in optical])
        write_nodata([plane.values for plane in optical], gaps, [plane.row.nodata for plane in optical])
    for row, values in zip(rows, out, strict=True):
        fills = [fill for fill in row.band.fills + row.band.suspect if fill != row.nodata]
        if fills or row.band.valid:
            # Two quick passes mostly show that there is nothing to do.
            least, most = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
            found = [is_missing(values, fill) for fill in fills if least <= fill <= most]
            low, high = row.band.valid or (least, most)
            if least < low or most > high:
                found += [values < low, values > high]
            write_nodata([values], np.logical_or.reduce(found), [row.nodata])
        if row.rescaling != (1, 0):
            gain, shift = row.rescaling
            values *= gain
            values += shift


def _fill_gaps(rows: Sequence[Row], held: Holdings, window: Window, planes: Mapping[str, _Plane]) -> None:
    """Add a granule to a mosaic, in which a pixel comes whole from the first with the most bands there."""
    part = window & rows[0].extent
    if part.is_empty:
        return
    known = [row for row in rows if row.band.name in planes]
    old = [_Plane(row, planes[row.band.name].values[part.within(window).slices]) for row in known]
    if (lacking := _count_gaps(old)).any():
        _read_granule(rows, held, part, values := np.empty((len(rows), *part.shape), old[0].values.dtype))
        new = [plane for plane in map(_Plane, rows, values) if plane.row.band.name in planes]
        is_better = _count_gaps(new) < lacking
        for kept, offered in zip(old, new, strict=True):
            np.copyto(kept.values, offered.values, where=is_better)


def _count_gaps(planes: Sequence[_Plane]) -> np.ndarray:
    return np.stack([plane.gaps for plane in planes]).sum(0, np.uint16)


def _derive(index: Index, planes: Sequence[_Plane], out: np.ndarray) -> None:
    """Store sum(above x physical) / (sum(below x physical) + constant) as INDEX_STORAGE says."""
    above, below = np.zeros(out.shape, np.float32), np.full(out.shape, index.constant, np.float32)
    with np.errstate(all="ignore"):
        for (row, values), up, down in zip(planes, index.above, index.below, strict=True):
            physical = values * np.float32(row.scale) + np.float32(row.offset)
            above += np.float32(up) * physical
            below += np.float32(down) * physical
        above /= below
    gaps = reduce(or_, (plane.gaps for plane in planes), ~np.isfinite(above))
    scale, offset, nodata = np.array(INDEX_STORAGE[out.dtype.kind], np.float32)
    stored = (above.clip(-index.limit, index.limit) - offset) / scale
    out[...] = np.where(gaps, nodata, stored if out.dtype.kind == "f" else np.rint(stored))


class _FromChunks:
    """Makes a chunk of the scene from those of its sources. Dask would take a dataclass apart."""

    def __init__(self, reader: SceneReader) -> None:
        self.reader = reader

    def __call__(self, *chunks: np.ndarray, block_info: Any = None) -> np.ndarray:
        _, rows, cols = block_info[None]["array-location"]
        return self.reader.read(Window(*rows, *cols), chunks)


def array_of(reader: SceneReader) -> da.Array:
    """Show a scene as a Dask array.

    The user's own stay in the graph, so a cluster computes each chunk once.
    """
    arrays = []
    for source, (alignment, indexes) in reader.sources.items():
        if isinstance(source, ArrayRaster) and _is_copy(reader, source):  # as when a scene is opened again
            return source.select(indexes, source.grid.extent)
        if isinstance(source, ArrayRaster) and source.is_chunked:
            window = alignment.shifted(reader.grid.extent)
            if not window or window.shape != reader.grid.shape:
                raise GeohmmError(
                    f"{source.name} and the scene are on different grids ({describe(source.grid)}; "
                    f"{describe(reader.grid)}); align them with rio.reproject_match, or pass the files"
                )
            arrays.append(source.select(indexes, window))
    name = f"scene-{tokenize(reader)}"
    if not arrays:
        return lazy_array(reader, name)
    chunks = (reader.shape[:1], *arrays[0].chunks[1:])
    arrays = [array.rechunk((-1, *chunks[1:]), method="tasks") for array in arrays]
    maker, meta = _FromChunks(reader), np.empty((0, 0, 0), reader.dtype)
    return registered(
        da.map_blocks(maker, *arrays, name=name, chunks=chunks, dtype=reader.dtype, meta=meta), maker
    )


def scene_reader_of(array: Any) -> SceneReader | None:
    """Return the reader of an array that `array_of` made, even if only Dask can run it."""
    reader = getattr(maker_of(array), "reader", None)
    return reader if isinstance(reader, SceneReader) else None


def _is_copy(reader: SceneReader, source: ArrayRaster) -> bool:
    """Return whether the reader gives just the values of this Dask array."""
    if len(reader.sources) > 1 or not source.data.chunks or source.data.dtype != reader.dtype:
        return False
    indexes = {
        row.variable: row.band.index
        for row in reader.rows
        if not (row.has_gaps or row.band.valid) and {*row.band.fills, *row.band.suspect} <= {row.nodata}
    }
    order = [indexes.get((feature.image, feature.variable)) for feature in reader.features]
    return order == list(range(1, source.count + 1)) and source.grid.shape == reader.grid.shape
