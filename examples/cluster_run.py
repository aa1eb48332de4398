"""Segment the demo's scene on a Dask cluster, with a checkpoint, and compare it with the threaded run.

python examples/cluster_run.py FOLDER [--scheduler ADDRESS]

Without --scheduler it starts two local workers. Those of a real cluster must see FOLDER/image.tif under
the same path. Interrupt the script and start it again to see it resume.
"""

import argparse
import logging
from pathlib import Path

from distributed import Client

import geohmm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scheduler")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("geohmm").setLevel(logging.INFO)

    folder = options.folder
    image, train = folder / "image.tif", folder / "fields.gpkg"
    if not image.exists():
        geohmm.demo(folder)

    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(options.scheduler) if options.scheduler else Client(**local):
        result = geohmm.segment(
            image, folder / "cluster.zarr", train=train, checkpoint=folder / "checkpoint", overwrite=True
        )

    # The labels are on this machine's disk, so they outlive the cluster.
    differing = int((result.labels != geohmm.segment(image, train=train).labels).sum())
    print(f"{differing} of {result.labels.size:,} labels differ from the threaded run's.")


if __name__ == "__main__":
    main()
