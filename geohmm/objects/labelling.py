"""One class for each parcel, from its pixels' probabilities and, after training, from its pooled series."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import dask.array as da
import numpy as np

from geohmm.analysis.maps import zone_numbers
from geohmm.engine.run import Outcome
from geohmm.engine.scene import Scene
from geohmm.io.raster.nodata import Storage
from geohmm.io.reader import Pixels
from geohmm.io.zonal import pool_pixels
from geohmm.legend import NODATA, REJECTED
from geohmm.model.calibration import softmax
from geohmm.model.features.season import Filler, standardise_rows
from geohmm.model.tied import squared_distances
from geohmm.training.perceptron import whitening
from geohmm.training.trainer import Trainer

# docs/methods.md has the trials behind these.
EXAMPLES = 800, 2000  # with few training fields, and at most
DAMPING = 0.3  # of the mean variance within classes, which is added to each before whitening
NOISE = 0.03
SHARPNESS = 5.0  # turns predicted memberships into log-likelihoods


@dataclass(frozen=True)
class GaussianProcess:
    """Regresses class membership on a season's features, with a Matérn 3/2 kernel.

    It compares a series with every training example, which would cost too much for each pixel.
    """

    filler: Filler  # of physical values
    centre: np.ndarray
    matrix: np.ndarray  # (feature, axis), scaled so that distances are the kernel's
    examples: np.ndarray  # (example, axis)
    weights: np.ndarray  # (example, class)

    @classmethod
    def fit(cls, trainer: Trainer) -> Self:
        """Learn from each training field's mean series, and from single pixels while those are few."""
        assert trainer.season
        rng, groups, series = np.random.default_rng(trainer.seed), trainer.groups, trainer.season.series
        sizes, members = np.bincount(groups), np.argsort(groups, kind="stable")
        count = min(max(len(sizes), EXAMPLES[0]), 12 * len(sizes), EXAMPLES[1])
        fields = np.resize(
            np.argsort(_turns(trainer.pixels.classes[members[sizes.cumsum() - 1]], rng)), count
        )
        pixels = members[sizes.cumsum()[fields] - 1 - rng.integers(sizes[fields])]
        rows, whole = series[pixels], fields[: len(sizes)]
        with np.errstate(invalid="ignore"):
            for band, values in zip(rows.T, series.T, strict=True):
                means = np.bincount(groups, np.nan_to_num(values)) / np.bincount(groups, np.isfinite(values))
                band[: len(whole)] = means[whole]
        filler = trainer.season.spoiler.filler
        centre, scales, rows = standardise_rows(filler(rows.T).T, np.full(count, 1 / count, np.float32))
        targets = np.eye(len(trainer.legend), dtype=np.float32)[trainer.pixels.classes[pixels]]
        residuals = rows - targets @ (targets.T @ rows / targets.sum(0)[:, None])
        matrix = whitening(rows, residuals, filler.features)
        variances, axes = np.linalg.eigh((residuals @ matrix).T @ (residuals @ matrix))
        matrix = matrix @ axes / np.sqrt(variances.clip(0) + DAMPING * variances.mean() + 1e-9)
        matrix *= np.sqrt(1.5 / ((rows @ matrix).var(0).sum() + 1e-9))
        examples = (rows @ matrix).astype(np.float32)
        noise = np.diag(NOISE * np.sqrt(np.bincount(fields)[fields]))
        weights = np.linalg.solve(_similarities(examples, examples) + noise, targets)
        return cls(filler, centre, scales[:, None] * matrix, examples, weights.astype(np.float32))

    def scores(self, storage: Storage, means: np.ndarray, _clear: np.ndarray) -> np.ndarray:
        """Return log-likelihoods (parcel, class) for stored values (band, parcel)."""
        rows = np.nan_to_num(self.filler(storage.physical(means).astype(np.float32)).T - self.centre)
        return (
            SHARPNESS * _similarities((rows @ self.matrix).astype(np.float32), self.examples) @ self.weights
        )


def _turns(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Order fields at random, but with one of every class first."""
    turns = rng.random(len(classes))
    turns[np.unique(classes, return_index=True)[1]] = 0
    return turns


def _similarities(rows: np.ndarray, examples: np.ndarray) -> np.ndarray:
    distances = np.sqrt(squared_distances(rows, examples).clip(0))
    return 1 + (1 + distances) * np.exp(-distances)


@dataclass(frozen=True)
class ParcelOutcome(Outcome):
    """An outcome in which the pixels of each parcel have its class and its probabilities."""

    numbers: da.Array  # (y, x): each pixel's parcel from 1, or 0
    chances: np.ndarray  # (class, 1 + parcel); NaN outside the parcels, and for one without data

    @classmethod
    def of(cls, outcome: Outcome, shapes: np.ndarray, scene: Scene, process: GaussianProcess | None) -> Self:
        pixels = Pixels(outcome.probabilities(), np.full(len(outcome.order), np.nan))
        scores = np.log(pool_pixels(pixels, shapes) + 1e-6)
        if process:
            scores += pool_pixels(scene.pixels, shapes, partial(process.scores, scene.storage))
        chances = np.pad(softmax(scores.T), [(0, 0), (1, 0)], constant_values=np.nan).astype(np.float32)
        return cls(**vars(outcome), numbers=zone_numbers(shapes, outcome.labels()), chances=chances)

    def labels(self, reject: float | None = None) -> da.Array:
        sureness = self.chances.max(0)
        table = np.select(
            [np.isnan(sureness), sureness < (reject or 0)], [NODATA, REJECTED], self.chances.argmax(0)
        )
        return self._painted(super().labels(reject), table.astype(np.uint8))

    def confidence(self) -> da.Array:
        return self._painted(super().confidence(), self.chances.max(0))

    def probabilities(self) -> da.Array:
        return self._painted(super().probabilities(), self.chances)

    def _painted(self, array: da.Array, table: np.ndarray) -> da.Array:
        return da.map_blocks(partial(_paint, table), array, self.numbers, dtype=array.dtype, meta=array._meta)


def _paint(table: np.ndarray, values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Masked pixels stay nodata. Among labels that is 255, and among probabilities NaN."""
    painted = table.take(numbers, -1)
    return np.where((painted < NODATA) & (values < NODATA), painted, values)
