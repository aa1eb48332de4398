"""Decoded blocks, in memory or in temporary files. GDAL's own cache is not shared between threads."""

import mmap
import shutil
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

FILE_BYTES = 32 * 2**20  # of blocks that share a temporary file, at least
MOST_FILES = 64
MEMORY_BYTES = 160 * 2**20  # a cache that needs more is on disk
DISK_BYTES = 32 * 2**30  # at most, and half of what is free

T = TypeVar("T")
_on_workers: ContextVar[dict[str, dict[Any, Any]]] = ContextVar("on_workers")


class Room(NamedTuple):
    """Where the blocks of one stage of a run are kept, and how many bytes of them."""

    shared: int
    per_thread: int
    on_disk: bool = False


def room_for_all(size: float) -> Room:
    """For a whole scene of `size` bytes."""
    return Room(MEMORY_BYTES, 0) if size <= MEMORY_BYTES else Room(DISK_BYTES, 0, on_disk=True)


class _File:
    """A temporary file without a name. It goes with its last block, or with the process however that ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.raw.close)  # type: ignore[attr-defined]
        self.end = 0


class OnDisk:
    """An array that takes memory only while a slice of it is in use."""

    def __init__(self, values: np.ndarray, place: _File) -> None:
        self.place, self.offset = place, place.end
        self.shape, self.dtype = values.shape, values.dtype
        place.end += values.nbytes + -values.nbytes % mmap.ALLOCATIONGRANULARITY
        place.file.seek(self.offset)
        place.file.write(np.ascontiguousarray(values).data)
        place.file.flush()

    def __reduce__(self) -> Any:
        return np.array, (self[:],)  # a worker cannot see the file

    def __getitem__(self, key: Any) -> np.ndarray:
        size = prod(self.shape) * self.dtype.itemsize
        pages = mmap.mmap(self.place.file.fileno(), size, access=mmap.ACCESS_READ, offset=self.offset)
        return np.frombuffer(pages, self.dtype).reshape(self.shape)[key]


Block = np.ndarray | OnDisk


class _Queue:
    def __init__(self) -> None:
        self.sizes: deque[tuple[Hashable, int]] = deque()
        self.bytes = 0


class Cache:
    """First in, first out, as tasks move steadily through a scene. Each room on disk has its own queue."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._runs = 0
        self.clear()

    @property
    def on_workers(self) -> dict[str, dict[Any, Any]]:
        """Results that a cluster keeps until this thread's run ends."""
        return _on_workers.get({})

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep blocks until the last of the runs that overlap has ended."""
        token = _on_workers.set({})
        with self._lock:
            self._runs += 1
        try:
            yield
        finally:
            _on_workers.reset(token)
            with self._lock:
                self._runs -= 1
            if not self._runs:
                self.clear()

    def __reduce__(self) -> Any:
        return "cache" if self is cache else (Cache, ())  # blocks never travel

    def __len__(self) -> int:
        return len(self._blocks)

    def clear(self) -> None:
        with self._lock:
            self._blocks: dict[Hashable, Future] = {}
            self._queues: dict[Room | None, _Queue] = defaultdict(_Queue)
            self._files: dict[int, _File] = {}  # one for each thread, as writes to a file take turns

    def find(self, key: Hashable) -> Future | None:
        return self._blocks.get(key)

    def claim(self, key: Hashable, size: int, room: Room) -> tuple[Future, bool]:
        """The block, and whether the caller is the one to read it and `fill` it in."""
        with self._lock:
            self._threads.add(threading.current_thread())
            if key in self._blocks:
                return self._blocks[key], False
            block = self._blocks[key] = Future()
            queue = self._queues[room if room.on_disk else None]
            queue.sizes.append((key, size))
            queue.bytes += size
            budget = room.shared + room.per_thread * len(self._threads)
            if room.on_disk:
                budget = min(budget, (queue.bytes + free_disk()) // 2)
            while queue.bytes > budget:
                oldest, freed = queue.sizes.popleft()
                self._blocks.pop(oldest, None)
                queue.bytes -= freed
            return block, True

    def fill(self, block: Future, values: np.ndarray, room: Room) -> None:
        if not (room.on_disk and values.size):
            return block.set_result(values)
        block.set_result(kept := self.to_disk(values, room.shared // MOST_FILES))
        if kept is values:  # without disk, blocks are decoded again
            self.clear()

    def once(self, key: Hashable, size: int, room: Room, make: Callable[[], T]) -> T:
        """What `make` gives. One thread calls it, and the others wait."""
        kept, claimed = self.claim(key, size, room)
        if claimed:
            try:
                kept.set_result(make())
            except BaseException as error:
                kept.set_exception(error)
                self.clear()
        return kept.result()

    def to_disk(self, values: np.ndarray, file_bytes: int = 0) -> Block:
        """`values` in a file that takes `file_bytes` in all, or themselves if the disk is full."""
        place = self._files.get(thread := threading.get_ident())
        try:
            if not place or place.end > max(file_bytes, FILE_BYTES):
                place = self._files[thread] = _File()
            return OnDisk(values, place)
        except OSError:
            return values


def free_disk() -> int:
    try:
        return shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:
        return 0


cache = Cache()
