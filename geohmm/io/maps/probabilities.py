"""The classes that a raster of probabilities has a band for, with the codes and colours of their map."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from geohmm.io.maps.styles import geohmm_tags
from geohmm.io.names import class_key
from geohmm.io.raster.array import open_dataset
from geohmm.io.raster.file import Raster, is_zarr
from geohmm.io.raster.gdal import is_remote
from geohmm.io.scene.open import source_files
from geohmm.legend import Legend, MapLegend


def with_classes(scene: xr.DataArray, source: Any) -> xr.DataArray:
    """Give a scene the legends that geohmm stored with the probabilities that it was opened from."""
    tags = [getattr(source, "attrs", {})]
    for path in [source] if isinstance(source, str) and is_remote(source) else source_files(scene):
        if is_zarr(path):
            tags += [array.attrs for array in open_dataset(path).data_vars.values()]
        elif path is source or (Path(path).suffix.lower() in (".tif", ".tiff") and Path(path).exists()):
            tags.append(Raster.open(path).file.use(lambda dataset: dataset.tags()))
    return scene.assign_attrs(
        legends=[*filter(None, (geohmm_tags(one).get("geohmm_classes") for one in tags))]
    )


def legend_of_bands(names: Sequence[str], texts: Iterable[str]) -> Legend:
    """Return the classes in the order of `names`, so their values may not rise.

    A class has the first stored code that is still free, or its name if all names are numbers, or else the
    next number.
    """
    stored = list(map(MapLegend.decode, texts))
    if all(map(str.isdecimal, names)):
        stored.append(MapLegend({int(name): name for name in names}))
    keys, values = list(map(class_key, names)), [-1] * len(names)
    colours: list[str | None] = [None] * len(names)
    for legend in stored:
        for value, name in legend.names.items():
            if value not in values and class_key(name) in keys:
                at = keys.index(class_key(name))
                keys[at], values[at], colours[at] = "", value, legend.colours.get(value)
    while -1 in values:
        values[values.index(-1)] = max(0, *values) + 1
    return Legend.of(values, names, colours)
