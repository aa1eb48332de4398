"""Which training fields are independent, and the folds and holdouts that keep the others together."""

import numpy as np
import pandas as pd

from geohmm.engine.sample import WindowSample
from geohmm.errors import GeohmmError

FOLDS = 3
LAGS = np.array([1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96])
RISEN = 0.6  # of the way from neighbours' variance to that of distant pixels
FINE = 2  # cells to a reach
LINKS = (0, 1), (0, 2), (1, -1), (1, 0), (1, 1), (2, 0)  # to the cells within a reach, one way
WIDEST = 8  # cells; a wider chain of points is no single field, and is cut into squares of this side


def variogram_range(sample: WindowSample) -> float:
    """How many pixels apart two places are still alike, as those of one field are: the variogram's range."""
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
    """Each pixel's group, from 0. Points and patches under `reach` across join their near neighbours.

    Only pixels of one kind, or class, are joined. Larger fields take in the small ones on them.
    """
    _, first, fields, sizes = np.unique(fields, True, True, True)
    side = reach / FINE
    places = np.stack([rows - rows.min().clip(max=0), cols - cols.min().clip(max=0)]).astype(float)
    centres = np.array([np.bincount(fields, place) for place in places]) / sizes
    small = np.bincount(fields, np.square(places - centres[:, fields]).sum(0)) / sizes < reach**2 / 6
    if side < 1 or not small.any():
        return fields
    span = int(places.max() / side) + 2 * FINE + 1

    def cells_of(kinds: np.ndarray, places: np.ndarray) -> np.ndarray:
        down, across = (places / side).astype(np.int64)
        return (kinds.astype(np.int64) * span + down) * span + across

    cells, own = np.unique(cells_of(kinds[first[small]], centres[:, small]), return_inverse=True)
    chains = _chains(cells, span)
    down, across = cells // span % span, cells % span
    corners = np.full((2, len(cells)), span)
    np.minimum.at(corners[0], chains, down)
    np.minimum.at(corners[1], chains, across)
    squares = (np.stack([down, across]) - corners[:, chains]) // WIDEST
    clusters = np.unique((chains * span + squares[0]) * span + squares[1], return_inverse=True)[1]

    names, large = len(sizes) + np.arange(clusters.max() + 1), ~small[fields]
    covered = cells_of(kinds[large], places[:, large])
    at = np.searchsorted(cells, covered).clip(0, len(cells) - 1)
    shared = cells[at] == covered
    np.minimum.at(names, clusters[at[shared]], fields[large][shared])
    groups = np.arange(len(sizes))
    groups[small] = names[clusters[own]]
    return np.unique(groups, return_inverse=True)[1][fields]


def _chains(cells: np.ndarray, span: int) -> np.ndarray:
    """For sorted cells of a grid `span` wide, the first of the chain of links that each is in."""
    wanted = cells[:, None] + np.array(LINKS) @ (span, 1)
    found = np.searchsorted(cells, wanted).clip(0, len(cells) - 1)
    starts, links = np.nonzero(cells[found] == wanted)
    return linked(len(cells), np.stack([starts, found[starts, links]]))


def linked(count: int, ends: np.ndarray) -> np.ndarray:
    """Give each of `count` things the lowest number that links (2, link) lead to."""
    chains = np.arange(count)
    while (np.diff(pairs := chains[ends], axis=0)).any():
        np.minimum.at(chains, pairs.max(0), pairs.min(0))
        chains = chains[chains]
    return chains


def folds_of(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each pixel's fold. A class's groups are dealt out by size; those that it needs are in none (-1)."""
    _, first, groups, sizes = np.unique(groups, True, True, True)
    folds = np.zeros(len(sizes), int)
    for k in np.unique(classes):
        members = np.flatnonzero(classes[first] == k)
        folds[members[np.argsort(-sizes[members], kind="stable")]] = (np.arange(len(members)) + k) % FOLDS
    folds = folds[groups]
    for fold in range(FOLDS):
        folds[needed(folds == fold, groups, classes)] = -1
    return folds


def needed(held: np.ndarray, groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Find the pixels of the groups without which a class would have none but `held` ones."""
    return np.isin(groups, groups[np.bincount(classes, ~held)[classes] == 0])


def shared_ground(pixels: pd.DataFrame, ground: np.ndarray) -> np.ndarray:
    """Join each field to the larger one of another source that covers most of it.

    `pixels` has the columns of `Labelled` and a `source`; `ground` numbers the fields, alike if they are one
    already. Joining all that overlap would chain whole maps of two years into one field.
    """
    pixels = pixels.assign(patches=ground[pixels["patches"]])
    fields = pixels.groupby(["source", "patches"])
    # Samples are thinned, and may be coarser than the scene, so places are as wide as their pixels lie apart.
    spread = 12 * fields["rows"].std(ddof=0) * fields["cols"].std(ddof=0) / fields.size()
    side = max(int(np.sqrt(spread.groupby("source").median().max())), 1)
    pixels = pixels.iloc[np.argsort(-np.bincount(pixels["patches"])[pixels["patches"]], kind="stable")]
    top = pixels.groupby([pixels["rows"] // side, pixels["cols"] // side])[["source", "patches"]].transform(
        "first"
    )
    covered = pixels.assign(cover=top["patches"])[pixels["source"] != top["source"]]
    links = covered[["patches", "cover"]].value_counts().reset_index().drop_duplicates("patches")
    return linked(ground.max() + 1, links[["patches", "cover"]].to_numpy().T)[ground]


def counted(pixels: pd.DataFrame, ground: np.ndarray) -> np.ndarray:
    """Find the pixels that no earlier source has in the same `scene`, or as part of other ground."""
    pixels = pixels.assign(ground=ground[pixels["patches"]])
    first = pixels.groupby(["rows", "cols"])[["source", "ground"]].transform("first")
    fresh = pixels.groupby(["scene", "rows", "cols"])["source"].transform("first") == pixels["source"]
    return (fresh & (first == pixels[["source", "ground"]]).any(axis=1)).to_numpy()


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
