"""Run the geohmm command, pass on its progress, and stop it when asked."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import threading
from contextlib import suppress
from typing import IO, Any, NamedTuple

# QGIS points these at its own Python, GDAL and PROJ, which geohmm's must not load.
OF_THE_INTERPRETER = (
    "PYTHONHOME", "PYTHONPATH", "PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH",
    "GDAL_DATA", "GDAL_DRIVER_PATH", "PROJ_DATA", "PROJ_LIB",
)  # fmt: skip


class Failure(Exception):
    """The command's own account of what went wrong."""


class Program(NamedTuple):
    """How to start geohmm."""

    command: list[str]
    environment: dict[str, str]  # its own values for OF_THE_INTERPRETER

    def run(self, arguments: list[str], feedback: Any) -> str:
        """Run a command, and return what it printed. `feedback` is a QgsProcessingFeedback."""
        inherited = {name: os.environ[name] for name in os.environ if name not in OF_THE_INTERPRETER}
        environment = {**inherited, "PATH": os.environ.get("PATH", ""), **self.environment}
        environment.update(GEOHMM_PROGRESS="json", PYTHONIOENCODING="utf-8")
        with tempfile.TemporaryFile("w+", encoding="utf-8") as printed:
            try:
                process = subprocess.Popen(
                    [*self.command, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=subprocess.PIPE,
                    env=environment,
                    encoding="utf-8",
                    errors="replace",
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
            except OSError as error:
                raise Failure(
                    f"cannot start {self.command[0]} ({error.strerror}); write the plugin again with "
                    "`geohmm qgis-plugin`, or name geohmm under Options > Processing > Providers"
                ) from None
            with process:
                threading.Thread(target=_stop_if_cancelled, args=[process, feedback], daemon=True).start()
                complaint = _follow(process.stderr, feedback)
            if feedback.isCanceled() and process.returncode:
                raise Failure("cancelled")
            if process.returncode:
                raise Failure(complaint or f"geohmm stopped with status {process.returncode}; see the log")
            printed.seek(0)
            return printed.read()


def _stop_if_cancelled(process: subprocess.Popen, feedback: Any) -> None:
    while process.poll() is None:
        if feedback.isCanceled():
            return process.terminate()  # geohmm cleans up, and leaves earlier outputs as they were
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)


def _follow(stderr: IO[str] | None, feedback: Any) -> str | None:
    """Pass on progress and notes until the command ends. Returns its error, if it gave one."""
    step = complaint = None
    for line in filter(None, map(str.strip, stderr or ())):
        if line.startswith('{"step": ') and line.endswith("}"):
            progress = json.loads(line)
            if progress["step"] != step:
                feedback.setProgressText(step := progress["step"])
            feedback.setProgress(100 * progress["done"] / (progress["total"] or float("inf")))
        elif line.startswith("Error: "):
            complaint = line.removeprefix("Error: ")
        else:
            feedback.pushInfo(line)
    return complaint
