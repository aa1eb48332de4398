"""Find a model's bands in a scene: by variable and date, or else by name or position."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from msgspec.structs import replace

from geohmm.engine.scene import bands_of
from geohmm.errors import GeohmmError, log
from geohmm.io.scene.bands import listed
from geohmm.io.scene.open import examine_scene
from geohmm.model.bands import Bands, is_season, nearest_bands

STAND_INS = {"nir": "nir08", "nir08": "nir"}  # catalogues give Landsat's near infrared either name


def open_for(wanted: Bands, scene: xr.DataArray, input: Any, **options: Any) -> xr.DataArray:
    """Return the scene's bands that serve a model's, under the model's variables.

    They are in the model's order, except that a dated season keeps all its dates, and may lack a sensor.
    `scene` is `input` as opened with `options`.
    """
    found, chosen = bands_of(scene), options["bands"] is not None
    dated = wanted.is_dated and found.is_dated
    if wanted.is_dated and not dated and len(wanted.dates) > 1:
        raise GeohmmError("the model goes by dates, and the scene has none; give them with --dates")
    needed, other = (list(dict.fromkeys(b.variables if dated else b.names)) for b in (wanted, found))
    if not dated and len(found.images()) > len(wanted.images()) and not chosen:
        raise GeohmmError(
            f"{_mismatch(needed, other)}; give as many dates as it was fitted to, or choose with --bands"
        )
    if dated and is_season(wanted):
        sensors = {wanted.sensors[band] for band in np.flatnonzero(~wanted.timeless)} - {*found.sensors}
        absent = {
            name for name, sensor in zip(wanted.variables, wanted.sensors, strict=True) if sensor in sensors
        }
        needed = [name for name in needed if name not in absent] or needed
    if needed != other and not _pair_by_position(needed, other, chosen):
        asked = [
            STAND_INS[name] if name not in other and STAND_INS.get(name) in other else name for name in needed
        ]
        # A product's other bands are only on offer as it is opened.
        scene = (
            examine_scene(scene, bands=asked)
            if chosen
            else examine_scene(input, **options | {"bands": asked})
        )
        found = bands_of(scene)
        other = list(dict.fromkeys(found.variables if dated else found.names))
        if len(needed) != len(other):
            raise GeohmmError(f"{_mismatch(needed, other)}; choose the matching ones with --bands")
    if not dated:
        return scene.assign_coords(
            variable=("band", list(wanted.variables)), acquisition=("band", list(wanted.acquisitions))
        )
    renamed = replace(found, variables=tuple(needed[other.index(variable)] for variable in found.variables))
    if is_season(wanted):
        return scene.assign_coords(variable=("band", list(renamed.variables)))
    bands = renamed.take(nearest_bands(wanted, renamed))
    if bands.names != found.names:
        scene = examine_scene(scene, bands=list(bands.names))
        if len(bands.dates) < len(found.dates):
            log.info("Taking %s, nearest to the model's dates.", listed(bands.dates))
    return scene.assign_coords(variable=("band", list(bands.variables)))


def _pair_by_position(wanted: list[str], found: list[str], chosen: bool) -> bool:
    """Return whether to match bands by position, as one side has only numbers.

    `chosen` says that the user picked the scene's bands."""
    if not (_are_numbers(wanted) or _are_numbers(found)):
        return False
    # Bands such as 4, 3, 2 were picked from a file. Bands 1 to 4 may as well be another sensor's.
    if wanted != [str(number + 1) for number in range(len(wanted))] and set(found) >= set(wanted):
        if not chosen:
            log.warning("Taking the scene's bands %s, as in the fit; --bands picks others.", listed(wanted))
        return False
    if len(found) != len(wanted):
        raise GeohmmError(f"{_mismatch(wanted, found)}; choose the matching ones with --bands")
    if not chosen:
        pairs = [f"{name} as {other}" for name, other in zip(found, wanted, strict=True)]
        log.warning("Taking the scene's band %s; --bands can change the order.", listed(pairs))
    return True


def _mismatch(wanted: list[str], found: list[str]) -> str:
    return f"the model has the bands {listed(wanted)} and the scene has {listed(found)}"


def _are_numbers(names: Sequence[str]) -> bool:
    return all(map(str.isdecimal, names))
