"""Where a raster's pixels lie, and how that is kept on a DataArray."""

import json
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import rioxarray  # noqa: F401  (registers the .rio accessor)
import xarray as xr
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.errors import CRSError
from rasterio.io import DatasetReader
from rasterio.rpc import RPC

from geohmm.errors import GeohmmError
from geohmm.window import Window

# `compose(outer, inner)` chains two transforms. affine 3 does that with @, and earlier releases with *.
compose = getattr(Affine, "__matmul__", Affine.__mul__)

IDENTITY = Affine.identity()
PIXEL_TOLERANCE = 0.01  # grids that differ by less than this share of a pixel are the same grid

_AXIS_NAMES = (("y", "x"), ("latitude", "longitude"), ("lat", "lon"), ("northing", "easting"), ("row", "col"))
_CRS_NAMES = ("_CRS", "proj:wkt2", "proj:projjson", "epsg", "proj:code", "proj:epsg")


class ControlPoint(NamedTuple):
    """A ground control point that, unlike rasterio's, compares by value."""

    row: float
    col: float
    x: float
    y: float
    z: float


@dataclass(frozen=True)
class Grid:
    """A raster's shape (rows, columns) and georeferencing.

    Without a geotransform, `transform` is the identity. `crs` belongs to the transform; control
    points have their own, `gcp_crs`.
    """

    shape: tuple[int, int]
    crs: CRS | None = None
    transform: Affine = IDENTITY
    gcps: tuple[ControlPoint, ...] = ()
    rpcs: RPC | None = None
    gcp_crs: CRS | None = None

    @classmethod
    def of_dataset(cls, dataset: DatasetReader) -> "Grid":
        """Return the grid of an open rasterio dataset."""
        points, gcp_crs = dataset.gcps
        if points and dataset.transform == IDENTITY:
            return cls(dataset.shape, None, IDENTITY, _by_value(points), dataset.rpcs, gcp_crs or dataset.crs)
        return cls(dataset.shape, dataset.crs or None, dataset.transform, (), dataset.rpcs)

    @classmethod
    def of(cls, array: xr.DataArray) -> "Grid":
        """Return the grid of a DataArray.

        Coordinates count for more than attributes, which outlive slicing.
        """
        y, x = spatial_dims(array)
        shape = (array.sizes[y], array.sizes[x])
        if 0 in shape:
            raise GeohmmError(f"the array has no pixels (shape {shape}); check the order of slice bounds")
        recorded = _recorded_grid(decode_attributes(array), shape)
        if "xc" in array.coords and "yc" in array.coords and min(shape) > 1:
            return replace(recorded, transform=_from_mesh(array, y, x, recorded.transform))
        if y not in array.coords or x not in array.coords:
            return recorded
        frame = recorded._coordinate_frame
        col, col_step = _axis_in_pixels(array[x], frame.c, frame.a)
        row, row_step = _axis_in_pixels(array[y], frame.f, frame.e)
        grid = recorded.remapped(Affine(col_step, 0, col, 0, row_step, row), shape)
        return grid.remapped(Affine.translation(0.5, 0.5), shape) if _has_corners(array, grid) else grid

    @cached_property
    def extent(self) -> Window:
        return Window.of(self.shape)

    @cached_property
    def has_transform(self) -> bool:
        return self.transform != IDENTITY

    @property
    def is_unwarped(self) -> bool:
        """Whether only control points or RPCs place it."""
        return not self.has_transform and bool(self.gcps or self.rpcs)

    @cached_property
    def wkt(self) -> str:
        return self.crs.wkt if self.crs else ""

    @cached_property
    def key(self) -> Hashable:
        """Equal for equal grids, and far quicker to compare."""
        return self.shape, self.transform[:6], self.wkt, self.gcps, repr(self.rpcs)

    @property
    def corners(self) -> np.ndarray:
        """The columns and the rows of the four corners."""
        rows, cols = self.shape
        return np.array([[0, cols, 0, cols], [0, 0, rows, rows]])

    @cached_property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north of the four corners."""
        xs, ys = apply(self.transform, *self.corners)
        return float(xs.min()), float(ys.min()), float(xs.max()), float(ys.max())

    @property
    def profile(self) -> dict[str, Any]:
        """Keywords for `rasterio.open` that give a new file this grid."""
        profile: dict[str, Any] = {"height": self.shape[0], "width": self.shape[1], "crs": self.crs}
        if self.has_transform:
            profile["transform"] = self.transform
        if self.gcps:
            profile |= {"gcps": self.control_points, "crs": self.gcp_crs or CRS()}
        if self.rpcs:
            profile["rpcs"] = self.rpcs
        return profile

    @property
    def control_points(self) -> list[GroundControlPoint]:
        return [GroundControlPoint(*point, id=str(number)) for number, point in enumerate(self.gcps, 1)]

    def window(self, window: Window) -> "Grid":
        """Return the grid of a window, which may reach past this one's edges."""
        return self.remapped(Affine.translation(window.left, window.top), window.shape)

    def remapped(self, move: Affine, shape: tuple[int, int]) -> "Grid":
        """Return the grid whose pixel positions become this one's under `move`, a shift and a scaling."""
        if move == IDENTITY:
            return replace(self, shape=shape)
        back = ~move
        gcps = tuple(p._replace(row=back.e * p.row + back.f, col=back.a * p.col + back.c) for p in self.gcps)
        rpcs = self.rpcs and _remapped_rpcs(self.rpcs, back)
        transform = IDENTITY if self.is_unwarped else compose(self.transform, move)
        return replace(self, shape=shape, transform=transform, gcps=gcps, rpcs=rpcs)

    def wrap(self, array: Any, dims: Sequence[str] = ("y", "x")) -> xr.DataArray:
        """Return `array` as a georeferenced DataArray. `dims` include "y" and "x"."""
        frame = self._coordinate_frame
        coords = {
            "y": frame.f + frame.e * (np.arange(self.shape[0]) + 0.5),
            "x": frame.c + frame.a * (np.arange(self.shape[1]) + 0.5),
        }
        wrapped = xr.DataArray(array, dims=tuple(dims), coords=coords)
        wrapped.name = None  # xarray would take the Dask name
        if self.gcps:
            wrapped.rio.write_gcps(self.control_points, self.gcp_crs or CRS(), inplace=True)
        elif self.crs:
            wrapped.rio.write_crs(self.crs, inplace=True)
        wrapped.rio.write_transform(self.transform, inplace=True)
        if self.rpcs:
            wrapped["spatial_ref"].attrs["rpcs"] = json.dumps(self.rpcs.to_dict())
        return wrapped

    @property
    def _coordinate_frame(self) -> Affine:
        """Pixel position to x and y coordinate. A rotated grid has no axes on the map: it counts pixels."""
        return IDENTITY if self.transform.b or self.transform.d else self.transform


def apply(transform: Affine, cols: Any, rows: Any) -> tuple[Any, Any]:
    """Transform arrays of positions."""
    return compose(transform, (cols, rows))


def spatial_dims(array: xr.DataArray | xr.Dataset) -> tuple[Hashable, Hashable]:
    """Find the row and column dimensions: by name, by CF attributes, or else the last two."""
    dims = {str(dim).lower(): dim for dim in array.dims}
    for y, x in _AXIS_NAMES:
        if y in dims and x in dims:
            return dims[y], dims[x]
    axes = {array[dim].attrs.get("axis"): dim for dim in array.dims}
    if "Y" in axes and "X" in axes:
        return axes["Y"], axes["X"]
    if len(dims) < 2:
        raise GeohmmError(f"an image needs y and x dimensions, but this array has {list(dims)}; keep both")
    *_, rows, cols = array.dims
    return rows, cols


def decode_attributes(array: xr.DataArray) -> xr.DataArray:
    """Read text attributes as UTF-8. h5netcdf takes them for ASCII, and escapes the other bytes."""
    array = array.copy(deep=False)
    for attrs in array.attrs, *(coordinate.attrs for coordinate in array.coords.values()):
        for name, text in attrs.items():
            if isinstance(text, str):
                attrs[name] = text.encode(errors="surrogateescape").decode(errors="replace")
    return array


def _by_value(points: Sequence[GroundControlPoint]) -> tuple[ControlPoint, ...]:
    return tuple(ControlPoint(p.row, p.col, p.x, p.y, p.z or 0.0) for p in points)


def _recorded_grid(array: xr.DataArray, shape: tuple[int, int]) -> Grid:
    """Return the grid that the attributes record, which is the one before any slicing."""
    attrs = getattr(array.coords.get(array.rio.grid_mapping), "attrs", {})
    crs = array.rio.crs or _crs_by_convention(array)
    transform = Affine(*array.attrs.get("spatial:transform", IDENTITY)[:6])
    if "GeoTransform" in attrs:
        transform = Affine.from_gdal(*map(float, attrs["GeoTransform"].split()))
    rpcs = RPC(**json.loads(attrs["rpcs"])) if "rpcs" in attrs else None
    if "gcps" in attrs and transform == IDENTITY:
        return Grid(shape, None, IDENTITY, _by_value(array.rio.get_gcps()), rpcs, crs)
    return Grid(shape, crs, transform, (), rpcs)


def _crs_by_convention(array: xr.DataArray) -> CRS | None:
    """Find a CRS as GDAL's Zarr driver, GeoZarr or stackstac records it. In CF, degrees need none."""
    found = {name: array[name].item() for name in _CRS_NAMES if name in array.coords and not array[name].ndim}
    for given in filter(None, map((found | array.attrs).get, _CRS_NAMES)):
        if isinstance(given, dict):
            given = given.get("wkt") or given.get("url") or given.get("projjson") or given
        with suppress(CRSError):
            return CRS.from_user_input(json.dumps(given) if isinstance(given, dict) else given)
    y = array[spatial_dims(array)[0]]
    in_degrees = str(y.name).lower() in ("lat", "latitude") or y.attrs.get("units") == "degrees_north"
    return CRS.from_epsg(4326) if in_degrees else None


def _has_corners(array: xr.DataArray, grid: Grid) -> bool:
    """Return whether the coordinates, taken as centres, lie on the pixel corners that the array declares.

    stackstac gives top-left coordinates, with a `transform` attribute or else at whole multiples of the step.
    """
    declared, found = array.attrs.get("transform"), grid.transform
    if isinstance(declared, Sequence | Affine) and not isinstance(declared, str) and len(declared[:6]) == 6:
        declared = Affine(*declared[:6])
    elif "epsg" in array.coords and "edge_size" in array.attrs:  # cubo drops the attribute
        return "GeoTransform" not in getattr(array.coords.get("spatial_ref"), "attrs", ())
    elif "epsg" in array.coords:
        declared = Affine.scale(found.a, found.e)
    else:
        return False
    move = compose(~declared, found)
    return bool(np.allclose([move.a, move.e, move.c % 1, move.f % 1], [1, 1, 0.5, 0.5], atol=PIXEL_TOLERANCE))


def _axis_in_pixels(coordinate: xr.DataArray, origin: float, size: float) -> tuple[float, float]:
    """Return the first edge and the step of an axis in recorded pixels. Whole numbers come out exactly."""
    if coordinate.dtype.kind not in "iuf":
        raise GeohmmError(f"coordinate {coordinate.name} is not numeric; name the image's dimensions y and x")
    centres = (coordinate.values.astype(float) - origin) / size
    step = (centres[-1] - centres[0]) / (len(centres) - 1) if len(centres) > 1 else 1.0
    # float32 coordinates are coarse: half a metre, at a UTM northing.
    rounding = 2 * float(np.spacing(np.abs(coordinate.values).max())) / abs(size)
    tolerance = PIXEL_TOLERANCE * abs(step) + rounding
    if step == 0 or np.abs(centres - centres[0] - step * np.arange(len(centres))).max() > tolerance:
        raise GeohmmError(f"coordinate {coordinate.name} is unevenly spaced; resample to a regular grid")
    if abs(step - round(step)) * len(centres) < 1e-6 * abs(step) + rounding and round(step):
        step = round(step)
    edge = centres[0] - step / 2
    if abs(edge - round(edge)) < 1e-6 * abs(step):
        edge = round(edge)
    return float(edge), float(step)


def _from_mesh(array: xr.DataArray, y: Hashable, x: Hashable, recorded: Affine) -> Affine:
    """Return the transform behind the 2-D coordinates that rioxarray gives a rotated raster."""
    xs, ys = (array[name].transpose(y, x)[:2, :2].values for name in ("xc", "yc"))
    (a, b), (d, e) = ((mesh[0, 1] - mesh[0, 0], mesh[1, 0] - mesh[0, 0]) for mesh in (xs, ys))
    found = Affine(a, b, xs[0, 0] - (a + b) / 2, d, e, ys[0, 0] - (d + e) / 2)
    return recorded if compose(~recorded, found).almost_equals(IDENTITY, 1e-6) else found


def _remapped_rpcs(rpcs: RPC, to_new: Affine) -> RPC:
    # RPCs count from the first pixel's centre, transforms from its corner.
    sample, line = apply(to_new, rpcs.samp_off + 0.5, rpcs.line_off + 0.5)
    moved = RPC(**rpcs.to_dict())
    moved.samp_off, moved.line_off = sample - 0.5, line - 0.5
    moved.samp_scale *= to_new.a
    moved.line_scale *= to_new.e
    return moved
