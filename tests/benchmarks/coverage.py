"""How often the 95% intervals hold the truth, and what `sample --confidence` saves.

python -m tests.benchmarks.coverage [MAP TRUTH [CONFIDENCE]]
python -m tests.benchmarks.coverage --fieldwork [--repeats 200]

Without files it tries generated maps. Samples are planned and estimated by geohmm's own code; only the
drawing of pixels is done here, in memory. Widths are relative to estimate ± 1.96 standard errors.
With --fieldwork, samples are topped up, partly labelled or drawn under cloud, through `sample` and `areas`.
"""

import argparse
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from rasterio.features import sieve

from geohmm import GeohmmError, areas, sample
from geohmm.analysis.survey.estimators import Sample, district_areas, sums_by
from geohmm.analysis.survey.sample_selection import CONFIDENCE_CUTS, plan, points_per_class
from geohmm.io.raster.grid import Grid
from tests.analysis.layers import labelled, pixels_of, zone_layer
from tests.benchmarks.measure import read
from tests.outputs.maps import as_map

DISTRICT_EDGES = (0.03, 0.12, 0.3, 0.6)  # five strips of 3, 9, 18, 30 and 40% of the map


class Land(NamedTuple):
    """One entry for each pixel. The sample is drawn from `drawn` and used with `mapped`."""

    true: np.ndarray
    mapped: np.ndarray
    drawn: np.ndarray
    district: np.ndarray
    level: np.ndarray

    @classmethod
    def of(cls, true, mapped, drawn=None, confidence=None):
        """From rasters with 0 for nodata."""
        known = (true > 0) & (mapped > 0)
        layers = np.stack([true[known], mapped[known], (mapped if drawn is None else drawn)[known]])
        district = np.digitize(np.arange(known.sum()) / known.sum(), DISTRICT_EDGES)
        level = (
            -np.ones_like(district) if confidence is None else np.digitize(confidence[known], CONFIDENCE_CUTS)
        )
        return cls(*np.unique(layers, return_inverse=True)[1].reshape(3, -1), district, level)

    @property
    def classes(self):
        return max(self.true.max(), self.mapped.max(), self.drawn.max()) + 1

    def by_district(self, classes):
        return sums_by(self.district, classes, np.ones(len(classes)), (5, self.classes))


def farmland(shares, error, seed=0, uneven=False):
    """Truth and map, with fields of 6 x 6 pixels that are wrong as a whole, and speckle."""
    rng = np.random.default_rng(seed)
    true, other = rng.choice(len(shares), (2, 100, 100), p=shares) + 1
    # An uneven map is far worse in some districts than in others.
    rates = np.array([5, 0.2, 2, 0.3, 0.8])[np.digitize(np.arange(100) / 100, DISTRICT_EDGES), None]
    mapped = np.where(rng.random(true.shape) < 0.7 * error * (rates if uneven else 1), other, true)
    true, mapped = (part.repeat(6, 0).repeat(6, 1).astype("uint8") for part in (true, mapped))
    return true, np.where(rng.random(true.shape) < 0.3 * error, rng.permuted(true), mapped)


def rare_crop(omitted):
    """A crop on 1% of the map, of which this share is mapped as the other class."""
    true = np.ones(200_000, "uint8")
    true[::100] = 2
    mapped = true.copy()
    mapped[: int(200_000 * omitted) : 100] = 1
    mapped[1:30_000:100] = 2
    return Land.of(true, mapped)


def generated():
    shares = [0.01, 0.05, 0.3, 0.24, 0.4]
    true, mapped = farmland(shares, 0.15)
    return {
        **{f"a 1% crop, {share:.0%} omitted": rare_crop(share) for share in (0.05, 0.2, 0.5)},
        "crops of 1, 5, 24, 30 and 40%": Land.of(true, mapped),
        "the same, mapped better": Land.of(*farmland(shares, 0.05)),
        "a near-perfect map": Land.of(*farmland(shares, 0.005)),
        "errors that differ by district": Land.of(*farmland(shares, 0.15, uneven=True)),
        "after a sieve": Land.of(true, sieve(mapped, 40), drawn=mapped),
    }


def planner(land, zones=False):
    """A function that plans so many points. A cell's pixels begin at `first` in the order returned too."""
    groups = pd.DataFrame({"value": land.drawn, "level": land.level, "district": land.district * zones})
    classes = groups.assign(true=land.true).value_counts().unstack(fill_value=0).sort_index()
    pixels, sure = classes.sum(axis=1), land.level[0] >= 0
    spread = 1 - (classes.div(pixels, axis=0) ** 2).sum(axis=1)  # Σ p (1 - p) over the true classes
    columns = {"pixels": pixels, "area": pixels, "first": pixels.cumsum() - pixels, "spread": spread}
    cells = pd.DataFrame(columns).reset_index()

    def planned(points, rng):
        floor = points_per_class(None, points, cells["value"].nunique(), may_grow=False, sure=sure)
        return plan(cells, points, floor, rng, by_confidence=sure)

    return planned, np.lexsort(groups.to_numpy().T[::-1])


def samples(land, repeats, points=600, zones=False, seed=0):
    """Yields each sample and its pixels."""
    rng, (plan_of, order) = np.random.default_rng(seed), planner(land, zones)
    for start in range(0, repeats, 50):  # a plan's rounding is random, and is drawn again for each batch
        planned = plan_of(points, rng)
        planned = planned.loc[planned.index.repeat(planned["points"])]
        strata, weight = (planned["value"] * 9 + planned["lowest"]).to_numpy(), planned["weight"].to_numpy()
        shape = min(50, repeats - start), len(planned)
        for at in order[planned["first"].to_numpy() + rng.integers(planned["pixels"].to_numpy(), size=shape)]:
            yield Sample([""] * land.classes, land.mapped[at], land.true[at], weight, strata), at


def coverage(land, repeats, zones=False):
    """For each kind of figure, how often each interval holds the truth; and the areas' relative widths."""
    matrix = sums_by(land.mapped, land.true, np.ones(len(land.true)), (land.classes,) * 2)
    sizes = land.by_district(land.mapped)
    with np.errstate(invalid="ignore"):
        truths = {
            "areas": matrix.sum(0), "districts": land.by_district(land.true),
            "overall": matrix.trace() / matrix.sum(),
            "user's": matrix.diagonal() / matrix.sum(1), "producer's": matrix.diagonal() / matrix.sum(0),
        }  # fmt: skip
    found = []
    for drawn, at in samples(land, repeats, zones=zones):
        members = np.stack([land.district[at], np.arange(len(at))])
        districts = district_areas(drawn, members, sizes, sizes, sizes.sum(0))
        found.append([drawn.areas(), districts, *drawn.accuracies()])
    held = {}
    for (name, truth), estimates in zip(truths.items(), zip(*found, strict=True), strict=True):
        _, _, low, high = np.array(estimates).swapaxes(0, 1)
        inside = (low - 1e-9 <= truth) & (truth <= high + 1e-9)
        given = np.isfinite(low).sum(0)  # an accuracy needs a point of its class
        held[name] = np.where(given > 0, inside.sum(0) / np.maximum(given, 1), 1)
    _, se, low, high = np.mean([estimates[0] for estimates in found], 0)
    large = matrix.sum(1) > 0.2 * matrix.sum()
    return held, (high - low)[large] / (2 * 1.96 * se[large])


def summed_variances(land, counts):
    """The exact variance of the areas, summed over the classes, for samples of each size."""
    plan_of, rng = planner(land)[0], np.random.default_rng(0)
    return [plan_of(points, rng)[["area", "weight", "spread"]].prod(axis=1).sum() for points in counts]


def points_saved(land):
    """The share of 600 points that confidence saves for the same summed variance."""
    [plain] = summed_variances(land._replace(level=np.full_like(land.level, -1)), [600])
    tried = np.arange(600, 150, -20)
    return 1 - np.interp(plain, summed_variances(land, tried), tried) / 600


class Province:
    """Four crops in four slanting districts. The map is far worse in the first, and under a round cloud."""

    def __init__(self, seed=0):
        rng, (rows, cols) = np.random.default_rng(seed), np.indices((240, 240)) + 0.5
        first = shapely.Polygon([(0, 0), (71, 0), (93, 88), (52, 139), (0, 171)])
        second = shapely.Polygon([(0, 0), (240, 0), (240, 67), (0, 131)]) - first
        third = shapely.Point(190, 215).buffer(61) & shapely.box(0, 0, 240, 240)
        shapes = [first, second, third, shapely.box(0, 0, 240, 240) - first - second - third]
        self.zones = zone_layer(shapes, name=list("ABCD"))
        self.district = np.argmax([shapely.intersects_xy(shape, cols, rows) for shape in shapes], axis=0)
        self.cloud = np.hypot(rows - 125, cols - 131) < 60.6
        mapped, other, luck = (
            part.repeat(4, 0).repeat(4, 1)
            for part in (*rng.choice(4, (2, 60, 60), p=[0.08, 0.22, 0.3, 0.4]), rng.random((60, 60)))
        )
        wrong = ((self.district == 0) | self.cloud) & (luck < 0.4)
        self.true = np.where(wrong, 0, np.where(luck > 0.9, other, mapped))
        self.map, self.cloudy = as_map(mapped), as_map(np.where(self.cloud, 255, mapped))
        self.confidence = Grid.of(self.map).wrap(np.where(abs(luck - 0.6) > 0.3, 0.5, 0.97))

    def draw(self, seed, count=600, labels=None, **design):
        drawn = sample(self.map if labels is None else labels, count, seed=seed, **design)
        return labelled(drawn, self.true)

    def topped_up(self, seed, count=150, **design):
        return pd.concat([self.draw(seed, **design), self.draw(seed, count, zones=self.zones[:1])])

    def thinned(self, draw, seed, rates=(0.25, 1, 0.5, 1)):
        """Keeps each district's points at its rate. The map and the truth have no say in which."""
        points = draw(seed)
        luck = np.random.default_rng([seed, 1]).random(len(points))
        return points[luck < np.array(rates)[self.district[pixels_of(points)]]]

    def fieldwork(self):
        """For each way to a sample: a function of the seed, and the map and zones that it is used with."""
        zones, clear, cloudy = self.zones, self.map, self.cloudy
        by_zones = partial(self.draw, zones=zones)
        clouded = partial(by_zones, labels=cloudy)
        by_confidence = partial(self.topped_up, count=600, zones=zones, confidence=self.confidence)

        def on_both(seed):
            return pd.concat([self.draw(seed, labels=cloudy), self.draw(seed + 10**6, 300)])

        return {
            "one draw, all labelled": (self.draw, clear, zones),
            "topped up": (self.topped_up, clear, zones),
            "topped up, whole map": (self.topped_up, clear, None),
            "by zones and confidence, topped up with 600, whole map": (by_confidence, clear, None),
            "draws on the cloudy and the clear map, whole map": (on_both, clear, None),
            "uneven, drawn by zones": (partial(self.thinned, by_zones), clear, zones),
            "uneven, drawn by zones, whole map": (partial(self.thinned, by_zones), clear, None),
            "uneven": (partial(self.thinned, self.draw), clear, zones),
            "uneven, whole map": (partial(self.thinned, self.draw), clear, None),
            "uneven and topped up": (partial(self.thinned, self.topped_up), clear, zones),
            "a fifth under cloud": (clouded, cloudy, zones),
            "drawn under cloud, used when clear": (clouded, clear, zones),
            "drawn when clear, used under cloud": (self.draw, cloudy, zones),
        }

    def trial(self, name, repeats):
        """For samples that are not refused, the errors and whether intervals hold (sample, zone, class)."""
        points, labels, zones = self.fieldwork()[name]
        district = self.district.ravel() * (zones is not None)
        true = 0.09 * sums_by(district, self.true.ravel(), None, (district.max() + 1, 4))
        found = []
        for seed in range(repeats):
            with suppress(GeohmmError):
                table = areas(labels, reference=points(seed), zones=zones).dropna(subset="estimate_ha")
                found.append(table[["estimate_ha", "low_ha", "high_ha"]].to_numpy().T)
        estimate, low, high = np.reshape(found, (-1, 3, *true.shape)).swapaxes(0, 1)
        return estimate - true, (low <= true) & (true <= high)


def print_fieldwork(repeats):
    logging.disable(logging.WARNING)
    print("| | refused | held, % | lowest class, % | lowest class in a district, % | worst bias / error |")
    print("|---|" + "--:|" * 5)
    for name in (province := Province()).fieldwork():
        errors, held = province.trial(name, repeats)
        shares = (100 * share.min() for share in (held.mean(), held.mean((0, 1)), held.mean(0)))
        bias = abs(errors.sum(1).mean(0) / errors.sum(1).std(0)).max()
        cells = [name, str(repeats - len(held)), *(f"{share:.1f}" for share in shares), f"{bias:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", type=Path, nargs="*", help="a map, its truth and its confidence, on one grid"
    )
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--fieldwork", action="store_true")
    options = parser.parse_args(arguments)
    if options.fieldwork:
        return print_fieldwork(options.repeats)
    lands, confident = {} if options.files else generated(), None
    if options.files:
        mapped, true, *confidence = map(read, options.files)
        sieved = sieve(mapped, 12, mask=mapped > 0)
        lands = {"the map": Land.of(true, mapped), "after a sieve": Land.of(true, sieved, drawn=mapped)}
        if confidence:
            confident = lands["--confidence"] = Land.of(true, mapped, confidence=confidence[0])
    print("Lowest coverage of any class, %\n")
    print("| | areas | districts | overall | user's | producer's | districts, --zones | width over 20% |")
    print("|---|" + "--:|" * 7)
    for name, land in lands.items():
        held, widths = coverage(land, options.repeats)
        lowest = [
            *map(np.min, held.values()),
            coverage(land, options.repeats, zones=True)[0]["districts"].min(),
        ]
        widest = f"{widths.max():.2f}" if len(widths) else ""
        print("|", " | ".join([name, *(f"{100 * share:.1f}" for share in lowest), widest]), "|", flush=True)
    if confident:
        print(f"\n--confidence needs {points_saved(confident):.0%} fewer points.")


if __name__ == "__main__":
    main()
