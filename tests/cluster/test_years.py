"""Years on a cluster."""

import numpy as np
import pandas as pd
import pytest

import geohmm
from geohmm.io.scene.open import open_stored

pytestmark = pytest.mark.slow


def test_years_give_the_bits_that_threads_do(cluster, image, tmp_path):
    corner = open_stored(image)[:, :640, :1100]
    first = geohmm.segment(corner, classes=4, method="ml").probabilities.compute()
    geohmm.to_raster(first, tmp_path / "first.tif", co={"COMPRESS": "NONE"})
    inputs = [tmp_path / "first.tif", first.copy(data=np.roll(first.values, 5, 2))]
    here, there = geohmm.years(inputs), geohmm.years(inputs, scheduler=cluster.address, chunks=512)
    np.testing.assert_array_equal([*there.maps.values()], [*here.maps.values()])
    pd.testing.assert_frame_equal(there.rotation, here.rotation, check_exact=True)
    pd.testing.assert_frame_equal(there.transitions, here.transitions, check_exact=True)
