"""One cluster for most tests. GEOHMM_THOROUGH=1 adds more moments of failure, and the slow cases."""

import os
import tempfile
from functools import cache

import pytest

import geohmm
from tests.cluster.processes import Cluster, can_mount
from tests.farm import Farm

THOROUGH = bool(os.environ.get("GEOHMM_THOROUGH"))
slow = pytest.mark.skipif(not THOROUGH, reason="set GEOHMM_THOROUGH=1")
mounting = pytest.mark.skipif(not can_mount(), reason="needs `unshare` and user namespaces")

# Nine tasks, and passes that each need the labels of the last.
ITERATING = {"classes": 4, "method": "icm", "emission": "normal", "fit_on": "all", "tol": 0, "max_iter": 5}
ITERATING |= {"chunks": 512}


def cases(quick, more):
    return [*quick, *more] if THOROUGH else quick


def bits(result):
    return result.labels.values.tobytes(), result.model.to_json(), result.history.to_json()


@cache
def threaded(image, **options):
    return geohmm.segment(image, **options)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("farm")
    Farm(1300).write(folder, driver="GTiff")
    return folder / "image.tif"


@pytest.fixture(scope="session")
def hidden(tmp_path_factory):
    return tmp_path_factory.mktemp("hidden")


@pytest.fixture
def private(hidden, monkeypatch):
    """A folder that the cluster cannot see. It is the client's temporary folder too."""
    folder = hidden / tempfile.mkdtemp(dir=hidden)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory, hidden):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        with Cluster(tmp_path_factory.mktemp("cluster"), hidden) as cluster:
            yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.resize(2)
    return shared_cluster
