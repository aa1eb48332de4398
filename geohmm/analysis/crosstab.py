"""Pair a reference's labels with a map's classes."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from geohmm.analysis.reference import Reference
from geohmm.errors import GeohmmError
from geohmm.io.names import find_name
from geohmm.io.scene.bands import listed
from geohmm.legend import REJECTED_NAME, Legend, MapLegend

log = logging.getLogger("geohmm")


@dataclass(frozen=True)
class Crosstab:
    """Each pair's place in a square matrix of the map's classes, any others, and last the rejected pixels."""

    names: list[str]
    mapped: np.ndarray
    true: np.ndarray
    count: np.ndarray

    def matrix(self) -> np.ndarray:
        """Counts (map, reference)."""
        counts = np.zeros((len(self.names),) * 2, np.int64)
        np.add.at(counts, (self.mapped, self.true), self.count)
        return counts


def crosstab(reference: Reference, legend: Legend, rejected: int | None, *, match: bool = False) -> Crosstab:
    """Find each reference label among the map's classes; with `match`, count them all as other classes."""
    labels = sorted(reference.pairs["label"].unique().tolist())
    places = {} if match else _places(labels, reference.key, legend)
    others = [label for label in labels if label not in places]
    other_names = [label if isinstance(label, str) else reference.key.name_of(label) for label in others]
    if not match and not places:
        raise GeohmmError(
            f"the reference's classes ({listed(other_names, 8)}) are not the map's "
            f"({listed(legend.names, 8)}); "
            "check --field, name the map's classes with `geohmm recode`, or pair them with `assess --match`"
        )
    if not match and others:
        log.warning("The map has no class %s; there it counts as wrong.", listed(other_names, 8))
    places |= {label: len(legend) + at for at, label in enumerate(others)}
    names = [*legend.names, *other_names, REJECTED_NAME]
    rows = {value: at for at, value in enumerate(legend.values)} | {rejected: len(names) - 1}
    pairs = reference.pairs
    columns = (pairs["value"].map(rows), pairs["label"].map(places), pairs["count"])
    return Crosstab(names, *(column.to_numpy(np.int64) for column in columns))


def coding_doubt(pairs: Crosstab) -> str:
    """A complaint if another pairing of the classes agrees far better; empty if none does."""
    counts = pairs.matrix()[:-1, :-1]
    if counts.trace() >= 0.6 * counts.sum() or counts.sum() < 30:
        return ""
    from scipy.optimize import linear_sum_assignment

    own, best = np.array([counts.trace(), counts[linear_sum_assignment(counts, True)].sum()]) / counts.sum()
    if best < own + 0.3:
        return ""
    return (
        f"the reference agrees with {own:.0%} of the map, but with {best:.0%} in another pairing of classes; "
        "check --field and the codes, which `assess --match` pairs and `geohmm recode` changes"
    )


def _places(labels: list[Any], key: MapLegend, legend: Legend) -> dict[Any, int]:
    """Each label's place among the map's classes, where it has one."""
    by_value = {value: at for at, value in enumerate(legend.values)}
    if all(label in by_value and key.name_of(label) == legend.names[by_value[label]] for label in labels):
        return {label: by_value[label] for label in labels}
    if isinstance(labels[0], str):  # some may have typed the code and others the name
        codes = {str(value): at for value, at in by_value.items() if str(value) in labels}
        return codes | _by_name({label: label for label in labels}, legend)
    # Two maps can give one crop different codes, so names come first where both have them.
    names = {label: key.name_of(label) for label in labels if key.name_of(label) != str(label)}
    return _by_name(names, legend) or {label: by_value[label] for label in labels if label in by_value}


def _by_name(names: dict[Any, str], legend: Legend) -> dict[Any, int]:
    found = {label: find_name(name, legend.names, "The reference") for label, name in names.items()}
    if shared := [names[label] for label, places in found.items() if len(places) > 1]:
        raise GeohmmError(f"the map has several classes called {shared[0]}; merge them with `geohmm recode`")
    return {label: places[0] for label, places in found.items() if places}
