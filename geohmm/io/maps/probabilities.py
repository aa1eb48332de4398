"""The classes that a raster of probabilities has a band for, with the codes and colours of their map."""

from collections.abc import Iterable, Sequence

from geohmm.io.names import class_key
from geohmm.legend import Legend, MapLegend


def legend_of_bands(names: Sequence[str], texts: Iterable[str]) -> Legend:
    """Return the classes in the order of `names`, so their values may not rise.

    A class has the first stored code that is still free, or its name if all names are numbers, or else the
    next number.
    """
    stored = list(map(MapLegend.decode, texts))
    if all(map(str.isdecimal, names)):
        stored.append(MapLegend({int(name): name for name in names}))
    keys, values = list(map(class_key, names)), [-1] * len(names)
    colours: list[str | None] = [None] * len(names)
    for legend in stored:
        for value, name in legend.names.items():
            if value not in values and class_key(name) in keys:
                at = keys.index(class_key(name))
                keys[at], values[at], colours[at] = "", value, legend.colours.get(value)
    while -1 in values:
        values[values.index(-1)] = max(0, *values) + 1
    return Legend.of(values, names, colours)
