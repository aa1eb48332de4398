import logging

import pytest

from geohmm.engine import cells as layout
from geohmm.kernels import jit


@pytest.fixture
def small_cells(monkeypatch):
    """Cells of 48 pixels, so that small scenes have seams and several tasks."""
    monkeypatch.setattr(layout, "CELL", 48)


@pytest.fixture(autouse=True)
def _forget_command_line_logging():
    yield
    log = logging.getLogger("geohmm")
    log.handlers = []
    log.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def _no_notice_of_compiling(monkeypatch):
    """On a cold cache it would join the output of whichever test comes first."""
    monkeypatch.setattr(jit._CompileNotice, "told", True)
