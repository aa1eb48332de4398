"""Which training fields are independent, and the folds and holdouts that keep the others together."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from geohmm.engine.sample import WindowSample
from geohmm.errors import GeohmmError

FOLDS = 3
LAGS = np.array([1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96])
RISEN = 0.6  # of the way from neighbours' variance to that of distant pixels
FINE = 2  # cells to a reach
LINKS = (0, 1), (0, 2), (1, -1), (1, 0), (1, 1), (2, 0)  # to the cells within a reach, one way
WIDEST = 8  # cells; a wider chain of points is no single field, and is cut into parts of this side


def variogram_range(sample: WindowSample) -> float:
    """Return the variogram's range: how many pixels apart places are still alike, as those of a field are."""
    values = sample.values[:: -(-len(sample.values) // 8)]
    sums, counts = np.zeros((2, len(LAGS), len(values)))
    for place in sample.places[:16]:
        window = values[:, *place.slices]
        for side in window, window.mT:
            lines = side[:, :: -(-side.shape[1] // 16)].astype(float)
            for number, lag in enumerate(LAGS[0.75 * lines.shape[2] >= LAGS]):
                # Roots of differences resist outliers (Cressie and Hawkins 1980).
                roots = np.sqrt(np.abs(lines[..., lag:] - lines[..., :-lag]))
                sums[number] += np.fmax(roots, 0).sum((1, 2))
                counts[number] += np.isfinite(roots).sum((1, 2))
    measured = counts.max(1) >= 100
    variances = (sums[measured] / counts[measured].clip(1)) ** 4
    if not variances.any():
        return 0
    variances = variances[:, variances.any(0)]
    curve = np.maximum.accumulate((variances / variances.max(0)).mean(1))
    if curve[0] > 0.75 * curve[-1]:  # unrelated samples, side by side
        return 0
    return float(np.interp(curve[0] + RISEN * (curve[-1] - curve[0]), curve, LAGS[measured]))


def groups_of(
    fields: np.ndarray, kinds: np.ndarray, rows: np.ndarray, cols: np.ndarray, reach: float
) -> np.ndarray:
    """Return each pixel's group, from 0. Points and patches under `reach` across join their near neighbours.

    Only pixels of one kind, or class, are joined. Larger fields take in the small ones on them.
    """
    _, first, fields, sizes = np.unique(fields, True, True, True)
    side = reach / FINE
    places = np.array([place - place.min(initial=0) for place in (rows, cols)], float)
    centres = np.array([np.bincount(fields, place) for place in places]) / sizes
    small = np.bincount(fields, np.square(places - centres[:, fields]).sum(0)) / sizes < reach**2 / 6
    if side < 1 or not small.any():
        return fields
    span = int(places.max() / side) + 2 * FINE + 1

    def cells_of(kinds: np.ndarray, places: np.ndarray) -> np.ndarray:
        down, across = (places / side).astype(int)
        return (kinds.astype(int) * span + down) * span + across

    # The cells of small fields form chains, and each chain is cut into clusters.
    cell_of_small, cells = pd.factorize(pd.Index(cells_of(kinds[first[small]], centres[:, small])), sort=True)
    links = [
        np.intersect1d(cells + step, cells, assume_unique=True, return_indices=True)[1:]
        for step in np.dot(LINKS, (span, 1))
    ]
    chains = linked(len(cells), np.hstack(links))
    corners = pd.DataFrame({"down": cells // span % span, "across": cells % span})
    parts = (corners - corners.groupby(chains).transform("min")) // WIDEST
    clusters = parts.groupby([chains, *parts]).ngroup().to_numpy()

    # A cluster goes by the first large field that covers any of it, or else by a new number.
    numbers, large = len(sizes) + np.unique(clusters), ~small[fields]
    under = cells.get_indexer(cells_of(kinds[large], places[:, large]))
    np.minimum.at(numbers, clusters[under[under >= 0]], fields[large][under >= 0])
    groups = np.arange(len(sizes))
    groups[small] = numbers[clusters[cell_of_small]]
    return ranks(groups)[fields]


def ranks(values: ArrayLike) -> np.ndarray:
    """Number values from 0, in rising order and alike where they are equal."""
    return np.unique(values, return_inverse=True)[1]


def linked(count: int, ends: np.ndarray) -> np.ndarray:
    """Give each of `count` things the lowest number that links (2, link) lead to."""
    chains = np.arange(count)
    while np.not_equal(*(pairs := chains[ends])).any():
        np.minimum.at(chains, pairs.max(0), pairs.min(0))
        chains = chains[chains]
    return chains


def folds_of(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each pixel's fold. A class's groups are dealt out by size; those it needs are in none (-1)."""
    _, first, groups, sizes = np.unique(groups, True, True, True)
    places = pd.Series(-sizes).groupby(classes[first]).rank(method="first").to_numpy(int) - 1
    folds = ((places + classes[first]) % FOLDS)[groups]
    for fold in range(FOLDS):
        folds[needed(folds == fold, groups, classes)] = -1
    return folds


def needed(held: np.ndarray, groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Find the pixels of the groups without which a class would have none but `held` ones."""
    return np.isin(groups, groups[np.bincount(classes, ~held)[classes] == 0])


def hold_out(groups: np.ndarray, classes: np.ndarray, mapped: int, share: float, seed: int) -> np.ndarray:
    """Choose the pixels of about `share` of each class's groups; a class always keeps one to train on.

    The first `mapped` pixels lie on the scene. The others are samples, which go with the ground they lie on.
    """
    generator = np.random.default_rng(seed)
    chosen: list[int] = []
    names, first = np.unique(groups[:mapped], return_index=True)
    for k in np.unique(classes[first]):
        members = generator.permutation(names[classes[first] == k])
        chosen.extend(members[: min(max(round(share * len(members)), 1), len(members) - 1)])
    held = np.isin(groups, chosen)
    held &= ~needed(held, groups, classes)
    if not held.any():
        raise GeohmmError(
            "--holdout needs a class with two or more separate fields, and points that lie close together "
            "count as one; label more places or drop it"
        )
    return held
