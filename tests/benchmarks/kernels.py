"""Megapixels a second on one core for one sweep with its emissions, beside a scalar numba CEP.

python -m tests.benchmarks.kernels
"""

import time

import numba
import numpy as np

import geohmm
from geohmm.io.raster.nodata import Storage
from geohmm.methods.decoder import Tile, decoder_of
from geohmm.options import FAMILIES, METHODS
from tests.farm import Farm


@numba.njit
def scalar_cep(pixels, means, precisions, log_scales, transitions):
    """The sweep as one would first write it, for pixels (y, x, band)."""
    rows, cols, bands = pixels.shape
    classes = len(means)
    state = np.full((rows + 1, cols + 1, classes), 1 / classes, np.float32)
    scores = np.empty(classes, np.float32)
    for y in range(rows):
        for x in range(cols):
            for k in range(classes):
                distance = np.float32(0)
                for i in range(bands):
                    for j in range(bands):
                        distance += (
                            (pixels[y, x, i] - means[k, i])
                            * precisions[k, i, j]
                            * (pixels[y, x, j] - means[k, j])
                        )
                scores[k] = log_scales[k] - distance / 2
            peak, total = scores.max(), np.float32(0)
            for k in range(classes):
                prior = np.float32(0)
                for left in range(classes):
                    for up in range(classes):
                        prior += transitions[left, up, k] * state[y + 1, x, left] * state[y, x + 1, up]
                scores[k] = prior * np.exp(max(scores[k] - peak, -25))
                total += scores[k]
            for k in range(classes):
                state[y + 1, x + 1, k] = scores[k] / total
    return state


def rate(work, pixels, repeats=7):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return pixels / min(seconds) / 1e6


def sweep_rate(image, model):
    spectra = model.features.spectra(image, Storage(np.ones(6), np.zeros(6), np.zeros(6)))
    tile, decoder = Tile(spectra, (0, 0), (0, len(image[0]), 0, len(image[0]))), decoder_of(model)
    return rate(
        lambda: decoder.decode(tile, model.emission.scores(spectra), None, range(3, 4)), image[0].size
    )


def main(size=568):
    image, truth, _ = (
        part[..., size // 2 : size // 2 + size] for part in Farm(2 * size).rows(size // 2, size // 2 + size)
    )
    rates = {}
    for method, emission in [
        *((name, "normal") for name in METHODS),
        *(("cep", name) for name in ("mixture", *FAMILIES)),
    ]:
        model = geohmm.fit(image, train=truth, method=method, emission=emission, max_iter=3, tol=0.05)
        rates[f"{method}, {emission}"] = sweep_rate(image, model)
    model = geohmm.fit(image, train=truth, method="cep", emission="normal")
    parameters = model.means, np.linalg.inv(model.covariances), -np.linalg.slogdet(model.covariances)[1] / 2
    arguments = [
        np.array(part, np.float32, order="C")
        for part in (image.transpose(1, 2, 0), *parameters, model.context["transitions"])
    ]
    rates["scalar cep, normal"] = rate(lambda: scalar_cep(*arguments), truth.size, 3)
    print("| sweep | Mpx/s |\n|---|--:|")
    for name, value in rates.items():
        print(f"| {name} | {value:.1f} |")


if __name__ == "__main__":
    main()
