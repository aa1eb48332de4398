"""How a cluster's workers share the tasks."""

import threading
import time
from collections import Counter

import pytest
from dask.task_spec import Task
from distributed import Client, get_worker

from geohmm.compute.workers import run_in_batches

# The workers are threads of this process, so the tasks see these.
JOINED, TOGETHER = threading.Event(), threading.Barrier(4)


@pytest.fixture
def client():
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as client:
        yield client


def work():
    JOINED.wait(30)
    time.sleep(0.03)
    return get_worker().name


def meet():
    return TOGETHER.wait(10)


def test_workers_that_join_during_a_pass_take_their_share(client):
    def grow():
        while not any(client.processing().values()):
            time.sleep(0.01)
        client.cluster.scale(4)
        client.wait_for_workers(4)
        JOINED.set()

    done, growing = Counter(), threading.Thread(target=grow)
    growing.start()
    run_in_batches(client, {}, [Task(None, work)] * 60, lambda _, name: done.update([name]), longest=64)
    growing.join()
    assert done.total() == 60 and len(done) == 4 and max(done.values()) <= 30


def test_a_worker_with_one_thread_waits_for_several_blocks_at_once(client):
    places = set()
    tasks, options = [Task(None, meet)] * 8, {"longest": 4, "even": True, "at_once": 4}
    run_in_batches(client, {}, tasks, lambda _, place: places.add(place), **options)
    assert places == {0, 1, 2, 3}
