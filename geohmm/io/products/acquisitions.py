"""Recognise downloads by their file names, and describe each as a granule."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from geohmm.errors import GeohmmError, log, public
from geohmm.io.products.catalogue import DEFAULT_BANDS, DOWNLOADS, Product
from geohmm.io.products.granule import Band, Granule, iso_date
from geohmm.io.products.scaling import UNSCALED, Delivery
from geohmm.io.raster.fetch import contents, file_name, metadata_text, without_query
from geohmm.io.raster.gdal import is_remote, local_path

_METADATA = r".*(_MTL\.\w+|\.xml|\.json)"
_EXTRAS = rf"{_METADATA}|.*(AOT|WVP|TCI|PVI|preview|thumbnail).*"
_MAIN_METADATA = r"(?P<id>.+)_(MTL\.(txt|xml|json)|MTD_ALL\.xml)|MTD_MSIL..\.xml|manifest\.safe"
_NAMED = re.compile(r".*\d{7}.*\.(tiff?|jp2|img)$|L.*_MTL\.", re.IGNORECASE)
# A field of Sentinel-2's XML or JSON files, or a date in a plain name.
_ACQUIRED = re.compile(
    r'(?:SENSING_TIME|PRODUCT_START_TIME|"datetime"|"timestamp")\D{1,40}(\d{4}-\d\d-\d\d)'
    r'|^[^"<\n]*?_(20\d{6})[T_]'
)


@dataclass(frozen=True, kw_only=True)
class Acquisition(Delivery):
    """A delivery whose product is known."""

    product: Product
    paths: dict[str, str]  # by lower-case band code

    @classmethod
    def of(cls, delivery: Delivery, evidence: Sequence[str]) -> "Acquisition | None":
        """Recognise the first product that has a band among `evidence`, and its sign in the delivery."""
        names = ["/".join(public(path).split("/")[-2:]) for path in delivery.files] + [
            str(delivery.item.get("id", ""))
        ]
        for product in DOWNLOADS:
            if _band_files(product, evidence) and any(re.search(product.sign, name) for name in names):
                paths: dict[str, str] = {}
                # A GeoTIFF comes before its JPEG 2000 copy, and B02_10m before B02_20m.
                for path in sorted(delivery.files, key=lambda path: file_name(path).replace(".jp2", "~")):
                    if (match := product.match(path)) and match["id"] in (None, delivery.identifier):
                        paths.setdefault(match["code"].lower(), path)
                return cls(**vars(delivery), product=product, paths=paths)
        return None

    def holds(self, path: str) -> bool:
        """Return whether one of the `files` is part of this download, be it a band or not."""
        name = file_name(path)
        if self.identifier:  # Sentinel-2's metadata files are not named for their product
            fits = self.identifier in name or (self.product.may_be_raised and re.fullmatch(_METADATA, name))
        else:
            fits = self.product.match(name) or re.fullmatch(_EXTRAS, name)
        return bool(fits)

    def granule(self, listed: Sequence[str] = (), *, clouds: bool) -> Granule:
        """Describe the download.

        If the user `listed` its files one by one, those are the bands, in that order.
        """
        product, codes, metadata = self.product, dict(self.product.bands), self.named(_METADATA)
        present = {code: self.paths[code.lower()] for code in codes.values() if code.lower() in self.paths}
        if codes["nir"] not in present and codes.get("nir08") in present:
            log.info("%s has no %s; using %s as nir.", self.name, codes["nir"], codes["nir08"])
            codes["nir"] = codes.pop("nir08")
        scaling = product.scaling
        scalings = scaling(self, present) if callable(scaling) else dict.fromkeys(present, scaling)
        defaults = [name for name in DEFAULT_BANDS if name in codes]
        if (product.partial or self.item) and any(codes[name] not in present for name in defaults):
            defaults = [name for name, code in codes.items() if code in present]
        # A missing band gets the name that its file would have.
        example = next(iter(present.values()))
        match = _band_files(product, [example])[0]
        before, after = match.string[: match.start("code")], match.string[match.end("code") :]
        bands = [
            Band(
                name, present.get(code, example.replace(match.string, before + code + after)), 1,
                *scalings.get(code, UNSCALED), fills=product.fills, absent=code not in present,
                aliases=_aliases(code), number=_number(code), default=name in defaults,
            )
            for name, code in codes.items()
            if code in present or name in defaults
        ]  # fmt: skip
        # With metadata the list is the shell's `folder/*`, unless they are URLs.
        if listed and all(is_remote(path) for path in listed if path in metadata):
            bands = self._only(bands, listed)
        files = tuple(path for path in (*metadata, *self.paths.values()) if local_path(path) == Path(path))
        day = iso_date((match["date"] or self._stated_date(metadata)).replace("-", ""))
        return Granule(self.name, tuple(bands), () if clouds else self._masks(), product, day, files)

    def _only(self, bands: list[Band], listed: Sequence[str]) -> list[Band]:
        """Keep the bands whose files are listed. Of a band at several resolutions, the first is kept."""
        by_code = {band.aliases[0].lower(): band for band in bands}
        chosen, unused = dict[Band, Band](), []
        for path in listed:
            if (match := self.product.match(path)) and (band := by_code.get(match["code"].lower())):
                chosen.setdefault(band, replace(band, default=True, raster=path))
            else:
                unused.append(file_name(path))
        if unused:
            log.info("Not used as bands: %s.", ", ".join(unused))
        return list(chosen.values())

    def _masks(self) -> tuple[Band, ...]:
        for layer in self.product.masks:
            for code in filter(layer.is_called, self.paths):
                return tuple(
                    Band(layer.word, self.paths[code], at, flags=layer.flags) for at in layer.indexes
                )
        lacks = f"no {self.product.masks[0].word} file" if self.product.masks else "no quality band"
        log.warning("%s has %s, so clouds are not masked; --mask can leave them out.", self.name, lacks)
        return ()

    def _stated_date(self, metadata: list[str]) -> str:
        """Find the date in the metadata, or else in their names or the folder's. A STAC item has its own."""
        texts = chain(
            map(metadata_text, () if self.item else metadata), map(file_name, (self.name, *metadata))
        )
        return next((match[1] or match[2] for match in map(_ACQUIRED.search, texts) if match), "")


def acquisitions_in(paths: Sequence[str], *, look_around: bool = False) -> list[Acquisition]:
    """Return the products that have a band among `paths`. `look_around` finds their other files on disk."""
    by_root = defaultdict(list)
    for path in paths:
        by_root[_root(path)].append(path)
    found = []
    for root, listed in by_root.items():
        bands = defaultdict(list)
        for path in listed:
            if (identifier := identifier_in([path])) is not None:
                bands[identifier].append(path)
        if not bands:
            continue
        # In a folder of many products, each keeps its own files and those that name no acquisition.
        files, lengths = defaultdict(list), {len(identifier) for identifier in bands} - {0}
        for path in _files_around(root, listed) if look_around else listed:
            name = file_name(path)
            files[next((name[:n] for n in lengths if name[:n] in bands), None)].append(path)
        for identifier, evidence in bands.items():
            shared = (path for path in files[None] if identifier in path or not _NAMED.match(file_name(path)))
            name = public(f"{root}/{identifier}" if identifier and ".SAFE" not in root else root)
            found.append(Acquisition.of(Delivery(name, identifier, [*files[identifier], *shared]), evidence))
    return list(filter(None, found))


def identifier_in(paths: Sequence[str]) -> str | None:
    """Return the acquisition in the first band file's name: "" for a bare B04.tif, None with no band file."""
    return next((match["id"] or "" for product in DOWNLOADS for match in _band_files(product, paths)), None)


def of_metadata(path: str) -> list[Acquisition]:
    """Return the products that an MTL file or the like describes, and none for any other file."""
    metadata = re.fullmatch(_MAIN_METADATA, file_name(path), re.IGNORECASE)
    if not metadata or not (is_remote(path) or Path(path).is_file()):
        return []
    if is_remote(path):
        if found := acquisitions_in([path, *_landsat_urls(path, metadata["id"])]):
            return found
        raise GeohmmError(f"cannot list the files beside {path}; give the bands' URLs with it")
    folder = Path(path).parent.as_posix()
    files = _files_around(folder, []) if metadata["id"] else contents(folder)
    if found := [one for one in acquisitions_in(files) if metadata["id"] in (one.identifier, None)]:
        return found
    raise GeohmmError(f"{path} has no band files beside it; unpack the whole product into one folder")


def _landsat_urls(mtl: str, identifier: str) -> list[str]:
    """Return the URLs of the bands and mask beside an MTL file. Level 1 rows come after ESPA's."""
    for product in reversed(DOWNLOADS):
        if product.match(f"{identifier}_B1.TIF"):
            codes = (*product.bands.values(), *(mask.word for mask in product.masks[:1]))
            return [mtl.replace(file_name(mtl), f"{identifier}_{code}.TIF") for code in codes]
    return []


def _band_files(product: Product, paths: Sequence[str]) -> list[re.Match[str]]:
    """Match the names of the product's band files among `paths`."""
    codes = product.bands.values()
    return [
        match
        for match in map(product.match, paths)
        if match and match["code"].lower() in map(str.lower, codes)
    ]


def _root(path: str) -> str:
    """Return the folder that holds a whole product."""
    path = without_query(path)
    nested = re.match(r"(.*)/GRANULE/|(.*)/(?:R\d0m|MASKS)/[^/]*$", path)
    return (nested[1] or nested[2]) if nested else path.rpartition("/")[0]


def _files_around(root: str, files: Sequence[str]) -> Sequence[str]:
    """List all files on disk of the products in `root`, of which `files` are some."""
    if not Path(root).is_dir():
        return files
    nested = Path(root, "MASKS").is_dir() or any("/" in path.removeprefix(f"{root}/") for path in files)
    return [path for path in (contents(root) if nested else contents(root, depth=1)) if _root(path) == root]


def _number(code: str) -> int | None:
    digits = re.search(r"(?:B|band)(\d+)(?![\dA])", code)
    return int(digits[1]) if digits else None


def _aliases(code: str) -> tuple[str, ...]:
    short = str(_number(code) or code.rpartition("B")[2])
    return code, f"B{short}", short
