"""Draw the how-to pages' pictures from the demo: python docs/draw.py. The two of web pages need Chromium."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import geohmm
from geohmm.api.farm import Farm, season

IMAGES, SEASON, CORNER = (
    Path(__file__).absolute().with_name("images"),
    "season/*.tif",
    np.s_[250:480, 250:480],
)


@contextlib.contextmanager
def picture(name, *titles, height=3.2):
    figure, axes = plt.subplots(1, len(titles), figsize=(9, height), layout="constrained", squeeze=False)
    for ax, title in zip(axes[0], titles, strict=True):
        ax.set_title(title, loc="left", size=10)
        ax.spines[["top", "right"]].set_visible(False)
    yield axes[0]
    figure.savefig(IMAGES / f"{name}.png", dpi=90)


def show(ax, values, like, **options):
    west, south, east, north = like.rio.bounds()
    ax.set_axis_off()
    return ax.imshow(values, extent=(west, east, south, north), interpolation="nearest", **options)


def show_image(ax, bands):
    """Shortwave infrared, near infrared and red of six bands, with white for clouds."""
    corner = bands[[4, 3, 2]][:, *CORNER]
    show(ax, np.nan_to_num(corner.values.transpose(1, 2, 0) / [0.4, 0.5, 0.25], nan=1).clip(0, 1), corner)


def show_map(ax, labels, legend):
    colours = plt.matplotlib.colors.to_rgba_array(["white", *legend.colours])
    show(ax, colours[labels[CORNER].values], labels[CORNER])


def screenshot(page, name, height):
    options = ["--headless", "--no-sandbox", "--hide-scrollbars", f"--window-size=1000,{height}"]
    subprocess.run(
        ["chromium", *options, f"--screenshot={IMAGES / name}.png", page], check=True, capture_output=True
    )


def first_map(result):
    with picture("season", "", "", "", "The map from all 18 dates", height=2.5) as axes:
        for ax, first in zip(axes[:3], (3, 8, 13), strict=True):
            show_image(ax, image := partly_cloudy(first))
            ax.set_title(image["time"][0].dt.strftime("%d %B").item(), loc="left", size=10)
        show_map(axes[3], result.labels, result.model.legend)
        legend = result.model.legend
        keys = [plt.Rectangle((0, 0), 1, 1, color=colour) for colour in legend.colours]
        axes[3].legend(keys, legend.names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def partly_cloudy(first):
    """Of four dates from the `first`, the one whose corner is nearest to a third cloud."""
    four = geohmm.open_scene(SEASON)[6 * first : 6 * first + 24]
    at = 6 * int(abs(four[::6, *CORNER].isnull().mean(("y", "x")).values - 0.3).argmin())
    return four[at : at + 6]


def fields(legend):
    found = geohmm.fields(SEASON)
    with picture("fields", "An image", "geohmm fields", "geohmm segment --parcels") as (image, lines, crops):
        for ax in image, lines:
            show_image(ax, geohmm.open_scene("image.tif"))
        lines.autoscale(False)
        found.boundary.plot(ax=lines, color="black", linewidth=0.7)
        show_map(crops, geohmm.segment(SEASON, train="fields.gpkg", parcels=found).labels, legend)


def curves():
    three = gpd.read_file("fields.gpkg").cx[418_000:424_000, 6_306_000:6_312_000].groupby("crop").head(1)
    three = three[three["crop"].isin(["maize", "stubble", "sunflower"])].reset_index(drop=True)
    series, timing = geohmm.series(SEASON, three, bands="ndvi"), geohmm.phenology(SEASON, parcels=three)
    with picture("series", *three["crop"], height=2.4) as axes:
        for ax, (_, rows), (_, days) in zip(axes, series.groupby("feature"), timing.iterrows(), strict=True):
            ax.plot(rows["date"], rows["ndvi"], "o-", color="#14602e", markersize=3)
            ax.axvspan(*pd.to_datetime([days["start"], days["end"]]), color="#b9dd7a", alpha=0.4, linewidth=0)
            ax.xaxis.set_major_locator(plt.matplotlib.dates.MonthLocator(interval=2))
            ax.xaxis.set_major_formatter(plt.matplotlib.dates.DateFormatter("%b"))
            ax.set(ylim=(0, 1), ylabel="NDVI")
    scene, monthly = geohmm.open_scene(SEASON), geohmm.composite(SEASON, every=30)
    cloudy = partly_cloudy(8)
    month = 6 * int((cloudy["time"][0] - scene["time"][0]).dt.days // 30)
    with picture("composite", "One date", "geohmm composite --every 30", "geohmm phenology: start") as axes:
        show_image(axes[0], cloudy)
        show_image(axes[1], monthly[month : month + 6])
        start = geohmm.phenology(SEASON)[0][CORNER]
        plt.colorbar(show(axes[2], start, start), label="day of the year", shrink=0.8)


def areas(result):
    rough = geohmm.segment(SEASON, model=result.model, season="/2024-06-15").labels
    points, truth = geohmm.sample(rough, 600), geohmm.open_map("truth.tif").compute()
    places = {axis: getattr(points.geometry, axis).to_xarray() for axis in "xy"}
    points["reference"] = truth.sel(places, method="nearest").values
    table = geohmm.areas(rough, reference=points).dropna(subset="percent")
    with picture("areas", "Hectares as mapped (bars), and as estimated with 95% intervals", height=2.6) as [
        ax
    ]:
        ax.barh(table["name"], table["hectares"], color=result.model.legend.colours)
        sides = abs(table[["low_ha", "high_ha"]].T - table["estimate_ha"])
        ax.errorbar(table["estimate_ha"], table["name"], xerr=sides, fmt="o", color="black", capsize=3)
    with picture("by_date", "Held-out accuracy in percent, with the images up to each date") as [ax]:
        (100 * result.by_date).plot(ax=ax, color=[*result.model.legend.colours, "black"], xlabel="")


def years():
    Path("next").mkdir()
    for day, path in season(Path("next"), 2025).items():
        Farm().write_cloudy(day, path)
    result, later = (
        geohmm.segment(images, train="fields.gpkg", season=f"/{year}-07-10")
        for year, images in [(2024, SEASON), (2025, "next/*.tif")]
    )
    maps = geohmm.years({2024: result.probabilities, 2025: later.probabilities}).maps.values()
    with picture(
        "years", "Changed, with each year mapped alone", "Changed, with geohmm years", height=4
    ) as axes:
        for ax, (first, second) in zip(axes, [(result.labels, later.labels), maps], strict=True):
            show(ax, (first != second).values, first, cmap="Greys")


def pages():
    train = gpd.read_file("fields.gpkg")
    large = train.area.nlargest(40).index
    swapped = train.loc[large].groupby("crop").head(1).query("crop in ['maize', 'stubble', 'woodland']").index
    train.loc[swapped, "crop"] = np.roll(train.loc[swapped, "crop"], 1)
    geohmm.segment(SEASON, train=train, review="review.gpkg")
    screenshot("review_curves.html", "suspects", 520)
    screenshot("report.html", "report", 900)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        geohmm.demo(".")
        mapped = geohmm.segment(SEASON, train="fields.gpkg")
        first_map(mapped)
        fields(mapped.model.legend)
        curves()
        areas(mapped)
        years()
        pages()
