"""How often a run fetches each block of a STAC season, from a server on this machine.

python -m tests.benchmarks.stac FOLDER [--size 2048] [--dates 12] [--block 1024] [--workers 2] [--clusters]
"""

import argparse
import os
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np

import geohmm
from tests.io.landscape import classes, footprint, reflectance, sentinel_item, write_items
from tests.io.stac_server import fetches_per_block, requests_to, serving

FIELD = 40


def make_season(folder, size, dates, block):
    items = []
    for at in range(dates):
        day = str(np.datetime64("2024-01-05") + 10 * at)
        ground = 4 + (np.random.default_rng(at).random((size, size)) < 0.02)  # as compressible as a real SCL
        scl = np.where(np.arange(size)[:, None] * dates // size == at, 9, ground)
        values = reflectance(size=size, seed=at, field=FIELD, spread=0.01)
        items.append(
            sentinel_item(folder, day, values, scl, driver="COG", blocksize=block, compress="zstd", level=1)
        )
    write_items(folder / "items.json", items)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=2048)
    parser.add_argument("--dates", type=int, default=12)
    parser.add_argument("--block", type=int, default=1024, help="the side of the files' blocks")
    parser.add_argument("--workers", type=int, default=0, help="worker processes; without, threads")
    parser.add_argument("--clusters", action="store_true", help="find three classes without training")
    given = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    root, size = given.folder.absolute(), given.size
    season = root / f"{size}x{given.dates}x{given.block}"
    if not (season / "items.json").exists():
        make_season(season, size, given.dates, given.block)
    train = ((classes(size, field=FIELD) + 1) * (classes(size, 7, FIELD) == 0)).astype("uint8")
    options = {"classes": 3} if given.clusters else {"train": train}

    def labels_of(source):
        scene = geohmm.open_scene(
            source, aoi=footprint(size).buffer(0.01).bounds, season="2024-01-01/2025-12-31"
        )
        return geohmm.segment(scene, **options).labels.values

    with serving(root) as address, cluster(given.workers):
        start = time.perf_counter()
        labels = labels_of(f"{address}/post/{season.name}/collections/l2a")
        seconds, requests = time.perf_counter() - start, requests_to(address)
        # Each process that opens a file gets its start, which holds the first blocks of a small one.
        times = fetches_per_block([one for one in requests if "=0-" not in (one["range"] or "")], root)
        print(f"{seconds:.1f} s and {len(requests)} requests")
        print(f"fetches of a block: mean {np.mean(times):.2f}, most {max(times):.2f}")
        print("labels equal those of the files on disk:", np.array_equal(labels, labels_of(season)))


def cluster(workers):
    from distributed import Client

    return (
        Client(n_workers=workers, threads_per_worker=1, dashboard_address=None) if workers else nullcontext()
    )


if __name__ == "__main__":
    main()
