"""Recognise downloads by their file names, and describe each as a granule."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from geohmm.errors import GeohmmError, public
from geohmm.io.products.catalogue import DEFAULT_BANDS, DOWNLOADS, Product
from geohmm.io.products.granule import Band, FlagBand, Granule, Naming, iso_date
from geohmm.io.products.scaling import UNSCALED, Delivery
from geohmm.io.raster.fetch import contents, file_name, metadata_text
from geohmm.io.raster.gdal import is_remote, local_path

log = logging.getLogger("geohmm")

_METADATA = r".*(_MTL\.\w+|\.xml|\.json)"
_EXTRAS = rf"{_METADATA}|.*(AOT|WVP|TCI|PVI|preview|thumbnail).*"
_MAIN_METADATA = r"(?P<id>.+)_(MTL\.(txt|xml|json)|MTD_ALL\.xml)|MTD_MSIL..\.xml|manifest\.safe"
_NAMED = re.compile(r".*\d{7}.*\.(tiff?|jp2|img)$|L.*_MTL\.", re.IGNORECASE)
# A field of Sentinel-2's XML or JSON files, or a date in a plain name.
_ACQUIRED = re.compile(
    r'(?:SENSING_TIME|PRODUCT_START_TIME|"datetime"|"timestamp")\D{1,40}(\d{4}-\d\d-\d\d)'
    r'|^[^"<\n]*?_(20\d{6})[T_]'
)


@dataclass(frozen=True)
class Acquisition:
    """The files of one product, by lower-case band code."""

    product: Product
    delivery: Delivery
    paths: dict[str, str]

    @classmethod
    def of(cls, delivery: Delivery, evidence: Sequence[str] = ()) -> "Acquisition | None":
        """The first product that has a band in the delivery, or among `evidence` if that is given."""
        for product in DOWNLOADS:
            if _identifiers(product, evidence or delivery.files) and _has_sign(product, delivery):
                paths: dict[str, str] = {}
                # A GeoTIFF comes before its JPEG 2000 copy, and B02_10m before B02_20m.
                for path in sorted(delivery.files, key=lambda path: file_name(path).replace(".jp2", "~")):
                    match = product.match(file_name(path))
                    if match and (match["id"] or delivery.identifier) == delivery.identifier:
                        paths.setdefault(match["code"].lower(), path)
                return cls(product, delivery, paths)
        return None

    def holds(self, path: str) -> bool:
        """Whether a file is part of this download, be it a band or not."""
        name = file_name(path)
        if self.delivery.identifier:  # Sentinel-2's metadata files are not named for their product
            shared = self.product.may_be_raised and re.fullmatch(_METADATA, name)
            fits = self.delivery.identifier in name or shared
        else:
            fits = self.product.match(name) or re.fullmatch(_EXTRAS, name)
        return bool(fits) and path in self.delivery.files

    def granule(self, listed: Sequence[str] | None, *, clouds: bool) -> Granule:
        """If the user `listed` its files one by one, those are the bands, in that order."""
        codes = self._codes()
        present = {code: self.paths[code.lower()] for code in codes.values() if code.lower() in self.paths}
        scaling = self.product.scaling
        scalings = scaling(self.delivery, present) if callable(scaling) else dict.fromkeys(present, scaling)
        defaults = [name for name in DEFAULT_BANDS if name in codes]
        if (self.product.partial or self.delivery.item) and any(codes[n] not in present for n in defaults):
            defaults = [name for name, code in codes.items() if code in present]
        bands = [
            Band(
                Naming(name, _aliases(code), _number(code), name in defaults),
                present.get(code) or self._expected(code),
                1,
                *scalings.get(code, UNSCALED),
                fills=self.product.fills,
                absent=code not in present,
            )
            for name, code in codes.items()
            if code in present or name in defaults
        ]
        metadata = self.delivery.named(_METADATA)
        if listed is not None:
            own = [path for path in listed if self.holds(path)]
            # With metadata it is the shell's `folder/*`, unless they are URLs.
            if not any(path in metadata and not is_remote(path) for path in own):
                bands = self._only(bands, own)
        files = tuple(path for path in (*metadata, *self.paths.values()) if local_path(path) == Path(path))
        flags = self._flags(clouds)
        return Granule(self.delivery.name, tuple(bands), flags, self.product.name, self._date(), files)

    def _only(self, bands: list[Band], listed: list[str]) -> list[Band]:
        by_code = {band.naming.aliases[0].lower(): band for band in bands}
        codes = {path: _code_in(self.product, path) for path in listed}
        if unused := [file_name(path) for path, code in codes.items() if code not in by_code]:
            log.info("Not used as bands: %s.", ", ".join(unused))
        # Of a band that is listed at several resolutions, the first is kept.
        paths = {code: path for path, code in reversed(codes.items())}
        return [
            replace(by_code[code].with_naming(default=True), raster=path)
            for path, code in codes.items()
            if code in by_code and paths[code] == path
        ]

    def _codes(self) -> dict[str, str]:
        codes = dict(self.product.bands)
        if codes["nir"].lower() not in self.paths and codes.get("nir08", "").lower() in self.paths:
            log.info("%s has no %s; using %s as nir.", self.delivery.name, codes["nir"], codes["nir08"])
            codes["nir"] = codes.pop("nir08")
        return codes

    def _flags(self, clouds: bool) -> tuple[FlagBand, ...]:
        if clouds:
            return ()
        for mask in self.product.masks:
            for code in filter(mask.is_called, self.paths):
                assert mask.flags
                return tuple(FlagBand(self.paths[code], at, mask.flags, mask.word) for at in mask.indexes)
        lacks = f"no {self.product.masks[0].word} file" if self.product.masks else "no quality band"
        log.warning(
            "%s has %s, so clouds are not masked; --mask can leave them out.", self.delivery.name, lacks
        )
        return ()

    def _example(self) -> tuple[str, re.Match[str]]:
        path = next(
            self.paths[code.lower()] for code in self.product.bands.values() if code.lower() in self.paths
        )
        match = self.product.match(file_name(path))
        assert match
        return path, match

    def _expected(self, code: str) -> str:
        """The name that a missing band's file would have."""
        path, match = self._example()
        name = match.string[: match.start("code")] + code + match.string[match.end("code") :]
        return path.replace(match.string, name)

    def _date(self) -> str | None:
        """From a band's name, or else from the metadata or the folder's name."""

        def texts() -> Iterator[str]:
            yield from [] if self.delivery.item else map(metadata_text, self.delivery.named(_METADATA))
            yield from map(file_name, (self.delivery.name, *self.delivery.named(_METADATA)))

        found = (next(filter(None, match.groups())) for text in texts() if (match := _ACQUIRED.search(text)))
        return iso_date((self._example()[1]["date"] or next(found, "")).replace("-", ""))


def acquisitions_in(paths: Sequence[str], *, look_around: bool = False) -> list[Acquisition]:
    """The products that have a band among `paths`. `look_around` finds their other files on disk."""
    by_root = defaultdict(list)
    for path in paths:
        by_root[_root(path)].append(path)
    found = []
    for root, listed in by_root.items():
        bands = defaultdict(list)
        for path in listed:
            if (identifier := identifier_in([path])) is not None:
                bands[identifier].append(path)
        # In a folder of many products, each keeps its own files and those that name no acquisition.
        files, lengths = defaultdict(list), {len(identifier) for identifier in bands} - {0}
        for path in _files_around(root, listed, look_around) if bands else ():
            name = file_name(path)
            files[next((name[:n] for n in lengths if name[:n] in bands), None)].append(path)
        for identifier, evidence in bands.items():
            shared = (path for path in files[None] if identifier in path or not _NAMED.match(file_name(path)))
            name = public(f"{root}/{identifier}" if identifier and ".SAFE" not in root else root)
            found.append(Acquisition.of(Delivery(name, identifier, [*files[identifier], *shared]), evidence))
    return list(filter(None, found))


def identifier_in(paths: Sequence[str]) -> str | None:
    """The acquisition in the first band file's name: "" for a bare B04.tif, None with no band file."""
    return next((name for product in DOWNLOADS for name in _identifiers(product, paths)), None)


def of_metadata(path: str) -> list[Acquisition] | None:
    """The products that an MTL file or the like describes; None for any other file."""
    metadata = re.fullmatch(_MAIN_METADATA, file_name(path), re.IGNORECASE)
    if metadata and is_remote(path):
        found = acquisitions_in([path, *_landsat_urls(path, metadata["id"] or "")])
        if not found:
            raise GeohmmError(f"cannot list the files beside {path}; give the bands' URLs with it")
        return found
    if not metadata or not Path(path).is_file():
        return None
    folder = Path(path).parent.as_posix()
    files = _files_around(folder, [], True) if metadata["id"] else contents(folder)
    found = [one for one in acquisitions_in(files) if metadata["id"] in (one.delivery.identifier, None)]
    if not found:
        raise GeohmmError(f"{path} has no band files beside it; unpack the whole product into one folder")
    return found


def _landsat_urls(mtl: str, identifier: str) -> list[str]:
    """The URLs of the bands and mask beside an MTL file. Level 1 rows come after ESPA's, hence reversed."""
    for product in reversed(DOWNLOADS):
        if product.match(f"{identifier}_B1.TIF"):
            codes = (*product.bands.values(), *(mask.word for mask in product.masks[:1]))
            return [mtl.replace(file_name(mtl), f"{identifier}_{code}.TIF") for code in codes]
    return []


def _identifiers(product: Product, paths: Sequence[str]) -> list[str]:
    """One for each of the product's band files among `paths`."""
    matches = filter(None, (product.match(file_name(path)) for path in paths))
    codes = product.bands.values()
    return [match["id"] or "" for match in matches if match["code"].lower() in map(str.lower, codes)]


def _root(path: str) -> str:
    """The folder that holds a whole product."""
    path = path.partition("?")[0] if is_remote(path) else path
    nested = re.match(r"(.*)/GRANULE/|(.*)/(?:R\d0m|MASKS)/[^/]*$", path)
    return (nested[1] or nested[2]) if nested else path.rpartition("/")[0]


def _files_around(root: str, files: Sequence[str], look_around: bool) -> list[str]:
    if look_around and Path(root).is_dir():
        nested = Path(root, "MASKS").is_dir() or any("/" in path.removeprefix(f"{root}/") for path in files)
        files = contents(root) if nested else contents(root, depth=1)
    return [path for path in files if _root(path) == root]


def _has_sign(product: Product, delivery: Delivery) -> bool:
    item = delivery.item or {}
    names = ["/".join(public(path).split("/")[-2:]) for path in delivery.files]
    return any(re.search(product.sign, name) for name in (*names, str(item.get("id", ""))))


def _code_in(product: Product, path: str) -> str | None:
    match = product.match(file_name(path))
    return match["code"].lower() if match else None


def _number(code: str) -> int | None:
    digits = re.search(r"(?:B|band)(\d+)(?![\dA])", code)
    return int(digits[1]) if digits else None


def _aliases(code: str) -> tuple[str, ...]:
    short = str(_number(code) or code.rpartition("B")[2])
    return code, f"B{short}", short
