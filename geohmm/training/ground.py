"""Which fields of several sources lie on the same ground."""

import numpy as np
import pandas as pd

from geohmm.training.groups import linked


def shared_ground(pixels: pd.DataFrame, ground: np.ndarray) -> np.ndarray:
    """Join each field to the larger one of another source that covers most of it.

    `pixels` has the columns of `Labelled` and a `source`; `ground` numbers the fields, alike if they are one
    already. Joining all that overlap would chain whole maps of two years into one field.
    """
    pixels = pixels.assign(patches=ground[pixels["patches"]])
    fields = pixels.groupby(["source", "patches"])
    # Samples are thinned, and may be coarser than the scene, so places are as wide as their pixels lie apart.
    spread = 12 * fields["rows"].std(ddof=0) * fields["cols"].std(ddof=0) / fields.size()
    side = max(int(np.sqrt(spread.groupby("source").median().max())), 1)
    pixels = pixels.iloc[np.argsort(-np.bincount(pixels["patches"])[pixels["patches"]], kind="stable")]
    top = pixels.groupby([pixels["rows"] // side, pixels["cols"] // side])[["source", "patches"]].transform(
        "first"
    )
    covered = pixels.assign(cover=top["patches"])[pixels["source"] != top["source"]]
    links = covered[["patches", "cover"]].value_counts().reset_index().drop_duplicates("patches")
    return linked(ground.max() + 1, links[["patches", "cover"]].to_numpy().T)[ground]


def counted(pixels: pd.DataFrame, ground: np.ndarray) -> np.ndarray:
    """Find the pixels that no earlier source has in the same `scene`, or as part of other ground."""
    pixels = pixels.assign(ground=ground[pixels["patches"]])
    first = pixels.groupby(["rows", "cols"])[["source", "ground"]].transform("first")
    fresh = pixels.groupby(["scene", "rows", "cols"])["source"].transform("first") == pixels["source"]
    return (fresh & (first == pixels[["source", "ground"]]).any(axis=1)).to_numpy()
