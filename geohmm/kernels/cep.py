"""Complete enumeration propagation (Baumgartner et al. 2016, equations 17 and 18)."""

import numpy as np

from geohmm.kernels.jit import kernel
from geohmm.kernels.lanes import WIDTH, as_floats, load, store, transpose, where

FLOOR = 1e-12  # keeps left x up x transition clear of float32's slow denormals


@kernel
def propagate(likelihood: np.ndarray, transitions: np.ndarray, prior: np.ndarray) -> None:
    """Fill `prior` with each pixel's class probabilities given the pixels above and to its left.

    `transitions` is indexed (left, up, state). With p the normalised `prior x likelihood`,
    `prior[k] = sum_mn transitions[m, n, k] p_left[m] p_up[n]`. The tile is swept in bands of 32 rows, each
    row one step behind the row above, so that the lanes of a vector are an anti-diagonal.
    """
    rows, classes, cols = likelihood.shape
    uniform = 1 / classes
    skew = classes * cols - 1
    skewed = np.empty((WIDTH, classes, WIDTH), np.float32)
    predicted = np.empty((WIDTH, classes, WIDTH), np.float32)
    # Lanes start at column 1; column 0 holds the row above the band, so "up" is a load from column 0.
    state = np.empty((classes, 2 * WIDTH), np.float32)
    above = np.full((classes, cols + 3 * WIDTH), uniform, np.float32)
    spare = np.zeros((WIDTH, 3 * WIDTH), np.float32)
    for top in range(0, rows, WIDTH):
        state[:] = uniform
        for first in range(0, cols + WIDTH, WIDTH):
            inside = 0 < first < cols
            for k in range(classes):
                if inside:
                    start = (top * classes + k) * cols + first
                    transpose(likelihood, start, skew, skewed, k * WIDTH, classes * WIDTH)
                    continue
                # The first and last diagonals stick out of the tile, where the likelihood is 0.
                for row in range(WIDTH):
                    store(spare, (row, WIDTH if first else 0), 0)
                    edge = load(likelihood, (top + row, k, cols - WIDTH if first else 0))
                    store(spare, (row, 0 if first else WIDTH), edge)
                transpose(spare, WIDTH, 3 * WIDTH - 1, skewed, k * WIDTH, classes * WIDTH)
            for step in range(WIDTH):
                for k in range(classes):
                    state[k, 0] = above[k, WIDTH + first + step]
                total = as_floats(0)
                for k in range(0, classes, 2):  # two states at a time share their loads
                    other = min(k + 1, classes - 1)
                    one, two = as_floats(0), as_floats(0)
                    for left in range(classes):
                        mixed_one, mixed_two = as_floats(0), as_floats(0)
                        for up in range(classes):
                            neighbour = load(state, (up, 0))
                            mixed_one += neighbour * transitions[left, up, k]
                            mixed_two += neighbour * transitions[left, up, other]
                        one += mixed_one * load(state, (left, 1))
                        two += mixed_two * load(state, (left, 1))
                    store(predicted, (step, k, 0), one)
                    store(predicted, (step, other, 0), two)
                for k in range(classes):
                    total += load(predicted, (step, k, 0)) * load(skewed, (step, k, 0))
                scale = 1 / total
                for k in range(classes):
                    posterior = load(predicted, (step, k, 0)) * load(skewed, (step, k, 0)) * scale
                    store(state, (k, 1), where(total > 0, posterior + FLOOR, uniform))
                    above[k, first + step + 1] = state[k, WIDTH]
            for k in range(classes):
                if inside:
                    start = (top * classes + k) * cols + first
                    transpose(predicted, k * WIDTH, classes * WIDTH, prior, start, skew)
                    continue
                column = cols - WIDTH if first else 0
                for row in range(WIDTH):
                    store(spare, (row, 0), load(prior, (top + row, k, column)))
                transpose(predicted, k * WIDTH, classes * WIDTH, spare, WIDTH, 3 * WIDTH - 1)
                for row in range(WIDTH):
                    store(prior, (top + row, k, column), load(spare, (row, 0 if first else WIDTH)))
