"""Label maps and crop areas from satellite scenes, with two-dimensional hidden Markov models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from geohmm.errors import GeohmmError
from geohmm.version import __version__

if TYPE_CHECKING:
    from geohmm.analysis.accuracy import assess
    from geohmm.analysis.areas import areas
    from geohmm.analysis.change import change
    from geohmm.analysis.parcels import parcels
    from geohmm.analysis.polygons import polygonize
    from geohmm.analysis.recode import recode
    from geohmm.analysis.report.page import report
    from geohmm.analysis.sieve import sieve
    from geohmm.analysis.survey.sample_selection import sample
    from geohmm.api.demo import demo
    from geohmm.api.result import Result
    from geohmm.api.segment import extract, fit, segment
    from geohmm.api.years import years
    from geohmm.cli.qgis_plugin import qgis_plugin
    from geohmm.io.maps.open import open_map
    from geohmm.io.maps.write import to_raster
    from geohmm.io.scene.info import info
    from geohmm.io.scene.open import open_scene
    from geohmm.model.model import Model, load_model

# Loaded on first use, so that `geohmm --help` does not wait for xarray and numba.
_HOMES = {
    "Model": "model.model",
    "Result": "api.result",
    "areas": "analysis.areas",
    "assess": "analysis.accuracy",
    "change": "analysis.change",
    "demo": "api.demo",
    "extract": "api.segment",
    "fit": "api.segment",
    "info": "io.scene.info",
    "load_model": "model.model",
    "open_map": "io.maps.open",
    "open_scene": "io.scene.open",
    "parcels": "analysis.parcels",
    "polygonize": "analysis.polygons",
    "qgis_plugin": "cli.qgis_plugin",
    "recode": "analysis.recode",
    "report": "analysis.report.page",
    "sample": "analysis.survey.sample_selection",
    "segment": "api.segment",
    "sieve": "analysis.sieve",
    "to_raster": "io.maps.write",
    "years": "api.years",
}

__all__ = [
    "GeohmmError", "Model", "Result", "__version__", "areas", "assess", "change", "demo", "extract", "fit",
    "info", "load_model", "open_map", "open_scene", "parcels", "polygonize", "qgis_plugin", "recode",
    "report", "sample", "segment", "sieve", "to_raster", "years",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'geohmm' has no attribute {name!r}")
    return getattr(import_module(f"geohmm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
