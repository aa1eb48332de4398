"""How classes vary: a pixel is its class's mean, plus its field's offset, plus noise of its own."""

from typing import NamedTuple, Self

import numpy as np

from geohmm.model.emissions.normal import invertible, pooled

SIZE_POWER = 0.75  # a large patch often holds several fields, but its pixels are far from independent
GUESS = 0.2  # the share of the variance within classes that is expected to lie between fields
SIZE_PRIOR = 1  # fields that back the guess of a covariance's size


def field_weights(fields: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Weigh pixels of these `areas` so that a field weighs its size to the power `SIZE_POWER`."""
    return areas * np.bincount(fields, areas)[fields] ** (SIZE_POWER - 1)


class FieldSample(NamedTuple):
    """Weighted training pixels. Every class from 0 has some, and so has every field."""

    rows: np.ndarray  # (pixel, feature)
    classes: np.ndarray
    fields: np.ndarray
    shares: np.ndarray  # of the class's weight

    @classmethod
    def of(cls, rows: np.ndarray, classes: np.ndarray, fields: np.ndarray, areas: np.ndarray) -> Self:
        """Weigh pixels, each of which stands for `areas` of the scene's; those of area 0 are left out."""
        kept = areas > 0
        classes, fields = classes[kept], np.unique(fields[kept], return_inverse=True)[1]
        weights = field_weights(fields, areas[kept])
        return cls(rows[kept], classes, fields, weights / np.bincount(classes, weights)[classes])


class VarianceComponents(NamedTuple):
    """Class means and covariances, whose parts within and between fields are shrunk towards all classes'."""

    means: np.ndarray  # (class, band)
    new_field: np.ndarray  # (class, band, band), the covariance of a pixel from a field not yet seen

    @classmethod
    def of(cls, sample: FieldSample) -> Self:
        rows, classes, shares = sample.rows.astype(float), sample.classes, sample.shares
        bands = rows.shape[1]
        field_shares = np.bincount(sample.fields, shares)
        field_classes = classes[np.unique(sample.fields, return_index=True)[1]]
        field_means = _sums(sample.fields, rows * shares[:, None]) / field_shares[:, None]
        means = _sums(field_classes, field_means * field_shares[:, None])
        class_within = _scatters(classes, rows - field_means[sample.fields], shares)
        class_between = _scatters(field_classes, field_means - means[field_classes], field_shares)
        fields, pixels = 1 / np.bincount(field_classes, field_shares**2), 1 / np.bincount(classes, shares**2)

        says = pixels.clip(0, 100 * bands)  # classes with plenty of pixels have an equal say
        within, total = np.average(class_within, 0, says), pooled(says, class_within + class_between)
        n, m = fields[:, None, None], pixels[:, None, None]
        between = _shrunk((n * class_between).sum(0), (n - 1).sum(0), invertible(GUESS * total), 2)

        # What each class would show if it were like the others. The mean of a point is all its pixel's noise.
        usual_within, usual_between = within * (1 - n / m), invertible(between + within * n / m)
        prior = 1 + bands**2 / 12  # a field for every six entries of a covariance, or two pixels
        class_between = _shrunk(n * class_between, n - 1, usual_between, prior)
        class_within = (m * class_within + 2 * prior * usual_within) / (m + 2 * prior)
        # The mean of n fields is itself off by between / n.
        return cls(means, invertible(class_within + class_between * (1 + 1 / n)))


def _shrunk(scatters: np.ndarray, freedom: np.ndarray, usual: np.ndarray, prior: float) -> np.ndarray:
    """`(scatter + prior x size x usual) / (freedom + prior)`, as under an inverse-Wishart prior.

    A few fields cannot show a covariance's shape, but do show its size: water varies less than a town.
    """
    sizes = np.linalg.solve(usual, scatters).diagonal(0, -2, -1).mean(-1)[..., None, None] / freedom.clip(
        1e-9
    )
    sizes = sizes.clip(1e-3, 1e3) ** (freedom / (freedom + SIZE_PRIOR))
    return (scatters + prior * sizes * usual) / (freedom + prior)


def _sums(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column) for column in rows.T])


def _scatters(classes: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    by_class = (classes == k for k in range(classes.max() + 1))
    return np.array([(rows[members].T * weights[members]) @ rows[members] for members in by_class])
