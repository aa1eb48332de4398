import tracemalloc

import numpy as np

from geohmm.compute.store import pack, unpack


def test_packed_labels_hold_no_more_memory_than_their_length():
    labels = np.random.default_rng(0).integers(0, 6, (32, 32), np.uint8).repeat(32, 0).repeat(32, 1)
    tracemalloc.start()
    packed = pack(labels, 8)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < sum(map(len, packed)) + 100_000 < labels.nbytes / 4
    np.testing.assert_array_equal(unpack(packed.whole, labels.shape), labels)
