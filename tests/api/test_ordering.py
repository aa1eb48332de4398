"""A saved model is given an undated stack whose dates are in another order."""

from functools import cache

import numpy as np
import pytest

import geohmm
from tests.farm import Farm, FarmSeason

SIZE = 192


class ClearSeason(FarmSeason):
    def _clouds(self, day, top, bottom):
        return np.zeros((bottom - top, SIZE), bool)


@cache
def fitted(dates, ndvi):
    farm = Farm(SIZE)
    stack = ClearSeason(farm).rows(0, SIZE)[np.linspace(3, 15, dates).astype(int)].astype("float32")
    stack[stack == 0] = np.nan
    if ndvi:
        stack = (stack[:, 3] - stack[:, 2]) / (stack[:, 3] + stack[:, 2] - 2000)
    truth = farm.rows(0, SIZE)[1]
    return stack, truth, geohmm.fit(stack, train=truth * (np.arange(SIZE) // 32 % 2).astype("uint8"))


@pytest.mark.parametrize(("dates", "ndvi"), [(8, False), (4, False), (4, True)])
def test_another_order_is_mapped_right_or_refused(dates, ndvi):
    stack, truth, model = fitted(dates, ndvi)
    labels = geohmm.segment(stack, model=model).labels.values
    assert (labels == truth)[truth > 0].mean() > 0.95
    given = np.arange(dates)
    for order in given[::-1], np.roll(given, 1), [0, 2, 1, *given[3:]]:
        if dates == 8 and order[1] == 2:  # two neighbours among eight dates are too alike to spoil the map
            labels = geohmm.segment(stack[order], model=model).labels.values
            assert (labels == truth)[truth > 0].mean() > 0.9
            continue
        with pytest.raises(geohmm.GeohmmError, match="order"):
            geohmm.segment(stack[order], model=model)
