"""Statistics that give the same bits in whatever order cells are added."""

import numpy as np

SAMPLE = "sample"


def exact(sums: np.ndarray) -> np.ndarray:
    """Split floats into a whole part and a 24-bit fraction; float64 adds either without rounding."""
    whole = np.round(sums)
    return np.stack([whole, np.round((sums - whole) * 2**24) / 2**24])


class Totals(dict[str, np.ndarray]):
    """Integer counts, `exact` sums, and under `SAMPLE` rows that start with their pixel's position."""

    def add(self, other: "dict[str, np.ndarray]") -> None:
        for name, value in other.items():
            if name not in self:
                self[name] = value
            elif name == SAMPLE:
                self[name] = np.concatenate([self[name], value])
            else:
                self[name] = self[name] + value

    def moved(self, before: "Totals", after: "Totals") -> "Totals":
        """These totals, changed in proportion as a part of the scene went from `before` to `after`."""
        # The class that the part overstates most sets the factor; with a larger one it would overshoot.
        factor, moved = ((self["classes"] + 1) / (before["classes"] + 1)).min(), Totals(self)
        for name in (self.keys() & before.keys()) - {SAMPLE}:
            moved[name] = self[name] + factor * (after[name] - before[name])
            if self[name].dtype.kind == "i":
                moved[name] = moved[name].clip(0)
        return moved

    def sum(self, name: str) -> np.ndarray:
        return self[name].sum(0)

    def sample(self) -> np.ndarray:
        rows = self[SAMPLE]
        return rows[np.argsort(rows[:, 0]), 1:]
