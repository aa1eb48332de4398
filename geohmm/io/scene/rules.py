"""The ordered rules that say what each band of an input is: its date, role, variable and scaling."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from geohmm.io.products.granule import Band, Granule
from geohmm.io.products.reflectance import in_reflectance
from geohmm.io.scene.names import split_by_labels, split_by_layers
from geohmm.io.scene.region import without_mask_band
from geohmm.io.scene.variables import with_found_dates, with_given_dates, with_quality, with_variables, within

Reasons = dict[Hashable, list[str]]  # by a band's source and index, the rules that changed it


def apply_rules(
    granules: list[Granule],
    *,
    mask: Any = None,
    dates: Sequence[str | None] | None = None,
    season: tuple[str, str] | None = None,
    mosaic: bool = False,
    clouds: bool = False,
    compute: bool = True,
) -> tuple[list[Granule], Reasons]:
    """Return the granules as the rules leave them. A user's Dask array is read only if we may `compute`."""
    strict, may_read = dates is None, compute or not any(one.is_lazy for one in granules)
    rules: dict[str, Callable[[list[Granule]], list[Granule]]] = {
        "named in --mask": partial(without_mask_band, mask=mask),
        "date in the tags or the path": partial(with_found_dates, strict=strict),
        "band description": lambda found: [
            part for one in found for part in split_by_labels(one, strict=strict)
        ],
        "a file for each variable": split_by_layers,
        "known quality layer": partial(with_quality, clouds=clouds),
        "--dates": lambda found: found if dates is None else with_given_dates(found, dates, mosaic=mosaic),
        "file name or place in the file": lambda found: within(with_variables(found, mosaic=mosaic), season),
        "known product": in_reflectance if may_read else list,
    }
    reasons: Reasons = {
        _key(band): ["known product"] * bool(one.product)
        for one in granules
        for band in one.bands + one.masks
    }
    before = dict(_states(granules))
    for reason, rule in rules.items():
        after = dict(_states(granules := rule(granules)))
        for key, _ in after.items() - before.items():
            reasons.setdefault(key, []).append(reason)
        before = after
    return granules, reasons


def without_cloud_masks(granules: Sequence[Granule]) -> list[Granule]:
    return [replace(one, masks=tuple(band for band in one.masks if band.is_outline)) for one in granules]


def reason_for(band: Band, reasons: Reasons) -> str:
    return "; ".join(dict.fromkeys(reasons.get(_key(band), ()))) or "as the file says"


def _key(band: Band) -> Hashable:
    return band.raster, band.index


def _states(granules: Sequence[Granule]) -> Iterator[tuple[Hashable, Hashable]]:
    for one in granules:
        for band in one.bands + one.masks:
            yield _key(band), (band.name, one.when, band.default, band.flags, band.scale)
