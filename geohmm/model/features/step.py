"""What every feature step declares."""

from typing import ClassVar

import numpy as np
from msgspec import Struct

from geohmm.model.bands import Bands
from geohmm.model.spectra import Spectra


class Step(Struct, tag_field="kind", forbid_unknown_fields=True):
    reach: ClassVar[int] = 0  # how far away, in pixels, the values that it reads may lie

    def transform(self, spectra: Spectra) -> Spectra:
        """Change a tile of standardised planes. The steps that make those planes leave it as it is."""
        return spectra

    def invert(self, means: np.ndarray, bands: Bands) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs (class, feature) that give these outputs, and how fast they change with them."""
        return means, np.eye(means.shape[1])

    def planes_from(self, planes: int, bands: Bands) -> int | None:
        """Return the number of output features, or None if parameters that a file gave do not fit."""
        raise NotImplementedError
