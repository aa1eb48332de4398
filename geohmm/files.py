"""The files that GIS tools read as part of an output, and whether geohmm wrote them."""

import atexit
import logging
import os
import re
import secrets
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from html import unescape
from itertools import count
from pathlib import Path

from geohmm.errors import GeohmmError

RASTERS = (".tif", ".tiff")
LAYERS = (".shp", ".geojson", ".parquet", ".geoparquet")  # a GeoPackage holds its own style

# A file is geohmm's if it holds its mark, a regular expression. These two stand in for a mark:
_PART = b"part"  # it is a piece of the output itself, and is replaced with it
_NEVER = b"never"  # geohmm writes no such file

_OF_RASTER = {
    "{name}.aux.xml": rb"(?s)<Name>Count</Name>.*<Name>Class</Name>.*<Name>Red</Name>",
    "{name}.vat.dbf": rb"\A\x03\x64\x01\x01",  # its date is fixed
    "{name}.vat.cpg": rb"\AUTF-8\Z",
    **dict.fromkeys(("{name}.ovr", "{name}.msk", "{name}.msk.ovr"), _NEVER),
}
_COMPANIONS = dict.fromkeys(RASTERS, _OF_RASTER) | {
    ".shp": dict.fromkeys(("{stem}.dbf", "{stem}.shx", "{stem}.prj", "{stem}.cpg"), _PART)
    | dict.fromkeys(("{stem}.qix", "{stem}.sbn", "{stem}.sbx"), _NEVER),
    ".gpkg": dict.fromkeys(("{name}-wal", "{name}-shm", "{name}-journal"), _PART),
}


def find_sidecars(path: Path) -> dict[Path, bool]:
    """The existing files that a new `path` displaces, each with whether it may be deleted."""
    found = {}
    for pattern, mark in _COMPANIONS.get(path.suffix.lower(), {}).items():
        file = path.parent / pattern.format(name=path.name, stem=path.stem)
        if file.is_file():
            found[file] = path.exists() if mark == _PART else mark != _NEVER and _has(file, mark)
    if path.suffix.lower() in RASTERS + LAYERS and path.with_suffix(".qml").exists() and may_style(path):
        found[path.with_suffix(".qml")] = True
    return found


def may_style(path: Path) -> bool:
    """Whether the name of the QGIS style beside `path` is free, or has geohmm's style for that very file."""
    style, is_raster = path.with_suffix(".qml"), path.suffix.lower() in RASTERS
    if not style.exists():
        return True
    namesakes = {*(RASTERS if is_raster else LAYERS)} - {path.suffix.lower()}
    mark = b'creator="geohmm"' if is_raster else b'creator="geohmm layer"'
    return _has(style, mark) and not any(path.with_suffix(ending).exists() for ending in namesakes)


def _has(file: Path, mark: bytes) -> bool:
    return re.search(mark, file.read_bytes()) is not None


log = logging.getLogger("geohmm")

PathLike = str | os.PathLike[str]

# Listed before they are made, and for good: an interrupt can come at any moment, and a thread or
# worker that it leaves running can make a removed folder again.
_scratch_folders: set[Path] = set()
_moving = threading.RLock()  # no scratch folder is removed while its files move into place


class Scratch:
    """A temporary folder. It goes with its `with` block, its last reference or the process."""

    def __init__(self, beside: Path | None = None) -> None:
        stem = beside.absolute().with_name(".geohmm") if beside else Path(tempfile.gettempdir(), "geohmm")
        self.path = Path(f"{stem}-{secrets.token_hex(6)}")
        _scratch_folders.add(self.path)
        # On Windows, files made in a private folder would stay private after they move out of it.
        self.path.mkdir(mode=0o777 if beside else 0o700)
        self._remove = weakref.finalize(self, _remove, self.path)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self._remove()


def _remove(folder: Path) -> None:
    with _moving:
        shutil.rmtree(folder, ignore_errors=True)


@atexit.register
def remove_scratch_folders() -> None:
    for folder in list(_scratch_folders):
        _remove(folder)


def path_and_layer(source: PathLike) -> tuple[str, str | None]:
    """The parts of `FILE|layername=NAME`, as QGIS writes it."""
    path, _, layer = os.fspath(source).partition("|layername=")
    return path, layer or None


def check_output(path: PathLike, *, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work, an output that cannot or must not be written.

    `inputs` are what the run reads: paths, arrays that list their `source_files`, or lists of these.
    """
    if "://" in os.fspath(path) or os.fspath(path).startswith("/vsi"):
        raise GeohmmError(f"cannot write to {path}; write to a local folder, and upload the file from there")
    path = Path(path)
    companions = find_sidecars(path)
    displaced = [file for file in (path, *companions) if os.path.lexists(file)]
    for source in _paths_in(inputs) if displaced else ():
        for file in displaced:
            if _holds(file, source) or _holds(source, file):
                raise GeohmmError(f"writing {path} would change the input {source}; choose another name")
    if path.is_dir() and path.suffix.lower() != ".zarr":
        raise GeohmmError(f"{path} is a folder; choose another name")
    if not overwrite and (taken := [file for file in displaced if not companions.get(file)]):
        raise GeohmmError(f"{taken[0]} exists; choose another name or pass --overwrite")
    if not path.parent.is_dir():
        raise GeohmmError(f"cannot write {path}: there is no folder {path.parent}; create it first")
    if not os.access(path.parent, os.W_OK):
        raise GeohmmError(f"cannot write {path}: its folder is read-only; choose another")


def _paths_in(sources: Iterable[object]) -> Iterator[Path]:
    for source in sources:
        if isinstance(source, str | os.PathLike):
            yield (path := Path(path_and_layer(source)[0]))
            yield Path(re.sub(r"(?<=\w\w):[^:/\\]+$", "", str(path)))  # of FILE:BAND
            if path.suffix.lower() == ".vrt" and os.path.isfile(path):  # noqa: PTH113
                # A vector VRT. GDAL lists the sources of a raster one itself.
                names = re.findall(r"<SrcDataSource[^>]*>([^<]+)", path.read_text("utf-8", "replace"))
                yield from (folder / unescape(name) for name in names for folder in (path.parent, Path()))
        elif isinstance(source, list | tuple):
            yield from _paths_in(source)
        elif files := getattr(source, "attrs", {}).get("source_files"):
            yield from _paths_in([files])


def _holds(outer: Path, inner: Path) -> bool:
    """Whether `inner` is `outer` or lies in it, whatever links lead there."""
    if not (os.path.exists(outer) and os.path.exists(inner)):  # noqa: PTH110  (a long URL makes Path raise)
        return False
    return any(map(outer.samefile, (inner, *inner.resolve().parents)))


@contextmanager
def staged(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path with the same name. On success it and its siblings move beside `path`."""
    check_output(path, overwrite=overwrite)
    path = Path(path)
    try:
        with Scratch(beside=path) as folder:
            yield folder / path.name
            # Ctrl-C reaches only the main thread, so another one always finishes the set.
            with ThreadPoolExecutor(1) as mover:
                mover.submit(_move_into_place, folder, path, overwrite).result()
    except OSError as error:
        raise GeohmmError(
            f"cannot write {path}: {error.strerror or error}; "
            "check the folder's free space, and that no other program has the file open"
        ) from error


def _check_room(file: Path) -> None:
    """GDAL drops errors when it closes a file. One that a full disk cut short cannot grow by a byte."""
    size = file.stat().st_size
    with file.open("ab") as stream:
        stream.write(b"\0")
    os.truncate(file, size)


def _move_into_place(folder: Path, path: Path, overwrite: bool) -> None:
    with _moving, ExitStack() as undo:

        def move(file: Path, to: Path) -> None:
            file.rename(to)
            undo.callback(to.rename, file)

        written = sorted(folder.iterdir(), key=lambda file: file.name == path.name)
        for file in filter(Path.is_file, written):
            _check_room(file)
        check_output(path, overwrite=overwrite)  # another program may have taken a name meanwhile
        for old, is_own in find_sidecars(path).items():
            if is_own:
                move(old, folder / f"{old.name}.old")  # and it goes with the scratch folder
            else:
                names = (Path(f"{old}.old{number or ''}") for number in count())
                move(old, kept := next(name for name in names if not name.exists()))
                log.warning("%s does not belong to the new %s; it is kept as %s.", old, path.name, kept.name)
        for new in written:
            target = path.with_name(new.name)
            if overwrite and new.is_file() and new is written[-1]:
                new.replace(target)  # in one step, so that not even a kill leaves the name empty
                break
            if os.path.lexists(target):
                check_output(target, overwrite=overwrite)
                move(target, folder / f"{new.name}.old")
            move(new, target)
        undo.pop_all()
