"""Confidence, probabilities and rejection come from the labelling pass."""

import numpy as np
import pytest
import rasterio

import geohmm
from geohmm.engine.cells import ModelPass
from geohmm.kernels import planes
from geohmm.kernels.posteriors import certainties
from geohmm.legend import NODATA
from geohmm.options import METHODS
from tests.scenes import fields, patches

IMAGE, TRUTH, _ = fields((130, 170), bands=3, holes=0.02)
IMAGE[:, :60, :50] = np.nan


@pytest.mark.parametrize("temperature", [0.5, 1, 3, 20])
def test_the_kernel_agrees_with_numpy(temperature):
    rng = np.random.default_rng(0)
    expected = rng.dirichlet(np.full(5, 0.2), (9, 64)).transpose(2, 0, 1).astype(np.float32)
    expected[expected < 1e-20] = 0
    labels, out = rng.integers(0, 5, (9, 64), np.uint8), planes.empty(9, 6, 64)
    labels[3, 10:40] = NODATA
    posterior, scores = planes.copy(expected.transpose(1, 0, 2)), planes.copy(rng.normal(size=(9, 5, 64)))
    certainties(posterior, scores, np.zeros(5, np.float32), 0.0, 1 / temperature, labels, out)
    powers = expected.astype(float) ** (1 / temperature)
    expected = np.where(labels == NODATA, np.nan, powers / powers.sum(0))
    np.testing.assert_allclose(out[:, 1:].transpose(1, 0, 2), expected, rtol=2e-5, atol=1e-30)
    np.testing.assert_array_equal(out[:, 0], np.take_along_axis(out, 1 + labels[:, None] % 5, 1)[:, 0])


@pytest.mark.usefixtures("small_cells")
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    "options",
    [*({"method": method, "train": patches(TRUTH)} for method in METHODS), {"classes": 3}],
    ids=[*METHODS, "clusters"],
)
def test_the_pass_gives_what_decoding_again_does(tmp_path, monkeypatch, options):
    plain = geohmm.segment(IMAGE, max_iter=3, **options)
    confidence, probabilities = plain.confidence.values, plain.probabilities.values
    monkeypatch.setattr(ModelPass, "decode_again", None)
    files = {name: tmp_path / f"{name}.tif" for name in ("confidence", "probabilities")}
    result = geohmm.segment(IMAGE, max_iter=3, reject=0.9, **files, **options)
    for name, expected in ("confidence", confidence[None]), ("probabilities", probabilities):
        with rasterio.open(files[name]) as file:
            np.testing.assert_array_equal(file.read(), expected)
    np.testing.assert_array_equal(result.labels != plain.labels, confidence < 0.9)
