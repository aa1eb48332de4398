"""The commands of the page on clusters, with a scheduler on loopback in place of its address."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import geohmm
from geohmm.cli.main import main
from tests.cluster.test_same_bits import cut_up

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs/clusters.md"


def test_the_commands_run(cluster, image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiles").mkdir()
    _, vrt = cut_up(image, tmp_path / "tiles")
    shutil.copy(vrt, "region.vrt")
    fields = geohmm.polygonize(image.with_name("train.tif"))
    fields.assign(crop=fields["value"]).to_file("fields.gpkg")
    text = PAGE.read_text().replace("\\\n", "").replace("tcp://10.0.0.5:8786", cluster.address)
    text = text.replace("/data/province.vrt", "region.vrt").replace("--workers 4", "--workers 1")
    for line in re.findall(r"^geohmm (segment .*)", text, re.MULTILINE):
        done = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert done.exit_code == 0, f"{line}\n{done.output}"
    np.testing.assert_array_equal(geohmm.open_map("crops.tif"), geohmm.open_map("region.zarr"))
    assert geohmm.open_map("region.tif").max() == 8
