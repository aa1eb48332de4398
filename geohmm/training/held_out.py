"""What held-out fields say: which of several settings to take, wrong labels, and the table of accuracy."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geohmm.io.tables import aligned, figure
from geohmm.legend import Legend
from geohmm.model.calibration import losses, softmax
from geohmm.model.emissions.variance import SIZE_POWER
from geohmm.training.pixels import TrainingSet

TEMPERATURES = 2 ** np.arange(-1, 5.1, 0.5)
SURE = 1.5
MOST_PIXELS = 2000


class HeldOutFields(NamedTuple):
    """Each training field's mean class probabilities, from a model that has not seen it."""

    ids: np.ndarray  # as in `TrainingSet.fields`
    classes: np.ndarray
    probabilities: np.ndarray  # (field, class); NaN for a field that could not be held out


def choose(losses: np.ndarray, groups: np.ndarray) -> int:
    """Return the first setting whose held-out loss is within `SURE` standard errors of the lowest.

    `losses` are (setting, pixel), with the settings in order of preference. Each group is one observation.
    """
    totals = np.array([np.bincount(groups, loss) for loss in losses])
    gaps = totals - totals[totals.sum(1).argmin()]
    return int(np.argmax(gaps.sum(1) <= SURE * np.linalg.norm(gaps, axis=1)))


def log_losses(
    scores: np.ndarray, truth: np.ndarray, weights: np.ndarray, bias: Any = 0
) -> tuple[float, np.ndarray]:
    """Return the best temperature for scores (class, pixel), and each pixel's weighted loss at it."""
    found = losses(scores, truth, weights, TEMPERATURES, bias)
    return float(TEMPERATURES[best := found.sum(1).argmin()]), found[best]


def held_out_fields(scores: np.ndarray, pixels: TrainingSet, groups: np.ndarray) -> HeldOutFields:
    """Average the probabilities of `scores` (class, pixel), which are NaN where a pixel was not held out."""
    if len(tested := np.flatnonzero(np.isfinite(scores[0]))):
        few, weights, _ = few_of(groups[tested])
        scores = scores / log_losses(scores[:, tested[few]], pixels.classes[tested[few]], weights)[0]
    ids, first = np.unique(pixels.fields, True)
    probabilities = pd.DataFrame(softmax(scores).T).groupby(pixels.fields).mean()
    return HeldOutFields(ids, pixels.classes[first], probabilities.to_numpy(float))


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
