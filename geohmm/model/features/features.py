"""A model's list of steps."""

from typing import TypeVar

import numpy as np
from msgspec import Struct

from geohmm.io.raster.nodata import Storage
from geohmm.model.bands import Bands
from geohmm.model.features.filters import Convert, Denoise
from geohmm.model.features.season import GapFill, Project
from geohmm.model.features.standardise import Standardise
from geohmm.model.features.step import Step
from geohmm.model.spectra import Spectra

StoredStep = GapFill | Project | Standardise | Convert | Denoise
LONGEST_REACH = 32  # pixels; a model file could otherwise ask for any halo
Kind = TypeVar("Kind", bound=Step)


class Features(Struct, forbid_unknown_fields=True):
    """For a season `GapFill` and `Project`, then always `Standardise`, then any filters.

    The steps before `Standardise` shrink the data, so they run once, as blocks are read. The others run
    on each tile.
    """

    steps: tuple[StoredStep, ...]

    @classmethod
    def of(cls, *steps: StoredStep) -> "Features":
        return cls(steps)

    @classmethod
    def of_season(cls, fill: GapFill, project: Project) -> "Features":
        return cls.of(fill, project, Standardise.identity(project.matrix.shape[1]))

    def then(self, step: StoredStep) -> "Features":
        return Features((*self.steps, step))

    def with_step(self, step: StoredStep) -> "Features":
        """Put `step` in place of the one of its kind."""
        return Features(tuple(step if type(old) is type(step) else old for old in self.steps))

    def step(self, kind: type[Kind]) -> Kind:
        return next(step for step in self.steps if isinstance(step, kind))

    @property
    def is_season(self) -> bool:
        return isinstance(self.steps[0], GapFill)

    @property
    def usual_roughness(self) -> float | None:
        """None unless roughness is measured."""
        return next((step.usual_roughness for step in self.steps if isinstance(step, Denoise)), None)

    def without_roughness(self) -> "Features":
        return self if self.usual_roughness is None else self.with_step(Denoise(self.step(Denoise).noise))

    @property
    def planes(self) -> int:
        return len(self.step(Standardise).centre)

    @property
    def reach(self) -> int:
        return sum(step.reach for step in self.steps)

    def invert(
        self, means: np.ndarray, covariances: np.ndarray, bands: Bands
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take the classes' means and covariances from planes back to physical values."""
        for step in reversed(self.steps):
            means, slopes = step.invert(means, bands)
            covariances = slopes.mT @ covariances @ slopes
        return means, covariances

    def spectra(self, stored: np.ndarray, storage: Storage) -> Spectra:
        """Run the steps on a tile of `stored` (band, y, x), which for a season holds the projected planes."""
        spectra = self.step(Standardise).spectra(stored, storage)
        for step in self.steps:
            spectra = step.transform(spectra)
        return spectra

    def outliers(self, values: np.ndarray) -> np.ndarray:
        """Find which pixels, with planes on axis 1, are past the limit: stray fill values and hot
        detectors.
        """
        return (np.abs(values) > self.step(Standardise).limit).any(1)

    def is_valid(self, bands: Bands) -> bool:
        """Return whether steps that were read from a file are in order, and take these bands."""
        kinds = [type(step) for step in self.steps]
        head = [GapFill, Project, Standardise] if GapFill in kinds else [Standardise]
        if kinds[: len(head)] != head or {*kinds[len(head) :]} & {*head} or self.reach > LONGEST_REACH:
            return False
        planes: int | None = len(bands)
        for step in self.steps:
            planes = planes and step.planes_from(planes, bands)
        return bool(planes)
