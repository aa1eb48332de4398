"""The prior that counts fields, the network, and validation on whole fields."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import geohmm
from geohmm.engine.sample import WindowSample
from geohmm.io.reader import Pixels
from geohmm.io.source import Source
from geohmm.kernels.planes import empty, from_rows
from geohmm.kernels.posteriors import certainties
from geohmm.model.calibration import ClassShares, fit_calibration
from geohmm.model.emissions.network import Network
from geohmm.model.emissions.subclasses import kinds_for, subclasses
from geohmm.model.emissions.variance import FieldSample, VarianceComponents
from geohmm.training.groups import groups_of, variogram_range
from geohmm.training.held_out import choose
from geohmm.training.pixels import Labelled, read_labelled
from geohmm.window import Window

SIDE = 12
PARCELS = np.arange(256).reshape(16, 16).repeat(SIDE, 0).repeat(SIDE, 1)
INSIDE = (np.indices(PARCELS.shape) % SIDE > 0).all(0)  # keeps a class's fields from touching


def district(seed, apart, between, noise=1.0, classes=3, bands=4):
    """An image whose fields differ, its truth, and labels on a third of the fields."""
    rng = np.random.default_rng(seed)
    crops = rng.permutation(256) % classes
    colours = apart * np.eye(classes, bands)[crops] + between * rng.normal(size=(256, bands))
    image = colours[PARCELS].transpose(2, 0, 1) + noise * rng.normal(size=(bands, *PARCELS.shape))
    truth = (crops + 1).astype(np.uint8)[PARCELS]
    return image.astype(np.float32), truth, truth * INSIDE * (rng.random(256) < 1 / 3)[PARCELS]


def sample_of(rows, classes, fields):
    return FieldSample.of(rows.astype(np.float32), classes, fields, np.ones(len(rows)))


def to_rows(planes, count):
    return planes.transpose(0, 2, 1).reshape(-1, planes.shape[1])[:count]


@pytest.mark.parametrize("count", [2, 8])
def test_a_new_field_lies_where_the_prior_expects_it(count):
    """Over many classes, the squared distance of a pixel from an unseen field averages one a band."""
    rng, fields = np.random.default_rng(count), np.arange(100 * count).repeat(30)
    rows = 2 * rng.normal(size=(100 * count, 3))[fields] + rng.normal(size=(len(fields), 3))
    hierarchy = VarianceComponents.of(sample_of(rows, fields // count, fields))
    expected = 1 + 4 * (1 + 1 / count)
    assert np.trace(hierarchy.new_field.mean(0)) / 3 == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_class_of_two_kinds_is_split_and_one_of_one_kind_is_not(seed):
    rng = np.random.default_rng(seed)
    fields = np.arange(60).repeat(100)
    rows = rng.normal(size=(6000, 4))
    rows[:3000, 0] += np.where(fields[:3000] % 2, 6, -6)
    sample = sample_of(rows, fields // 30, fields)
    means, covariances = VarianceComponents.of(sample)
    (shares, centres, _), (whole, _, _) = (
        subclasses(sample, k, kinds_for(sample), means[k], covariances[k]) for k in (0, 1)
    )
    assert len(whole) == 1
    assert shares[-1] == pytest.approx(4 / (4 + 30), abs=0.01)
    assert shares[centres[:, 0] < -4].sum() == pytest.approx(shares[centres[:, 0] > 4].sum(), abs=0.02)
    assert shares[abs(centres[:, 0]) > 4].sum() == pytest.approx(1 - shares[-1])


def test_more_pixels_of_the_same_fields_add_no_certainty():
    rng, spreads = np.random.default_rng(0), []
    offsets = rng.normal(size=(6, 2))
    for pixels in 100, 500:
        fields = np.arange(6).repeat(pixels)
        rows = offsets[fields] + rng.normal(size=(len(fields), 2)) / 10
        spreads.append(VarianceComponents.of(sample_of(rows, fields // 3, fields)).new_field)
    np.testing.assert_allclose(*spreads, atol=0.05)


@pytest.mark.parametrize(("classes", "bands"), [(2, 1), (5, 7)])
def test_the_network_kernel_matches_numpy(classes, bands):
    rng = np.random.default_rng(bands)
    hidden, output = rng.normal(size=(6, bands + 1)), rng.normal(size=(classes, bands + 7))
    rows, densities = rng.normal(size=(70, bands)), rng.normal(size=(70, classes))
    scores, inputs = from_rows(densities), np.column_stack([rows, np.ones(70)])
    Network(hidden, output, 0.25).blend(from_rows(rows), scores)
    logits = np.hstack([inputs, (inputs @ hidden.T).clip(0)]) @ output.T
    np.testing.assert_allclose(to_rows(scores, 70), 0.75 * densities + 0.25 * logits, atol=1e-4)


def error_of_points(rows, classes):
    """Train on every other one of unrelated points, and map them one by one."""
    image, truth = rows.T.reshape(-1, 40, 50), np.uint8(classes + 1).reshape(40, 50)
    trained = np.indices(truth.shape).sum(0) % 2 == 0
    labels = geohmm.segment(
        image, train=truth * trained * (np.arange(40) % 2)[:, None].astype("uint8"), method="ml"
    ).labels.values
    return np.mean((labels != truth)[~trained])


def test_held_out_points_bring_in_the_network_for_a_chequered_border():
    rows = np.random.default_rng(0).uniform(-1, 1, (2000, 2)) * [1, 50] + [3, -20]
    assert error_of_points(rows, (np.sin(5 * rows[:, 0]) > 0) ^ (rows[:, 1] > -20)) < 0.15


def test_a_faint_difference_is_found_under_loud_noise_in_many_bands():
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=2000)
    rows = rng.normal(size=(2000, 20)) @ rng.normal(size=(20, 60)) + rng.normal(size=(2000, 60)) / 2
    assert error_of_points(rows + classes[:, None] * np.resize([0.35, -0.35], 60), classes) < 0.07


def test_a_preferred_setting_stays_until_enough_fields_favour_another():
    def chosen(fields, pixels):
        return choose(np.repeat([[1.0], [0.0]], fields * pixels, 1), np.arange(fields).repeat(pixels))

    assert [chosen(1, 1000), chosen(2, 1000), chosen(5, 1)] == [0, 0, 1]


def test_priors_move_from_the_labels_shares_towards_the_scene_s():
    rng, true = np.random.default_rng(0), np.array([0.7, 0.2, 0.1])
    values = 4 * rng.choice(3, 20_000, p=true) + rng.normal(size=20_000)
    priors = ClassShares(np.full(3, 1 / 3), 2).priors(-np.square(values - 4 * np.arange(3)[:, None]))
    np.testing.assert_allclose(priors**0.5 / np.sum(priors**0.5), 0.6 / 3 + 0.4 * true, atol=0.01)


def test_reach_follows_the_size_of_fields_and_is_nil_for_unrelated_pixels():
    rng, scene = np.random.default_rng(0), Window.of((240, 240))
    reaches = [
        variogram_range(
            WindowSample.of(
                {scene: rng.normal(size=(3, 240 // side, 240 // side)).repeat(side, 1).repeat(side, 2)}, scene
            )
        )
        for side in (1, 10, 30)
    ]
    assert reaches[0] == 0 and 5 < reaches[1] < 10 and 15 < reaches[2] < 30


@pytest.mark.parametrize("seed", range(5))
def test_clusters_of_points_are_groups(seed):
    rng = np.random.default_rng(seed)
    centres = 60 * np.stack(np.divmod(rng.choice(100, 20, replace=False), 10)) + rng.integers(
        20, size=(2, 20)
    )
    rows, cols = centres.repeat(15, 1) + rng.integers(8, size=(2, 300))
    kinds = rng.integers(2, size=20).repeat(15) + 2 * (np.arange(300) % 2)
    groups = groups_of(np.arange(300), kinds, rows, cols, 16)
    near = (np.hypot(rows[:, None] - rows, cols[:, None] - cols) < 16) & (kinds[:, None] == kinds)
    expected = connected_components(near)[1]
    np.testing.assert_array_equal(groups[:, None] == groups, expected[:, None] == expected)


def test_points_in_one_field_get_no_figure_and_are_not_split_by_holdout():
    image, truth, train = district(0, apart=3, between=1.5, noise=0.5)
    field = PARCELS[truth == 1][0] == PARCELS
    train = np.where(train == 1, 0, train) + (field & (np.indices(truth.shape) % 2 == 0).all(0))
    result = geohmm.segment(image, train=train.astype(np.uint8), holdout=0.3)
    assert result.training["fields"][0] == 1 and result.training["pixels"][0] == (train == 1).sum()
    assert result.training["held_out_accuracy"].isna().tolist() == [True, False, False]


def test_the_table_and_confidence_tell_the_truth_about_unseen_fields():
    gaps, excess, ranking = [], [], []
    for seed in range(3):
        image, truth, train = district(seed, apart=2, between=1, noise=0.5)
        result = geohmm.segment(image, train=train)
        unseen = ~np.isin(PARCELS, PARCELS[train > 0])
        right, confidence = (result.labels.values == truth)[unseen], result.confidence.values[unseen]
        gaps.append(result.training["held_out_accuracy"].mean() - right.mean())
        excess.append(confidence.mean() - right.mean())
        inner = ndimage.binary_erosion(INSIDE, iterations=2)[unseen]  # so edges cannot explain it
        ranking.append(roc_auc_score(right[inner], confidence[inner]))
        np.testing.assert_array_equal(result.probabilities.values.argmax(0) + 1, result.labels)
    assert abs(np.mean(gaps)) < 0.05 and abs(np.mean(excess)) < 0.05 and np.mean(ranking) > 0.75


def test_own_evidence_matches_its_formula():
    rng = np.random.default_rng(0)
    logs, scores, priors = 8 * rng.normal(size=(50, 4)), rng.normal(size=(50, 4)), np.array([1.0, 2, 3, 4])
    posterior, bias, out = from_rows(softmax(logs, 1), 0), np.log(priors).astype(np.float32), empty(1, 5, 64)
    certainties(posterior, from_rows(scores), bias, 8.0, 1 / 12, np.zeros((1, 64), np.uint8), out)
    found = to_rows(out, 50)[:, 1:]
    gaps, own = logs.max(1, keepdims=True) - logs, scores + np.log(priors)
    own = np.take_along_axis(own, logs.argmax(1)[:, None], 1) - own
    np.testing.assert_allclose(found, softmax(-np.maximum(gaps + 8 * own, gaps / 100) / 12, 1), rtol=1e-3)


def test_many_fields_give_the_true_temperature_and_few_the_usual_one():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(3, 4000))
    truth = (logs + rng.gumbel(size=logs.shape)).argmax(0)
    found = [fit_calibration(softmax(8 * logs, 0), None, truth, np.ones(4000), n, 2)[0] for n in (4000, 0.01)]
    assert found == [pytest.approx(8, rel=0.2), 2]


def test_a_stray_field_captures_no_ground():
    image, truth, train = district(1, apart=6, between=1, noise=0.3)
    stray = PARCELS[(truth == 2) & ~np.isin(PARCELS, PARCELS[train > 0])][0] == PARCELS
    labels = geohmm.segment(image, train=np.where(stray & INSIDE, 1, train).astype(np.uint8)).labels.values
    assert (labels[stray] == 2).mean() > 0.9 and (labels[truth == 2] == 1).mean() < 0.005


def test_small_plots_stay_where_classes_are_clear():
    image, truth, train = district(2, apart=4, between=0.1)
    middle = (abs(np.indices(truth.shape) % SIDE - 6) <= 1).all(0)
    plots = middle & (truth == 1) & (train == 0)
    image[:2, plots] += np.float32([-4, 4])[:, None]
    labels = geohmm.segment(image, train=train).labels.values
    assert (labels[plots] == 2).mean() > 0.8 and (labels != truth)[~plots].mean() < 0.005


def test_adapting_is_declined_where_unlabelled_ground_would_draw_a_class_away():
    image, truth, train = district(3, apart=3, between=0.5, classes=4)
    image[:, truth == 4] += np.float32([3, 0, 0, 6])[:, None] + 3 * (
        image[:, truth == 4] - [[0], [0], [0], [3]]
    )
    plain, adapted = (geohmm.fit(image, train=train * (train < 4), adapt=adapt) for adapt in (False, True))
    np.testing.assert_array_equal(adapted.means, plain.means)


def test_adapting_is_taken_up_where_a_few_points_describe_the_classes_badly():
    image, truth, _ = district(4, apart=3, between=0, bands=12)
    train = truth * (np.indices(truth.shape) % 40 == 6).all(0)
    errors = [
        (
            geohmm.segment(image, train=train, method="ml", emission="normal", adapt=adapt).labels.values
            != truth
        ).mean()
        for adapt in (False, True)
    ]
    assert errors[1] < 0.7 * errors[0]


def test_validation_sees_small_fields_though_large_ones_have_more_pixels():
    """The upper half's windows are one field each, and the lower half's have four of 12 x 12 pixels."""
    rows, cols = np.indices((1024, 1280)).reshape(2, -1)
    small = (rows >= 512) & (rows % 64 < 12) & (cols % 64 < 12)
    fields = np.where(rows < 512, rows // 128 * 10 + cols // 128, 100 + rows // 64 * 20 + cols // 64)
    labelled = Labelled(rows, cols, fields % 2, fields).take((rows < 512) | small)
    source = Source(Pixels(da.zeros((1, 1024, 1280), dtype=np.float32), np.full(1, np.nan)))
    _, windows = read_labelled(
        source, labelled, 2, lambda read, block, y, x: read(block)[:, y - block.top, x - block.left].T, seed=0
    )
    assert len(windows.windows) == 32 and min(box.top for box in windows.windows) >= 512
