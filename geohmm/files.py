"""Paths, scratch folders, and outputs that are written whole or not at all and never cost the user a file."""

import atexit
import os
import re
import secrets
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from html import unescape
from itertools import count
from pathlib import Path
from typing import TypeGuard

from geohmm.errors import GeohmmError, log, public

PathLike = str | os.PathLike[str]

RASTERS = (".tif", ".tiff")
PARQUET = (".parquet", ".geoparquet")
LAYERS = (".shp", ".geojson", *PARQUET)  # those with a style beside them; a GeoPackage has it inside

# The sidecars that GIS tools read as part of a file, by its ending. One that geohmm wrote has its mark, a
# regular expression. A _PART has none: it is a piece of the file itself, and is replaced with it.
_PART = b"part"
_NEVER = b"never"  # geohmm writes no such file
_OF_RASTER = {
    "{name}.aux.xml": rb"(?s)<Name>Count</Name>.*<Name>Class</Name>.*<Name>Red</Name>",
    "{name}.vat.dbf": rb"\A\x03\x64\x01\x01",  # its date is fixed
    "{name}.vat.cpg": rb"\AUTF-8\Z",
    **dict.fromkeys(("{name}.ovr", "{name}.msk", "{name}.msk.ovr"), _NEVER),
}
_SIDECARS = dict.fromkeys(RASTERS, _OF_RASTER) | {
    ".shp": dict.fromkeys(("{stem}.dbf", "{stem}.shx", "{stem}.prj", "{stem}.cpg"), _PART)
    | dict.fromkeys(("{stem}.qix", "{stem}.sbn", "{stem}.sbx"), _NEVER),
    ".gpkg": dict.fromkeys(("{name}-wal", "{name}-shm", "{name}-journal"), _PART),
}
_STYLE_MARKS = {RASTERS: b'creator="geohmm"', LAYERS: b'creator="geohmm layer"'}

# Listed before they are made, and for good: an interrupt can come at any moment, and a thread or
# worker that it leaves running can make a removed folder again.
_scratch_folders: set[Path] = set()
_moving = threading.RLock()  # no scratch folder is removed while its files move into place


def is_path(source: object) -> TypeGuard[PathLike]:
    """Return whether a source is a path or URL, and not an object in memory."""
    return isinstance(source, str | os.PathLike)


def ending_of(path: PathLike) -> str:
    """Return a file's ending in lower case, such as ".tif"."""
    return Path(path).suffix.lower()


def name_of(source: object, kind: str = "") -> str:
    """Return what messages call a source: its path without secrets, or else its `kind` or its type."""
    return public(source) if is_path(source) else f"the {kind or type(source).__name__}"


def path_and_layer(source: PathLike) -> tuple[str, str]:
    """Split `FILE|layername=NAME`, as QGIS writes it. The layer is empty if none is named."""
    path, _, layer = os.fspath(source).partition("|layername=")
    return path, layer


class Scratch:
    """A temporary folder. It goes with its `with` block, its last reference or the process."""

    def __init__(self, beside: Path | None = None) -> None:
        stem, mode = Path(tempfile.gettempdir(), "geohmm"), 0o700
        if beside:  # on Windows, files made in a private folder would stay private after they move out of it
            stem, mode = beside.absolute().with_name(".geohmm"), 0o777
        self.path = Path(f"{stem}-{secrets.token_hex(6)}")
        _scratch_folders.add(self.path)
        self.path.mkdir(mode)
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
    """Remove every scratch folder that this process has made."""
    for folder in list(_scratch_folders):
        _remove(folder)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GeohmmError(f"cannot make the folder {folder}: {error.strerror}; choose another") from error


def write_whole(path: Path, content: bytes) -> None:
    """Write a file and its folders, so that no kill or other writer leaves a part of it under that name."""
    scratch = path.with_name(f".{secrets.token_hex(6)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        scratch.write_bytes(content)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def find_sidecars(path: Path) -> dict[Path, bool]:
    """Return the existing files that a new `path` displaces, each with whether it may be deleted."""
    found = {}
    for pattern, mark in _SIDECARS.get(ending_of(path), {}).items():
        file = path.parent / pattern.format(name=path.name, stem=path.stem)
        if file.is_file():
            found[file] = path.exists() if mark == _PART else mark != _NEVER and _has(file, mark)
    if _has_our_style(path):
        found[path.with_suffix(".qml")] = True
    return found


def may_style(path: Path) -> bool:
    """Return whether the QGIS style beside `path` may be written, as there is none or geohmm wrote it."""
    return not path.with_suffix(".qml").exists() or _has_our_style(path)


def _has_our_style(path: Path) -> bool:
    """Return whether the style beside `path` is geohmm's, for that very file and not for a namesake."""
    for endings, mark in _STYLE_MARKS.items():
        if ending_of(path) in endings and (style := path.with_suffix(".qml")).exists():
            namesakes = map(path.with_suffix, set(endings) - {ending_of(path)})
            return _has(style, mark) and not any(map(Path.exists, namesakes))
    return False


def _has(file: Path, mark: bytes) -> bool:
    return bool(re.search(mark, file.read_bytes()))


def check_output(path: PathLike, *, overwrite: bool, inputs: Sequence[object] = ()) -> None:
    """Refuse, before any work, an output that cannot or must not be written.

    `inputs` are what the run reads: paths, arrays that list their `source_files`, or lists of these.
    """
    if re.search("://|^/vsi", os.fspath(path)):
        raise GeohmmError(f"cannot write to {path}; write to a local folder, and upload the file from there")
    path = Path(path)
    sidecars = find_sidecars(path)
    displaced = list(filter(os.path.lexists, (path, *sidecars)))
    for source in dict.fromkeys(_paths_in(inputs) if displaced else ()):
        for file in displaced:
            if _holds(file, source) or _holds(source, file):
                raise GeohmmError(f"writing {path} would change the input {source}; choose another name")
    if path.is_dir() and ending_of(path) != ".zarr":
        raise GeohmmError(f"{path} is a folder; choose another name")
    for file in displaced:
        if not (overwrite or sidecars.get(file)):
            raise GeohmmError(f"{file} exists; choose another name or pass --overwrite")
    if not path.parent.is_dir():
        raise GeohmmError(f"cannot write {path}: there is no folder {path.parent}; create it first")
    if not os.access(path.parent, os.W_OK):
        raise GeohmmError(f"cannot write {path}: its folder is read-only; choose another")


def _paths_in(sources: Iterable[object]) -> Iterator[Path]:
    """Yield every path that one of the sources may be read from."""
    for source in sources:
        if is_path(source):
            yield (path := Path(path_and_layer(source)[0]))
            yield Path(re.sub(r"(?<=\w\w):[^:/\\]+$", "", str(path)))  # of FILE:BAND
            if ending_of(path) == ".vrt" and os.path.isfile(path):  # noqa: PTH113
                # A vector VRT. GDAL lists the sources of a raster one itself.
                names = re.findall(r"<SrcDataSource[^>]*>([^<]+)", path.read_text("utf-8", "replace"))
                yield from (folder / unescape(name) for name in names for folder in (path.parent, Path()))
        elif isinstance(source, list | tuple):
            yield from _paths_in(source)
        elif files := getattr(source, "attrs", {}).get("source_files"):
            yield from _paths_in([files])


def _holds(outer: Path, inner: Path) -> bool:
    """Return whether `inner` is `outer` or lies in it, whatever links lead there."""
    if not (os.path.exists(outer) and os.path.exists(inner)):  # noqa: PTH110  (a long URL makes Path raise)
        return False
    return outer.samefile(inner) or (outer.is_dir() and any(map(outer.samefile, inner.resolve().parents)))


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
    """Fail if a full disk cut the file short, so that it cannot grow by a byte. GDAL drops such errors."""
    with file.open("ab") as stream:
        stream.write(b"\0")
        stream.truncate(stream.tell() - 1)


def _move_into_place(folder: Path, path: Path, overwrite: bool) -> None:
    """Move the files of a scratch folder beside `path`, that one last. A failure undoes every move."""
    with _moving, ExitStack() as undo:

        def move(file: Path, to: Path) -> None:
            file.rename(to)
            undo.callback(to.rename, file)

        written = sorted(folder.iterdir(), key=lambda file: file.name == path.name)
        for file in filter(Path.is_file, written):
            _check_room(file)
        check_output(path, overwrite=overwrite)  # another program may have taken a name meanwhile
        for old, is_ours in find_sidecars(path).items():
            if is_ours:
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
