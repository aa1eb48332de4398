"""Time a cloudy season from file to file, beside a random forest and LightGBM, and as it grows.

python -m tests.benchmarks.season FOLDER [peers] [choices] [growth]

Seasons stay in FOLDER for the next run. `--given TRAIN TRUTH IMAGE...` takes another in place of the farm.
"""

import argparse
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from geohmm.options import METHODS
from tests.benchmarks.measure import GEOHMM, cost_of, error, read
from tests.benchmarks.speed import FLOOR, FROM_PYTHON
from tests.farm import Farm, FarmSeason


class Bench:
    def __init__(self, options):
        self.options, self.output = options, options.folder / "map.tif"

    def season(self, scale=1.0, images=24):
        """Its training labels, truth and images."""
        if self.options.given and (scale, images) == (1, 24):
            return self.options.given
        farm = Farm(round(self.options.size * scale), self.options.seed)
        folder = self.options.folder / f"season-{farm.size}-{images}-{farm.seed}"
        if not folder.exists():
            scratch = Path(tempfile.mkdtemp(dir=self.options.folder))
            farm.write(scratch)
            FarmSeason(farm, images=images).write(scratch)
            scratch.rename(folder)
        return folder / "train.tif", folder / "truth.tif", *sorted(folder.glob("farm_*.tif"))

    def row(self, name, command, truth=None, match=False, repeats=2):
        cost = cost_of(command, min(repeats, self.options.repeats))
        wrong = f"{error(read(self.output), read(truth), match):.1f}" if truth else ""
        print(f"| {name} | {cost.seconds:.2f} | {cost.megabytes:,} | {wrong} |", flush=True)

    def segment(self, name, season, *options):
        train, truth, *images = season
        clusters = "--classes" in options
        source = [] if clusters or "--model" in options else ["--train", train]
        command = [*GEOHMM, "segment", *images, "-o", self.output, "--overwrite", *source, *options]
        self.row(name, command, truth, clusters)

    def peers(self):
        train, truth, *images = season = self.season()
        self.segment("geohmm", season)
        self.row("floor", [sys.executable, "-c", FLOOR, truth, self.output, *images])
        for peer in ["forest", "lightgbm"][: 1 + bool(find_spec("lightgbm"))]:
            command = [sys.executable, "-m", "tests.benchmarks.season_peers", peer, train, self.output]
            self.row(peer, [*command, *images], truth, repeats=1)

    def choices(self):
        train, truth, *images = season = self.season()
        model = self.output.with_name("model.json")
        self.segment("trained", season, "--save-model", model)
        self.row("from Python", [sys.executable, "-c", FROM_PYTHON, train, self.output, *images], truth)
        self.segment("--model", season, "--model", model)
        self.segment("--classes", season, "--classes", str(read(truth).max()))
        self.segment("--confidence", season, "--confidence", self.output.with_stem("confidence"))
        self.segment("--review", season, "--review", self.output.with_name("review.gpkg"))
        self.segment("--reject-unknown", season, "--reject-unknown")
        for method in list(METHODS)[1:]:
            self.segment(method, season, "--method", method)

    def growth(self):
        self.segment("24 dates", self.season())
        self.segment("48 dates", self.season(images=48))
        self.segment("ten times the pixels", self.season(scale=10**0.5))
        self.segment("a tenth of the pixels", self.season(scale=0.1**0.5))
        self.segment("a tenth of the pixels, 230 dates", self.season(scale=0.1**0.5, images=230))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="*", default=["peers"])
    parser.add_argument("--size", type=int, default=2048)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=2, help="of geohmm's runs; the first may compile")
    parser.add_argument("--given", type=Path, nargs="+")
    options = parser.parse_args(arguments)
    options.folder.mkdir(parents=True, exist_ok=True)
    for group in options.groups:
        print(f"\n| {group} | seconds | peak MB | error % |\n|---|--:|--:|--:|")
        getattr(Bench(options), group)()


if __name__ == "__main__":
    main()
