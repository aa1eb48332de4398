"""The `sh` and `python` blocks of the manual run, in order, and its links lead somewhere."""

import contextlib
import doctest
import inspect
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
from click.testing import CliRunner

import geohmm
from geohmm.cli.main import main
from tests.io.made import fields, landsat

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The cluster page and the benchmarks have tests of their own.
RUNNABLE = [
    page
    for page in PAGES
    if re.search(r"^```(sh|python)$", page.read_text(), re.MULTILINE)
    and page.stem not in ("clusters", "performance")
]


def lay_out_files(farm):
    """The files that the look-up pages take for granted."""
    shutil.copy(farm / "image.tif", "scene.tif")
    shutil.copy(farm / "fields.gpkg", ".")
    shutil.copytree(farm / "season", "season")
    shutil.copy(farm / "truth.tif", "clusters.tif")
    truth = geohmm.open_map("clusters.tif")
    geohmm.to_raster(truth.where(truth.x % 600 < 150, 0), "train.tif")
    geohmm.segment("scene.tif", "map.tif", train="fields.gpkg", probabilities="probabilities.tif")
    geohmm.to_raster(geohmm.open_map("map.tif"), "map.zarr")
    geohmm.polygonize("clusters.tif").head(3).assign(name=list("abc")).to_file("districts.gpkg")
    Path("crops.csv").write_text("value,name\n" + "".join(f"{n},crop {n // 2}\n" for n in range(1, 7)))
    landsat(Path("LC08_L2SP_229082_20240115_20240124_02_T1"), fields((40, 40))[1])
    label_points()


def label_points():
    points = geohmm.sample("map.tif", 300)
    truth = geohmm.open_map("clusters.tif").compute()
    x, y = (xarray.DataArray(np.array(axis)) for axis in (points.geometry.x, points.geometry.y))
    points.assign(reference=truth.sel(x=x, y=y, method="nearest").values).to_file("points.gpkg")


def run_command(line, strict):
    program, *words = shlex.split(line, comments=True)
    words = [
        found for word in words for found in (sorted(map(str, Path().glob(word))) if "*" in word else [word])
    ]
    if program == "cd":
        return os.chdir(*words)
    assert program == "geohmm"
    if not strict and "-o" in words:
        words.append("--overwrite")
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == 0, f"{line}\n{done.output}"
    if "-o" in words:
        check_output(words, Path(words[words.index("-o") + 1]))
    if not strict and words[0] == "sample":
        Path("points.gpkg").unlink()
        label_points()


def check_output(words, path):
    """Every example writes something, and a trained map shows the farm's fields."""
    assert path.stat().st_size
    if words[0] == "segment" and "--train" in words and Path("truth.tif").exists():
        assert geohmm.assess(path, "truth.tif", match=True).overall_accuracy > 0.7, words


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] * (page.stem == "tutorial")) for page in RUNNABLE],
    ids=lambda page: page.name,
)
def test_the_code_runs(page, farm, monkeypatch):
    monkeypatch.chdir(farm.parent)
    word_for_word = page.stem in ("README", "tutorial")
    if page.stem == "office":
        monkeypatch.chdir(farm)
        word_for_word = True
    if not word_for_word:
        lay_out_files(farm)
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    names = {} if word_for_word else {"geohmm": geohmm, "xarray": xarray}
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                run_command(line, word_for_word)


def test_every_public_function_has_an_example_that_runs(farm, monkeypatch):
    monkeypatch.chdir(farm.parent)
    lay_out_files(farm)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for name in geohmm.__all__:
        text = inspect.getdoc(public := getattr(geohmm, name))
        if inspect.isfunction(public):
            assert "Examples\n---" in text and (
                "Returns\n---" in text or "-> None" in str(inspect.signature(public))
            ), name
        with contextlib.chdir(shutil.copytree(".", f"../{farm.parent.name}-{name}")):
            runner.run(doctest.DocTestParser().get_doctest(text, {"geohmm": geohmm}, name, name, 0))
    assert runner.tries > 20 and not runner.failures


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]


def test_the_reference_has_every_command_and_every_option_of_segment():
    text = (ROOT / "docs/reference.md").read_text()
    options = [
        option.opts[-1] for option in main.commands["segment"].params if option.opts[-1].startswith("--")
    ]
    missing = [name for name in [*main.commands, *options] if f"`{name}" not in text]
    assert missing == ["--output", "--quiet", "--verbose"]
