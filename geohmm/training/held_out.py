"""What held-out fields say: the weight of the network, wrong labels, and the table of accuracy."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from geohmm.io.tables import aligned, figure
from geohmm.legend import Legend
from geohmm.model.calibration import losses, softmax
from geohmm.model.emissions.variance import SIZE_POWER, FieldSample
from geohmm.training.pixels import TrainingSet

TEMPERATURES = 2 ** np.arange(-1, 5.1, 0.5)
SHARES = np.array([0, 0.2, 0.4, 0.6, 0.8])
SHARE_SPREAD = 0.15  # the standard deviation of the prior on the network's share
SLIGHT = 0.02  # a gain in loss that is not worth the network's time
MOST_PIXELS = 2000
INCREDIBLE = 0.01  # the held-out probability of a field's label, under which it is taken for a mistake
FEWEST_GROUPS = 5  # that a class needs before it can be said what it does not look like
ODD = 0.05  # the share of a class's own pixels that are too odd to be typical of it


class HeldOutFields(NamedTuple):
    """Each training field's mean class probabilities, from a model that has not seen it."""

    ids: np.ndarray  # as in `TrainingSet.fields`
    classes: np.ndarray
    probabilities: np.ndarray  # (field, class); NaN for a field that could not be held out
    mistaken: np.ndarray  # whether it is plainly of another class


def best_share(
    densities: np.ndarray, logits: np.ndarray, truth: np.ndarray, groups: np.ndarray, expected: float
) -> float:
    """Return the network's share that is most probable, for held-out scores (class, pixel).

    Each group is one observation, so with few of them the share stays near `expected`.
    """
    few, weights, count = few_of(groups)
    blends = ((1 - share) * densities[:, few] + share * logits[:, few] for share in SHARES)
    lowest = np.array([losses(scores, truth[few], weights, TEMPERATURES).min() for scores in blends])
    best = np.argmin(count * lowest + ((SHARES - expected) / SHARE_SPREAD) ** 2 / 2)
    return float(SHARES[best]) if expected or lowest[best] < (1 - SLIGHT) * lowest[0] else 0.0


def held_out_fields(
    scores: np.ndarray, densities: np.ndarray, pixels: TrainingSet, groups: np.ndarray
) -> HeldOutFields:
    """For `scores` and log `densities` (class, pixel), which are NaN where a pixel was not held out."""
    ids, first, fields, sizes = np.unique(pixels.fields, True, True, True)
    classes, tested = pixels.classes[first], np.flatnonzero(np.isfinite(scores[0]))
    if not len(tested):
        return HeldOutFields(ids, classes, np.full((len(ids), len(scores)), np.nan), np.zeros(len(ids), bool))
    few, weights, _ = few_of(groups[tested])
    few = tested[few]
    temperature = float(
        TEMPERATURES[losses(scores[:, few], pixels.classes[few], weights, TEMPERATURES).argmin()]
    )
    probabilities = np.column_stack(
        [np.bincount(fields, values) / sizes for values in softmax(scores / temperature)]
    )
    predicted = probabilities.argmax(1)

    # A field that is like no class is a new kind of its own, such as the one muddy lake, and no mistake.
    lowest = np.array([np.quantile(values[pixels.classes == k], ODD) for k, values in enumerate(densities)])
    rivals = predicted[fields]
    typical = np.bincount(fields, densities[rivals, np.arange(len(fields))] > lowest[rivals]) > sizes / 2
    known = np.bincount(pixels.classes[np.unique(groups, return_index=True)[1]]) >= FEWEST_GROUPS
    mistaken = (probabilities[np.arange(len(ids)), classes] < INCREDIBLE) & typical & known[classes]
    # Where most of a class is taken for another, the two are just hard to tell apart.
    mistaken &= (np.bincount(classes, mistaken) < np.bincount(classes) / 2)[classes]
    return HeldOutFields(ids, classes, probabilities, mistaken)


def few_of(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Subsample pixels; return indices, weights and the effective sample size."""
    few = np.arange(len(groups))[:: -(-len(groups) // MOST_PIXELS)]
    weights = np.bincount(groups)[groups[few]] ** (SIZE_POWER - 1)
    return few, weights, weights.sum() ** 2 / np.square(np.bincount(groups[few], weights)).sum()


FEWEST_FIELDS = 3  # with two, each is judged by a model of the other alone, which says little of a third
HARD_TO_TELL = 0.1  # the share of two classes' held-out pixels that are taken for each other


def class_table(
    legend: Legend, pixels: np.ndarray, fields: np.ndarray, confusion: np.ndarray
) -> pd.DataFrame:
    """`fields` are each class's independent ones; `confusion` counts held-out pixels (true, mapped)."""
    tested = confusion.sum(1)
    known = (tested > 0) & (fields >= FEWEST_FIELDS)
    mixed = (confusion + confusion.T) / np.add.outer(tested, tested).clip(1) * (1 - np.eye(len(tested)))
    names = np.array(legend.names)
    columns = {
        "value": legend.values,
        "name": legend.names,
        "pixels": pixels,
        "fields": fields,
        "held_out_accuracy": np.diag(confusion) / np.where(known, tested, np.nan),
        "hard_to_tell_from": [", ".join(names[row > HARD_TO_TELL]) for row in mixed],
    }
    return pd.DataFrame(columns)


def format_training_table(training: pd.DataFrame) -> str:
    lines = [["class", "pixels", "fields", "held-out accuracy %", "hard to tell from"]]
    for row in training.itertuples():
        accuracy = figure(100 * row.held_out_accuracy, ".1f") or f"needs {FEWEST_FIELDS} separate fields"
        lines.append([row.name, f"{row.pixels:,}", f"{row.fields:,}", accuracy, row.hard_to_tell_from])
    return aligned(lines)


FIELDS = range(5, 21)  # of a class; fewer show no rule to stray from, and among more a stray weighs little
ISOLATED = 3.0  # times the class's usual squared distance from a field to its nearest fellow


def without_strays(sample: FieldSample) -> FieldSample:
    """Without each class's most isolated field, if it is far from all its fellows.

    Kept, it would stretch its class over the land cover that it really shows. It takes many features for
    such distances to be steady, so this is no test for a single date.
    """
    order = np.argsort(sample.fields, kind="stable")
    starts = np.flatnonzero(np.diff(sample.fields[order], prepend=-1))
    classes = sample.classes[order[starts]]
    judged = [k for k, count in enumerate(np.bincount(classes).tolist()) if count in FIELDS]
    if not judged:
        return sample
    rows = sample.rows[order]
    seen = np.isfinite(rows)
    means = np.ma.divide(
        *(np.add.reduceat(part, starts, dtype=float) for part in (np.where(seen, rows, 0), seen))
    )
    means = ((means - means.mean(0)) / means.std(0)).filled(0)
    kept = np.ones(len(classes), bool)
    for k in judged:
        members = np.flatnonzero(classes == k)
        nearest = np.sort(np.square(means[members, None] - means[members]).sum(2))[:, 1]
        kept[members[nearest.argmax()]] = nearest.max() <= ISOLATED * np.median(nearest) + 1e-9
    chosen = kept[sample.fields]
    fields = (np.cumsum(kept) - 1)[sample.fields[chosen]]
    return FieldSample(sample.rows[chosen], sample.classes[chosen], fields, sample.weights[chosen])
