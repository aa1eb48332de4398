import io
import logging
import re
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path, PureWindowsPath
from unittest.mock import Mock

import click
import cloudpickle
import pytest
import rasterio
from rasterio.session import Session

import geohmm
from geohmm.cli.process import guard_console
from geohmm.errors import GeohmmError, public, public_name
from tests.farm import Farm

URL = "https://me:SECRET@host/a.tif?se=2030&sig=SEC/RET%3D"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"cannot read {URL}: it is cut (at '{URL}'); go on", "cannot read {0}: it is cut (at '{0}'); go on"),
        (f'{{"a":"{URL}","b":"c?","d":"e@f"}}', '{{"a":"{0}","b":"c?","d":"e@f"}}'),
        (f"/vsizip/{{/vsicurl/{URL}}}/b.tif", "/vsicurl/{0}/b.tif"),
        (f"{URL}|layername=b", "{0}|layername=b"),
        ("https://me:S@E/CRET@host/a.tif?TOKEN", "{0}"),
        ("https://me:SE/CRET@host/a.tif", "{0}"),
        (Path(URL), str(Path("https://host/a.tif"))),
        (PureWindowsPath("https://me:SECRET@host/a.tif?sig=SECRET"), r"https:\host\a.tif"),
        ("a.tif?token=SECRET is missing", "a.tif is missing"),
        ("/vsicurl?header.Authorization=SECRET&url=x", "/vsicurl"),
        ("PG:dbname=farm password='SEC RET' user=me", "PG:dbname=farm password=*** user=me"),
        ("AccountName=me;AccountKey=SECRET;x=1", "AccountName=me;AccountKey=***;x=1"),
        ("https://host/a#access_token=SECRET", "https://host/a#access_token=***"),
        ("Authorization: Bearer SECRET.SECRET", "Authorization: Bearer ***"),
    ],
)
def test_secrets_go_and_the_rest_stays(text, shown):
    assert public(text) == shown.format("https://host/a.tif")


@pytest.mark.parametrize(
    "text",
    ["scenes/B0?.tif", "maize? or soy", "http://host:80/a@2x.tif", "--co KEY=VALUE", r"C:\me@work\a.tif"],
)
def test_ordinary_text_is_unchanged(text):
    assert public(text) == text


LOGGERS = "geohmm", "geohmm.tables"


def test_errors_logs_and_titles_hide_them_unasked(caplog):
    for name in LOGGERS:
        logging.getLogger(name).warning("%d%% of %s", 5, URL)
    assert caplog.messages == ["5% of https://host/a.tif"] * len(LOGGERS)
    assert GeohmmError(f"no {URL}").args == ("no https://host/a.tif",)
    assert public_name(URL) == "a.tif"


@pytest.mark.parametrize("fail", [float, open, lambda url: rasterio.open(f"absent/{url}")])
def test_the_errors_behind_ours_hide_them_too(fail):
    with pytest.raises(GeohmmError) as raised:
        try:
            fail(URL)
        except (OSError, ValueError) as error:
            raise GeohmmError("cannot read it") from error
    shown = "".join(traceback.format_exception(raised.value))
    assert "host/a.tif" in shown and "SEC" not in shown


def test_the_package_uses_no_other_logger():
    source = "".join(path.read_text("utf-8") for path in Path(geohmm.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'getLogger\("?(geohmm[\w.]*|__name__)', source)) == set(LOGGERS)


def test_the_console_shows_no_secret_and_survives_a_narrow_code_page(monkeypatch):
    streams = [io.TextIOWrapper(io.BytesIO(), "cp1252") for _ in range(2)]
    monkeypatch.setattr(sys, "stdout", streams[0])
    monkeypatch.setattr(sys, "stderr", streams[1])
    guard_console()
    for stream in sys.stdout, sys.stderr:
        click.echo(f"Maíz 麦 {URL}", file=stream)
    assert {stream.buffer.getvalue().strip() for stream in streams} == {b"Ma\xedz \\u9ea6 https://host/a.tif"}


@pytest.mark.parametrize("enclosed", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "GDAL_HTTP_BEARER",
        "GDAL_HTTP_USERPWD",
        "GDAL_HTTP_HEADERS",
    ],
)
def test_no_credential_of_the_environment_enters_a_graph(tmp_path, monkeypatch, name, enclosed):
    Farm(64).write(tmp_path)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    monkeypatch.setenv(name, "X: SECRET-VALUE")
    monkeypatch.setenv("GDAL_HTTP_USERAGENT", "plain-setting")
    # With boto3 installed, rasterio copies the keys into GDAL's options in this way.
    copied = Mock(spec=Session, **{"get_credential_options.return_value": {name: "X: SECRET-VALUE"}})
    with rasterio.Env(session=copied) if enclosed else nullcontext():
        monkeypatch.setattr(Session, "from_environ", Mock(side_effect=AssertionError("a client was built")))
        scene = geohmm.open_scene(tmp_path / "image.tif")
        assert scene.values.any()
    sent = cloudpickle.dumps(dict(scene.data.__dask_graph__()))
    assert b"plain-setting" in sent and b"SECRET-VALUE" not in sent
