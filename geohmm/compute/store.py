"""Compressed labels and exact totals, and their store on disk, which is also the checkpoint."""

import io
import shutil
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zstandard
from numpy.typing import DTypeLike

from geohmm.errors import GeohmmError, log
from geohmm.files import PathLike, Scratch, write_whole
from geohmm.version import __version__
from geohmm.window import Window

SAMPLE = "sample"


def exact(sums: np.ndarray) -> np.ndarray:
    """Split floats into a whole part and a 24-bit fraction; float64 adds either without rounding."""
    whole = np.round(sums)
    return np.stack([whole, np.round((sums - whole) * 2**24) / 2**24])


class Totals(dict[str, np.ndarray]):
    """Integer counts, `exact` sums, and under `SAMPLE` rows that start with their pixel's position."""

    def add(self, other: "dict[str, np.ndarray]") -> None:
        for name, value in other.items():
            if name not in self:
                self[name] = value
            elif name == SAMPLE:
                self[name] = np.concatenate([self[name], value])
            else:
                self[name] = self[name] + value

    def moved(self, before: "Totals", after: "Totals") -> "Totals":
        """Change these totals in proportion as a part of the scene went from `before` to `after`."""
        # The class that the part overstates most sets the factor; with a larger one it would overshoot.
        factor, moved = ((self["classes"] + 1) / (before["classes"] + 1)).min(), Totals(self)
        for name in (self.keys() & before.keys()) - {SAMPLE}:
            moved[name] = self[name] + factor * (after[name] - before[name])
            if self[name].dtype.kind == "i":
                moved[name] = moved[name].clip(0)
        return moved

    def sum(self, name: str) -> np.ndarray:
        return self[name].sum(0)

    def sample(self) -> np.ndarray:
        rows = self[SAMPLE]
        return rows[np.argsort(rows[:, 0]), 1:]


MARK = "geohmm-checkpoint"
SEAL = 4  # bytes of checksum that end each file


class Packed(NamedTuple):
    """A chunk's labels, and their border alone for its neighbours."""

    whole: Any
    rim: Any


def pack(labels: np.ndarray, rim: int) -> Packed:
    whole = compressed(np.ascontiguousarray(labels))
    if not rim:
        return Packed(whole, b"")
    border = labels.copy()
    border[rim:-rim, rim:-rim] = 0
    return Packed(whole, compressed(border))


def compressed(labels: np.ndarray) -> bytes:
    # The copy frees the room for the worst case, which zstandard leaves attached to its result.
    return memoryview(zstandard.compress(labels.data, 1)).tobytes()


def unpack(blob: "bytes | StoredBytes", shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
    return np.frombuffer(zstandard.decompress(bytes(blob)), dtype).reshape(shape)


@dataclass(frozen=True)
class StoredBytes:
    """Bytes in a file. Sent to a worker they arrive as the bytes, so it needs no shared disk."""

    path: Path
    store: "LabelStore"  # whose folder lasts as long as anything refers to it

    def __bytes__(self) -> bytes:
        if (content := self.store.intact(self.path)) is None:
            raise GeohmmError(f"{self.path} was deleted or damaged while it was in use; run again")
        return content

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return bytes, (bytes(self),)


class LabelStore:
    """Each pass's labels by chunk, and in a checkpoint its totals too."""

    def __init__(self, checkpoint: PathLike | None = None, fingerprint: str = "") -> None:
        self.durable, self._last = checkpoint is not None, 0
        if checkpoint is None:
            self._scratch = Scratch()
            self.folder = self._scratch.path
            return
        self.folder = Path(checkpoint)
        mark, release = self.folder / MARK, f"geohmm {__version__}\n".encode()
        if not mark.exists():
            if self.folder.is_dir() and any(self.folder.glob("[!.]*")):
                raise GeohmmError(
                    f"{checkpoint} holds other files; name a new or empty folder for the checkpoint"
                )
            self._write(mark, release + fingerprint.encode())
        elif not (found := self.intact(mark) or b"").startswith(release):
            raise GeohmmError(
                f"checkpoint {checkpoint} is from another version of geohmm, or damaged; name a new folder"
            )
        elif found != release + fingerprint.encode():
            raise GeohmmError(f"checkpoint {checkpoint} is from other input or settings; name a new folder")

    def _path(self, number: int, chunk: Window, suffix: str) -> Path:
        return self.folder / f"pass-{number}" / f"{chunk.top}-{chunk.left}.{suffix}"

    def _seal(self, path: Path, content: bytes) -> bytes:
        """Compute a checksum. It covers the name too, so that one chunk's file cannot pass for another's."""
        name = path.relative_to(self.folder).as_posix().encode()
        return zlib.crc32(content, zlib.crc32(name)).to_bytes(SEAL)

    def intact(self, path: Path) -> bytes | None:
        """Return a file's content, unless it is missing or damaged."""
        try:
            sealed = path.read_bytes()
        except OSError:
            return None
        return content if sealed[-SEAL:] == self._seal(path, content := sealed[:-SEAL]) else None

    def _write(self, path: Path, content: bytes | Totals) -> None:
        if isinstance(content, Totals):
            np.savez(buffer := io.BytesIO(), allow_pickle=False, **content)
            content = buffer.getvalue()
        try:
            write_whole(path, content + self._seal(path, content))
        except OSError as error:
            elsewhere = "name another --checkpoint" if self.durable else "set TMPDIR"
            raise GeohmmError(
                f"cannot keep labels in {self.folder}: {error.strerror}; free some space, or {elsewhere}"
            ) from error

    def put(self, number: int, chunk: Window, packed: Packed, totals: Totals | None = None) -> None:
        for suffix, blob in packed._asdict().items():
            self._write(self._path(number, chunk, suffix), blob)
        if self.durable and totals is not None:
            self._write(self._path(number, chunk, "npz"), totals)

    def labels(self, number: int, chunks: Sequence[Window]) -> dict[Window, Packed]:
        """Return the labels of a pass by chunk. They are read when they are needed."""
        return {
            chunk: Packed(*(StoredBytes(self._path(number, chunk, part), self) for part in Packed._fields))
            for chunk in chunks
        }

    def chunk_totals(self, number: int, chunk: Window) -> Totals | None:
        """Return the totals of a chunk that an earlier run finished."""
        totals = self._totals(self._path(number, chunk, "npz"))
        return totals if totals is not None and self._has_labels(number, chunk) else None

    def _has_labels(self, number: int, chunk: Window) -> bool:
        return all(self.intact(self._path(number, chunk, part)) is not None for part in Packed._fields)

    def resume(self, chunks: Sequence[Window]) -> None:
        """Start again unless the finished passes are intact, as their labels need those of earlier ones."""
        finished = list(self.folder.glob("totals-*.npz"))
        last = len(finished)
        if any(self.totals(number + 1) is None for number in range(last)) or (
            last and not all(self._has_labels(last, chunk) for chunk in chunks)
        ):
            log.info("The checkpoint in %s is damaged, so its passes are made again.", self.folder)
            for path in finished:
                path.unlink()

    def finish(self, number: int, totals: Totals) -> None:
        """Record that a pass is whole, and drop the labels of the one before."""
        if self.durable and not (path := self.folder / f"totals-{number}.npz").exists():
            self._write(path, totals)
        shutil.rmtree(self.folder / f"pass-{self._last}", ignore_errors=True)
        self._last = number

    def totals(self, number: int) -> Totals | None:
        """Return the totals of a pass that an earlier run finished."""
        return self._totals(self.folder / f"totals-{number}.npz")

    def _totals(self, path: Path) -> Totals | None:
        if not self.durable or (content := self.intact(path)) is None:
            return None
        return Totals(np.load(io.BytesIO(content), allow_pickle=False))
