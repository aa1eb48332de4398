"""Notice arithmetic on an opened scene, after which its scale, offset and nodata no longer hold.

xarray keeps coordinates through arithmetic, just as through `where`, so only the values can tell.
"""

import logging
from collections import deque
from weakref import WeakValueDictionary

import dask.array as da
import numpy as np
import xarray as xr

from geohmm.errors import GeohmmError
from geohmm.io.raster.align import Alignment
from geohmm.io.raster.grid import Grid, spatial_dims
from geohmm.io.scene.dimensions import Dimensions
from geohmm.io.scene.fill import sample_windows

log = logging.getLogger("geohmm")

_STORAGE = {"scale": 1, "offset": 0, "nodata": np.nan}  # with the values that change nothing

_opened: WeakValueDictionary[str, xr.DataArray] = WeakValueDictionary()
_recent: deque[xr.DataArray] = deque(maxlen=16)  # for `open_scene(path) * 2`, which keeps no scene


def marked_as_opened(scene: xr.DataArray, *, is_light: bool) -> xr.DataArray:
    """Mark the scene in its encoding, which slicing keeps and arithmetic and `where` drop.

    The scene is remembered, to compare later arrays with. One that holds a user's array (not `is_light`)
    is referenced weakly, so that the array can be freed.
    """
    scene.encoding["stored"] = True
    for name in _STORAGE:
        scene[name].attrs.update(scene=scene.data.name, stored_as=str(scene.dtype))
    if is_light:
        _recent.append(scene.copy(deep=False))
    _opened[scene.data.name] = _recent[-1] if is_light else scene
    return scene


def without_mark(array: xr.DataArray) -> xr.DataArray:
    """A copy that is not marked as opened, since `scene *= 2` keeps the mark."""
    copy = array.copy(deep=False)
    copy.encoding = {name: value for name, value in array.encoding.items() if name != "stored"}
    return copy


def without_stale_storage(array: xr.DataArray) -> xr.DataArray:
    """After arithmetic, a band's values are physical and its gaps are those of the opened scene."""
    marked = [name for name in _STORAGE if name in array.coords and "scene" in array[name].attrs]
    if "stored" in array.encoding or not (marked or "acquisition" in array.coords):
        return array
    plain = array.transpose(..., *spatial_dims(array)).copy(deep=False)
    plain.attrs.pop("_FillValue", None)
    if not marked:  # the user has dropped them, and the attribute would stand in
        return plain if array.dtype.kind == "f" and "nodata" not in array.coords else array
    origin = array[marked[0]].attrs
    is_neutral = all(np.allclose(array[name], _STORAGE[name], 0, 0, equal_nan=True) for name in marked)
    if is_neutral or _is_opened(array, origin["scene"]):
        return array
    scene = _opened.get(origin["scene"])
    scene = _under(plain, scene) if scene is not None and _is_opened(scene, origin["scene"]) else None
    if scene is None and ("float" in origin["stored_as"] or array.dtype.kind != "f"):
        return array
    kept = xr.Variable(plain.dims[:-2], _are_stored(plain, scene).reshape(plain.shape[:-2]))
    if kept.all():
        return array
    if scene is None:
        raise GeohmmError(
            "the array's values have changed since open_scene, so its scale and nodata no longer hold; "
            'set its gaps to NaN first, and end with .drop_vars(["scale", "offset", "nodata"])'
        )
    log.info("Values have changed since open_scene, so they are taken as they are, with the same gaps.")
    present = da.isfinite(scene.data) & (scene.data != scene["nodata"].values[:, None, None])
    layers = da.stack([present[bands].any(0) for bands in _counterparts(plain, scene)])
    plain = plain.where(kept | xr.Variable(plain.dims, layers.reshape(plain.shape)))
    return plain.assign_coords({name: array[name].variable.where(kept, _STORAGE[name]) for name in marked})


def _is_opened(array: xr.DataArray, name: str) -> bool:
    return bool(array.chunks) and array.data.name == name


def _under(array: xr.DataArray, scene: xr.DataArray) -> xr.DataArray | None:
    """The opened scene's pixels that the array has, if it is a window of them."""
    grid, own = Grid.of(array), Grid.of(scene)
    if grid.shape != own.shape and not (grid.has_transform and own.has_transform):
        return None
    shift = Alignment.between(own, grid, "the scene").shift
    if shift is None or min(shift) < 0:
        return None
    window = scene[:, shift[0] : shift[0] + grid.shape[0], shift[1] : shift[1] + grid.shape[1]]
    return window if window.shape[1:] == grid.shape else None


def _counterparts(array: xr.DataArray, scene: xr.DataArray) -> list[list[int]]:
    """For each band of the array, the scene's band of that name, or else all those of its image."""
    places = {name: at for at, name in enumerate(scene["band"].values.tolist())}
    dimensions, images = Dimensions(array), scene["acquisition"].values
    names, steps = (
        dimensions.each(array[name].variable if name in array.coords else xr.Variable((), -1))
        for name in ("band", "acquisition")
    )
    return [
        [places[name]] if name in places else np.flatnonzero((images == step) | (step not in images)).tolist()
        for name, step in zip(names, steps, strict=True)
    ]


def _are_stored(array: xr.DataArray, scene: xr.DataArray | None) -> np.ndarray:
    """By band, whether it still holds stored values: mostly the scene's, or with no scene whole numbers."""
    count = int(np.prod(array.shape[:-2]))
    counterparts = [[]] * count if scene is None else _counterparts(array, scene)
    marks, stride = np.ravel(array.coords.get("nodata", np.nan)), max(array.shape[-2:]) // 256 + 1
    verdicts: dict[int, bool] = {}
    # All of the array is read only if the windows show nothing but gaps.
    for rows, cols in (*sample_windows(*array.shape[-2:])[::-1], (slice(None, None, stride),) * 2):
        new, old = da.compute(
            array.data[..., rows, cols], None if scene is None else scene.data[:, rows, cols]
        )
        for at, band in enumerate(new.reshape(count, -1)):
            shown = np.isfinite(band) & ~np.isin(band, marks)
            if shown.any():  # the commonest value may be what `where` or a gap put in
                values, counts = np.unique(band[shown], return_counts=True)
                shown &= band != values[counts.argmax()]
            if shown.any() and old is None:
                verdicts[at] = (band[shown] % 1 == 0).all()
            elif shown.any():
                before = old[counterparts[at]].reshape(-1, len(band))
                verdicts[at] = (before[:, shown] == band[shown]).mean(1).max() > 0.5
        if verdicts:
            break
    usual = 2 * sum(verdicts.values()) >= len(verdicts)  # for bands that were under cloud
    return np.array([verdicts.get(at, usual) for at in range(count)])
