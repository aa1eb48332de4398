"""How often the intervals of a survey of segments hold the truth, and how much a map narrows them.

python -m tests.benchmarks.segments TRUTH MAP... [--segments 100] [--side 32]

Each of 200 surveys is a simple random sample of squares of so many pixels, drawn here in memory.
"""

import argparse

import numpy as np
from scipy import stats

from geohmm.analysis.survey.regression import Segments, regression_estimate
from tests.benchmarks.measure import read


def counts(labels, classes, side):
    """The pixels of each class in each whole square."""
    rows, columns = np.array(labels.shape) // side
    squares = labels[: rows * side, : columns * side].reshape(rows, side, columns, side)
    return np.stack([(squares == value).sum((1, 3)).ravel() for value in classes], 1)


def surveys(truth, mapped, segments, side, repeats=200):
    """For each crop over 2%, the coverage, and the mean width over that of the survey alone."""
    y, x = (counts(labels, np.unique(truth[truth > 0]), side) for labels in (truth, mapped))
    rng, total, frame, hits, widths, alone = np.random.default_rng(0), y.sum(0), len(y), [], [], []
    factor = 2 * stats.t.ppf(0.975, segments - 1) * frame * np.sqrt(1 / segments - 1 / frame)
    for _ in range(repeats):
        at = rng.choice(frame, segments, replace=False)
        sample = Segments(y[at], x[at], y[at].sum(1), np.full(segments, frame / segments), 0 * at)
        found, _ = regression_estimate(sample, x.sum(0), total.sum())
        hits.append((found.low <= total) & (total <= found.high))
        widths.append(found.high - found.low)
        alone.append(factor * y[at].std(0, ddof=1))
    common = total > 0.02 * total.sum()
    return np.mean(hits, 0)[common], (np.mean(widths, 0) / np.mean(alone, 0))[common]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth")
    parser.add_argument("maps", nargs="+")
    parser.add_argument("--segments", type=int, default=100)
    parser.add_argument("--side", type=int, default=32)
    options = parser.parse_args()
    for path in options.maps:
        truth, mapped = read(options.truth), read(path)
        held, width = surveys(truth, mapped, options.segments, options.side)
        print(
            f"{path}: error {(truth != mapped).mean():.1%}, lowest coverage {held.min():.1%}, "
            f"width {width.mean():.2f} ({width.min():.2f} to {width.max():.2f})"
        )
