"""A model's list of steps."""

from typing import TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from geohmm.model.bands import Bands, Storage
from geohmm.model.features.filters import Convert, Denoise
from geohmm.model.features.season import Fill, Project
from geohmm.model.features.standardise import Standardise
from geohmm.model.features.step import Step
from geohmm.model.spectra import Spectra

StoredStep = Fill | Project | Standardise | Convert | Denoise
LONGEST_REACH = 32  # pixels; a model file could otherwise ask for any halo
Kind = TypeVar("Kind", bound=Step)


class Features(Struct, forbid_unknown_fields=True):
    """For a season `Fill` and `Project`, then always `Standardise`, then any filters.

    The steps before `Standardise` shrink the data, so they run once, as blocks are read. The others run
    on each tile.
    """

    steps: tuple[StoredStep, ...]

    @classmethod
    def of(cls, *steps: StoredStep) -> "Features":
        return cls(steps)

    @classmethod
    def of_season(cls, fill: Fill, project: Project) -> "Features":
        return cls.of(fill, project, Standardise.identity(project.matrix.shape[1]))

    def then(self, step: StoredStep) -> "Features":
        return Features((*self.steps, step))

    def but(self, step: StoredStep) -> "Features":
        """With `step` in place of the one of its kind."""
        return Features(tuple(step if type(own) is type(step) else own for own in self.steps))

    def step(self, kind: type[Kind]) -> Kind:
        return next(step for step in self.steps if isinstance(step, kind))

    @property
    def is_season(self) -> bool:
        return isinstance(self.steps[0], Fill)

    @property
    def usual_roughness(self) -> float | None:
        """None unless roughness is measured."""
        return next((step.usual_roughness for step in self.steps if isinstance(step, Denoise)), None)

    def without_roughness(self) -> "Features":
        return self if self.usual_roughness is None else self.but(Denoise(self.step(Denoise).noise))

    @property
    def planes(self) -> int:
        return len(self.step(Standardise).centre)

    @property
    def reach(self) -> int:
        return sum(step.reach for step in self.steps)

    def corrected(self, gain: np.ndarray, shift: np.ndarray, bands: Bands) -> "Features":
        """For a scene whose physical values (band,) need `gain x value + shift` first."""
        if not self.is_season:
            units = self.step(Standardise)
            return self.but(replace(units, centre=(units.centre - shift) / gain, spread=units.spread / gain))
        fill, first = self.step(Fill), [own[0] for own in bands.series().values()]
        return self.but(
            replace(fill, gain=fill.gain * gain[first], shift=fill.gain * shift[first] + fill.shift)
        )

    def spectra(self, stored: np.ndarray, storage: Storage) -> Spectra:
        """A tile of `stored` (band, y, x), which for a season holds the projected planes."""
        spectra = self.step(Standardise).spectra(stored, storage)
        for step in self.steps:
            spectra = step.transform(spectra)
        return spectra

    def wild(self, values: np.ndarray) -> np.ndarray:
        """Which pixels, with planes on axis 1, are past the limit: stray fill values and hot detectors."""
        return (np.abs(values) > self.step(Standardise).limit).any(1)

    def fits(self, bands: Bands) -> bool:
        """Whether steps that were read from a file are in order, and take these bands."""
        kinds = [type(step) for step in self.steps]
        head = [Fill, Project, Standardise] if Fill in kinds else [Standardise]
        if kinds[: len(head)] != head or {*kinds[len(head) :]} & {*head} or self.reach > LONGEST_REACH:
            return False
        if self.is_season and self.step(Fill).gain.shape != (len(bands.series()),):
            return False
        planes: int | None = len(self.step(Fill).with_indices(bands) if self.is_season else bands)
        for step in self.steps:
            planes = planes and step.planes_from(planes)
        return bool(planes)
