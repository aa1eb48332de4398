"""`years`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from msgspec.structs import asdict

from geohmm.analysis.change import Transitions
from geohmm.api.settings import Settings
from geohmm.api.stages import closing_files, computing, open_input, show_legend
from geohmm.commands import checked
from geohmm.compute.runner import on_the_client
from geohmm.engine.cells import cell_size
from geohmm.engine.run import make_loop, start_passes
from geohmm.engine.scene import Scene
from geohmm.engine.years import YearsPass, unpack_year
from geohmm.errors import GeohmmError
from geohmm.files import PathLike, check_output, make_folder
from geohmm.io.maps.open import LabelMap, label_array
from geohmm.io.maps.write import check_raster_output, to_raster
from geohmm.io.raster.align import Alignment, common_grid, stack_on_grid
from geohmm.io.raster.grid import Grid
from geohmm.io.scene.open import source_files
from geohmm.io.tables import aligned, write_sheet
from geohmm.io.years import (
    YearInput,
    joint_legend,
    named_inputs,
    read_rotation,
    rotation_table,
    steps_between,
)
from geohmm.legend import Legend
from geohmm.methods.years import Chain, Year
from geohmm.training.initial import smooth_probabilities
from geohmm.window import Window

TABLES = ("transitions", "rotation")


@dataclass(frozen=True)
class YearMaps:
    """Several years' maps, on one grid and with one legend.

    Attributes
    ----------
    maps
        Lazy labels (y, x) by name, from the first year to the last.
    transitions
        `from_year`, `to_year`, `from`, `to`, `pixels` and `hectares`, where both maps have a class.
    rotation
        `from`, `to` and `probability`: the model's chance that one class follows another.
    """

    maps: dict[str, xr.DataArray] = field(repr=False)
    transitions: pd.DataFrame = field(repr=False)
    rotation: pd.DataFrame

    def __str__(self) -> str:
        groups = self.rotation.groupby("from", sort=False)["probability"]
        rows = [[str(name), *(f"{chance:.0%}" for chance in chances)] for name, chances in groups]
        return aligned([["from \\ to", *(row[0] for row in rows)], *rows])


@checked
def years(inputs: Any, output: PathLike | None = None, **options: Any) -> YearMaps:
    """Map several years together, with one hidden Markov model over rows, columns and years.

    Parameters
    ----------
    inputs
        Each year's class probabilities, with a band for each class that is named after it: a list of rasters
        or arrays, a mapping from names to those, or a DataArray with a `year` or `time` dimension.
        Years in the names give the order, or else the list does.
    output
        A folder for each year's map under its input's name, transitions.csv and rotation.csv.

    Returns
    -------
    YearMaps
        The `maps`, the `transitions` between them and the learnt `rotation`.

    Examples
    --------
    >>> found = geohmm.years({2023: "probabilities.tif", 2024: "probabilities.tif"})
    >>> list(found.maps), list(found.rotation.columns)
    (['2023', '2024'], ['from', 'to', 'probability'])
    """
    rotation, named = options.pop("rotation", None), named_inputs(inputs)
    settings = Settings.of(options | {"from_probabilities": True})
    with closing_files(), ExitStack() as stack:
        scenes = [open_input(input.source, settings) for input in named]
        legend, places = joint_legend(scenes, named)
        legend, order = show_legend(legend, settings.source.legend)
        places = [order.argsort()[classes] for classes in places]
        has = np.array([np.isin(range(len(legend)), classes) for classes in places])
        chain = Chain.first(has, steps_between(named), read_rotation(rotation, legend))
        grid = common_grid([Grid.of(scene) for scene in scenes], [input.name for input in named])
        if output is not None:
            read = [*map(source_files, scenes), rotation, settings.inputs]
            stack.enter_context(_folder(output, named, settings, read))
        chain, maps = _map_years(
            stack.enter_context(computing(scenes, settings)), named, places, chain, grid, legend, settings
        )
        with on_the_client():
            found = YearMaps(maps, _transitions(maps, named, legend), rotation_table(chain.rotation, legend))
            if output is not None:
                _write(found, Path(output), named, settings)
    return found


def _map_years(
    scenes: Sequence[Scene],
    named: Sequence[YearInput],
    places: Sequence[np.ndarray],
    chain: Chain,
    grid: Grid,
    legend: Legend,
    settings: Settings,
) -> tuple[Chain, dict[str, xr.DataArray]]:
    """Fit each year's model on its windows as `segment` would, then label all years in the same passes."""
    alignments = [
        Alignment.between(scene.grid, grid, input.name) for scene, input in zip(scenes, named, strict=True)
    ]
    fitted, windows = [], set[Window]()
    for scene, alignment, input, classes in zip(scenes, alignments, named, places, strict=True):
        scene = replace(scene, pixels=stack_on_grid([scene.pixels], [alignment]))
        try:
            model = smooth_probabilities(scene, settings.decoding(None), None)
            with on_the_client():
                model = make_loop(scene, model, settings.fitting).converge(
                    model, scene.windows.passes(model), "windows"
                )
        except GeohmmError as error:
            raise GeohmmError(
                f"{input.name}: {str(error).replace('--from-probabilities', 'a year')}"
            ) from error
        fitted.append(Year.of(model, scene.storage, classes, len(legend), scene.windows.values))
        windows.update(scene.windows.windows)
    pixels = stack_on_grid([scene.pixels for scene in scenes], alignments)
    passes = start_passes(pixels, cell_size(chain.shares.size), settings.running, (fitted, chain))
    chain = YearsPass(layout=passes.layout, years=tuple(fitted), chain=chain).converge(passes, [*windows])
    passes.bring_home()
    maps = {}
    for number, input in enumerate(named):
        record = {
            "method": "years",
            "years": [other.name for other in named],
            **asdict(fitted[number].model.decoding),
            "sharpness": round(float(chain.sharpness[number]), 3),
            "passes": passes.number,
            "seed": settings.fitting.seed,
        }
        labels = passes.lazy_labels(partial(unpack_year, number))
        maps[input.name] = label_array(labels, grid, legend, run={"settings": record})
    return chain, maps


def _transitions(maps: dict[str, xr.DataArray], named: Sequence[YearInput], legend: Legend) -> pd.DataFrame:
    years = {input.year or input.name: LabelMap.of(maps[input.name]) for input in named}
    tables = {(old, new): Transitions(years[old], years[new]).table() for old, new in pairwise(years)}
    table = pd.concat(tables, names=["from_year", "to_year"]).reset_index(["from_year", "to_year"])
    return table[table[["from", "to"]].isin(legend.names).all(axis=1)].reset_index(drop=True)


@contextmanager
def _folder(
    output: PathLike, named: Sequence[YearInput], settings: Settings, read: list[Any]
) -> Iterator[None]:
    """Refuse, before any work, outputs that cannot be written. A new folder goes again if it stays empty."""
    folder = Path(output)
    overwrite, is_new = settings.running.overwrite, not folder.exists()
    if "://" in str(output) or str(output).startswith("/vsi") or folder.suffix.lower() in (".tif", ".tiff"):
        raise GeohmmError(f"cannot put a map for each year in {output}; name a local folder")
    make_folder(folder)
    try:
        for input in named:
            check_raster_output(folder / input.file, overwrite=overwrite, co=settings.output.co, inputs=read)
        for name in TABLES:
            check_output(folder / f"{name}.csv", overwrite=overwrite, inputs=read)
        yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _write(found: YearMaps, folder: Path, named: Sequence[YearInput], settings: Settings) -> None:
    overwrite = settings.running.overwrite
    for input in named:
        to_raster(found.maps[input.name], folder / input.file, overwrite=overwrite, co=settings.output.co)
    for name in TABLES:
        write_sheet(getattr(found, name), folder / f"{name}.csv", overwrite=overwrite)
