"""A map with no nodata value whose 0 or 255 may be fill."""

import numpy as np
import pytest

import geohmm
from tests.outputs.maps import write_plain

CLASSES = np.random.default_rng(0).integers(1, 4, (20, 20))
ANALYSES = {
    "areas": geohmm.areas,
    "sample": lambda path: geohmm.sample(path, 20),
    "sieve": lambda path: geohmm.sieve(path, 0.2),
    "polygonize": geohmm.polygonize,
    "change": lambda path: geohmm.change(path, path),
    "assess": lambda path: geohmm.assess(path, path),
    "report": lambda path: geohmm.report(path, path.with_suffix(".html")),
}


def pixels(path, **given):
    return geohmm.areas(path, **given).set_index("name")["pixels"].to_dict()


@pytest.mark.parametrize("analysis", ANALYSES)
def test_every_analysis_asks_about_a_collar(tmp_path, analysis):
    path = write_plain(tmp_path / "map.tif", np.pad(CLASSES, 2).astype("uint8"))
    with pytest.raises(geohmm.GeohmmError, match=r"--nodata 0 .* --nodata nan"):
        ANALYSES[analysis](path)


@pytest.mark.parametrize(
    ("codes", "fill"),
    [
        (np.pad(CLASSES, ((0, 20), (0, 0))).astype("float32"), 0),
        (np.where(CLASSES == 3, 255, CLASSES).astype("uint8"), 255),
        (np.where(CLASSES == 3, -9999, CLASSES).astype("int16"), -9999),
        ((10 * (CLASSES - 1)).astype("uint8"), 0),
    ],
)
def test_the_answer_is_taken(tmp_path, codes, fill):
    path, count = write_plain(tmp_path / "map.tif", codes), (codes == fill).sum()
    with pytest.raises(geohmm.GeohmmError, match=f"--nodata {fill} "):
        pixels(path)
    assert pixels(path, nodata=fill)["(no data)"] == pixels(path, nodata=np.nan)[str(fill)] == count


@pytest.mark.parametrize(
    "codes",
    [
        (CLASSES - 1).astype("uint8"),
        np.pad(CLASSES > 1, 2).astype("uint8"),
        np.pad(10.0 * (CLASSES - 1), 2, constant_values=np.nan),
    ],
    ids=["numbered from 0", "a mask", "gaps are NaN"],
)
def test_a_zero_that_is_plainly_a_class_is_counted(tmp_path, codes):
    assert pixels(write_plain(tmp_path / "map.tif", codes))["0"] == (codes == 0).sum()


@pytest.mark.parametrize(("dtype", "fill"), [("float32", 0), ("uint8", 255), ("int16", -9999)])
def test_a_reference_rasters_undeclared_fill_is_unlabelled(tmp_path, dtype, fill):
    truth = write_plain(tmp_path / "truth.tif", np.where(np.eye(20), CLASSES, fill).astype(dtype))
    found = geohmm.assess(write_plain(tmp_path / "map.tif", CLASSES.astype("uint8")), truth)
    assert (found.overall_accuracy, found.confusion.to_numpy().sum()) == (1, 20)
