"""The command is killed, interrupted or runs out of disk."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest

import geohmm
from geohmm.options import flag
from tests.benchmarks.measure import GEOHMM
from tests.cluster.conftest import ITERATING, bits, cases, mounting, threaded
from tests.cluster.processes import in_own_mounts, wait_for

pytestmark = pytest.mark.slow

SLOW_WRITING = ["--co=COMPRESS=ZSTD", "--co=LEVEL=22"]


def command(image, output, **options):
    flags = [f"{flag(name)}={value}" for name, value in options.items()]
    return [*GEOHMM, "segment", image, "-o", output, "--overwrite", *flags]


@contextmanager
def caught_at(folder, pattern, arguments):
    """The running command, once it has made a file like `pattern`."""

    def reached():
        assert process.poll() is None, process.stderr.read()
        with suppress(FileNotFoundError):
            return any(folder.glob(pattern))

    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            wait_for(reached)
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def foreign_lines(stderr):
    ours = "Dashboard: http://127.0.0.1:", "Compiling", "Converged", "Stopped"
    return [line for line in stderr.splitlines() if not line.startswith(ours)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("map*/**/*") if path.is_file()} | {
        path: path.read_bytes() for path in folder.glob("map*") if path.is_file()
    }


@pytest.mark.parametrize(
    ("first", "pattern"),
    cases(
        [("threads", "pass-2/*.npz"), ("cluster", "totals-3.npz")],
        [("cluster", "geohmm-*"), ("cluster", "pass-1/*.whole"), ("cluster", "pass-5/0-*.npz"),
         ("cluster", "totals-6.npz"), ("threads", "totals-1.npz")],
    ),
)  # fmt: skip
def test_a_killed_client_resumes_on_the_cluster(cluster, image, private, first, pattern):
    options, saved = ITERATING | {"checkpoint": private / "saved"}, private / "saved"
    where = {"scheduler": cluster.address} if first == "cluster" else {}
    with caught_at(saved, pattern, command(image, private / "map.tif", **options, **where)) as process:
        process.kill()
    finished = {path: path.stat().st_mtime_ns for path in saved.glob("totals-*")}
    resumed = geohmm.segment(image, scheduler=cluster.address, **options)
    assert bits(resumed) == bits(threaded(image, **ITERATING))
    assert {path: path.stat().st_mtime_ns for path in finished} == finished


PASSING, WRITING, STARTING = "geohmm-*/pass-*/*", ".geohmm-*", "geohmm-*"


@pytest.mark.parametrize(
    ("where", "number", "pattern"),
    cases(
        [("threads", signal.SIGTERM, WRITING), ("workers", signal.SIGINT, PASSING),
         ("scheduler", signal.SIGTERM, PASSING)],
        [("threads", signal.SIGINT, PASSING), ("workers", signal.SIGTERM, PASSING),
         ("workers", signal.SIGINT, STARTING), ("workers", signal.SIGTERM, WRITING),
         ("scheduler", signal.SIGINT, PASSING), ("scheduler", signal.SIGINT, WRITING)],
    ),
)  # fmt: skip
def test_a_signal_leaves_no_file_process_or_traceback(cluster, image, private, where, number, pattern):
    place = {where: cluster.address if where == "scheduler" else 2}
    arguments = [*command(image, private / "map.tif", **ITERATING, **place), *SLOW_WRITING]
    with caught_at(private, pattern, arguments) as process:
        children = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        stderr = process.communicate(timeout=60)[1]
    assert (process.returncode, foreign_lines(stderr), list(private.iterdir())) == (128 + number, [], [])

    def ended(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(lambda: all(map(ended, children)))


def test_local_workers_are_quiet_tidy_and_on_loopback(image, private):
    with caught_at(private, PASSING, command(image, private / "map.tif", workers=2, **ITERATING)) as process:
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        hosts = {link.laddr.ip for member in family for link in member.net_connections()}
        stderr = process.communicate(timeout=120)[1]
    assert (process.returncode, foreign_lines(stderr), hosts) == (0, [], {"127.0.0.1"})
    assert all(path.name.startswith("map.") for path in private.iterdir())
    np.testing.assert_array_equal(geohmm.open_map(private / "map.tif"), threaded(image, **ITERATING).labels)


@pytest.mark.parametrize(
    ("name", "pattern"),
    cases([("map.tif", "draft.tmp")], [("map.tif", "map.tif*"), ("map.zarr", "*")]),
)
def test_a_kill_during_the_write_leaves_the_earlier_map(cluster, image, private, name, pattern):
    geohmm.to_raster(threaded(image, **ITERATING).labels[:100], private / name)
    earlier = contents(private)
    arguments = command(image, private / name, scheduler=cluster.address, **ITERATING)
    arguments += SLOW_WRITING if name == "map.tif" else []
    with caught_at(private, f".geohmm-*/{pattern}", arguments) as process:
        process.kill()
    if name == "map.zarr" and not any(private.glob(".geohmm-*/map.zarr")):  # the write won the race
        np.testing.assert_array_equal(geohmm.open_map(private / name), threaded(image, **ITERATING).labels)
    else:
        assert earlier and contents(private) == earlier


@mounting
@pytest.mark.parametrize(
    ("name", "spare"),
    cases([("map.zarr", 60)], [("map.zarr", 4), ("map.tif", 0), ("map.tif", 40), ("map.tif", 150)]),
)
def test_a_full_disk_leaves_the_earlier_map(cluster, image, private, name, spare):
    earlier, disk, after = (private / part for part in ("earlier", "disk", "after"))
    for folder in earlier, disk:
        folder.mkdir()
    geohmm.to_raster(threaded(image, **ITERATING).labels[:100], earlier / name)
    script = (
        'mount -t tmpfs -o size=2m none "$2" && cp -r "$1"/. "$2" && head -c "$3"k /dev/zero > "$2/spare"'
        ' && { cat /dev/zero > "$2/filling" 2> /dev/null; rm "$2/spare"; }'
    )
    then_copy = ["sh", "-c", '"$@"; status=$?; cp -r disk after; exit $status', "sh"]
    arguments = command(image, disk / name, scheduler=cluster.address, **ITERATING)
    done = subprocess.run(
        [*in_own_mounts(script, earlier, disk, spare), *then_copy, *arguments],
        cwd=private, capture_output=True, text=True,
    )  # fmt: skip
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith("Error: cannot write")
    assert "Traceback" not in done.stderr
    assert not subprocess.run(["diff", "-r", "-x", "filling", earlier, after]).returncode
