"""Bring values from one scene to another: onto its dates, and into its encoding."""

import numpy as np

from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError, log
from geohmm.io.raster.nodata import Storage
from geohmm.io.scene.bands import listed
from geohmm.model.bands import Bands, into_year_of
from geohmm.model.features.season import GapFill

# The scale and offset of stored reflectance: as it is, x 10000, and with Sentinel-2's or Landsat's offset.
ENCODINGS = ((1.0, 0.0), (1.0, -0.1), (1e-4, 0.0), (1e-4, -0.1), (2.75e-5, -0.2))
CONVERSIONS = np.array([*dict.fromkeys((a / c, (b - d) / c) for a, b in ENCODINGS for c, d in ENCODINGS)])
CLOSER = 3  # times, that a conversion must bring medians to known values
OFFSET_BANDS = 3  # fewer could lie 0.1 off by chance


def find_encoding(sample: np.ndarray, known: np.ndarray, bands: Bands, source: str) -> tuple[np.ndarray, ...]:
    """Return the gain and shift (band,) between two usual encodings that turn `sample` into `known` values.

    `sample` is (band, pixel) and `known` (spectrum, band). Each sensor is tried as a whole, and then each of
    its images, as one date may come from another archive.
    """
    low, medians, high = _quantiles(sample, [0.25, 0.5, 0.75])
    gain, shift, usable = np.ones(len(bands)), np.zeros(len(bands)), np.isfinite(medians + known.sum(0))
    for groups in np.array(bands.sensors), bands.image_numbers:
        for group in np.unique(groups[~bands.timeless & usable]):
            members = (groups == group) & ~bands.timeless
            chosen = members & usable
            gaps = (medians * gain + shift - known)[:, chosen]
            gap = gaps[np.linalg.norm(gaps, axis=1).argmin()]
            if (abs(gap) <= np.minimum((high - low) * gain, np.ptp(known, axis=0))[chosen]).all():
                continue
            has_offsets = len({*np.array(bands.variables)[chosen]}) >= OFFSET_BANDS
            conversions = CONVERSIONS[has_offsets | (CONVERSIONS[:, 1] == 0)]
            converted = conversions[:, :1] * medians[chosen] + conversions[:, 1:]
            errors = np.linalg.norm(converted[:, None] - known[:, chosen], axis=2).min(1)
            if CLOSER * errors.min() < min(
                np.linalg.norm(gap), np.linalg.norm(known[:, chosen], axis=1).max()
            ):
                gain[members], shift[members] = conversions[errors.argmin()]
    for factor, term in {*zip(gain, shift, strict=True)} - {(1, 0)}:
        names = np.array(bands.names)[(gain == factor) & (shift == term)]
        log.info("Converting %s of %s: x %.5g %+.4g.", listed(names, 6), source, factor, term)
    return gain, shift


def onto_scene(values: np.ndarray, bands: Bands, scene: Scene, source: str) -> np.ndarray:
    """Return samples (band, pixel) as this scene would show them.

    A season's are interpolated onto its dates, and have a gap on those that are far from a clear one.
    """
    wanted, dated = scene.bands, scene.bands.is_dated and bands.is_dated
    needed, offered = (each.variables if dated else each.names for each in (wanted, bands))
    if lacking := sorted({*needed} - {*offered}):
        raise GeohmmError(
            f"{source} lacks the scene's {listed(lacking)}; extract and map with the same --bands"
        )
    if dated:
        kept = np.flatnonzero(np.isin(offered, needed))
        bands, values = into_year_of(wanted, bands.take(kept), source), values[kept]
        fill = GapFill.plain(wanted).fading_to(np.zeros(len(wanted)))
        filler = fill.on(wanted, bands, Storage.plain(len(bands)))
        is_near = np.isclose(filler(values * 0 + 1), 1)  # far from a clear date, ones fade
        values = np.where(is_near, filler(values), np.nan)[: len(wanted)]
        # With this scene's clouds, their gaps do not give away their year.
        clouds = np.isnan(scene.sample)[
            :, np.random.default_rng(scene.seed).integers(scene.sample.shape[1], size=values.shape[1])
        ]
        values[clouds & (np.isfinite(values) & ~clouds).any(0)] = np.nan
    elif wanted.is_dated != bands.is_dated and len(wanted.images()) > 1:
        raise GeohmmError(f"only one of {source} and the scene has dates; both extract and map with --dates")
    else:
        values = values[[offered.index(name) for name in needed]]
    known = _quantiles(scene.sample, [0.02, 0.25, 0.5, 0.75, 0.98])
    gain, shift = find_encoding(values, known, wanted, source)
    values = (values * gain[:, None] + shift[:, None]).astype(np.float32)
    margin = np.ptp(known, axis=0)
    outside = (known[0] - margin > values.T) | (known[-1] + margin < values.T)
    if 2 * outside.sum() > np.isfinite(values).sum():
        raise GeohmmError(f"the values of {source} lie far outside the scene's; give both the same units")
    return values


def _quantiles(sample: np.ndarray, shares: list[float]) -> np.ndarray:
    """Return quantiles (share, band) of `sample` (band, pixel), or NaN for a band that has no value."""
    places = np.outer(shares, np.isfinite(sample).sum(1)).astype(int)
    return np.sort(sample)[range(len(sample)), places]  # gaps come last
