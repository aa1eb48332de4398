"""What the attributes of features say: their class, and the season that they are dated to."""

from collections.abc import Collection
from functools import cache, partial

import pandas as pd

from geohmm.errors import GeohmmError, log
from geohmm.io.names import BLANKS, class_key, headed, name_key, one_spelling, tidy
from geohmm.io.tables import find_column, to_numbers
from geohmm.io.vector.read import FOLDER, note_skipped
from geohmm.legend import MAX_CODE, Legend
from geohmm.options import MAX_CLASSES

# What a header says of its column, as patterns for `headed`
_USUAL = "(class|label|crop|landcover|landuse|category)(name|type|code|value|id)?"
_CLASS_LIKE = (
    ".*(class|clase|klass|label|crop|cultiv|[ck]ultur|cover|landuse|lulc|categor).*|(grid)?code|type"
)
_TRUTH = (
    "(class|crop|label)?(ref|reference|(ground|grnd)?truth|true|gt|observed|actual)(class|crop|label)?"
    "(name|type|code|value)?"
)
_FROM_A_MAP = r"map(ped)?(class|label|crop)?(name|code|value|id)?|(class|crop)map|pred.*|strat(um|a).*"
_MAYBE_FROM_A_MAP = r"classif.*|rastervalue?|sample\d|cluster|dn"
_ID = r"(ogc|object|f|g|o|point|plot|sample|field)?id|(system)?index|cat|point|column\d+"
_NEVER = (
    r".*(area|leng|length|perimeter)(ha|m2)?|[xyz]|lat(itude)?|lon(gitude)?|.*(date|colou?r)|year|time(stamp)?"
    r"|red|green|blue|count|weight|notes?|comments?|remarks?"
    r"|begin|end|altitudemode|tessellate|extrude|visibility|draworder|icon"  # these come with KML
    f"|{_FROM_A_MAP}"
)
_UNLABELLED = (
    *BLANKS, "tbd", "todo", "to do", "pending", "not visited", "unvisited", "unlabelled", "unlabeled",
)  # fmt: skip
_UNVISITED = (
    "0", "255", "999", "9999", "65535", "unknown", "unsure", "none", "nodata", "no data", "no access",
)  # fmt: skip
_FEW = 12  # more features than this, no two alike, have names or numbers and not classes

# The headers of dates
_START, _END = "(start|begin)date|date(start|from)", "enddate|date(end|to)"
_DATED = (
    "(crop|harvest|survey|ref|reference)?(year|yr)|season|campaign|a[nñ]o|ann[eé]e|jahr|"
    f"(survey|obs|observation|visit|sample|collection|image|ref|reference)?date|fecha|datum|{_START}|{_END}"
)
_YEARS = r"^((?:19|20)\d\d)(?:\.0| ?[-/_\u2013] ?((?:19|20)?\d\d))?$"  # 2024, 2023/24 or 2023-2024
_YEAR = pd.Timedelta(days=366)


def label_field(attributes: pd.DataFrame, field: str | None, source: str) -> str:
    """Find the column called `field` in any case, or else the only one that is plausible as the class."""
    if field is None:
        return _only(_plausible(attributes), attributes, source)
    if field in attributes:
        return field
    if found := find_column(attributes, [field]):
        return found
    raise GeohmmError(f"{source} has no field {field!r}; its fields are: {_listed(attributes)}")


def clean_labels(column: pd.Series, source: str, blanks: Collection[str] = _UNLABELLED) -> pd.Series:
    """Return whole numbers as int64, or names in one spelling. Blank and negative rows are dropped."""
    labels, where = _labels(column, blanks), f"field {column.name!r} of {source}"
    if labels.empty:
        raise GeohmmError(f"{where} is empty; fill it or choose another with --field")
    note_skipped(source, len(labels), len(column), column.name)
    if labels.dtype != int:
        others = labels[~labels.str.isdigit()]
        if 0 < len(others) < len(labels) and others.str.fullmatch(r"[1-9]\d?[.,]\d{3}").all():
            raise GeohmmError(f"{source} has the code {others.iloc[0]}; write it without a separator")
        labels = one_spelling(labels, source)
    check_class_count(labels.nunique(), where)
    return labels


def check_class_count(count: int, source: str) -> None:
    """Refuse labels that have more classes than a map can."""
    if count > MAX_CLASSES:
        raise GeohmmError(
            f"{source} has more than {MAX_CLASSES} classes, which is the limit; "
            "check that it holds classes and not ids or measurements"
        )


def names_by_code(attributes: pd.DataFrame, field: str) -> dict[int, str]:
    """Return the classes, if `field` has codes and other columns agree on their names, or the reverse."""
    others = set(headed(attributes, f"{_CLASS_LIKE}|.*(name|code)|value|description"))
    found: list[dict[int, str]] = []
    for other in others - {field, *headed(others, _NEVER)}:
        if (pairing := _pairing(attributes, field, other)) and pairing not in found:
            found.append(pairing)
    return found[0] if len(found) == 1 else {}


def reference_labels(
    attributes: pd.DataFrame, field: str | None, source: str, legend: Legend | None
) -> pd.Series:
    """Return the true class of each labelled feature, to compare with a map of the classes `legend`.

    A guess that fell on the map's own classes would find the map perfect, so any doubt is a refusal.
    With no `legend`, as when clusters are matched to classes, 0 and its like are classes too.
    """
    known = set(map(class_key, legend.values + legend.names)) if legend else set()
    if field is None:
        observed = attributes.drop(columns=headed(attributes, f"{_FROM_A_MAP}|{_MAYBE_FROM_A_MAP}"))
        likely = headed(observed, "reference") or headed(observed, _TRUTH) or _plausible(observed, known)
        column = attributes[field := _only(likely, attributes, source)]
        codes = {class_key(name): code for code, name in names_by_code(observed, field).items()}
        if legend and codes and known.isdisjoint(codes):  # the map knows only the codes
            column = _keys(column).map(codes).reindex(column.index)
    else:
        column = attributes[label_field(attributes, field, source)]
    blanks = _UNLABELLED + _UNVISITED if legend else _UNLABELLED
    return clean_labels(column, source, [word for word in blanks if class_key(word) not in known])


def _labels(column: pd.Series, blanks: Collection[str] = _UNLABELLED) -> pd.Series:
    """Return the cells that are neither blank nor negative: as int64 if all are codes, and else as text."""
    text = column.dropna().astype(object).astype(str)
    distinct = pd.Index(text.unique()).to_series()
    values = to_numbers(distinct)
    keys = distinct.map(name_key).mask(values % 1 == 0, values.map("{:.0f}".format))
    values = values[~(keys.isin(blanks) | (values < 0))]
    text = text[text.isin(values.index)]
    if not all(values % 1 == 0):
        return text
    # Codes that no pixel can hold are names.
    return text.map(keys) if values.max() > MAX_CODE else text.map(values).astype(int)


def _keys(column: pd.Series) -> pd.Series:
    """Return the `class_key` of each labelled cell."""
    return _labels(column).map(cache(class_key))


def _pairing(attributes: pd.DataFrame, *fields: str) -> dict[int, str]:
    """Return names by code, if of two columns one has codes and one has names, and they go one to one."""
    codes, names = (_labels(attributes[field]) for field in fields)
    if names.dtype == int:
        codes, names = names, codes
    if codes.dtype != int or names.dtype == int or not codes.index.equals(names.index):
        return {}
    pairs = pd.concat([codes, _keys(names)], axis=1).drop_duplicates()
    if pairs.nunique().min() < len(pairs):
        return {}
    return {int(code): tidy(group.mode()[0]) for code, group in names.groupby(codes)}


def _plausible(attributes: pd.DataFrame, known: Collection[str] = ()) -> list[str]:
    """Find the columns that could hold the class. A usual header rules out those that are nothing like it."""
    keys = {}
    for name, column in attributes.drop(columns=headed(attributes, _NEVER)).items():
        could_be = headed([name], _USUAL) or _could_be_classes(column)
        if could_be and not _has_mere_titles(attributes, name) and len(found := _keys(column)):
            keys[name] = found
    usual, ids = headed(keys, _USUAL), headed(keys, _ID)
    others = [name for name in keys if name not in usual + ids]
    if not usual:  # QGIS gives every new layer an id, in which some people type the class
        return others or [name for name in ids if not keys[name].is_unique]
    classes = set(known).union(*(keys[name] for name in usual))
    alike = headed(others, _CLASS_LIKE)
    return usual + [name for name in others if name in alike or keys[name].isin(classes).mean() > 0.5]


def _could_be_classes(column: pd.Series) -> bool:
    """Return False for dates, fractions, a constant, and more than a few cells of which no two are alike."""
    given = column.dropna()
    distinct = given.astype(str).drop_duplicates()
    if given.dtype.kind in "Mm" or len(distinct) == len(given) > _FEW:
        return False
    return not (len(distinct) == 1 < len(given) == len(column) or (to_numbers(distinct) % 1).any())


def _has_mere_titles(attributes: pd.DataFrame, column: str) -> bool:
    """Return whether these are the texts of placemarks in KML folders, and none recurs as a class would."""
    if FOLDER not in attributes or column not in ("Name", "description"):
        return False
    texts = [
        (folder, text) if text[-1].isdigit() else text  # each folder may have a "Plot 1"
        for folder, text in attributes[[FOLDER, column]].dropna().map(name_key).to_numpy()
        if text and folder not in text and "untitled" not in text
    ]
    return len(set(texts)) == len(texts)


def _only(fields: list[str], attributes: pd.DataFrame, source: str) -> str:
    """Return the one of `fields`. Copies of a column are no rivals, nor are codes beside their names."""
    keys = [_keys(attributes[name]) for name in fields]
    fields = [name for at, name in enumerate(fields) if not any(map(keys[at].equals, keys[:at]))]
    if len(fields) == 2 and all(names_by_code(attributes[fields], name) for name in fields):
        fields = [name for name in fields if _labels(attributes[name]).dtype != int]
    if len(fields) != 1:
        likely = f" (most likely {' or '.join(fields)})" if 0 < len(fields) < attributes.shape[1] else ""
        raise GeohmmError(
            f"cannot tell which field of {source} holds the class; "
            f"pass --field with one of: {_listed(attributes)}{likely}"
        )
    log.info("%s: using the field %r.", source, *fields)
    return fields[0]


def _listed(attributes: pd.DataFrame) -> str:
    return ", ".join(map(str, attributes)) or "none"


def other_seasons(attributes: pd.DataFrame, dates: pd.Series, source: str) -> Collection[int]:
    """Return the index of the rows that are dated to another season than images of these `dates`."""
    text = attributes[headed(attributes, _DATED)].astype("string").apply(lambda column: column.str.strip())
    if text.empty or not dates.count():
        return []
    season = pd.Interval(dates.min(), dates.max())
    where = f"{source}, by its {' and '.join(text)},"
    images = f"the images ({season.left:%Y-%m-%d} to {season.right:%Y-%m-%d})"
    # The order of day and month is the one in which more cells are dates.
    readings = [text.apply(_read_days, order=order) for order in (r"\3-\2-\1", r"\3-\1-\2")]
    most = max(days.count().sum() for days in readings)
    kept, *rivals = (_in_season(text, days, season, where) for days in readings if days.count().sum() == most)
    if not all(map(kept.equals, rivals)):
        raise GeohmmError(f"{where} may have the day or the month first; write its dates as 2024-04-01")
    if unread := (text[kept.isna()] != "").any(axis=1).sum():
        log.warning(
            "%s has %d rows that cannot be placed in the season of %s; they train too.", where, unread, images
        )
    others = kept[~kept].index
    if len(others) == len(text):
        raise GeohmmError(
            f"{where} is of another season than {images}; give labels of this one, "
            "or rename those columns if the classes do not change"
        )
    if len(others):
        log.warning(
            "%s has %d rows of another season than %s; they are left out.", where, len(others), images
        )
    return others


def _read_days(text: pd.Series, order: str) -> pd.Series:
    """Read dates, putting the parts of those such as 01/04/2024 in this `order`. A bare year is no date."""
    read = partial(pd.to_datetime, errors="coerce", utc=True)
    text = text.str.replace(_YEARS, "", regex=True).str.removesuffix(".0")
    text = text.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}).*", order, regex=True)
    serials = text.str.extract(r"^(\d{5})$")[0].astype(float)  # as Excel counts days
    named = text.str.contains(r"[A-Za-z]{3}.*\d{4}", na=False)  # 1 April 2024
    days = read(text.mask(named), format="ISO8601")
    days = days.mask(serials.notna(), read(serials, unit="D", origin="1899-12-30"))
    return days.fillna(read(text[named], format="mixed")).dt.tz_localize(None)


def _in_season(text: pd.DataFrame, days: pd.DataFrame, season: pd.Interval, where: str) -> pd.Series:
    """Judge each row by its period, or else its year, or else the day of its survey. NA means it has none."""
    first, last, kept = season.left, season.right, pd.Series(pd.NA, text.index, "boolean")
    for start, end in zip(headed(text, _START), headed(text, _END), strict=False):
        shared = days[end].clip(upper=last) - days[start].clip(lower=first)
        shorter = (days[end] - days[start]).clip(upper=season.length)
        kept = kept.fillna((2 * shared >= shorter)[shared.notna()])
    for _, cells in text.items():
        years = cells[kept.isna()].str.extract(_YEARS).dropna(subset=0).astype(float)
        start = years[0]
        end = start + ((years[1] - start) % 100).fillna(0)
        near = (start <= first.year) & (end >= last.year)
        if not near.any():  # a season that spans New Year goes by either year, but not by both in one table
            near = (start <= last.year) & (end >= first.year)
        if start[near].nunique() > 1 and season.length < _YEAR:
            raise GeohmmError(
                f"{where} has rows of {' and '.join(sorted(set(cells[near[near].index])))}, and either may "
                "mean this season; keep the right ones, or give each row a start_date and an end_date"
            )
        kept = kept.fillna(near)
    for _, cells in days.items():
        seen = cells[kept.isna()].dropna()
        near = abs(seen - season.mid) <= max(_YEAR, season.length) / 2
        if any(near | (seen < first)):  # labels that all came later may have been drawn on the images
            kept = kept.fillna(near)
    return kept
