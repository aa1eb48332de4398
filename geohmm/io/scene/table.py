"""The band table: a row for each band of each file, which states all that the rules would otherwise find."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from geohmm.errors import GeohmmError, public
from geohmm.files import ending_of, is_path, path_and_layer
from geohmm.io.products.granule import TIMELESS, Band, Granule
from geohmm.io.products.quality_layers import Flags
from geohmm.io.products.stac import readable, resolved
from geohmm.io.raster.align import same_ground, shared_ground
from geohmm.io.raster.fetch import without_query
from geohmm.io.raster.gdal import is_remote
from geohmm.io.raster.nodata import storables
from geohmm.io.scene.bands import Feature, Image, images_of
from geohmm.io.scene.discovery import find_granules, granules_of_file
from geohmm.io.scene.names import dates_in, key_of, sensor_of
from geohmm.io.scene.rules import Reasons, apply_rules, reason_for
from geohmm.io.tables import find_column, numbers, read_table, refuse_first, to_numbers

COLUMNS = "path band role variable date image sensor scale offset nodata gaps only why".split()  # noqa: SIM905
ROLES = "feature", "mask", "ignore"


def is_band_table(source: Any) -> bool:
    if is_path(source):
        return ending_of(path_and_layer(source)[0]) in (".csv", ".tsv", ".xlsx")
    return isinstance(source, pd.DataFrame)


def table_of(images: Sequence[Image], features: Sequence[Feature], reasons: Reasons) -> pd.DataFrame:
    """List the features in the scene's order, and then the other bands and the masks."""
    used = [(one.image, name) for one in features for name in one.variables]
    places, rows = {key: at for at, key in enumerate(dict.fromkeys(used))}, []
    for image in images:
        for granule in image.granules:
            when = granule.date if image.number else "none", image.number or None
            is_whole = set(granule.variables) >= {name for one in image.granules for name in one.variables}
            only = "" if is_whole else ", ".join(granule.variables)
            for band in (band for band in granule.bands + granule.masks if not band.absent):
                if band.flags:
                    place, role, sensor = len(places), "mask", sensor_of(granule.bands[0])
                    about: tuple = None, None, None, band.flags.text, only
                else:
                    place, sensor = places.get((image.number, band.name), len(places)), sensor_of(band)
                    role = "feature" if place < len(places) else "ignore"
                    fills = " ".join(f"{fill:.17g}" for fill in band.fills if not math.isnan(fill))
                    about = band.scale, band.offset, fills, "", ""
                cells = *_address(band), role, band.name, *when, sensor, *about, reason_for(band, reasons)
                rows.append((place, cells))
    table = pd.DataFrame([cells for _, cells in sorted(rows, key=lambda row: row[0])], columns=COLUMNS)
    return table.astype({"image": "Int64"}).drop_duplicates(ignore_index=True)


def relative_to(table: pd.DataFrame, output: Any) -> pd.DataFrame:
    """Shorten the paths that lie in the folder of the table's file, so that both can move together."""
    folder = Path(output).absolute().parent.as_posix()
    return table.assign(path=table["path"].str.removeprefix(f"{folder}/"))


def _address(band: Band) -> tuple[str, str]:
    """Return a band's file, without any signature, and its number there. A cube's is VARIABLE:NUMBER."""
    source = band.raster
    path = source if isinstance(source, str) else getattr(getattr(source, "file", None), "path", source.name)
    variable = getattr(source, "variable", "")
    return public(without_query(path)) if is_remote(path) else path, f"{variable}:{band.index}".lstrip(":")


def granules_of_table(source: Any) -> tuple[list[Granule], Granule]:
    """Return the granules that a table states, and one more that has all their bands in its order."""
    is_file = not isinstance(source, pd.DataFrame)
    name, base = (source, Path(path_and_layer(source)[0])) if is_file else ("the table", Path("table"))
    table = _completed(_cells(source, name, base.absolute().as_posix()), name)
    for column, needed in ("variable", "feature"), ("gaps", "mask"):
        refuse_first(
            table[column][table[column].isna() & (table["role"] == needed)], name, f"a {needed} needs it"
        )
    if "feature" not in table["role"].tolist():
        raise GeohmmError(f"{name} has no row with the role feature; give some bands that role")
    rows = [(row, _stated(row, name)) for row in table.itertuples()]
    granules = list(_grouped(rows, name))
    used = {mask for one in granules for mask in one.masks}
    lost = [row.Index for row, band in rows if band.flags and band not in used]
    refuse_first(table["path"].loc[lost], name, "this mask has the date, sensor and ground of no feature")
    bands = tuple(band for _, band in rows if not band.flags)
    return granules, Granule(str(name), bands, files=(base.absolute().as_posix(),) * is_file)


def _cells(source: Any, name: object, base: str) -> pd.DataFrame:
    """Read and check the cells. Blank ones are NA."""
    given = read_table(source)
    if not find_column(given, ["path"]):
        raise GeohmmError(
            f"{name} has no column `path`; `geohmm info INPUT -o bands.csv` writes a table to edit"
        )
    found = {column: find_column(given, [column]) for column in COLUMNS}
    table = pd.DataFrame({column: given[at] if at else None for column, at in found.items()}).astype(object)
    table = table.map(lambda cell: str(cell).strip() or None, na_action="ignore").astype(object)
    table = table if table.index.is_unique else table.reset_index(drop=True)
    for column in "role", "date", "sensor":
        table[column] = table[column].map(str.lower, na_action="ignore")
    refuse_first(table["path"][table["path"].isna()], name, "name the band's file")
    refuse_first(
        table["role"].dropna()[lambda role: ~role.isin(ROLES)], name, "write feature, mask or ignore"
    )
    for column in "image", "scale", "offset":
        table[column] = numbers(table[column], name)
    refuse_first(table["scale"][table["scale"] <= 0], name, "write a number above 0")
    days = table["date"].dropna()[lambda day: day != "none"]
    read: dict[str, str | None] = {}
    with suppress(GeohmmError):  # they could be day first or month first
        read = {text: one.date for text, one in zip(days.unique(), dates_in([*days.unique()]), strict=True)}
    refuse_first(days[days.map(read.get).isna()], name, "write it as in 2024-03-31, or none")
    # GDAL's name for a variable quotes its file, and is never relative.
    paths = table["path"].map(lambda at: at if '"' in at else readable(resolved(at.replace("\\", "/"), base)))
    return table.assign(path=paths, date=table["date"].map(lambda day: read.get(day, day)))


def _completed(table: pd.DataFrame, name: object) -> pd.DataFrame:
    """Give each row its band as `source`, or a row for each if it names none, and fill in the blanks."""
    bands_in, known, rows = cache(_bands_in), {}, dict[tuple[Any, int], Any]()
    if table["role"].isna().any() or table["scale"][table["role"] == "feature"].isna().any():
        with suppress(GeohmmError):  # the table is there for what the rules cannot tell
            known = _by_the_rules(table["path"].unique().tolist())
    for line, row in zip(table.index, table.to_dict("records"), strict=True):
        stated = {column: cell for column, cell in row.items() if pd.notna(cell)}
        wanted = key_of(stated.pop("band", "")).removesuffix(".0")
        try:
            bands = [band for band in bands_in(row["path"]) if wanted in _labels(band)]
        except GeohmmError as error:
            raise GeohmmError(f"{name} line {line}, path: {error}") from None
        if not bands:
            refuse_first(table["band"].loc[[line]], name, "its file has no band of that number or name")
        for band in bands:
            usual = {"role": "feature", "variable": band.name or None} | known.get(_address(band), {})
            if stated.keys() & {"date", "image"}:
                usual |= {"date": None, "image": None}
            if stated.keys() & {"gaps", "variable", "role"}:
                usual |= {"role": "mask" if "gaps" in stated else "feature", "sensor": None}
            rows[line, len(rows)] = usual | stated | {"source": band}
    return pd.DataFrame([*rows.values()], [line for line, _ in rows], [*COLUMNS, "source"], dtype=object)


def _by_the_rules(paths: list[str]) -> dict[Hashable, dict[str, Any]]:
    found = find_granules(paths, mosaic=False, clouds=False, aoi=None, season=None)
    mosaic = any(one.tile for one in found)
    images = images_of(apply_rules(found, mosaic=mosaic)[0], mosaic=mosaic)
    features = [
        Feature(name, name, one.number, None)
        for one in images
        for name in one.bands
        if one.bands[name].default
    ]
    return {
        (row["path"], row["band"]): {key: cell for key, cell in row.items() if pd.notna(cell) and cell != ""}
        for row in table_of(images, features, {}).to_dict("records")
    }


def _bands_in(path: str) -> list[Band]:
    return [band for one in granules_of_file(path) for band in one.bands + one.masks]


def _labels(band: Band) -> set[str]:
    """Return all that the column `band` may call a band."""
    address = _address(band)[1]
    return set(map(key_of, (address, address.rpartition(":")[0], band.name, "")))


def _stated(row: Any, name: object) -> Band:
    """Return a row's band with all that its cells say."""
    band, cells = row.source, {column: cell for column, cell in row._asdict().items() if pd.notna(cell)}
    if row.role == "mask" or (band.flags and "gaps" not in cells):
        try:
            flags = Flags.parse(row.gaps) if "gaps" in cells else band.flags
        except GeohmmError as error:
            raise GeohmmError(f"{name} line {row.Index}, gaps: {error}") from None
        return replace(band, name="" if band.flags else cells.get("variable", "mask"), flags=flags)
    fills = to_numbers(pd.Series(re.split(r"[\s;]+", cells.get("nodata", "0"))))
    if fills.hasnans and cells["nodata"].lower() != "nan":
        refuse_first(pd.Series([row.nodata], [row.Index], name="nodata"), name, "write numbers, with spaces")
    return replace(
        band.called(cells.get("variable", str(band.index))),
        scale=cells.get("scale", band.scale),
        offset=cells.get("offset", band.offset),
        fills=storables(fills.dropna(), band.dtype) * ("nodata" in cells) + band.fills,
        default=row.role == "feature",
        sensor=cells.get("sensor", ""),
    )


def _when(row: Any) -> tuple[str | None, int | None]:
    if row.date == "none":
        return None, TIMELESS
    return row.date if pd.notna(row.date) else None, int(row.image) if pd.notna(row.image) else None


def _grouped(rows: Sequence[tuple[Any, Band]], name: object) -> Iterator[Granule]:
    """Join the bands that share a time, a sensor, masks and ground. Those of a stack stay by themselves.

    A variable that comes again on other ground, or in another file of its `image`, makes a mosaic.
    """
    members, seen = defaultdict[Any, list](list), defaultdict[Any, list](list)
    masks = [(_when(row), row, band) for row, band in rows if band.flags and row.role != "ignore"]
    for row, band in (pair for pair in rows if not pair[1].flags):
        source, when = band.opened, _when(row)
        earlier = seen[when, sensor_of(band), key_of(band.name)] if band.default else []
        if any(other is source or (other.grid.key == source.grid.key and not when[1]) for other in earlier):
            remedy = "that date has it already; correct the date, or number the two in the column `image`"
            refuse_first(pd.Series([band.name], [row.Index], name="variable"), name, remedy)
        # A mask without a date serves every date.
        on_time = [pair for (day, step), *pair in masks if day in (None, when[0]) and step in (None, when[1])]
        stack = source.count > 1 and source.name
        members[when, _masks_of(band, on_time), sensor_of(band), stack, len(earlier)].append(band)
        earlier.append(source)
    tile = any(key[-1] for key in members)
    for ((day, step), found, *_), bands in members.items():
        yield Granule(
            bands[0].opened.name, tuple(bands), found, date=day, step=step, tile=tile, is_stated=True
        )


def _masks_of(band: Band, masks: Sequence[Any]) -> tuple[Band, ...]:
    """Return the masks that are of a band's sensor and ground. An outline serves its own file."""
    sensor, grid, near = sensor_of(band), band.opened.grid, []
    for row, mask in masks:
        fits = row.sensor == sensor if pd.notna(row.sensor) else not sensor.startswith("radar")
        fits &= pd.isna(row.only) or key_of(band.name) in map(key_of, row.only.split(","))
        if fits and (
            mask.raster is band.raster if mask.is_outline else shared_ground(mask.opened.grid, grid) > 0.5
        ):
            near.append(mask)
    exact = [mask for mask in near if same_ground(mask.opened.grid, grid)]
    return tuple(mask for mask in near if mask in exact or mask.flags not in [one.flags for one in exact])
