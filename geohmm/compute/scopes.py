"""Settings that hold for the length of a `with` block."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any


@contextmanager
def setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Give a variable this value in this thread."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class SharedScope:
    """Process-wide settings: the first thread to enter makes them, and the last to leave runs `undo`."""

    def __init__(self) -> None:
        self.lock, self.undo, self._users = threading.RLock(), ExitStack(), 0

    @contextmanager
    def entered(self, prepare: Callable[..., Any], *arguments: Any) -> Iterator[None]:
        with self.lock:
            if not self._users:
                prepare(*arguments)
            self._users += 1
        try:
            yield
        finally:
            with self.lock:
                self._users -= 1
                if not self._users:
                    self.undo.close()
