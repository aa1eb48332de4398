"""Complete enumeration propagation (Baumgartner et al. 2016, algorithm 2)."""

import numpy as np

from geohmm.choices import CepOptions
from geohmm.kernels import planes
from geohmm.kernels.cep import propagate
from geohmm.kernels.posteriors import exponentiate, normalise
from geohmm.methods.decoder import Tile
from geohmm.methods.mesh import Mesh

MIRRORS = np.s_[::-1], np.s_[..., ::-1], np.s_[::-1, :, ::-1]


class Cep(Mesh):
    """One sweep from the top left, or four mirrored ones whose log priors count at half weight."""

    settings: CepOptions

    def halo(self, sweeps: int) -> int:
        return 28

    def posterior(self, tile: Tile, scores: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        exponentiate(scores, 1.0, self.log_priors)
        prior = self._prior(scores)
        if self.settings.directions == 4:
            for mirror in MIRRORS:
                prior *= self._prior(planes.copy(scores[mirror]))[mirror]
            np.sqrt(prior, out=prior)
        normalise(np.multiply(scores, prior, out=scores))
        return scores

    def _prior(self, likelihood: np.ndarray) -> np.ndarray:
        prior = planes.empty(*likelihood.shape)
        propagate(likelihood, np.maximum(self.context["transitions"], 1e-9).astype(np.float32), prior)
        return prior
