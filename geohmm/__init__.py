"""Label maps and crop areas from satellite scenes, with two-dimensional hidden Markov models."""

from importlib import import_module
from typing import Any

from geohmm.commands import COMMANDS
from geohmm.version import __version__ as __version__

# Each is imported on first use, so that `geohmm --help` does not wait for xarray and numba.
# Editors read __init__.pyi instead, which `python -m tests.stub` writes from this table.
_HOMES = {name: command.home for name, command in COMMANDS.items()} | {
    "GeohmmError": "geohmm.errors",
    "Model": "geohmm.model.model",
    "Result": "geohmm.api.result",
    "load_model": "geohmm.model.model",
    "open_map": "geohmm.io.maps.open",
    "open_scene": "geohmm.io.scene.open",
    "to_raster": "geohmm.io.maps.write",
}

__all__ = sorted([*_HOMES, "__version__"])


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'geohmm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
