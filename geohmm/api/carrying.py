"""Carry a saved model to another scene: correct its gain and offset, and refuse it if it still misfits."""

import numpy as np
import xarray as xr
from msgspec.structs import replace

from geohmm.api.first_model import Beginning
from geohmm.api.matching import REMEDY, fields_in, in_step, matching, odd_dates
from geohmm.api.ordering import check_order
from geohmm.api.prepared import Prepared
from geohmm.api.settings import priors_for
from geohmm.api.unknown import tell_uncovered, tell_unknown, unknown_share
from geohmm.choices import AnyDecoding, IcmOptions
from geohmm.errors import GeohmmError
from geohmm.methods.decoder import decoder_class
from geohmm.model.bands import Bands
from geohmm.model.calendar import onto_calendar
from geohmm.model.emissions.probabilities import Probabilities, add_up_evenly
from geohmm.model.features.filters import median_roughness
from geohmm.model.features.season import Fill, Project, Projector
from geohmm.model.features.standardise import Standardise
from geohmm.model.model import Model
from geohmm.model.spectra import Spectra

MOST_UNKNOWN = 1 / 3  # of the ground that the model knew in its own scene
ROUGHNESS_SHIFT = 0.25  # in logs; well within the spread of one class
ONLY_SMOOTHS = (
    "the model smooths class probabilities and holds no classifier; "
    "give it probabilities in the unit that it was fitted to, or use --from-probabilities"
)


def carried(model: Model, scene: Prepared, decoding: AnyDecoding) -> Beginning:
    """The model as it fits the scene, with the options that were given now."""
    if isinstance(model.emission, Probabilities) and not scene.settings.fitting.adapt:
        _check_probabilities(model, scene)
    else:
        model, scene = _fitting(model, scene)
    kept = decoder_class(decoding.method).parameters if decoding.method == model.decoding.method else ()
    context = {name: value for name, value in model.context.items() if name in kept}
    if isinstance(decoding, IcmOptions) and decoding.beta is not None:
        context["beta"] = np.array(decoding.beta)
    if (priors := scene.settings.source.priors) is not None:
        model = model.but(priors=priors_for(priors, model.legend, None))
    if decoding.method != model.decoding.method:
        model = model.but(temperature=1.0, own_weight=0.0)
    return Beginning(model.but(decoding=decoding, context=context), scene)


def check_takes_probabilities(model: Model, scene: xr.DataArray) -> None:
    if len(scene) != len(model.legend):
        raise GeohmmError(ONLY_SMOOTHS)


def _check_probabilities(model: Model, scene: Prepared) -> None:
    unit = model.features.step(Standardise).spread[0]
    if not add_up_evenly(scene.sample) or np.nansum(scene.sample, 0).max() > 2 * unit:
        raise GeohmmError(ONLY_SMOOTHS)


def _fitting(model: Model, scene: Prepared) -> tuple[Model, Prepared]:
    """The corrected model, and the scene that its passes read."""
    observed = model.bands
    if model.features.is_season and model.bands.is_dated:
        onto_calendar(model.bands, scene.bands.take(np.flatnonzero(np.isfinite(scene.sample).any(1))))
        observed = onto_calendar(model.bands, scene.bands)[1]
    shares, candidates = [], _candidates(model, scene, observed)
    check_order([model, *candidates], scene)
    for candidate in candidates:
        features, planes = candidate.features, scene
        if features.is_season:
            scene = odd_dates(candidate.familiar.radiometry, model.bands, scene)
            observed = in_step(candidate, observed, scene)
            filler = features.step(Fill).on(model.bands, observed, scene.storage)
            tell_uncovered(filler, scene)
            planes = scene.projected(Projector(filler, features.step(Project)))
        windows = planes.spectra(features)
        shares.append(unknown_share(candidate.density, candidate.familiar.radius, windows))
        if shares[-1] - model.familiar.unknown <= MOST_UNKNOWN * (1 - model.familiar.unknown):
            tell_unknown(shares[-1])
            return _for_roughness(candidate, windows), planes
    raise GeohmmError(f"{min(shares):.0%} of the scene resembles no class of the model; {REMEDY}")


def _for_roughness(model: Model, windows: Spectra) -> Model:
    """Another sensor or resampling changes the roughness of every class, so spectra alone must do."""
    usual, found = model.features.usual_roughness, median_roughness(windows.roughness)
    alike = usual is not None and found is not None and abs(found - usual) < ROUGHNESS_SHIFT
    return model if alike else model.but(features=model.features.without_roughness())


def _candidates(model: Model, scene: Prepared, observed: Bands) -> list[Model]:
    if model.familiar.radiometry:
        return [_corrected(model, scene, observed)]
    # With no spectra to go by, the one other reading is that it was fitted to stored values.
    scale, offset, _ = scene.storage
    stored = model.features.corrected(1 / scale, -offset / scale, observed)
    return [model, model.but(features=stored)]


def _corrected(model: Model, scene: Prepared, observed: Bands) -> Model:
    known, fields = model.familiar.radiometry, fields_in(scene)
    gain, shift, seen = matching(known, model.bands, observed, scene.sample, fields, "the scene", whole=True)
    if model.features.is_season:  # its dates share their variable's correction
        series = observed.series()
        own = [series[variable][0] for variable in model.bands.variables]
        gain, shift = gain[own], shift[own]
    features = model.features.corrected(gain, shift, model.bands)
    return model.but(features=features, familiar=replace(model.familiar, radiometry=seen))
