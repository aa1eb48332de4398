"""What follows from the table of commands: the checks, the help, the signatures and the typed stub."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import geohmm
from geohmm.cli.main import main
from geohmm.commands import COMMANDS, EVERYDAY, JOBS
from geohmm.options import flag
from tests import stub

MAP = np.array([[1, 2], [2, 2]], np.uint8)


def refusal(*arguments):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code and done.stderr.count("\n") == 1
    return done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_each_function_has_the_declared_options_and_defaults(name):
    function, options = getattr(geohmm, name), COMMANDS[name].options
    assert hasattr(function, "__wrapped__"), "the function lacks @checked"
    parameters = inspect.signature(function).parameters.values()
    named = {one.name: one.default for one in parameters if one.kind is not one.VAR_KEYWORD}
    assert named.keys() <= options.keys()
    if len(named) == len(parameters):
        assert options.keys() - {"json"} == named.keys()
    for key, default in named.items():
        assert options[key].required or options[key].positional or default == options[key].default, key


@pytest.mark.parametrize("name", COMMANDS)
def test_each_need_and_each_example_names_options_of_its_command(name):
    command = COMMANDS[name]
    for option in command.options.values():
        assert not option.needs or command.options.keys() & option.needs
        assert not option.field_of or command.options[option.field_of].reads in ("vector", "layer")
    examples = re.findall(rf"^ *geohmm {name.replace('_', '-')} (.*)", command.help, re.MULTILINE)
    assert examples
    assert set(re.findall(r"(?<!\S)--?[a-z-]+", " ".join(examples))) <= {"-o", *map(flag, command.options)}


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("areas m.tif", {"zone_field": "name"}, "--zone-field needs --zones"),
        ("areas m.tif", {"field": "name"}, "--field needs --reference; add that, or use --zone-field"),
        ("sample m.tif -o p.gpkg", {"zone_field": "name"}, "--zone-field needs --zones"),
        ("sample m.tif -o p.gpkg", {"expected_accuracy": 0.9}, "--expected-accuracy needs --target-se"),
        ("sample m.tif -o p.gpkg", {"seed": -1}, "--seed cannot be -1"),
        ("change a.tif b.tif", {"zone_field": "name"}, "--zone-field needs --zones"),
        ("change a.tif b.tif -o c.csv", {"co": "LEVEL=9"}, "--co needs --map"),
        ("report m.tif -o r.html", {"zone_field": "name"}, "--zone-field needs --zones"),
        ("report m.tif -o r.html", {"field": "name"}, "--field needs --reference"),
        ("report m.tif -o r.html", {"match": True}, "--match needs --reference"),
        ("report m.tif -o r.html", {"bands": "red"}, "--bands needs --image"),
        ("segment s.tif -o m.tif", {"classes": 3, "field": "crop"}, "--field needs --train"),
        ("segment s.tif -o m.tif", {"model": "m.json", "emission": "normal"}, "needs --train or --classes"),
    ],
)
def test_python_and_the_command_line_refuse_alike_before_any_file_is_read(line, options, message):
    flags = [flag(name) if value is True else f"{flag(name)}={value}" for name, value in options.items()]
    assert message in refusal(*line.split(), *flags)
    inputs, _, output = line.partition(" -o ")
    name, *paths = inputs.split()
    with pytest.raises(geohmm.GeohmmError, match=message):
        getattr(geohmm, name)(*paths, output=output or None, **options)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("segment", [MAP]), ("years", [[MAP, MAP]]), ("sieve", [MAP, 1]), ("recode", [MAP, {1: "a", 2: "b"}])],
)
def test_creation_options_need_a_raster_to_write(name, arguments):
    with pytest.raises(geohmm.GeohmmError, match="--co needs --output"):
        getattr(geohmm, name)(*arguments, co={"LEVEL": 9})


def test_a_default_that_is_spelt_out_needs_nothing():
    table = geohmm.areas(MAP, zones=None, zone_field=None, field=None, overwrite=np.False_)
    assert list(table["pixels"]) == [1, 3]
    with pytest.raises(geohmm.GeohmmError, match=r"missing\.tif"):
        geohmm.sample("missing.tif", expected_accuracy=0.8, seed=None)


def test_values_of_the_wrong_kind_are_named():
    with pytest.raises(geohmm.GeohmmError, match="-n cannot be 'many': expected a whole number"):
        geohmm.sample(MAP, "many")
    with pytest.raises(geohmm.GeohmmError, match="--min-area cannot be None"):
        geohmm.sieve(MAP, None)
    with pytest.raises(geohmm.GeohmmError, match="choose one of soft, hard, none"):
        geohmm.segment(MAP, classes=2, update="firm")


@pytest.mark.parametrize(("name", "option"), [("fit", "confidence"), ("report", "zone"), ("info", "band")])
def test_an_option_that_a_function_lacks_is_refused(name, option, tmp_path):
    paths = [] if name == "info" else [tmp_path / "out.html"]
    with pytest.raises(TypeError, match=option):
        getattr(geohmm, name)(MAP, *paths, **{option: "x"})


def test_no_repeated_value_is_dropped():
    assert "--bands is given 2 times" in refusal("info", "s.tif", "--bands", "red", "--bands", "nir")


def test_further_images_of_a_report_follow_image():
    assert "b.tif is a second" in refusal("report", "a.tif", "b.tif", "-o", "r.html")
    images = ["--image", "a.tif", "b.tif", "--image", "c.tif"]
    assert "in order" in refusal("report", "m.tif", "-o", "r.html", *images, "--dates", "2024-01-01")


def test_help_lists_every_command_under_its_job_and_everyday_options_first():
    assert sorted(name for names in JOBS.values() for name in names) == sorted(COMMANDS)
    assert "\nTidy a map:\n  recode " in CliRunner().invoke(main, ["--help"]).output
    first = (
        CliRunner()
        .invoke(main, ["segment", "--help"])
        .output.split("Everyday options:\n")[1]
        .split("\n\n")[0]
    )
    assert sum(line.startswith("  -") for line in first.splitlines()) == len(EVERYDAY) == 12


def test_the_stub_is_current():
    assert stub.STUB.read_text() == stub.write_stub(), "run `python -m tests.stub`"


SCRIPT = """\
from pathlib import Path
import numpy as np
import geohmm

image = np.zeros((3, 9, 9))
result: geohmm.Result = geohmm.segment(image, Path("m.tif"), train=["a.gpkg", Path("b.tif")], method="icm")
model: geohmm.Model = geohmm.fit(["a.tif", "b.tif"], classes="auto", bands=[1, "nir"], aoi=(0, 0, 1, 1.5))
geohmm.segment("a.tif", model=model, mask=False, co={"LEVEL": 9}, seed=None).labels
geohmm.extract("a.tif", train=image[0], season=("2024-03-01", None))
geohmm.years({2023: "a.tif", 2024: image}, rotation="uniform").maps
geohmm.areas("m.tif", zones="z.gpkg")
geohmm.segment("a.tif", clases=3)  # wrong
geohmm.segment("a.tif", classes=3, method="magic")  # wrong
geohmm.segment("a.tif", classes="many")  # wrong
geohmm.segment("a.tif", model=3)  # wrong
geohmm.segment("a.tif", classes=3).lables  # wrong
geohmm.fit("a.tif", classes=3, confidence="c.tif")  # wrong
geohmm.extract("a.tif", train="b.gpkg", threads="two")  # wrong
geohmm.years(["a.tif"], smoothing="more")  # wrong
geohmm.areas("m.tif", zone="z.gpkg")  # wrong
geohmm.segmnet("a.tif")  # wrong
"""


@pytest.mark.slow
def test_mypy_sees_the_options_and_their_types(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    mypy = [sys.executable, "-m", "mypy", str(tmp_path / "script.py")]
    done = subprocess.run(mypy, cwd=stub.STUB.parents[1], capture_output=True, text=True)
    wrong = {number for number, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"script\.py:(\d+): error", done.stdout))) == wrong, done.stdout
