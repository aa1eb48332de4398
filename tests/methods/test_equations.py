"""Each decoder against a plain transcription, or against brute force."""

import itertools

import numba
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import softmax

import geohmm
from geohmm.io.raster.nodata import Storage
from geohmm.kernels.counts import STEPS, count_pairs, count_patterns
from geohmm.kernels.mesh import best_superstates, search_room
from geohmm.kernels.planes import RING
from geohmm.methods import bp
from geohmm.methods.icm import estimate_beta
from geohmm.model.features.features import Features
from geohmm.model.features.filters import EDGE, Convert, Denoise
from geohmm.model.features.standardise import Standardise
from tests.methods import plain
from tests.scenes import fields, log_likelihoods, patches, plain_model, voronoi


def random_transitions(classes, seed=0):
    table = np.random.default_rng(seed).random((classes,) * 3) ** 3 + 1e-3
    table += np.eye(classes)[:, None] + 2 * np.eye(classes)[None]
    return table / table.sum(2, keepdims=True)


def labels_after(image, model, sweeps):
    return geohmm.segment(image, model=model, max_iter=sweeps, tol=0).labels.values.astype(int) - 1


@pytest.mark.parametrize(
    ("classes", "shape"),
    [(2, (37, 53)), (3, (1, 70)), (5, (70, 1)), (6, (57, 24)), (11, (25, 89)), (16, (41, 33))],
)
def test_cep_matches_equations_17_and_18(classes, shape):
    image, _, means = fields(shape, classes, apart=0.7, across=5, holes=0.1, seed=classes)
    transitions = random_transitions(classes)
    result = geohmm.segment(image, model=plain_model(means, "cep", {"transitions": transitions}))
    expected, _ = plain.cep(log_likelihoods(image, means), transitions)
    np.testing.assert_allclose(result.probabilities.values.transpose(1, 2, 0), expected, atol=1e-4)
    np.testing.assert_array_equal(result.labels.values.astype(int) - 1, plain.most_likely(expected))


def test_cep_in_four_directions_adds_the_log_priors_at_half_weight():
    image, _, means = fields((30, 45), holes=0.05)
    scores, transitions = log_likelihoods(image, means), random_transitions(3)
    priors = [np.flip(plain.cep(np.flip(scores, axes), transitions)[1], axes) for axes in [(), 0, 1, (0, 1)]]
    result = geohmm.segment(
        image, model=plain_model(means, "cep", {"transitions": transitions}, directions=4)
    )
    expected = softmax(scores + np.log(priors).sum(0) / 2, -1)
    np.testing.assert_allclose(result.probabilities.values.transpose(1, 2, 0), expected, atol=1e-4)


@pytest.mark.usefixtures("small_cells")
def test_hard_updates_match_equations_11_to_13():
    image, _, _ = fields((150, 161), holes=0.05, apart=2.5)
    options = {
        "classes": 3,
        "method": "cep",
        "emission": "normal",
        "fit_on": "all",
        "update": "hard",
        "tol": 0,
    }
    results = [geohmm.segment(image, max_iter=count, **options) for count in (1, 2, 3)]
    for earlier, later in itertools.pairwise(results):
        labels = earlier.labels.values.astype(int) - 1
        counts = plain.triples(labels, 3) + 1
        np.testing.assert_allclose(later.model.context["transitions"], counts / counts.sum(2, keepdims=True))
        for k in range(3):
            pixels = image[:, labels == k].astype(float)
            np.testing.assert_allclose(later.model.means[k], pixels.mean(1), rtol=1e-6)
            np.testing.assert_allclose(later.model.covariances[k], np.cov(pixels, bias=True), atol=1e-5)


def test_soft_updates_weigh_pixels_by_their_probabilities():
    image, _, _ = fields((60, 70))
    first, second = (
        geohmm.segment(image, classes=3, method="cep", emission="normal", max_iter=n) for n in (1, 2)
    )
    weights = first.probabilities.values.reshape(3, -1).astype(float)
    expected = weights @ image.reshape(2, -1).T / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(second.model.means, expected, rtol=1e-5)


@pytest.mark.parametrize("steps", [plain.FOUR, plain.EIGHT])
def test_icm_matches_equation_21_and_never_lowers_the_posterior(steps):
    image, _, means = fields((29, 38), apart=0.8, holes=0.05)
    scores, model = (
        log_likelihoods(image, means),
        plain_model(means, "icm", {"beta": 0.7}, neighbours=len(steps)),
    )
    before = plain.most_likely(scores)
    for sweeps in range(1, 5):
        labels = labels_after(image, model, sweeps)
        np.testing.assert_array_equal(labels, plain.icm_sweep(scores, before, 0.7, steps))
        posteriors = [plain.potts_log_posterior(scores, each, 0.7, steps) for each in (before, labels)]
        assert posteriors[1] >= posteriors[0]
        before = labels


@pytest.mark.parametrize(("classes", "beta"), [(2, 0.2), (2, 0.35), (4, 0.45), (6, 0.3)])
def test_beta_is_recovered_from_a_potts_field(classes, beta):
    rng = np.random.default_rng(0)
    labels, ring = rng.integers(classes, size=(96, 96)), np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
    for _, y, x in itertools.product(range(60), (0, 1), (0, 1)):
        votes = np.array([ndimage.convolve((labels == k) * 1, ring, mode="constant") for k in range(classes)])
        votes = votes[:, y::2, x::2]
        labels[y::2, x::2] = (beta * votes + rng.gumbel(size=votes.shape)).argmax(0)
    counted = count_patterns(np.pad(labels.astype(np.uint8), 1, constant_values=255), (1, 97, 1, 97), 8)
    assert estimate_beta(*counted, classes) == pytest.approx(beta, rel=0.1)


def test_pairs_are_counted_up_and_left():
    labels = np.random.default_rng(0).choice([0, 1, 2, 255], (9, 12), p=[0.7, 0.1, 0.1, 0.1]).astype(np.uint8)
    expected, index = np.zeros((4, 4), int), np.minimum(labels, 3)
    np.add.at(expected, (index[1:, :-1], index[1:, 1:]), 1)
    np.add.at(expected, (index[:-1, 1:], index[1:, 1:]), 1)
    np.testing.assert_array_equal(count_pairs(labels, (1, 9, 1, 12), 3), expected)


@pytest.mark.parametrize("steps", [plain.FOUR, plain.EIGHT])
def test_local_posteriors_match_equations_2_3_to_2_5(steps):
    image, _, means = fields((27, 41), apart=0.8, holes=0.05)
    pairs = np.array([[0.7, 0.2, 0.1], [0.15, 0.6, 0.25], [0.1, 0.3, 0.6]])
    model = plain_model(means, "local-posterior", {"pairs": pairs}, neighbours=len(steps))
    scores = log_likelihoods(image, means)
    expected = plain.most_likely(scores)
    for sweeps in range(1, 6):
        expected = plain.local_posterior_sweep(scores, expected, pairs, steps, early=sweeps <= 3)
        np.testing.assert_array_equal(labels_after(image, model, sweeps), expected)


@pytest.mark.parametrize(
    ("shape", "classes"), [((3, 3), 3), ((4, 4), 2), ((2, 5), 3), ((6, 2), 2), ((1, 7), 4)]
)
def test_pcvt_with_all_superstates_is_the_map_labelling(shape, classes):
    for seed in range(4):
        image, _, means = fields(shape, classes, apart=0.5, across=2, seed=seed)
        transitions = random_transitions(classes, seed)
        model = plain_model(means, "pcvt", {"transitions": transitions}, paths=classes ** min(shape))
        expected = plain.mesh_map(log_likelihoods(image, means), transitions)
        np.testing.assert_array_equal(labels_after(image, model, 1), expected)


@numba.njit
def ranked_superstates(merit, states):
    return best_superstates(merit, len(merit), states, 0, search_room(70))


@pytest.mark.parametrize(("pixels", "classes", "wanted"), [(1, 3, 5), (4, 3, 10), (6, 2, 64), (5, 4, 40)])
def test_best_superstates_are_those_of_brute_force(pixels, classes, wanted):
    merit = np.random.default_rng(pixels).normal(size=(pixels, classes))
    states = np.zeros((1, pixels, wanted), np.uint8)
    found = ranked_superstates(merit, states)
    ranked = sorted(
        itertools.product(range(classes), repeat=pixels), key=lambda s: -merit[range(pixels), s].sum()
    )
    assert list(map(tuple, states[0, :, :found].T)) == ranked[:wanted]


@pytest.mark.parametrize("shape", [(1, 7), (7, 1)])
def test_bp_is_exact_on_a_chain(shape):
    image, _, means = fields(shape, across=2)
    result = geohmm.segment(image, model=plain_model(means, "bp", {"switch": 0.05, "noise": [2, 3]}))
    contrast = (np.diff(image.reshape(2, 7)) ** 2 / [[2], [3]]).mean(0)
    likelihood = np.exp(bp.EVIDENCE * log_likelihoods(image, means).reshape(7, 3))
    expected = plain.chain_posteriors(likelihood, 0.05 ** np.exp(-bp.EDGES * contrast))
    np.testing.assert_allclose(result.probabilities.values.reshape(3, 7).T, expected, atol=1e-5)


def test_bp_without_smoothing_is_maximum_likelihood():
    image, _, means = fields((40, 50), holes=0.1)
    model = plain_model(means, "bp", {"switch": 0.01, "noise": [2, 2]}, smoothing=0)
    np.testing.assert_array_equal(
        labels_after(image, model, 1), plain.most_likely(log_likelihoods(image, means))
    )


@pytest.mark.parametrize(
    ("shape", "classes", "smoothing"), [((37, 45), 3, 1), ((66, 30), 6, 2), ((20, 70), 2, 0.2)]
)
def test_bp_matches_plain_message_passing_on_a_grid(shape, classes, smoothing):
    image, _, means = fields(shape, classes, apart=1, across=7, holes=0.05, seed=classes)
    model = plain_model(means, "bp", {"switch": 0.04, "noise": [2, 3]}, smoothing=smoothing)
    strength = smoothing / bp.EVIDENCE
    likelihood = np.nan_to_num(softmax(log_likelihoods(image, means) / max(strength, 1), -1))
    contrasts = [np.nan_to_num((np.diff(image, axis=axis) ** 2 / [[[2]], [[3]]]).mean(0)) for axis in (1, 2)]
    switches = [0.04 ** (min(strength, 1) * np.exp(-bp.EDGES * contrast)) for contrast in contrasts]
    expected = plain.loopy_posteriors(likelihood, *switches, 2)
    found = geohmm.segment(image, model=model).probabilities.values.transpose(1, 2, 0)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(("shape", "bands"), [((23, 61), 1), ((40, 24), 3), ((1, 9), 2)])
def test_the_denoising_filter_matches_its_formula(shape, bands):
    image, _, _ = fields(shape, bands=bands, apart=3, across=6, holes=0.05)
    image[0, np.random.default_rng(1).random(shape) < 0.1] = np.nan
    noise = np.linspace(0.7, 2, bands)
    features = Features.of(Standardise.identity(bands), Denoise(noise))
    found = features.spectra(image, Storage.plain(bands)).values[
        RING : RING + shape[0], :, RING : RING + shape[1]
    ]
    np.testing.assert_allclose(found.swapaxes(0, 1), plain.denoised(image, EDGE * noise), rtol=1e-5)


def stencils(band, steps):
    """(1 + step, y, x): each pixel, then its neighbours."""
    framed = np.pad(band.astype(float), 1, constant_values=np.nan)
    return np.array([np.roll(framed, step, (0, 1))[1:-1, 1:-1] for step in [(0, 0), *-np.array(steps)]])


@pytest.mark.parametrize(("blur", "trained"), [(0, False), (0.6, False), (0.6, True)])
def test_domain_conversion_weighs_by_the_correlation_within_classes(blur, trained):
    truth = voronoi((200, 200), 3, across=40)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=truth.shape), blur)
    correlations = np.corrcoef(stencils(noise, STEPS[:4])[:, 1:-1, 1:-1].reshape(5, -1))
    beta = np.linalg.solve(correlations + 0.1 * np.eye(5), np.ones(5))
    source = {"train": patches(truth)} if trained else {"classes": 3}
    model = geohmm.fit(3 * truth + noise / noise.std(), domain_conversion=True, method="ml", **source)
    np.testing.assert_allclose(model.features.step(Convert).weights[0], beta / beta.sum(), atol=0.025)


@pytest.mark.usefixtures("small_cells")
@pytest.mark.parametrize("neighbours", [4, 8])
def test_domain_conversion_matches_section_3_2(neighbours):
    image, _, _ = fields((110, 101), holes=0.03)
    options = {"method": "ml", "emission": "normal", "neighbours": neighbours, "max_iter": 1}
    result = geohmm.segment(image, classes=3, domain_conversion=True, **options)
    converted = []
    for band, beta in zip(image, result.model.features.step(Convert).weights[..., None, None], strict=True):
        stack = stencils(band, STEPS[:neighbours])
        weight = (beta * np.isfinite(stack)).sum(0)
        mean = np.where(weight > 0.25, np.nansum(beta * stack, 0) / weight.clip(1e-9), stack[0])
        converted.append(mean + 0 * stack[0])
    model = result.model.replace(features=Features.of(Standardise.identity(2)))
    model = model.replace(emission=type(model.emission)(result.model.means, result.model.covariances))
    expected = geohmm.segment(np.array(converted), model=model).probabilities
    np.testing.assert_allclose(result.probabilities, expected, atol=2e-4)
