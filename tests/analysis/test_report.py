import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from matplotlib.figure import Figure

from geohmm import areas, report, sample, segment, to_raster
from geohmm.analysis.report.figures import plot_map
from geohmm.analysis.report.frame import Frame
from geohmm.analysis.report.imagery import Imagery
from geohmm.analysis.report.page import summary_html
from geohmm.analysis.report.rounding import percent, significant, with_interval
from geohmm.io.raster.grid import Grid
from geohmm.legend import rgb
from tests.analysis.layers import zone_layer
from tests.outputs.maps import AWKWARD_NAMES, as_map, command, fields, legend_of


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.sources = set(), set(), {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        attrs = dict(attrs)
        if link := attrs.get("src") or attrs.get("href"):
            assert link.startswith("data:")
            self.sources[attrs["alt"]] = io.BytesIO(base64.b64decode(link.partition(",")[2]))

    def handle_data(self, data):
        self.texts.add(data.strip())


def image_of(labels):
    noise = np.random.default_rng(0).random((3, *labels.shape))
    return Grid.of(labels).wrap(noise + labels.to_numpy(), ("band", "y", "x"))


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    history = [{"iteration": 1, "stage": "full", "pixels": 9, "changed": 0.1}]
    settings = {"training": ["<b>x</b>"], "sensors": ["Landsat 9"], "dates": ["2024-03-01", "2024-10-31"]}
    labels = as_map(fields((40, 50)), AWKWARD_NAMES, run={"settings": settings, "history": history})
    points, zones = (
        sample(labels, 200),
        zone_layer(shapely.box([0, 20], 0, [20, 50], 40), name=["<i>", "East"]),
    )
    points["reference"] = points["map_class"].where(points.index % 5 > 0, "=1+1")
    report(labels, tmp_path / "r.html", image=image_of(labels), reference=points, zones=zones, title="<i>")
    page = Page((tmp_path / "r.html").read_text("utf-8"))
    assert not page.tags & {"script", "b", "i", "link"} and "details" in page.tags
    facts = "<b>x</b>", "Landsat 9, 2 dates from 1 March 2024 to 31 October 2024", "East", "500 m"
    assert {*AWKWARD_NAMES, *facts} <= page.texts
    for row in pd.concat(
        [areas(labels, reference=points, zones=one)[:4] for one in (None, zones)]
    ).itertuples():
        assert {*with_interval(row.estimate_ha, row.low_ha, row.high_ha)} <= page.texts
    assert set(AWKWARD_NAMES) <= set(ElementTree.parse(page.sources["Class spectra"]).getroot().itertext())
    picture = np.rint(255 * matplotlib.image.imread(page.sources["The map"]))
    assert np.array_equal((picture == (*rgb(legend_of(labels).colours[0]), 255)).all(axis=2), labels == 1)
    assert len(page.sources) == 3  # one iteration makes no chart


def test_a_season_gets_calendars_and_a_picture_without_clouds(tmp_path):
    indices = fields((48, 48), 2, holes=0)
    to_raster(labels := as_map(indices, ["early", "late"]), tmp_path / "map.tif")
    for month, cloud in ((3, np.s_[:36]), (5, np.s_[:12]), (6, np.s_[24:]), (9, np.s_[20:])):
        red, nir = np.full(indices.shape, 0.1), np.where(indices == (month > 5), 0.5, 0.15)
        bands = np.stack([red, red, nir]).astype("float32")
        bands[:, cloud] = np.nan
        image = Grid.of(labels).wrap(bands, ("band", "y", "x")).assign_coords(band=["green", "red", "nir"])
        to_raster(image, tmp_path / f"farm_20240{month}15.tif")
    files = sorted(tmp_path.glob("farm*.tif"))
    command("report", tmp_path / "map.tif", "--image", *files, "-o", tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text("utf-8")
    assert re.search(r"15 May 2024, with gaps filled from 15 June 2024\.", html)
    assert (
        "4 dates from 15 March 2024 to 15 September 2024" in html and "Crop calendars" in Page(html).sources
    )
    assert matplotlib.image.imread(Page(html).sources["The image"])[..., 3].all()
    ndvi = Imagery(files, {}, Grid.of(labels), 1, indices < 255).profile.to_numpy()[:, indices[::4, ::4] == 0]
    assert np.nanmedian(ndvi, axis=1) == pytest.approx([2 / 3, 2 / 3, 0.2, 0.2], abs=1e-3)


@pytest.mark.parametrize(
    ("crs", "transform", "kilometres", "ratio", "north"),
    [(32631, Affine(100, 0, 495_000, 0, -100, 5e6), 10, 1, 0),
     (4326, Affine(0.001, 0, 10, 0, 0.001, 59.95), 5.58, 0.5, 0),
     (3857, Affine(200, 0, 0, 0, -200, 8.41e6), 10.02, 1, 0),
     (32631, Affine(0, 100, 495_000, 100, 0, 5e6), 10, 1, 90)],
)  # fmt: skip
def test_scale_and_north_are_those_of_the_ground(crs, transform, kilometres, ratio, north):
    frame = Frame.of(Grid.of(as_map(fields((100, 100)), crs=crs, transform=transform)))
    bar = float(frame.scale_bar["text"].removesuffix(" km")) * 100 / frame.scale_bar["percent"]
    assert (bar, frame.width / frame.height) == pytest.approx((kilometres, ratio), rel=0.005)
    assert frame.north == pytest.approx(north, abs=0.1) and (frame.down < 0) == (crs == 4326)


def test_figures_are_rounded_to_their_precision():
    assert with_interval(285_769.93, 269_412.1, 300_987.6) == ("286,000", "269,000 to 301,000")
    assert with_interval(0.4321, 0.0123, 1.2345) == ("0.4", "0.0 to 1.2")
    assert percent(0.8746, 0.846, 0.899) == ("87", "85 to 90")
    assert percent(0.9951, 0.988, 0.9991) == ("99.5", "98.8 to 99.9")
    assert [significant(12_345.6), significant(0.0801, out_of=394), significant(0)] == ["12,300", "0.08", "0"]


def test_a_map_of_only_nodata_has_a_report(tmp_path):
    report(as_map(np.full((5, 5), 255)), tmp_path / "r.html")
    assert "(no data)" in Page((tmp_path / "r.html").read_text("utf-8")).texts


def test_the_notebook_summary_lists_the_classes():
    page = Page(summary_html(as_map(fields((20, 20)), AWKWARD_NAMES)))
    assert set(AWKWARD_NAMES) <= page.texts and "script" not in page.tags


def test_the_image_is_cut_to_the_map():
    labels = as_map(fields((600, 50)))
    image = image_of(labels)
    imagery = Imagery(image, {}, Grid.of(labels[5:590, 9:]), 3, np.ones((195, 14), bool))
    assert np.allclose(imagery.picture()[1], image[:, 5:590:3, 9::3])


def test_a_plot_is_in_map_coordinates_with_a_legend():
    labels, figure = as_map(fields((20, 30)), AWKWARD_NAMES), Figure()
    ax = plot_map(labels, figure.subplots())
    figure.savefig(io.BytesIO())
    assert (ax.get_xlim(), ax.get_ylim()) == ((300_000, 300_900), (2_999_400, 3_000_000))
    assert tuple(text.get_text() for text in ax.get_legend().get_texts()) == AWKWARD_NAMES


def test_a_run_that_iterates_shows_how_it_converged(tmp_path):
    image = np.random.default_rng(0).normal(np.indices((96, 96)).sum(0) // 64, 0.8, (2, 96, 96))
    result = segment(image, classes=3, method="icm", tol=0)
    report(result.labels, tmp_path / "report.html")
    chart = Page((tmp_path / "report.html").read_text()).sources[
        "Pixels that changed class in each iteration"
    ]
    assert ElementTree.parse(chart).getroot().tag.endswith("svg")
    assert {"1", "2", "3"} <= Page(result._repr_html_()).texts and "icm" in repr(result.model)
