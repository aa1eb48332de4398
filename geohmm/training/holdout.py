"""Keep training fields back, to score the finished map on."""

import numpy as np

from geohmm.errors import GeohmmError
from geohmm.training.groups import needed


def hold_out(groups: np.ndarray, classes: np.ndarray, mapped: int, share: float, seed: int) -> np.ndarray:
    """Choose the pixels of about `share` of each class's groups; a class always keeps one to train on.

    The first `mapped` pixels lie on the scene. The others are samples, which go with the ground they lie on.
    """
    generator = np.random.default_rng(seed)
    chosen: list[int] = []
    names, first = np.unique(groups[:mapped], return_index=True)
    for k in np.unique(classes[first]):
        members = generator.permutation(names[classes[first] == k])
        chosen.extend(members[: min(max(round(share * len(members)), 1), len(members) - 1)])
    held = np.isin(groups, chosen)
    held &= ~needed(held, groups, classes)
    if not held.any():
        raise GeohmmError(
            "--holdout needs a class with two or more separate fields, and points that lie close together "
            "count as one; label more places or drop it"
        )
    return held
