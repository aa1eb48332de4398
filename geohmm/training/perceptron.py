"""Train the network: a linear projection, one layer of rectified units, and a softmax.

Labelled pixels show few fields, so each pixel that is drawn is moved by another pixel's residual from its
class. The networks of all folds learn from the same draws at once. docs/accuracy.md has the ablations.
"""

from typing import NamedTuple

import numpy as np

from geohmm.model.bands import Bands
from geohmm.model.emissions.emission import one_hot
from geohmm.model.emissions.network import Network
from geohmm.model.features.season import Project, standardise_rows

AXES = 128  # principal axes of the whitened features that the projection starts from
PLANES, UNITS = 32, 64
BATCH, RATE, DECAY, DROPOUT = 160, 1e-2, 0.1, 0.1
FEW_FEATURES = 12  # these take half the units, and densities alone are often best for them
STEPS = 400, 1500  # with few fields and with many
DRAWN = 12  # pixels for each step
SMOOTHING_DAYS = 8.0
RIDGE = 0.08
OFFSET = 0.8  # of a residual, that moves a pixel whose class has five fields
NOISE = 0.2  # of the whitened features, with up to 100 fields
LABEL_SMOOTHING = 0.15
BALANCE = 0.5  # classes and sources are drawn as often as their fields to this power
JUDGED_FIELDS = 5  # that a class needs before a held-out network may doubt its labels
SHARPNESS = 4.0  # turns logits into scores as steep as the log densities that decoders expect


class Draws(NamedTuple):
    """Training pixels as they were drawn."""

    clean: np.ndarray  # (draw, feature)
    spoiled: np.ndarray
    classes: np.ndarray
    rivals: np.ndarray  # (draw, class): its class and those that it is to be told from
    used: np.ndarray  # (network, draw): whether that network may learn from it
    fields: np.ndarray  # (class,)


def steps_for(fields: int) -> int:
    return int(np.clip(fields // 2, *STEPS))


def train_networks(draws: Draws, features: Bands, rng: np.random.Generator) -> list[tuple[Project, Network]]:
    """Return, for each row of `draws.used`, a projection and the network that scores its planes."""
    members = one_hot(draws.classes, len(draws.fields))
    weights = np.full(len(members), 1 / len(members), np.float32)
    centre, scales, spoiled = standardise_rows(draws.spoiled, weights)
    clean = np.nan_to_num((draws.clean - np.float32(centre)) * np.float32(scales))
    residuals = clean - members @ (members.T @ clean / members.sum(0).clip(1)[:, None])
    whiten = whitening(spoiled, residuals, features)
    inputs, residuals = spoiled @ whiten, residuals @ whiten
    layers, found = _descend(inputs, residuals, draws, rng), []
    for used, project, hidden, bias, output, base in zip(draws.used, *layers, strict=True):
        turn = _discriminants(inputs[:4000] @ project, residuals[:4000] @ project)
        hidden = np.column_stack([(np.linalg.pinv(turn) @ hidden).T, bias[0]])
        # Label smoothing caps the evidence, so the classes' shares of the draws count for less than in full.
        base = base[0] - (1 - LABEL_SMOOTHING) * np.log(
            members[used].mean(0) + LABEL_SMOOTHING / len(output.T)
        )
        output = np.column_stack([np.zeros((len(base), len(turn))), base, output.T]) * SHARPNESS
        matrix = scales[:, None] * (whiten @ project @ turn)
        found.append((Project.of(centre, matrix, draws.clean), Network(hidden, output, 1.0)))
    return found


def whitening(rows: np.ndarray, residuals: np.ndarray, features: Bands) -> np.ndarray:
    """Return a matrix that smooths in time, whitens each date within classes, and keeps the main axes."""
    variables, images = features.variable_numbers, features.image_numbers
    same, members = images[:, None] == images, np.eye(variables.max() + 1)[variables]
    members /= np.sqrt(members.sum(0))
    few = residuals[:3000]
    variances, axes = np.linalg.eigh(members.T @ (few.T @ few * same) @ members)
    root = axes / np.sqrt(variances + RIDGE * variances.mean() + 1e-9) @ axes.T
    matrix = np.float32(features.smoothing(SMOOTHING_DAYS) @ (root[np.ix_(variables, variables)] * same))
    whitened = rows[:3000] @ matrix
    variances, axes = np.linalg.eigh(whitened.T @ whitened / len(whitened))
    return matrix @ axes[:, -AXES:] / np.sqrt(variances.mean() + np.float32(1e-12))


def _discriminants(planes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the turn after which planes spread by 1 and are uncorrelated, overall and within classes."""
    variances, axes = np.linalg.eigh(planes.T @ planes / np.float64(len(planes)))
    whiten = axes / np.sqrt(variances + 1e-4 * variances.max() + 1e-12)
    return whiten @ np.linalg.eigh(whiten.T @ (residuals.T @ residuals) @ whiten)[1]


def _descend(inputs: np.ndarray, residuals: np.ndarray, draws: Draws, rng: np.random.Generator) -> list:
    """Return each layer's weights (network, from, to), by AdamW on the cross-entropy."""
    (count, width), networks, classes = inputs.shape, len(draws.used), len(draws.fields)
    planes, steps = min(PLANES, width), steps_for(draws.fields.sum())
    size = UNITS // (1 + (width <= FEW_FEATURES))
    shapes = (width, planes), (planes, size), (1, size), (size, classes), (1, classes)
    ends = np.cumsum([rows * cols for rows, cols in shapes])
    weights, slope, mean, square = np.zeros((4, networks, ends[-1]), np.float32)
    layers, slopes = (
        [part.reshape(-1, *shape) for part, shape in zip(np.split(flat, ends[:-1], 1), shapes, strict=True)]
        for flat in (weights, slope)
    )
    project, hidden, bias, output, base = layers
    for layer in project, hidden, output:
        layer[:] = rng.normal(0, 0.7 / np.sqrt(layer.shape[1]), layer.shape[1:])
    targets = (LABEL_SMOOTHING * draws.rivals / draws.rivals.sum(1, keepdims=True)).astype(np.float32)
    targets[range(count), draws.classes] += 1 - LABEL_SMOOTHING
    # Among few features, a residual would move a pixel right onto another kind of field.
    offsets = OFFSET * (planes / PLANES) ** 0.5 * (5 / draws.fields.astype(np.float32)) ** 0.25
    noise = rng.standard_normal((2048 + BATCH, width), np.float32)
    noise *= NOISE * min(100 / draws.fields.sum(), 1) ** 0.5
    kept = (rng.random((2048 + BATCH, size)) > DROPOUT) / np.float32(1 - DROPOUT)
    batch, choices = np.arange(BATCH), draws.rivals.sum(1)
    trusted = draws.used.all(0) | (draws.fields < JUDGED_FIELDS)[draws.classes]
    for step in range(1, steps + 1):
        (at, other), start = rng.integers(count, size=(2, BATCH)), rng.integers(2048)
        rows = (
            residuals[other] * (offsets[draws.classes[at]] * rng.standard_normal(BATCH, np.float32))[:, None]
        )
        rows += inputs[at] + noise[start : start + BATCH]
        projected = rows @ project
        units = projected @ hidden
        units += bias
        gate = (units > 0) * kept[start : start + BATCH]
        units *= gate
        errors = output.mT @ units.mT + base.mT  # (network, class, draw)
        errors = np.exp(np.maximum(errors - errors.max(1, keepdims=True), -30)) * draws.rivals[at].T
        errors /= errors.sum(1, keepdims=True)
        trust = draws.used[:, at].astype(np.float32)
        # The final network learns less from a label that the one without its field puts below chance.
        chances = errors[trust.argmin(0), draws.classes[at], batch]
        trust[0] = np.minimum(chances * choices[at] + trusted[at], 1)
        errors = (errors - targets[at].T) * trust[:, None]
        back = errors.mT @ output.mT
        back *= gate
        np.matmul(rows.T, back @ hidden.mT, out=slopes[0])
        np.matmul(projected.mT, back, out=slopes[1])
        np.matmul(units.mT, errors.mT, out=slopes[3])
        slopes[2][:, 0], slopes[4][:, 0] = np.ones(BATCH, np.float32) @ back, errors.sum(2)
        slope += 1e-12  # keeps the moments of dead units from becoming denormal, which is slow
        mean += 0.1 * (slope - mean)
        square += 0.01 * (slope * slope - square)
        rate = RATE * min(step / 30, 1, 1.5 * (1 - step / steps))
        weights *= 1 - rate * DECAY
        weights -= rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step) * mean / (np.sqrt(square) + 1e-6)
    return [layer.astype(float) for layer in layers]
