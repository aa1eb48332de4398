"""The one cache of decoded blocks, in memory or in temporary files.

GDAL's own cache is of little use, since threads do not share it. Whatever is slow to get again goes through
`cache.get`: blocks of a scene, planes computed from them, and stored chunks too large to decode twice.
"""

import mmap
import shutil
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from math import prod
from typing import Any, NamedTuple

import numpy as np

FILE_BYTES = 32 * 2**20  # of blocks that share a temporary file, at least
MOST_FILES = 64  # a file is also this part of all that is on disk, so a large cache opens few
MEMORY_BYTES = 160 * 2**20  # a cache that needs more is on disk


class CacheBudget(NamedTuple):
    """How many bytes one stage of a run may keep, and where. The disk is never filled beyond half."""

    shared: int
    per_thread: int = 0
    on_disk: bool = False


DISK = CacheBudget(32 * 2**30, on_disk=True)


def budget_for(size: float) -> CacheBudget:
    """Return a budget that holds `size` bytes: in memory if they are few, and else on disk."""
    return CacheBudget(MEMORY_BYTES) if size <= MEMORY_BYTES else DISK


def free_disk() -> int:
    """Return the free bytes in the temporary folder."""
    with suppress(OSError):
        return shutil.disk_usage(tempfile.gettempdir()).free
    return 0


class _SpillFile:
    """A temporary file without a name. It goes with its last block, or with the process however that ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.raw.close)  # type: ignore[attr-defined]
        self.end = 0


class OnDisk:
    """An array that takes memory only while a slice of it is in use."""

    def __init__(self, values: np.ndarray, spill: _SpillFile) -> None:
        self.spill, self.offset = spill, spill.end
        self.shape, self.dtype = values.shape, values.dtype
        spill.end += values.nbytes + -values.nbytes % mmap.ALLOCATIONGRANULARITY
        spill.file.seek(self.offset)
        spill.file.write(np.ascontiguousarray(values).data)
        spill.file.flush()

    def __reduce__(self) -> Any:
        return np.array, (self[:],)  # a worker cannot see the file

    def __getitem__(self, key: Any) -> np.ndarray:
        size = prod(self.shape) * self.dtype.itemsize
        pages = mmap.mmap(self.spill.file.fileno(), size, access=mmap.ACCESS_READ, offset=self.offset)
        return np.frombuffer(pages, self.dtype).reshape(self.shape)[key]


Block = np.ndarray | OnDisk


def is_uniform(values: np.ndarray) -> bool:
    """Return whether each band of `values` (band, y, x) holds just one value."""
    bits = values.view(f"u{values.itemsize}")
    return all((part == bits[:, :1, :1]).all() for part in (bits[:, ::64, ::64], bits))


class BlockCache:
    """First in, first out, as chunks move steadily through a scene. Each budget on disk has its own queue."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._files: weakref.WeakSet[_SpillFile] = weakref.WeakSet()
        self.clear()

    def __reduce__(self) -> Any:
        return "cache" if self is cache else (BlockCache, ())  # blocks never travel

    def clear(self) -> None:
        """Forget every block."""
        with self._lock:
            self.blocks: dict[Hashable, Future[Block]] = {}
            self._queues: dict[Hashable, deque[tuple[Hashable, int]]] = defaultdict(deque)
            self._bytes: dict[Hashable, int] = defaultdict(int)
            self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
            self._writing = threading.local()  # a file for each thread, as writes to one take turns

    def get(self, key: Hashable, budget: CacheBudget, decode: Callable[[], np.ndarray]) -> Block:
        """Return a block. One thread calls `decode` for it, and the others wait."""
        return self.request([key], budget, lambda _: [decode()])[0].result()

    def request(
        self, keys: Sequence[Hashable], budget: CacheBudget, decode: Callable[[list[Any]], Iterable[Block]]
    ) -> list[Future[Block]]:
        """Decode in one call the blocks that no thread has yet, without waiting for the others."""
        with self._lock:
            new: dict[Hashable, Future[Block]] = {key: Future() for key in keys if key not in self.blocks}
            self.blocks |= new
            futures = [self.blocks[key] for key in keys]
        try:
            for (key, future), values in zip(new.items(), decode([*new]) if new else (), strict=True):
                future.set_result(block := self.spill(values) if budget.on_disk else values)
                size = prod(block.shape) * block.dtype.itemsize * all(getattr(block, "strides", ())[1:])
                with self._lock:
                    if budget.on_disk and size and not isinstance(block, OnDisk):
                        self.blocks.pop(key, None)  # it is decoded again, to spare memory
                    else:
                        self._make_room(key, size, budget)
        except BaseException as error:
            for key, future in new.items():
                if not future.done():
                    self.blocks.pop(key, None)
                    future.set_exception(error)
            raise
        return futures

    def _make_room(self, key: Hashable, size: int, budget: CacheBudget) -> None:
        self._threads.add(threading.current_thread())
        name, most = budget.on_disk and budget, budget.shared + budget.per_thread * len(self._threads)
        if budget.on_disk:  # a little under the half at which `spill` refuses
            most = min(most, (self._bytes[name] + free_disk()) * 2 // 5)
        self._queues[name].append((key, size))
        self._bytes[name] += size
        while self._bytes[name] > most:
            oldest, freed = self._queues[name].popleft()
            self.blocks.pop(oldest, None)
            self._bytes[name] -= freed

    def spill(self, values: Block) -> Block:
        """Move `values` to disk. They stay in memory if less would be free there than the cache has taken."""
        if isinstance(values, np.ndarray) and is_uniform(values):  # as under cloud; it takes no room
            return np.broadcast_to(values[:, :1, :1].copy(), values.shape)
        with self._lock:
            taken, spill = sum(file.end for file in self._files), getattr(self._writing, "file", None)
        with suppress(OSError):
            if isinstance(values, np.ndarray) and 0 < 2 * values.nbytes < free_disk() - taken:
                if not spill or spill.end > max(taken // MOST_FILES, FILE_BYTES):
                    spill = self._writing.file = _SpillFile()
                    with self._lock:
                        self._files.add(spill)
                return OnDisk(values, spill)
        return values


cache = BlockCache()
