"""Fit a saved model to another scene, or refuse it if the ground is unlike the model's own."""

import dataclasses
from typing import Any

import numpy as np
from msgspec.structs import replace

from geohmm.engine.scene import Scene
from geohmm.errors import GeohmmError, log
from geohmm.io.raster.nodata import Storage
from geohmm.methods.decoder import decoder_class
from geohmm.model.bands import SAME_DATE, days_apart, into_year_of, other_months
from geohmm.model.calibration import softmax
from geohmm.model.emissions.emission import ONLY_SMOOTHS, add_up_evenly
from geohmm.model.features.filters import median_roughness, window_means
from geohmm.model.features.season import GapFill, Project, Projector
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model, parse_priors
from geohmm.model.spectra import Spectra
from geohmm.options import AnyDecoding, IcmOptions
from geohmm.transfer.novelty import (
    goes_by_curves,
    means_on,
    misfits,
    nearest,
    report_dates,
    report_unknown,
    share_past,
    unknown_share,
)
from geohmm.transfer.values import find_encoding

MOST_UNLIKE = 1 / 3  # of the ground that lay within the model's limit in its own scene
ROUGHNESS_SHIFT = 0.25  # in logs; well within the spread of one class
WHOLE = 0.8  # of a calendar's dates, near which a whole season has images
DELAYS = sorted(range(-32, 33, 4), key=abs)  # days by which a year may be early or late
DELAY_COST = 1e-4  # in nats for each squared day; docs/methods.md has the trials
OTHER_YEAR = 1.5  # times the temperature, at which the scores of another year meet the priors
FURTHER = 3.0  # times the lower quartile of distances; in a model's own scene its radius is more
PIXELS = 4000


def transfer_model(
    model: Model, scene: Scene, decoding: AnyDecoding, priors: Any, *, adapt: bool
) -> tuple[Model, Scene]:
    """Fit a saved model to the scene and to the options given now.

    Return it with the scene that its passes read.
    """
    if not (model.emission.describes_classes or adapt):
        _check_probabilities(model, scene)
    else:
        model, scene = _fitting(model, scene, adapt)
    kept = decoder_class(decoding.method).parameters if decoding.method == model.decoding.method else ()
    context = {name: value for name, value in model.context.items() if name in kept}
    if isinstance(decoding, IcmOptions) and decoding.beta is not None:
        context["beta"] = np.array(decoding.beta)
    if priors is not None:
        model = model.replace(priors=parse_priors(priors, model.legend, None), shares=None)
    if decoding.method != model.decoding.method:
        model = model.replace(temperature=1.0, own_weight=0.0)
    return model.replace(decoding=decoding, context=context), scene


def with_priors(model: Model, planes: Scene, doubt: float = 1, *, steady: bool = False) -> Model:
    """Return the model with priors for this scene, unless it has fixed ones. `doubt` weakens the scores.

    `steady` priors do not follow the scene's mix of crops, which an early or late year would feign.
    """
    if not model.shares:
        return model
    # Decoders pool their evidence, and so do these means.
    scores = window_means(model.emission.scores(planes.spectra(model.features)), 1)
    scores = np.hstack([*scores[::3, :, ::3]], dtype=float)
    shares = replace(model.shares, temperature=model.shares.temperature * doubt)
    estimate = model.shares.steady_priors if steady else shares.priors
    return model.replace(priors=estimate(scores[:, np.isfinite(scores[0])]))


def _check_probabilities(model: Model, scene: Scene) -> None:
    unit = model.features.step(Standardise).spread[0]
    if not add_up_evenly(scene.sample) or np.nansum(scene.sample, 0).max() > 2 * unit:
        raise GeohmmError(ONLY_SMOOTHS)


def _fitting(model: Model, scene: Scene, adapt: bool) -> tuple[Model, Scene]:
    """Return the model as it suits the scene, and the scene that its passes read."""
    observed, is_whole, other_year = model.bands, False, False
    if model.features.is_season and observed.is_dated:
        clear = scene.bands.take(np.flatnonzero(np.isfinite(scene.sample).any(1) | scene.bands.timeless))
        gaps = days_apart(model.bands, into_year_of(model.bands, clear)).min(1)[~model.bands.timeless]
        if np.mean(gaps <= 2 * SAME_DATE) < WHOLE and not goes_by_curves(model):
            raise other_months(model.bands, clear)
        observed = into_year_of(model.bands, scene.bands)
        is_whole, other_year = np.mean(gaps <= SAME_DATE) >= WHOLE, observed.times != scene.bands.times
    means, (scale, offset, nodata) = means_on(model, observed), scene.storage
    gain, shift = find_encoding(scene.sample, np.vstack([means, means.mean(0)]), observed, "the scene")
    storage = Storage(scale * gain, offset * gain + shift, nodata)
    scene = dataclasses.replace(scene, storage=storage, known_windows=scene.windows)
    sample = scene.sample
    if model.features.is_season:
        filler = model.features.step(GapFill).on(model.bands, observed, storage)
        projector = Projector(filler, model.features.step(Project))
        if other_year and model.shares and goes_by_curves(model):
            projector = _in_step(model, projector, scene.windows.sample(PIXELS))
        report_dates(filler, scene)
        scene = scene.project(projector)
    windows, familiar = scene.spectra(model.features), model.familiar
    limit, past = (
        (familiar.radius, familiar.unknown) if adapt and not goes_by_curves(model) else familiar.limit
    )
    unlike = share_past(misfits(model, sample, observed, windows), limit)
    if unlike - past > MOST_UNLIKE * (1 - past):
        order = "order, " * (not observed.is_dated)
        raise GeohmmError(
            f"{unlike:.0%} of the scene resembles no class of the model; check its bands' {order}units and "
            "dates, mask ground of other kinds, or train on it"
        )
    # Another year, or part of one, lies further from every class, and unknown ground further still.
    radius = max(familiar.radius, FURTHER * float(np.nanquantile(nearest(model.density, windows), 0.25)))
    report_unknown(unknown_share(model.density, radius, windows))
    model = _for_roughness(model.replace(familiar=replace(familiar, radius=radius)), windows)
    return with_priors(model, scene, OTHER_YEAR**other_year, steady=other_year and not is_whole), scene


def _in_step(model: Model, projector: Projector, stored: np.ndarray) -> Projector:
    """Move another year by the days that leave the model least in doubt (Nyborg and others 2022).

    A move that turns one crop into another leaves no doubt either, so the divergence of the classes' shares
    from the labels' counts too, and so does the length of the move.
    """
    assert model.shares
    shares, doubts = model.shares.labelled, []
    for delay in DELAYS:
        rows = projector.filler.shifted(-delay)(stored).T
        scores = model.emission.row_scores(projector.project.apply(rows[np.isfinite(rows[:, 0])]))
        chances = softmax(scores / model.shares.temperature + np.log(shares)[:, None])
        divergence = shares @ np.log(shares / chances.mean(1))
        doubts.append(divergence - np.mean(np.sum(chances * np.log(chances), 0)) + DELAY_COST * delay**2)
    if delay := DELAYS[np.argmin(doubts)]:
        log.info(
            "Taking the season as %d days %s than the model's.", abs(delay), ("earlier", "later")[delay > 0]
        )
    return dataclasses.replace(projector, filler=projector.filler.shifted(-delay))


def _for_roughness(model: Model, windows: Spectra) -> Model:
    """Another sensor or resampling changes the roughness of every class, so spectra alone must do."""
    usual, found = model.features.usual_roughness, median_roughness(windows.roughness)
    alike = usual is not None and found is not None and abs(found - usual) < ROUGHNESS_SHIFT
    return model if alike else model.replace(features=model.features.without_roughness())
