"""What every feature step declares."""

from typing import ClassVar

from msgspec import Struct

from geohmm.model.spectra import Spectra


class Step(Struct, tag_field="kind", forbid_unknown_fields=True):
    reach: ClassVar[int] = 0  # how far away, in pixels, the values that it reads may lie

    def transform(self, spectra: Spectra) -> Spectra:
        """Change a tile of standardised planes. The steps that make those planes leave it as it is."""
        return spectra

    def planes_from(self, planes: int) -> int | None:
        """How many planes it makes of that many; None if its parameters, read from a file, do not fit."""
        raise NotImplementedError
