"""The plugin's zip, its description of the commands, and its way of running them. None of this needs QGIS."""

import ast
import json
import re
import sys
import time
import zipfile
from unittest.mock import Mock

import pytest

import geohmm
from geohmm.cli.main import main
from geohmm.compute.runner import progress_bar
from geohmm.qgis.process import Failure, Program


def python(code, environment=None):
    return Program([sys.executable, "-c", code], environment or {})


def feedback():
    return Mock(**{"isCanceled.return_value": False})


def test_the_zip_describes_every_command_and_needs_nothing_of_geohmm(tmp_path):
    geohmm.qgis_plugin(tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as plugin:
        commands = json.loads(plugin.read("geohmm_qgis/commands.json"))["commands"]
        modules = [plugin.read(name) for name in plugin.namelist() if name.endswith(".py")]
    assert {command["name"] for command in commands} == main.commands.keys() - {"qgis-plugin"}
    nodes = [node for module in modules for node in ast.walk(ast.parse(module, feature_version=(3, 9)))]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    imported |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"qgis", "processing"}


def test_files_and_fields_are_declared_so_that_they_get_pickers(tmp_path):
    geohmm.qgis_plugin(tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as plugin:
        commands = json.loads(plugin.read("geohmm_qgis/commands.json"))["commands"]
    for command in commands:
        described = {facts["name"]: facts for facts in command["parameters"]}
        assert len(described) == len(command["parameters"])
        for name, facts in described.items():
            if facts["positional"] or facts["metavar"] in ("FILE", "CSV", "INPUT...", "DIR"):
                assert facts["kind"] != "str", name
            if name.endswith("FIELD"):
                assert described[facts["field_of"].upper()]["kind"] in ("vector", "layer")
            if facts["writes"] in ("file", "table"):  # the picker offers the endings that the help names
                endings = re.findall(r" \.([a-z]+)", facts["help"])
                assert endings and ("tif" not in endings or "gpkg" in endings), name  # a raster or a layer


def test_progress_notes_and_tables_reach_the_dialog(monkeypatch, capsys):
    monkeypatch.setenv("GEOHMM_PROGRESS", "json")
    with progress_bar("Writing", 8) as bar:
        bar.update(2)
        bar.refresh()
    said, told = capsys.readouterr().err + "Maíz 麦\n", feedback()
    assert python(f"import sys; sys.stderr.write({said!a}); print('table')").run([], told) == "table\n"
    told.setProgressText.assert_called_once_with("Writing")
    told.setProgress.assert_called_with(25)
    told.pushInfo.assert_called_once_with("Maíz 麦")


def test_qgiss_own_python_and_gdal_are_kept_from_the_command(monkeypatch):
    for name in "PYTHONHOME", "GDAL_DATA", "PROJ_DATA", "AWS_PROFILE":
        monkeypatch.setenv(name, "qgis")
    code = "import os, sys; print(*map(os.getenv, sys.argv[1:]))"
    printed = python(code, {"PROJ_DATA": "own"}).run(["GDAL_DATA", "PROJ_DATA", "AWS_PROFILE"], feedback())
    assert printed == "None own qgis\n"


def test_failures_are_one_plain_line(tmp_path):
    with pytest.raises(Failure, match=r"^no such file$"):
        python("raise SystemExit('Error: no such file')").run([], feedback())
    with pytest.raises(Failure, match="write the plugin again"):
        Program([str(tmp_path / "gone")], {}).run([], feedback())


def test_cancel_ends_a_silent_command():
    told, start = feedback(), time.monotonic()
    told.isCanceled = lambda: told.pushInfo.called
    with pytest.raises(Failure, match="cancelled"):
        python("import sys, time; print('begun', file=sys.stderr); time.sleep(60)").run([], told)
    assert time.monotonic() - start < 30


def test_the_plugin_admits_qgis_4_and_names_its_enums_in_full_as_qt_6_needs(tmp_path):
    geohmm.qgis_plugin(tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as plugin:
        assert "qgisMaximumVersion=4.99" in plugin.read("geohmm_qgis/metadata.txt").decode()
        modules = [ast.parse(plugin.read(name)) for name in plugin.namelist() if name.endswith(".py")]
    member = re.compile(r"Flag\w+|Type[A-Z]\w+|Double|Integer|Folder|File|NoError")
    nodes = [node for module in modules for node in ast.walk(module) if isinstance(node, ast.Attribute)]
    scopes = {getattr(node.value, "attr", None) for node in nodes if member.fullmatch(node.attr)}
    assert scopes == {"Flag", "SourceType", "Type", "Behavior", "WriterError"}
