"""Resuming, and the block cache."""

import shutil

import numpy as np
import pytest

import geohmm
from geohmm.compute import store as spool
from geohmm.engine import cells as layout
from geohmm.engine.cells import ModelPass
from geohmm.io.scene.reader import SceneReader
from tests.farm import Farm
from tests.scenes import fields

IMAGE, _, _ = fields((150, 200))
OPTIONS = {"classes": 3, "method": "icm", "chunks": 48, "tol": 0, "max_iter": 3, "threads": 1}
TASKS = 4 * 20  # passes x tasks


@pytest.mark.usefixtures("small_cells")
@pytest.mark.parametrize("failing", [1, 20, 33, 79])
def test_a_resumed_run_does_only_the_rest_and_ends_the_same(tmp_path, monkeypatch, failing):
    expected, run_task, calls = geohmm.segment(IMAGE, **OPTIONS), ModelPass.run, []

    def unreliable(*arguments):
        calls.append(1)
        if len(calls) == failing + 1:
            raise RuntimeError("power cut")
        return run_task(*arguments)

    monkeypatch.setattr(ModelPass, "run", unreliable)
    with pytest.raises(RuntimeError, match="power cut"):
        geohmm.segment(IMAGE, checkpoint=tmp_path, **OPTIONS)
    resumed = geohmm.segment(IMAGE, checkpoint=tmp_path, **OPTIONS)
    assert TASKS < len(calls) <= TASKS + 3
    np.testing.assert_array_equal(resumed.labels, expected.labels)
    assert resumed.model == expected.model


def test_a_checkpoint_of_another_run_or_a_folder_in_use_is_refused(tmp_path):
    geohmm.segment(IMAGE, checkpoint=tmp_path / "saved", **OPTIONS)
    touched = IMAGE.copy()
    touched[0, 5, 5] += 1e-3
    for image, options in (
        (touched, OPTIONS),
        (IMAGE, OPTIONS | {"max_iter": 4}),
        (IMAGE, OPTIONS | {"beta": 1}),
    ):
        with pytest.raises(geohmm.GeohmmError, match="other input or settings"):
            geohmm.segment(image, checkpoint=tmp_path / "saved", **options)
    with pytest.raises(geohmm.GeohmmError, match="holds other files"):
        geohmm.segment(IMAGE, checkpoint=tmp_path, **OPTIONS)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "altered": lambda path: path.write_bytes(bytes(b ^ (n == 2) for n, b in enumerate(path.read_bytes()))),
    "deleted": lambda path: path.unlink(),
    "swapped": lambda path: shutil.copy(min(path.parent.glob(f"*{path.suffix}")), path),
}


@pytest.mark.usefixtures("small_cells")
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_made_again(tmp_path, monkeypatch, damage):
    options, run_task, calls = OPTIONS | {"chunks": 96}, ModelPass.run, []
    expected = geohmm.segment(IMAGE, **options)

    def cut_off_in_the_third_pass(*arguments):
        calls.append(1)
        if len(calls) == 2 * 6 + 4:
            raise RuntimeError("power cut")
        return run_task(*arguments)

    monkeypatch.setattr(ModelPass, "run", cut_off_in_the_third_pass)
    with pytest.raises(RuntimeError, match="power cut"):
        geohmm.segment(IMAGE, checkpoint=tmp_path / "saved", **options)
    for pattern in "totals-*", "pass-2/*.whole", "pass-2/*.rim", "pass-3/*.whole", "pass-3/*.npz":
        copy = shutil.copytree(tmp_path / "saved", tmp_path / pattern.replace("/*", ""))
        DAMAGE[damage](max(copy.glob(pattern)))
        before = len(calls)
        resumed = geohmm.segment(IMAGE, checkpoint=copy, **options)
        np.testing.assert_array_equal(resumed.labels, expected.labels)
        assert resumed.model == expected.model
        assert len(calls) - before <= (4 + 6 if "pass-3" in pattern else 4 * 6)


def test_a_checkpoint_of_another_version_or_with_a_damaged_mark_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(spool, "__version__", "0.0.9")
        geohmm.segment(IMAGE, checkpoint=tmp_path, **OPTIONS)
    for damage in lambda path: None, DAMAGE["cut"], DAMAGE["emptied"]:
        damage(tmp_path / spool.MARK)
        with pytest.raises(geohmm.GeohmmError, match="another version of geohmm, or damaged"):
            geohmm.segment(IMAGE, checkpoint=tmp_path, **OPTIONS)


def test_halos_and_iterations_do_not_decode_a_small_file_again(tmp_path, monkeypatch):
    Farm(600).write(tmp_path)
    scene, read, pixels = geohmm.open_scene(tmp_path / "image.tif"), SceneReader.read, []

    def counting(self, window):
        pixels.append(window.size)
        return read(self, window)

    monkeypatch.setattr(layout, "CELL", 128)
    monkeypatch.setattr(SceneReader, "read", counting)
    geohmm.segment(scene, train=tmp_path / "train.tif")
    assert sum(pixels) == 600**2
