"""Workers that die, join late or are unfit."""

import logging
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster

import geohmm
from geohmm.compute import workers
from geohmm.compute.workers import _run_batch
from geohmm.engine import passes
from geohmm.io.scene.open import open_stored
from tests.cluster.conftest import ITERATING, bits, cases, mounting, threaded
from tests.cluster.processes import Cluster, wait_for
from tests.cluster.test_same_bits import cut_up

pytestmark = pytest.mark.slow


@pytest.fixture
def run_with(shared_cluster, image, private, monkeypatch):
    """Runs with `events[pass, tasks done]` called at those moments. After all nine is between passes."""
    expected, run = bits(threaded(image, **ITERATING)), passes.run
    monkeypatch.setattr(passes, "LINEAGE", 3)

    def run_with(events, scene=image, address=shared_cluster.address):
        def eventful(graph, tasks, consume, title=None, **on_cluster):
            done = []

            def counting(number, result):
                consume(number, result)
                done.append(number)
                events.pop((title, len(done)), lambda: None)()

            return run(graph, tasks, counting, title, **on_cluster)

        monkeypatch.setattr(passes, "run", eventful)
        assert bits(geohmm.segment(scene, scheduler=address, **ITERATING)) == expected
        assert not events

    return run_with


def holder(cluster):
    """The name of the worker that holds most."""
    held = cluster.client.has_what()
    return max(cluster.present().items(), key=lambda worker: len(held[worker[1]]))[0]


@pytest.mark.parametrize(
    "moment",
    cases(
        [("Pass 2", 9), ("Pass 4", 3)],
        [("Pass 0", 1), ("Pass 0", 9), ("Pass 1", 5), ("Pass 3", 9), ("Pass 5", 9)],
    ),
    ids=str,
)
def test_a_killed_worker(cluster, run_with, moment):
    run_with({moment: lambda: cluster.kill(holder(cluster))})


def test_a_killed_worker_that_held_an_arrays_pixels(cluster, image, run_with):
    run_with({("Pass 2", 9): lambda: cluster.kill(holder(cluster))}, open_stored(image).chunk(500))


def test_an_added_worker_takes_a_share(shared_cluster, run_with):
    shared_cluster.resize(1)

    def check():
        assert all(shared_cluster.client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    run_with({("Pass 1", 2): shared_cluster.add, ("Pass 5", 9): check})
    assert len(shared_cluster.present()) == 2


def test_a_nanny_restarts_the_only_worker(shared_cluster, run_with):
    shared_cluster.resize(0)
    [name] = shared_cluster.add(nanny=True)

    def kill():
        [(address, pid)] = shared_cluster.client.run(os.getpid).items()
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: address not in shared_cluster.present().values())

    run_with(dict.fromkeys(cases([("Pass 2", 4)], [("Pass 4", 9), ("Pass 5", 9)]), kill))
    shared_cluster.kill(name)


def test_a_run_waits_for_its_first_worker_but_not_for_ever(
    shared_cluster, image, run_with, caplog, monkeypatch
):
    shared_cluster.resize(0)
    with monkeypatch.context() as patch, pytest.raises(geohmm.GeohmmError, match="no worker for 0 s"):
        patch.setattr(workers, "PATIENCE", 0)
        geohmm.segment(image, scheduler=shared_cluster.address, **ITERATING)

    def join_when_missed():
        wait_for(lambda: "Waiting for a worker" in caplog.text)
        shared_cluster.add(2)

    caplog.clear()
    with caplog.at_level(logging.INFO, "geohmm"), ThreadPoolExecutor() as pool:
        joined = pool.submit(join_when_missed)
        run_with({})
        joined.result()


@pytest.mark.parametrize(
    ("source", "complaint"),
    [('__version__ = "0.0.1"', "has geohmm 0.0.1"), ("raise ImportError", "has no geohmm")],
)
def test_a_worker_with_another_geohmm_or_none(cluster, image, tmp_path, source, complaint):
    (tmp_path / "geohmm").mkdir()
    (tmp_path / "geohmm" / "__init__.py").touch()
    (tmp_path / "geohmm" / "version.py").write_text(source)
    [name] = cluster.add(PYTHONPATH=str(tmp_path))
    with pytest.raises(
        geohmm.GeohmmError, match=f"^worker {cluster.present()[name]} {complaint}; install .*$"
    ):
        geohmm.segment(image, scheduler=cluster.address, **ITERATING)
    cluster.kill(name)


@mounting
def test_workers_that_lack_the_input_or_a_part_of_it(cluster, image, private, tmp_path):
    parts, vrt = cut_up(image, tmp_path)
    last = shutil.copy(parts[-1], private)
    vrt.write_text(vrt.read_text().replace(str(parts[-1]), last))
    open_stored(image).drop_attrs().to_dataset(name="image").to_zarr(private / "image.zarr", zarr_format=2)
    for scene in last, [*parts[:-1], last], vrt, private / "image.zarr":
        with pytest.raises(geohmm.GeohmmError, match=f"^worker .* needs the input .* has no {private}.*$"):
            geohmm.segment(scene, mosaic=isinstance(scene, list), scheduler=cluster.address, **ITERATING)


def test_a_read_that_fails_on_a_worker_is_one_line(cluster, image, tmp_path, run_with):
    copy = shutil.copy(image, tmp_path)

    def truncate():
        os.truncate(copy, 10_000)
        cluster.resize(0)  # with their cached blocks
        cluster.add(2)

    with pytest.raises(geohmm.GeohmmError, match=r"^cannot read .*fetch it again$"):
        run_with({("Pass 1", 9): truncate}, copy)


def test_a_killed_scheduler_is_one_line(run_with, tmp_path):
    with Cluster(tmp_path) as doomed, pytest.raises(geohmm.GeohmmError, match="scheduler is gone"):
        doomed.add()
        run_with({("Pass 1", 2): doomed.scheduler.kill}, address=doomed.address)


def test_an_adaptive_cluster_without_a_worker_starts_one(image, monkeypatch):
    monkeypatch.setattr(workers, "PATIENCE", 30)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp", "processes": False}
    expected = bits(threaded(image, **ITERATING))
    with LocalCluster(n_workers=0, threads_per_worker=1, **local) as adaptive, Client(adaptive):
        adaptive.adapt(minimum=0, maximum=1, interval="100ms", wait_count=30)
        assert bits(geohmm.segment(image, **ITERATING)) == expected


def test_a_worker_that_joins_late_with_another_geohmm_computes_nothing():
    with pytest.raises(geohmm.GeohmmError, match=r"install geohmm 0\.0\.1 on"):
        _run_batch("0.0.1", 1, [pytest.fail], [], [])
