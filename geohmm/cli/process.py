"""The command's process: a console that prints no secret, and signals that end a run promptly and cleanly."""

import atexit
import io
import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time

from geohmm.errors import public
from geohmm.files import remove_scratch_folders


class _Console(io.TextIOWrapper):
    """A stream that hides passwords and tokens."""

    def write(self, text: str) -> int:
        # click writes bytes to learn whether a stream takes them, so those must still fail.
        super().write(public(text) if isinstance(text, str) else text)
        return len(text)


def guard_console() -> None:
    """Print no secret, even in a library's warning or traceback, and escape what the code page lacks."""
    for name in "stdout", "stderr":
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            setattr(sys, name, _Console(stream.buffer, stream.encoding, "backslashreplace", None, True))


GRACE = 1.2  # seconds


def stop_on_signals() -> None:
    """Unwind as on any error. If compiled code or a slow cluster holds that up, clean up and leave."""
    # Python's resource tracker frees the semaphores of workers that are killed, and would call that a leak.
    filters = filter(None, [os.environ.get("PYTHONWARNINGS"), "ignore:resource_tracker"])
    os.environ["PYTHONWARNINGS"] = ",".join(filters)
    listening, ringing = socket.socketpair()
    ringing.setblocking(False)
    signal.set_wakeup_fd(ringing.detach())
    threading.Thread(target=_watch, args=[listening], name="geohmm-stopping", daemon=True).start()
    for number in signal.SIGINT, signal.SIGTERM:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)


def _unwind(number: int, _frame: object) -> None:
    """Leave the main thread by an exception, so that half-written files are removed."""
    for again in signal.SIGINT, signal.SIGTERM:  # a second one would interrupt the cleaning
        signal.signal(again, signal.SIG_IGN)
    # A finalizer would swallow the exit and print it; the watcher then ends the run.
    sys.unraisablehook = lambda _: None
    logging.disable()  # work that is cut off complains of it
    atexit.register(_leave, number)
    raise SystemExit(128 + number)


def _watch(listening: socket.socket) -> None:
    """End the process if it is still there a moment after a signal."""
    while (number := listening.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(GRACE)
    _leave(number)


def _leave(number: int) -> None:
    try:
        remove_scratch_folders()  # the slow part comes first, or nannies would have time to restart workers
        for worker in multiprocessing.active_children():
            worker.kill()
        remove_scratch_folders()
    finally:
        os._exit(128 + number)
