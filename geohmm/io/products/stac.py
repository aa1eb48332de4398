"""A season from STAC items: finding them, choosing among them and opening their assets."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, parse_qsl, urlencode, urljoin, urlsplit

from geohmm.errors import GeohmmError, log
from geohmm.files import is_path
from geohmm.io.products.acquisitions import Acquisition, acquisitions_in, identifier_in
from geohmm.io.products.granule import Band, Granule
from geohmm.io.products.quality_layers import layer_of
from geohmm.io.products.scaling import UNSCALED, Delivery, Item, Scaling, asset_scalings, baseline_of
from geohmm.io.raster.align import parse_bounds
from geohmm.io.raster.fetch import (
    contents,
    file_name,
    in_threads,
    is_web,
    metadata_text,
    unreachable,
    web_client,
)
from geohmm.io.raster.file import Raster
from geohmm.io.raster.gdal import GdalSettings, is_remote, is_virtual
from geohmm.io.raster.nodata import storables
from geohmm.io.raster.signing import to_sign
from geohmm.io.vector.read import is_vector, read_features

if TYPE_CHECKING:
    from shapely import Geometry


def readable(href: str) -> str:
    """Return an asset's address, marked for signing if need be."""
    if href.startswith("s3://eodata/") and "AWS_S3_ENDPOINT" not in GdalSettings.current().travelling:
        raise GeohmmError(
            "Copernicus has its own S3 service; set AWS_S3_ENDPOINT=eodata.dataspace.copernicus.eu, "
            "AWS_VIRTUAL_HOSTING=FALSE, and your keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    return to_sign(href)


Season = tuple[str, str]  # its first and its last day

_COLLECTION = re.compile(r"(?P<root>https?://[^?]+)/collections/(?P<name>[^/?]+)(/items)?/?(\?.*)?")
_ENDPOINT = re.compile(r"https?://[^?]+/(search|collections/[^/?]+(/items(/[^/?]+)?)?)/?(\?.*)?")
_PAGE_SIZE = 100


def is_stac(source: object) -> bool:
    """Return whether this is a STAC file or address, or items of pystac or pystac-client."""
    if is_path(source):
        path = os.fspath(source)
        if re.fullmatch(r"(?!zarr\.|.*_MTL\.).*\.(geo)?json", file_name(path), re.IGNORECASE):
            return True
        return bool(_ENDPOINT.fullmatch(path)) and not re.search(r"\.(tiff?|jp2|vrt|nc)$", file_name(path))
    if isinstance(source, list | tuple):
        return bool(source) and all(map(_is_object, source))
    return _is_object(source)


def items_of(source: Any, area: "Geometry | None", season: Season | None) -> list[tuple[Item, str]]:
    """List each item with the path or URL that its links start from.

    Only a search uses `area` and `season`.
    """
    if not is_path(source):
        return list(_from_objects(source))
    if not is_remote(path := os.fspath(source)):
        return list(_from_file(Path(path).expanduser().absolute().as_posix(), set()))
    from pystac_client.exceptions import APIError

    try:
        if (found := _COLLECTION.fullmatch(path)) and not re.search(r"\.json(\?|$)|/items/?\?", path):
            return [(item, path) for item in _searched(path, found["root"], found["name"], area, season)]
        if re.search(r"/(search|items)/?(\?|$)", path):  # the user's own query
            return [
                (item, path)
                for page in web_client().get_pages(_narrowed(path, area, season))
                for item in page["features"]
            ]
        return list(_from_file(path, set()))
    except APIError as error:
        raise unreachable(path, error) from None


def _narrowed(url: str, area: "Geometry | None", season: Season | None) -> str:
    """Add the area and the season to a search that has none of its own."""
    given, added = parse_qs(urlsplit(url).query), {}
    if area is not None and not given.keys() & {"bbox", "intersects"}:
        added["bbox"] = ",".join(map(str, area.bounds))
    if season and "datetime" not in given:
        added["datetime"] = "{}T00:00:00Z/{}T23:59:59Z".format(*season)
    return "?&"["?" in url].join(filter(None, (url, urlencode(added))))


def resolved(href: str, base: str) -> str:
    """Return a link as GDAL or a web client opens it."""
    if href.startswith("file://"):
        from urllib.request import url2pathname

        return Path(url2pathname(urlsplit(href).path)).as_posix()
    if is_virtual(href):
        return href
    if is_web(base):
        return urljoin(base, href)
    return Path(os.path.normpath(Path(base).parent / href)).as_posix()


def _is_object(source: object) -> bool:
    if isinstance(source, dict):
        return "assets" in source or "features" in source
    return type(source).__module__.partition(".")[0] in ("pystac", "pystac_client")


def _from_objects(source: Any) -> Iterator[tuple[Item, str]]:
    here = Path("items").absolute().as_posix()
    if isinstance(source, dict):
        yield from ((item, here) for item in source.get("features", [source]))
    elif hasattr(source, "items_as_dicts"):
        yield from ((item, source.url) for item in source.items_as_dicts())
    elif hasattr(source, "get_items"):
        raise GeohmmError("a catalogue is no scene; pass its items, a search, or a collection's URL")
    elif hasattr(source, "assets"):  # to transform links, pystac would fetch the item's root
        yield source.to_dict(transform_hrefs=False), source.get_self_href() or here
    else:
        for part in source:
            yield from _from_objects(part)


def _from_file(path: str, seen: set[str]) -> Iterator[tuple[Item, str]]:
    """Yield an item, those of an item collection, or all that a static catalogue links to."""
    seen.add(path)
    document = json.loads(metadata_text(path))
    if document.get("type") in ("Catalog", "Collection"):
        items = {resolved(link["href"], path) for link in _links(document, "item")} - seen
        for found in _surviving(
            lambda target: list(_from_file(target, seen)),
            {name: name for name in sorted(items)},
            is_remote(path),
        ):
            yield from found
        for link in _links(document, "child"):
            if (target := resolved(link["href"], path)) not in seen:
                yield from _from_file(target, seen)
        return
    if _links(document, "next"):
        log.warning("%s is one page of a search; give the collection's URL for all of it.", path)
    yield from ((item, path) for item in document.get("features", [document]))


def _surviving(action: Callable[[Any], Any], items: Mapping[str, Any], remote: bool) -> list[Any]:
    """Apply an action to each item. Those that cannot be read are gaps, unless they are a tenth of all."""

    def attempt(item: Any) -> Any:
        try:
            return action(item)
        except GeohmmError as error:
            return error

    found = dict(zip(items, in_threads(attempt, [*items.values()], remote=remote), strict=True))
    failed = {name: error for name, error in found.items() if isinstance(error, GeohmmError)}
    for error in failed.values():
        if 10 * len(failed) >= len(items):
            raise GeohmmError(f"{len(failed)} of {len(items)} items failed: " * (len(items) > 1) + str(error))
    for name, error in failed.items():
        log.warning("Item %s is left out, as a gap: %s.", name, error)
    return [one for name, one in found.items() if name not in failed]


def _searched(
    url: str, root: str, name: str, area: "Geometry | None", season: Season | None
) -> Iterator[Item]:
    """Search by Item Search where the API offers that, and else through the collection's items."""
    from pystac_client import ItemSearch

    if area is None or season is None:
        raise GeohmmError(
            f"{url} is searched by place and time; pass --aoi, as polygons or as bounds in degrees, "
            "and --season START/END"
        )
    client = web_client(dict(parse_qsl(urlsplit(url).query)))
    client.read_json(f"{root}/collections/{name}")  # a misspelt name would only find nothing
    offered = {link.get("method", "GET"): link["href"] for link in _links(client.read_json(root), "search")}
    method = "POST" if "POST" in offered else "GET"
    search = ItemSearch(
        urljoin(f"{root}/", offered.get(method, f"collections/{name}/items")),
        method=method,
        stac_io=client,
        collections=[name] if offered else None,
        bbox=area.bounds,
        datetime="/".join(season),
        limit=_PAGE_SIZE,
    )
    return search.items_as_dicts()


def _links(document: Item, *relations: str) -> list[Item]:
    return [link for link in document.get("links", ()) if link.get("rel") in relations]


_RASTER = re.compile(r"image/(tiff|vnd\.stac\.geotiff|jp2)|.*\.(tiff?|jp2|vrt)$", re.IGNORECASE)
_NO_IMAGERY = {"thumbnail", "overview", "visual", "metadata"}  # roles of assets


def granules_of_items(
    source: Any, *, aoi: Any, season: Season | None, clouds: bool, wanted: Collection[str] = ()
) -> list[Granule]:
    """Return a granule for each item in the area and season, by date. `wanted` names the bands to read."""
    name = source if is_path(source) else "the STAC input"
    area = _in_degrees(aoi)
    try:
        found = items_of(source, area, season)
        if len(found) == 1 and (downloaded := _downloaded(*found[0])):
            return [downloaded.granule(clouds=clouds)]
        chosen = {
            f"{item['id']} of {_day(item)}": (item, base) for item, base in _chosen(found, area, season)
        }
        remote = any(
            is_remote(resolved(a["href"], base))
            for item, base in chosen.values()
            for a in item["assets"].values()
        )
        granules = _complete(
            _surviving(lambda pair: _granule(pair[0], pair[1], clouds, wanted), chosen, remote)
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        if isinstance(error, GeohmmError):
            raise
        cause = f" (it lacks {error})" if isinstance(error, KeyError) else ""
        raise GeohmmError(
            f"{name} is not valid STAC{cause}; give an item, an item collection or a collection's URL"
        ) from None
    if not granules:
        within = f" from {season[0]} to {season[1]}" if season else ""
        raise GeohmmError(
            f"{name} has no items{' in that area' * (area is not None)}{within}; widen --aoi or --season"
        )
    log.info("%s: %d items on %d dates.", name, len(granules), len({granule.date for granule in granules}))
    return granules


def _in_degrees(aoi: Any) -> "Geometry | None":
    """Return the area to search. Bounds in the scene's CRS, which is not known yet, give none."""
    import shapely

    if aoi is None:
        return None
    if is_vector(aoi):
        area = shapely.union_all(read_features(aoi, "EPSG:4326").geometry.to_numpy())
    else:
        area = shapely.box(*parse_bounds(aoi))
    return area if shapely.box(-180, -90, 180, 90).covers(area) else None


def _day(item: Item) -> str:
    """Return the day in UTC, as in the products' names. A composite has only a start and an end."""
    when = datetime.fromisoformat(item["properties"].get("datetime") or item["properties"]["start_datetime"])
    return (when.astimezone(UTC) if when.tzinfo else when).date().isoformat()


def _chosen(
    found: list[tuple[Item, str]], area: "Geometry | None", season: Season | None
) -> list[tuple[Item, str]]:
    """Keep the items in the area and season, each once, and of a reprocessed tile only the latest."""
    from shapely.geometry import shape

    kept = {
        (_day(item), item["id"]): (item, base)
        for item, base in found
        if (season is None or season[0] <= _day(item) <= season[1])
        and (area is None or not item.get("geometry") or area.intersects(shape(item["geometry"])))
    }
    days = ([kept[key] for key in keys] for _, keys in groupby(sorted(kept), lambda key: key[0]))
    return [pair for day in days for pair in day if not any(_replaces(other, pair[0]) for other, _ in day)]


def _replaces(item: Item, other: Item) -> bool:
    """Return whether an item is a later processing of another of its day, at nearly the same place."""
    (west, *edges), others = item.get("bbox") or [0] * 4, other.get("bbox") or [0] * 4
    is_there = all(
        abs(a - b) <= 0.02 * abs(edges[1] - west) for a, b in zip((west, *edges), others, strict=False)
    )
    new, old = (
        (baseline_of(one), *map(one["properties"].get, ("datetime", "s2:generation_time"), ("", "")))
        for one in (item, other)
    )
    return bool(is_there and old[0] and (new[0] > old[0] or (new[:2] == old[:2] and new > old)))


def _complete(granules: list[Granule]) -> list[Granule]:
    """Leave out the items that lack bands or masks which most items of their collection have."""
    has = {one: frozenset([*one.variables, *(mask.name for mask in one.masks)]) for one in granules}
    kinds = Counter((one.batch.split()[0], has[one]) for one in granules)
    usual = {collection: names for (collection, names), _ in reversed(kinds.most_common())}
    for one in granules:
        if has[one] < (names := usual[one.batch.split()[0]]):
            lacking = ", ".join(sorted(names - has.pop(one)))
            log.warning("Item %s is left out, as a gap: it lacks %s.", one.name, lacking)
    return list(has)


def _downloaded(item: Item, base: str) -> Acquisition | None:
    """Find the band files that an item was saved with, as it still links to the catalogue's."""
    if not os.path.isfile(base):  # noqa: PTH113
        return None
    names = {file_name(asset["href"]) for asset in item.get("assets", {}).values()}
    for acquisition in acquisitions_in(contents(Path(base).parent.as_posix(), depth=1)):
        if not names or names & set(map(file_name, acquisition.paths.values())):
            return acquisition
    return None


def _granule(item: Item, base: str, clouds: bool, wanted: Collection[str]) -> Granule:
    """Describe an item, and open the files that will be read, so that a dead link shows now."""
    hrefs = {key: readable(resolved(a["href"], base)) for key, a in item["assets"].items()}
    files = list(hrefs.values())
    acquisition = Acquisition.of(Delivery(item["id"], identifier_in(files) or "", files, item), files)
    opened = cache(partial(Raster.open, edition=f"{item['id']} {item['properties'].get('updated')}"))
    granule = acquisition.granule(clouds=clouds) if acquisition else _from_assets(item, hrefs, opened)
    named = [band for band in granule.bands if not {band.name, *band.aliases}.isdisjoint(wanted)]
    needed = {
        *named,
        *granule.masks,
        *(band for band in granule.bands if band.default and not 0 < len(wanted) <= len(named)),
    }
    bands, masks = (
        tuple(
            replace(one, raster=opened(one.raster)) if one in needed and isinstance(one.raster, str) else one
            for one in some
        )
        for some in (granule.bands, granule.masks)
    )
    granule = granule.with_bands(bands, masks=masks, batch=f"{item.get('collection')} {baseline_of(item)}")
    if (orbit := item["properties"].get("sat:orbit_state")) and "sar:polarizations" in item["properties"]:
        granule = granule.with_bands(replace(band, sensor=f"radar {orbit}") for band in granule.bands)
    return replace(
        granule, date=_day(item), files=(*granule.files, *filter(os.path.isfile, [base])), tile=True
    )


def _from_assets(item: Item, hrefs: dict[str, str], opened: Callable[[str], Raster]) -> Granule:
    """Describe an item of no known download: each of its rasters' bands is named as the item names it."""
    bands, flags = [], []
    for key, href in hrefs.items():
        asset, layer = item["assets"][key], layer_of(key)
        is_raster = _RASTER.match(asset.get("type", "")) or _RASTER.match(file_name(href))
        if not is_raster or (key.endswith("-jp2") and key.removesuffix("-jp2") in hrefs):
            continue
        if layer and layer.flags:
            flags += [Band(key, href, index, flags=layer.flags) for index in layer.indexes]
        elif not _NO_IMAGERY & {key, *asset.get("roles", ())}:
            bands += _bands(key, asset, opened(href), asset_scalings(item, asset), default=layer is None)
    if not any(band.default for band in bands):
        raise GeohmmError(
            f"the item {item['id']} has no GeoTIFF or JPEG 2000 imagery; choose another collection"
        )
    return Granule(item["id"], tuple(bands), tuple(flags))


def _bands(
    key: str, asset: Item, raster: Raster, scalings: list[Scaling | None], *, default: bool
) -> list[Band]:
    def each(entries: list[Any]) -> list[Any]:
        """One entry stands for all bands; any other wrong number for none."""
        return {1: entries * raster.count, raster.count: entries}.get(len(entries), [None] * raster.count)

    described, stored = (
        each(asset.get(key) or asset.get("bands") or [{}]) for key in ("eo:bands", "raster:bands")
    )
    bands = []
    for at, scaling in enumerate(each(scalings)):
        labels = [(described[at] or {}).get(field) for field in ("common_name", "eo:common_name", "name")]
        names = [key, *labels] if raster.count == 1 else [*labels, raster.descriptions[at], f"{key}{at + 1}"]
        name, *aliases = dict.fromkeys(filter(None, names))
        tags = raster.scales[at], raster.offsets[at]
        scale, offset = scaling if scaling and tags == UNSCALED else tags
        fills = storables([(stored[at] or {}).get("nodata", asset.get("nodata"))], raster.dtypes[at])
        bands.append(
            Band(name, raster, at + 1, scale, offset, fills, aliases=tuple(aliases), default=default)
        )
    return bands
