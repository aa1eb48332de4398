# Written by `python -m tests.stub` from geohmm/commands.py and geohmm/options.py. Do not edit.
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias

from geopandas import GeoDataFrame, GeoSeries
from numpy import datetime64, ndarray
from pandas import DataFrame
from shapely import Geometry
from xarray import DataArray, Dataset

from geohmm.analysis.accuracy import assess
from geohmm.analysis.areas import areas
from geohmm.analysis.change import change
from geohmm.analysis.parcels import parcels
from geohmm.analysis.polygons import polygonize
from geohmm.analysis.recode import recode
from geohmm.analysis.report.page import report
from geohmm.analysis.sieve import sieve
from geohmm.analysis.survey.sample_selection import sample
from geohmm.api.demo import demo
from geohmm.api.result import Result
from geohmm.api.years import YearMaps
from geohmm.cli.qgis_plugin import qgis_plugin
from geohmm.errors import GeohmmError
from geohmm.io.maps.open import open_map
from geohmm.io.maps.write import to_raster
from geohmm.io.scene.info import info
from geohmm.io.scene.open import open_scene
from geohmm.legend import Legend
from geohmm.model.model import Model, load_model

__version__: str
__all__ = [
    "GeohmmError",
    "Model",
    "Result",
    "__version__",
    "areas",
    "assess",
    "change",
    "composite",
    "demo",
    "extract",
    "fields",
    "fit",
    "info",
    "load_model",
    "open_map",
    "open_scene",
    "parcels",
    "phenology",
    "polygonize",
    "qgis_plugin",
    "recode",
    "report",
    "sample",
    "segment",
    "series",
    "sieve",
    "to_raster",
    "years",
]

class _Classifier(Protocol):
    def predict_proba(self, X: Any, /) -> Any: ...

class _Array(Protocol):
    def __array__(self) -> Any: ...

class _Stac(Protocol):
    def to_dict(self) -> dict[str, Any]: ...

class _StacSearch(Protocol):
    def items_as_dicts(self) -> Iterable[dict[str, Any]]: ...

_Path: TypeAlias = str | PathLike[str]
_Date: TypeAlias = str | date | datetime64
_Table: TypeAlias = _Path | DataFrame
_Vector: TypeAlias = _Path | GeoDataFrame | GeoSeries | Geometry
_Raster: TypeAlias = _Path | DataArray | _Array
_Layer: TypeAlias = _Vector | _Raster
_Scene: TypeAlias = _Raster | Dataset | dict[str, Any] | _Stac | _StacSearch
_Years: TypeAlias = Mapping[Any, _Raster]

def segment(
    input: _Scene | Sequence[_Scene],
    output: _Path | None = None,
    *,
    train: _Layer | DataFrame | Sequence[_Layer | DataFrame] | None = None,
    field: str | None = None,
    classes: int | Literal["auto"] | None = None,
    model: _Path | Model | None = None,
    legend: _Table | Mapping[int, str] | Legend | None = None,
    from_probabilities: bool | None = False,
    priors: str | Sequence[float] | ndarray | None = None,
    previous: _Raster | None = None,
    rotation: _Table | None = None,
    holdout: float | None = None,
    bands: str | int | Sequence[str | int] | None = None,
    nodata: float | None = None,
    mask: _Layer
    | Sequence[_Layer]
    | Literal[False]
    | Sequence[_Layer | Sequence[_Layer] | Literal[False]]
    | None = None,
    aoi: _Layer | Sequence[float] | ndarray | None = None,
    dates: _Date | Iterable[_Date] | None = None,
    season: str | Sequence[_Date | None] | None = None,
    cache: _Path | None = None,
    mosaic: bool | None = False,
    method: Literal["bp", "cep", "pcvt", "icm", "local-posterior", "ml"] | None = None,
    emission: Literal[
        "mixture",
        "normal",
        "gamma",
        "inverse-gaussian",
        "nakagami",
        "weibull",
        "select-bayes",
        "select-ks",
        "select-kl",
    ]
    | _Classifier
    | None = None,
    denoise: bool | None = None,
    domain_conversion: bool | None = False,
    neighbours: Literal[4, 8] | None = None,
    smoothing: float | None = 1.0,
    directions: Literal[1, 4] | None = 1,
    block: int | None = 8,
    paths: int | None = 16,
    beta: float | None = None,
    seed: int | None = 0,
    init: _Raster | None = None,
    max_iter: int | None = 150,
    tol: float | None = 0.001,
    fit_on: Literal["sample", "all"] | None = "sample",
    adapt: bool | None = False,
    update: Literal["soft", "hard", "none"] | None = "soft",
    reject: float | None = None,
    reject_unknown: bool | None = False,
    parcels: _Vector | None = None,
    min_area: float | None = None,
    confidence: _Path | None = None,
    probabilities: _Path | None = None,
    review: _Path | None = None,
    save_model: _Path | None = None,
    co: str | Mapping[str, object] | Sequence[str | Mapping[str, object]] | None = None,
    checkpoint: _Path | None = None,
    chunks: int | None = None,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool | None = False,
) -> Result:
    """Label every pixel of a scene or a season.

    One of `train`, `classes`, `model`, `from_probabilities` or a fitted classifier as `emission` says what
    the classes are. Where an option names a file, it also takes what the file would hold: a GeoDataFrame,
    an array or a `Model`. Without `threads`, `workers` or `scheduler`, work runs on the active
    `distributed.Client`, or else on a thread for each core.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .tif or .zarr to write the map to.

    Returns
    -------
    Result
        The lazy map, with its model, probabilities and held-out accuracy.

    Examples
    --------
    >>> result = geohmm.segment("scene.tif", train="fields.gpkg", field="crop")
    >>> result.model.legend.names[:3]
    ('maize', 'pasture', 'soybean')

    Other Parameters
    ----------------
    train
        Labelled polygons or points, a label raster, or samples from `extract`; may be repeated.
    field
        The attribute of --train that holds the class.
    classes
        Find this many clusters, without training.
    model
        Apply a saved model.
    legend
        Names and colours of the classes.
    from_probabilities
        The input has one probability band a class.
    priors
        equal, training, or a weight for each class: 5,3,1.  [default: chosen]
    previous
        Last year's map, on any grid, as a prior.
    rotation
        A table of from, to and probability.  [default: learnt]
    holdout
        Keep this share of the fields back, and report accuracy on them.
    bands
        Bands or indices, by name or number: red,nir,ndvi or 1-5,7.
    nodata
        A stored value that marks gaps.
    mask
        Leave out polygons, or pixels with these values or not 0; 'none' keeps clouds. Repeatable.
    aoi
        Map only these polygons, a raster's pixels as for --mask, or west,south,east,north.
    dates
        The inputs' dates, where names and metadata lack them.
    season
        Use only these dates: 2024-03-01/2024-10-31.
    cache
        Keep what is fetched here, for the next run.
    mosaic
        Join scenes side by side; do not stack them as dates.
    method
        The decoder.  [default: bp]
    emission
        The density of each class.  [default: mixture]
    denoise
        Average each pixel with neighbours like it.  [default: on for bp with mixture]
    domain_conversion
        Instead, filter each band by the papers' weights.
    neighbours
        icm [8], local-posterior [4] and domain conversion [4].
    smoothing
        bp: more (2) or less (0.5) than the learnt strength.
    directions
        cep: sweep from one corner or from all.
    block
        pcvt: the side of a block.
    paths
        pcvt: superstates kept for each diagonal.
    beta
        icm: the Potts weight.  [default: estimated]
    seed
        Of every random choice.
    init
        How clusters start (mixture, kmeans, random), or a map to start from.
    max_iter
        Iterations in each stage, at most.
    tol
        Stop when less than this share of labels changes.
    fit_on
        Converge on windows first, or not.
    adapt
        Fit trained or saved emissions to the scene too.
    update
        Learn from probabilities or labels, or leave emissions as they start.
    reject
        Mark pixels with less confidence as rejected.
    reject_unknown
        Mark ground that resembles no class as rejected.
    parcels
        Give each of these polygons one class: a register, or `fields`.
    min_area
        Merge smaller patches into their neighbours.
    confidence
        Also write each label's probability.
    probabilities
        Also write every class's probability.
    review
        Also write suspect labels and places to label next: a .gpkg, and a page of curves.
    save_model
        Also write the model: a .json.
    co
        A creation option of GDAL's COG driver; may be repeated.
    checkpoint
        Keep progress here, and resume from it.
    chunks
        The side of a task's window.  [default: 1024]
    threads
        Threads, for each worker if there are any.  [default: all cores]
    workers
        Run in this many local processes.
    scheduler
        Run on a Dask cluster.
    overwrite
        Replace outputs that exist.
    """

def fit(
    input: _Scene | Sequence[_Scene],
    output: _Path | None = None,
    *,
    train: _Layer | DataFrame | Sequence[_Layer | DataFrame] | None = None,
    field: str | None = None,
    classes: int | Literal["auto"] | None = None,
    model: _Path | Model | None = None,
    legend: _Table | Mapping[int, str] | Legend | None = None,
    from_probabilities: bool | None = False,
    priors: str | Sequence[float] | ndarray | None = None,
    previous: _Raster | None = None,
    rotation: _Table | None = None,
    holdout: float | None = None,
    bands: str | int | Sequence[str | int] | None = None,
    nodata: float | None = None,
    mask: _Layer
    | Sequence[_Layer]
    | Literal[False]
    | Sequence[_Layer | Sequence[_Layer] | Literal[False]]
    | None = None,
    aoi: _Layer | Sequence[float] | ndarray | None = None,
    dates: _Date | Iterable[_Date] | None = None,
    season: str | Sequence[_Date | None] | None = None,
    cache: _Path | None = None,
    mosaic: bool | None = False,
    method: Literal["bp", "cep", "pcvt", "icm", "local-posterior", "ml"] | None = None,
    emission: Literal[
        "mixture",
        "normal",
        "gamma",
        "inverse-gaussian",
        "nakagami",
        "weibull",
        "select-bayes",
        "select-ks",
        "select-kl",
    ]
    | _Classifier
    | None = None,
    denoise: bool | None = None,
    domain_conversion: bool | None = False,
    neighbours: Literal[4, 8] | None = None,
    smoothing: float | None = 1.0,
    directions: Literal[1, 4] | None = 1,
    block: int | None = 8,
    paths: int | None = 16,
    beta: float | None = None,
    seed: int | None = 0,
    init: _Raster | None = None,
    max_iter: int | None = 150,
    tol: float | None = 0.001,
    fit_on: Literal["sample", "all"] | None = "sample",
    adapt: bool | None = False,
    update: Literal["soft", "hard", "none"] | None = "soft",
    checkpoint: _Path | None = None,
    chunks: int | None = None,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool | None = False,
) -> Model:
    """Fit the model that `segment` would end with, given the same options.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .json to save the model to.

    Returns
    -------
    Model
        To apply to other scenes, as `segment(other, model=model)`.

    Examples
    --------
    >>> geohmm.fit("scene.tif", classes=4).legend.values
    (1, 2, 3, 4)

    Other Parameters
    ----------------
    train
        Labelled polygons or points, a label raster, or samples from `extract`; may be repeated.
    field
        The attribute of --train that holds the class.
    classes
        Find this many clusters, without training.
    model
        Apply a saved model.
    legend
        Names and colours of the classes.
    from_probabilities
        The input has one probability band a class.
    priors
        equal, training, or a weight for each class: 5,3,1.  [default: chosen]
    previous
        Last year's map, on any grid, as a prior.
    rotation
        A table of from, to and probability.  [default: learnt]
    holdout
        Keep this share of the fields back, and report accuracy on them.
    bands
        Bands or indices, by name or number: red,nir,ndvi or 1-5,7.
    nodata
        A stored value that marks gaps.
    mask
        Leave out polygons, or pixels with these values or not 0; 'none' keeps clouds. Repeatable.
    aoi
        Map only these polygons, a raster's pixels as for --mask, or west,south,east,north.
    dates
        The inputs' dates, where names and metadata lack them.
    season
        Use only these dates: 2024-03-01/2024-10-31.
    cache
        Keep what is fetched here, for the next run.
    mosaic
        Join scenes side by side; do not stack them as dates.
    method
        The decoder.  [default: bp]
    emission
        The density of each class.  [default: mixture]
    denoise
        Average each pixel with neighbours like it.  [default: on for bp with mixture]
    domain_conversion
        Instead, filter each band by the papers' weights.
    neighbours
        icm [8], local-posterior [4] and domain conversion [4].
    smoothing
        bp: more (2) or less (0.5) than the learnt strength.
    directions
        cep: sweep from one corner or from all.
    block
        pcvt: the side of a block.
    paths
        pcvt: superstates kept for each diagonal.
    beta
        icm: the Potts weight.  [default: estimated]
    seed
        Of every random choice.
    init
        How clusters start (mixture, kmeans, random), or a map to start from.
    max_iter
        Iterations in each stage, at most.
    tol
        Stop when less than this share of labels changes.
    fit_on
        Converge on windows first, or not.
    adapt
        Fit trained or saved emissions to the scene too.
    update
        Learn from probabilities or labels, or leave emissions as they start.
    checkpoint
        Keep progress here, and resume from it.
    chunks
        The side of a task's window.  [default: 1024]
    threads
        Threads, for each worker if there are any.  [default: all cores]
    workers
        Run in this many local processes.
    scheduler
        Run on a Dask cluster.
    overwrite
        Replace outputs that exist.
    """

def extract(
    input: _Scene | Sequence[_Scene],
    output: _Path | None = None,
    *,
    train: _Layer | DataFrame | Sequence[_Layer | DataFrame] | None = None,
    field: str | None = None,
    legend: _Table | Mapping[int, str] | Legend | None = None,
    seed: int | None = 0,
    bands: str | int | Sequence[str | int] | None = None,
    nodata: float | None = None,
    mask: _Layer
    | Sequence[_Layer]
    | Literal[False]
    | Sequence[_Layer | Sequence[_Layer] | Literal[False]]
    | None = None,
    aoi: _Layer | Sequence[float] | ndarray | None = None,
    dates: _Date | Iterable[_Date] | None = None,
    season: str | Sequence[_Date | None] | None = None,
    cache: _Path | None = None,
    mosaic: bool | None = False,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool | None = False,
) -> DataFrame:
    """Keep a scene's labelled pixels with their series, to train on together with other scenes and years.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .parquet to write them to.

    Returns
    -------
    DataFrame
        A row for each pixel that training would use: `value`, `class`, `field`, `row`, `col`, and each band's
        physical value. Give it, or the file, to `segment` as `train`.

    Examples
    --------
    >>> samples = geohmm.extract("scene.tif", train="fields.gpkg")
    >>> list(samples.columns[:7])
    ['value', 'class', 'field', 'row', 'col', 'blue', 'green']

    Other Parameters
    ----------------
    train
        Labelled polygons or points, or a label raster; may be repeated.
    field
        The attribute of --train that holds the class.
    legend
        Names and colours of the classes.
    seed
        Of every random choice.
    bands
        Bands or indices, by name or number: red,nir,ndvi or 1-5,7.
    nodata
        A stored value that marks gaps.
    mask
        Leave out polygons, or pixels with these values or not 0; 'none' keeps clouds. Repeatable.
    aoi
        Map only these polygons, a raster's pixels as for --mask, or west,south,east,north.
    dates
        The inputs' dates, where names and metadata lack them.
    season
        Use only these dates: 2024-03-01/2024-10-31.
    cache
        Keep what is fetched here, for the next run.
    mosaic
        Join scenes side by side; do not stack them as dates.
    threads
        Threads, for each worker if there are any.  [default: all cores]
    workers
        Run in this many local processes.
    scheduler
        Run on a Dask cluster.
    overwrite
        Replace outputs that exist.
    """

def fields(
    input: _Scene | Sequence[_Scene],
    output: _Path | None = None,
    *,
    min_area: float | None = None,
    chunks: int | None = None,
    bands: str | int | Sequence[str | int] | None = None,
    nodata: float | None = None,
    mask: _Layer
    | Sequence[_Layer]
    | Literal[False]
    | Sequence[_Layer | Sequence[_Layer] | Literal[False]]
    | None = None,
    aoi: _Layer | Sequence[float] | ndarray | None = None,
    dates: _Date | Iterable[_Date] | None = None,
    season: str | Sequence[_Date | None] | None = None,
    cache: _Path | None = None,
    mosaic: bool | None = False,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool | None = False,
) -> GeoDataFrame:
    """Find the boundaries of fields in a season or a scene, without labels.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .gpkg, .parquet, .shp or .geojson to write them to.

    Returns
    -------
    GeoDataFrame
        Polygons that cover all ground with data and do not overlap, with their `field` number, `pixels` and
        `hectares`. Give them to `segment` as `parcels`.

    Examples
    --------
    >>> list(geohmm.fields("scene.tif").columns)
    ['field', 'pixels', 'hectares', 'geometry']

    Other Parameters
    ----------------
    min_area
        Merge smaller fields into others.  [default: 20 pixels]
    chunks
        The side of a task's window.  [default: 1024]
    bands
        Bands or indices, by name or number: red,nir,ndvi or 1-5,7.
    nodata
        A stored value that marks gaps.
    mask
        Leave out polygons, or pixels with these values or not 0; 'none' keeps clouds. Repeatable.
    aoi
        Map only these polygons, a raster's pixels as for --mask, or west,south,east,north.
    dates
        The inputs' dates, where names and metadata lack them.
    season
        Use only these dates: 2024-03-01/2024-10-31.
    cache
        Keep what is fetched here, for the next run.
    mosaic
        Join scenes side by side; do not stack them as dates.
    threads
        Threads, for each worker if there are any.  [default: all cores]
    workers
        Run in this many local processes.
    scheduler
        Run on a Dask cluster.
    overwrite
        Replace outputs that exist.
    """

def series(
    input: _Scene | Sequence[_Scene],
    parcels: _Vector,
    output: _Path | None = None,
    *,
    bands: str | int | Sequence[str | int] | None = None,
    nodata: float | None = None,
    mask: _Layer
    | Sequence[_Layer]
    | Literal[False]
    | Sequence[_Layer | Sequence[_Layer] | Literal[False]]
    | None = None,
    aoi: _Layer | Sequence[float] | ndarray | None = None,
    dates: _Date | Iterable[_Date] | None = None,
    season: str | Sequence[_Date | None] | None = None,
    cache: _Path | None = None,
    mosaic: bool | None = False,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool | None = False,
) -> DataFrame:
    """Return what was observed in each parcel or at each point, date by date.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    parcels
        Polygons or points in any CRS: a vector file or a GeoDataFrame.
    output
        A .parquet, .csv, .xlsx or .json to write the table to.

    Returns
    -------
    DataFrame
        A row for each feature and each date on which some of it is clear: the `feature`'s number and its own
        attributes, the `date`, the mean of each variable over the clear pixels, and their share as `clear`.

    Examples
    --------
    >>> list(geohmm.series("scene.tif", "fields.gpkg", bands="ndvi").columns[-3:])
    ['date', 'ndvi', 'clear']

    Other Parameters
    ----------------
    bands
        Bands or indices, by name or number: red,nir,ndvi or 1-5,7.
    nodata
        A stored value that marks gaps.
    mask
        Leave out polygons, or pixels with these values or not 0; 'none' keeps clouds. Repeatable.
    aoi
        Map only these polygons, a raster's pixels as for --mask, or west,south,east,north.
    dates
        The inputs' dates, where names and metadata lack them.
    season
        Use only these dates: 2024-03-01/2024-10-31.
    cache
        Keep what is fetched here, for the next run.
    mosaic
        Join scenes side by side; do not stack them as dates.
    threads
        Threads, for each worker if there are any.  [default: all cores]
    workers
        Run in this many local processes.
    scheduler
        Run on a Dask cluster.
    overwrite
        Replace outputs that exist.
    """

def phenology(
    input: _Scene | Sequence[_Scene],
    output: _Path | None = None,
    *,
    parcels: _Vector | None = None,
    bands: str | int | Sequence[str | int] | None = None,
    nodata: float | None = None,
    mask: _Layer
    | Sequence[_Layer]
    | Literal[False]
    | Sequence[_Layer | Sequence[_Layer] | Literal[False]]
    | None = None,
    aoi: _Layer | Sequence[float] | ndarray | None = None,
    dates: _Date | Iterable[_Date] | None = None,
    season: str | Sequence[_Date | None] | None = None,
    cache: _Path | None = None,
    mosaic: bool | None = False,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool | None = False,
) -> DataFrame | DataArray:
    """Find when the main cycle of growth starts, peaks and ends, and count the cycles.

    A cycle starts when NDVI has risen halfway to its peak, and ends when it has fallen halfway back. With
    `bands`, another index takes its place.

    Parameters
    ----------
    input
        Anything that `open_scene` takes, with four dates or more.
    output
        A .tif or .zarr; with `parcels` a layer, or a table without their shapes.

    Returns
    -------
    DataArray or GeoDataFrame
        `start`, `peak`, `end`, `peak_value` and `cycles`. They are the bands of a lazy raster, whose days
        count from 1 January of the first date's year, or with `parcels` their columns, with ISO dates. A
        start or an end that lies outside the dates is blank.

    Examples
    --------
    >>> import numpy as np
    >>> dates = ["2024-03-01", "2024-05-01", "2024-07-01", "2024-09-01"]
    >>> curve = np.array([0.2, 0.8, 0.8, 0.2])[:, None, None] * np.ones((8, 8))
    >>> geohmm.phenology(curve, dates=dates).sel(band="cycles").max().compute().item()
    1.0

    Other Parameters
    ----------------
    parcels
        Polygons or points.
    bands
        Bands or indices, by name or number: red,nir,ndvi or 1-5,7.
    nodata
        A stored value that marks gaps.
    mask
        Leave out polygons, or pixels with these values or not 0; 'none' keeps clouds. Repeatable.
    aoi
        Map only these polygons, a raster's pixels as for --mask, or west,south,east,north.
    dates
        The inputs' dates, where names and metadata lack them.
    season
        Use only these dates: 2024-03-01/2024-10-31.
    cache
        Keep what is fetched here, for the next run.
    mosaic
        Join scenes side by side; do not stack them as dates.
    threads
        Threads, for each worker if there are any.  [default: all cores]
    workers
        Run in this many local processes.
    scheduler
        Run on a Dask cluster.
    overwrite
        Replace outputs that exist.
    """

def composite(
    input: _Scene | Sequence[_Scene],
    output: _Path | None = None,
    *,
    every: int | None = None,
    co: str | Mapping[str, object] | Sequence[str | Mapping[str, object]] | None = None,
    bands: str | int | Sequence[str | int] | None = None,
    nodata: float | None = None,
    mask: _Layer
    | Sequence[_Layer]
    | Literal[False]
    | Sequence[_Layer | Sequence[_Layer] | Literal[False]]
    | None = None,
    aoi: _Layer | Sequence[float] | ndarray | None = None,
    dates: _Date | Iterable[_Date] | None = None,
    season: str | Sequence[_Date | None] | None = None,
    cache: _Path | None = None,
    mosaic: bool | None = False,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool | None = False,
) -> DataArray:
    """Make cloud-free images: the median of the clear dates, for the season or for every so many days.

    Parameters
    ----------
    input
        Anything that `open_scene` takes.
    output
        A .tif or .zarr to write the images to.

    Returns
    -------
    DataArray
        Lazy physical values (band, y, x). With `every`, each band is named after its variable and its
        period's first day, and a period without a clear date is interpolated from those beside it.

    Examples
    --------
    >>> geohmm.composite("scene.tif", bands="red,nir")["band"].values.tolist()
    ['red', 'nir']

    Other Parameters
    ----------------
    every
        Make an image for each period of this length.
    co
        A creation option of GDAL's COG driver; may be repeated.
    bands
        Bands or indices, by name or number: red,nir,ndvi or 1-5,7.
    nodata
        A stored value that marks gaps.
    mask
        Leave out polygons, or pixels with these values or not 0; 'none' keeps clouds. Repeatable.
    aoi
        Map only these polygons, a raster's pixels as for --mask, or west,south,east,north.
    dates
        The inputs' dates, where names and metadata lack them.
    season
        Use only these dates: 2024-03-01/2024-10-31.
    cache
        Keep what is fetched here, for the next run.
    mosaic
        Join scenes side by side; do not stack them as dates.
    threads
        Threads, for each worker if there are any.  [default: all cores]
    workers
        Run in this many local processes.
    scheduler
        Run on a Dask cluster.
    overwrite
        Replace outputs that exist.
    """

def years(
    inputs: _Raster | _Years | Sequence[_Raster | _Years],
    output: _Path | None = None,
    *,
    rotation: _Table | None = None,
    legend: _Table | Mapping[int, str] | Legend | None = None,
    nodata: float | None = None,
    mask: _Layer
    | Sequence[_Layer]
    | Literal[False]
    | Sequence[_Layer | Sequence[_Layer] | Literal[False]]
    | None = None,
    aoi: _Layer | Sequence[float] | ndarray | None = None,
    smoothing: float | None = 1.0,
    seed: int | None = 0,
    co: str | Mapping[str, object] | Sequence[str | Mapping[str, object]] | None = None,
    checkpoint: _Path | None = None,
    chunks: int | None = None,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool | None = False,
) -> YearMaps:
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

    Other Parameters
    ----------------
    rotation
        Use this table of from, to and probability.  [default: learnt]
    legend
        Names and colours of the classes.
    nodata
        A stored value that marks gaps.
    mask
        Leave out polygons, or pixels with these values or not 0; 'none' keeps clouds. Repeatable.
    aoi
        Map only these polygons, a raster's pixels as for --mask, or west,south,east,north.
    smoothing
        bp: more (2) or less (0.5) than the learnt strength.
    seed
        Of every random choice.
    co
        A creation option of GDAL's COG driver; may be repeated.
    checkpoint
        Keep progress here, and resume from it.
    chunks
        The side of a task's window.  [default: 1024]
    threads
        Threads, for each worker if there are any.  [default: all cores]
    workers
        Run in this many local processes.
    scheduler
        Run on a Dask cluster.
    overwrite
        Replace outputs that exist.
    """
