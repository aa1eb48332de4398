"""What the attributes of features say: their class, and the season that they are dated to."""

import logging
from collections.abc import Collection

import pandas as pd

from geohmm.errors import GeohmmError
from geohmm.io.legends import MAX_CODE
from geohmm.io.names import BLANKS, class_key, headed, name_key, one_spelling
from geohmm.io.tables import find_column, to_numbers
from geohmm.io.vector.read import FOLDER
from geohmm.legend import Legend
from geohmm.options import MAX_CLASSES

log = logging.getLogger("geohmm")

# What a header says of its column, as patterns for `headed`
_KIND = "(name|type|code|value|id)?"
_USUAL = f"(class|label|crop|landcover|landuse|category){_KIND}"
_CLASS_LIKE = (
    ".*(class|clase|klass|label|crop|cultiv|[ck]ultur|cover|landuse|lulc|categor).*|(grid)?code|type"
)
_TRUTH = "(class|crop|label)?(ref|reference|(ground|grnd)?truth|true|gt|observed|actual)(class|crop|label)?"
_FROM_A_MAP = r"map(ped)?(class|label|crop)?(name|code|value|id)?|(class|crop)map|pred.*|strat(um|a).*"
_MAYBE_FROM_A_MAP = r"classif.*|rastervalue?|sample\d|cluster|dn"
_ID = r"(ogc|object|f|g|o|point|plot|sample|field)?id|(system)?index|cat|point|column\d+"
_NEVER = (
    r".*(area|leng|length|perimeter)(ha|m2)?|[xyz]|lat(itude)?|lon(gitude)?|.*(date|colou?r)|year|time(stamp)?"
    r"|red|green|blue|count|weight|notes?|comments?|remarks?"
    r"|begin|end|altitudemode|tessellate|extrude|visibility|draworder|icon"  # these come with KML
)
_UNLABELLED = (
    *BLANKS, "tbd", "todo", "to do", "pending", "not visited", "unvisited", "unlabelled", "unlabeled",
)  # fmt: skip
_UNVISITED = (
    "0", "255", "999", "9999", "65535", "unknown", "unsure", "none", "nodata", "no data", "no access",
)  # fmt: skip
_FEW = 12  # more features than this, no two alike, have names or numbers and not classes


def label_field(attributes: pd.DataFrame, field: str | None, source: str) -> str:
    """The column called `field` in any case, or else the only one that is plausible as the class."""
    if field is None:
        return _only(_plausible(attributes), attributes, source)
    if found := (field if field in attributes else find_column(attributes, [field])):
        return found
    raise GeohmmError(f"{source} has no field {field!r}; its fields are: {_listed(attributes)}")


def clean_labels(column: pd.Series, source: str, blanks: Collection[str] = _UNLABELLED) -> pd.Series:
    """Whole numbers as int64, or names in one spelling. Rows that are blank or negative are dropped."""
    labels = _labels(column, blanks)
    if labels.empty:
        raise GeohmmError(
            f"field {column.name!r} of {source} is empty; fill it or choose another with --field"
        )
    if skipped := len(column) - len(labels):
        log.warning(
            "%s: skipped %d of %d features, which have no %s.", source, skipped, len(column), column.name
        )
    if labels.dtype.kind != "i":
        grouped = labels.str.fullmatch(r"[1-9]\d?[.,]\d{3}")
        if 0 < grouped.sum() < len(labels) and labels[~grouped].str.isdigit().all():
            raise GeohmmError(
                f"{source} has the code {labels[grouped].iloc[0]}; write it without a separator"
            )
        labels = one_spelling(labels, source)
    check_class_count(labels.nunique(), f"field {column.name!r} of {source}")
    return labels


def names_by_code(attributes: pd.DataFrame, field: str) -> dict[int, str]:
    """The classes, where `field` has their codes and another column their names, or the reverse."""
    others = headed(attributes, f"{_CLASS_LIKE}|.*(name|code)|value|description")
    others = [name for name in others if name not in (field, *headed(others, f"{_NEVER}|{_FROM_A_MAP}"))]
    pairings = [pairing for name in others if (pairing := _pairing(attributes[field], attributes[name]))]
    return pairings[0] if pairings and all(other == pairings[0] for other in pairings) else {}


def reference_labels(
    attributes: pd.DataFrame, field: str | None, source: str, legend: Legend | None
) -> pd.Series:
    """The true class of each feature that has been labelled, to compare with a map of the classes `legend`.

    A guess that fell on the map's own classes would find the map perfect, so any doubt is a refusal.
    With no `legend`, as when clusters are matched to classes, 0 and its like are classes too.
    """
    known = {class_key(item) for item in (*legend.values, *legend.names)} if legend else set()
    if field is None:
        own = attributes.drop(columns=headed(attributes, f"{_FROM_A_MAP}|{_MAYBE_FROM_A_MAP}"))
        truth = headed(own, "reference") or headed(own, f"{_TRUTH}(name|type|code|value)?")
        field = _only(truth or _plausible(own, known), attributes, source)
        codes = {name_key(name): code for code, name in names_by_code(own, field).items()}
        if legend and codes and not known & set(map(class_key, codes)):  # the map knows only the codes
            by_key = {class_key(name): code for name, code in codes.items()}
            attributes = attributes.assign(**{field: _keys(attributes[field]).map(by_key)})
    blanks = [
        word for word in (*_UNLABELLED, *(_UNVISITED if legend else ())) if class_key(word) not in known
    ]
    return clean_labels(attributes[label_field(attributes, field, source)], source, blanks)


def _labels(column: pd.Series, blanks: Collection[str] = _UNLABELLED) -> pd.Series:
    text = column.dropna().astype(object).astype(str)
    distinct = pd.Series(text.unique(), text.unique())
    values = to_numbers(distinct)
    keys = distinct.map(name_key).mask(values % 1 == 0, values.map("{:.0f}".format))
    values = values[~(keys.isin(blanks) | (values < 0))]
    text = text[text.isin(values.index)]
    if not (values % 1 == 0).all():
        return text
    # Codes that no pixel can hold are names.
    return text.map(keys) if values.max() > MAX_CODE else text.map(values).astype("int64")


def _keys(column: pd.Series) -> pd.Series:
    labels = _labels(column)
    return labels.map({label: class_key(label) for label in labels.unique()})


def _pairing(first: pd.Series, second: pd.Series) -> dict[int, str]:
    """Names by code, if one column has codes, the other has names, and they go one to one."""
    codes, names = sorted((_labels(first), _labels(second)), key=lambda labels: labels.dtype.kind != "i")
    if codes.dtype.kind != "i" or names.dtype.kind == "i" or not codes.index.equals(names.index):
        return {}
    pairs = pd.DataFrame({"code": codes, "key": _keys(names)}).drop_duplicates()
    if not (pairs["code"].is_unique and pairs["key"].is_unique):
        return {}
    return {int(code): group.mode()[0] for code, group in names.groupby(codes)}


def _plausible(attributes: pd.DataFrame, known: Collection[str] = ()) -> list[str]:
    """Columns that could hold the class. A usual header rules out only those that are nothing like it."""
    unfit = [*headed(attributes, f"{_NEVER}|{_FROM_A_MAP}"), *_mere_titles(attributes)]
    usual = headed(attributes, _USUAL)
    keys = {name: _keys(attributes[name]) for name in attributes if name not in unfit and (
        name in usual or _could_be_classes(attributes[name]))}  # fmt: skip
    usual = [name for name in usual if len(keys[name])]
    ids = headed(keys, _ID)
    others = [name for name in keys if name not in (*usual, *ids) and len(keys[name])]
    if not usual:  # QGIS gives every new layer an id, in which some people type the class
        return others or [name for name in ids if keys[name].duplicated().any()]
    classes = {*known, *pd.concat([keys[name] for name in usual])}
    alike = headed(others, _CLASS_LIKE)
    return usual + [name for name in others if name in alike or keys[name].isin(classes).mean() > 0.5]


def _could_be_classes(column: pd.Series) -> bool:
    given = column.dropna()
    if given.dtype.kind in "Mm" or (distinct := given.astype(str).nunique()) == len(given) > _FEW:
        return False
    values = to_numbers(given.astype(str).drop_duplicates())
    return not (distinct == 1 and len(given) == len(column) > 1) and (values.isna() | (values % 1 == 0)).all()


def _mere_titles(attributes: pd.DataFrame) -> list[str]:
    """Beside KML folders, placemarks' texts may be classes only if some recur ("Plot 1" within a folder)."""
    titles = []
    for column in attributes.columns.intersection(["Name", "description"]) if FOLDER in attributes else ():
        pairs = attributes[[FOLDER, column]].dropna().map(name_key).itertuples(index=False)
        texts = [
            (folder, text) if text[-1].isdigit() else text
            for folder, text in pairs
            if text and folder not in text and "untitled" not in text
        ]
        if len(set(texts)) == len(texts):
            titles.append(column)
    return titles


def _only(fields: list[str], attributes: pd.DataFrame, source: str) -> str:
    """The one of `fields`. Copies of a column are no rivals, nor are codes beside their names."""
    keys = [_keys(attributes[name]) for name in fields]
    fields = [name for at, name in enumerate(fields) if not any(map(keys[at].equals, keys[:at]))]
    if len(fields) == 2 and all(names_by_code(attributes[fields], name) for name in fields):
        fields = [name for name in fields if _labels(attributes[name]).dtype.kind != "i"]
    if len(fields) != 1:
        likely = f" (most likely {' or '.join(fields)})" if 0 < len(fields) < attributes.shape[1] else ""
        raise GeohmmError(
            f"cannot tell which field of {source} holds the class; "
            f"pass --field with one of: {_listed(attributes)}{likely}"
        )
    log.info("%s: using the field %r.", source, fields[0])
    return fields[0]


def _listed(attributes: pd.DataFrame) -> str:
    return ", ".join(map(str, attributes.columns)) or "none"


def check_class_count(count: int, source: str) -> None:
    if count > MAX_CLASSES:
        raise GeohmmError(
            f"{source} has more than {MAX_CLASSES} classes, which is the limit; "
            "check that it holds classes and not ids or measurements"
        )


_START, _END = "(start|begin)date|date(start|from)", "enddate|date(end|to)"
_YEAR = "(crop|harvest|survey|ref|reference)?(year|yr)|season|campaign|a[nñ]o|ann[eé]e|jahr"
_DAY = (
    f"(survey|obs|observation|visit|sample|collection|image|ref|reference)?date|fecha|datum|{_START}|{_END}"
)
_YEARS = r"^((?:19|20)\d\d)(?:\.0| ?[-/_\u2013] ?((?:19|20)?\d\d))?$"  # 2024, 2023/24 or 2023-2024
_HALF_YEAR = pd.Timedelta(days=183)


def of_season(attributes: pd.DataFrame, dates: pd.Series, source: str) -> pd.Series:
    """Tell which rows may label images of these `dates`: all but those that are dated to another season."""
    columns = headed(attributes, f"{_YEAR}|{_DAY}")
    if not columns or dates.isna().all():
        return pd.Series(True, attributes.index)
    text = attributes[columns].astype("string").apply(lambda column: column.str.strip())
    first, last = dates.min(), dates.max()
    where = f"{source}, by its {' and '.join(columns)},"
    season = f"the images ({first:%Y-%m-%d} to {last:%Y-%m-%d})"
    # The order of day and month is the one in which more cells are dates.
    readings = [text.apply(_days, order=order) for order in (r"\3-\2-\1", r"\3-\1-\2")]
    most = max(days.count().sum() for days in readings)
    found = [_verdicts(text, days, first, last, where) for days in readings if days.count().sum() == most]
    if not found[0].equals(found[-1]):
        raise GeohmmError(f"{where} may have the day or the month first; write its dates as 2024-04-01")
    if unread := (found[0].isna() & text.fillna("").ne("").any(axis=1)).sum():
        log.warning(
            "%s has %d rows that cannot be placed in the season of %s; they train too.", where, unread, season
        )
    kept = found[0].fillna(True).astype(bool)
    if not kept.any():
        raise GeohmmError(
            f"{where} is of another season than {season}; give labels of this one, "
            "or rename those columns if the classes do not change"
        )
    if not kept.all():
        log.warning(
            "%s has %d rows of another season than %s; they are left out.", where, (~kept).sum(), season
        )
    return kept


def _days(text: pd.Series, order: str) -> pd.Series:
    """Read dates, putting the parts of those such as 01/04/2024 in this `order`. A bare year is no date."""
    text = text.mask(text.str.match(_YEARS, na=False))
    text = text.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}).*", order, regex=True).str.removesuffix(".0")
    named = text.str.contains(r"[A-Za-z]{3}.*\d{4}", na=False)  # 1 April 2024
    days = pd.to_datetime(text.mask(named), format="ISO8601", errors="coerce", utc=True)
    serials = text.str.extract(r"^(\d{5})$")[0].astype(float)  # as Excel counts days
    days = days.mask(serials.notna(), pd.to_datetime(serials, unit="D", origin="1899-12-30", utc=True))
    days = days.fillna(pd.to_datetime(text[named], format="mixed", errors="coerce", utc=True))
    return days.dt.tz_localize(None)


def _verdicts(
    text: pd.DataFrame, days: pd.DataFrame, first: pd.Timestamp, last: pd.Timestamp, where: str
) -> pd.Series:
    """Judge each row by its period, or else its year, or else the day of its survey; NA if it has none."""
    kept = pd.Series(pd.NA, text.index, "boolean")
    for names in zip(headed(text, _START), headed(text, _END), strict=False):
        start, end = (days[name] for name in names)
        shared = end.clip(upper=last) - start.clip(lower=first)
        kept = kept.fillna((2 * shared >= (end - start).clip(upper=last - first))[shared.notna()])
    for name in text:
        kept = kept.fillna(_by_year(text[name][kept.isna()], first, last, where))
    for name in days:
        seen = days[name][kept.isna()].dropna()
        near = (seen - (first + (last - first) / 2)).abs() <= max(_HALF_YEAR, (last - first) / 2)
        if near.any() or (seen < first).any():  # labels that all came later may have been drawn on the images
            kept = kept.fillna(near)
    return kept


def _by_year(text: pd.Series, first: pd.Timestamp, last: pd.Timestamp, where: str) -> pd.Series:
    """A season that spans New Year goes by either year, but not by both in one table."""
    parts = text.str.extract(_YEARS).dropna(subset=0).astype(float)
    start, end = parts[0], parts[0] + ((parts[1] - parts[0]) % 100).fillna(0)
    whole = (start <= first.year) & (end >= last.year)
    near = whole if whole.any() else (start <= last.year) & (end >= first.year)
    if start[near].nunique() > 1 and last - first < 2 * _HALF_YEAR:
        raise GeohmmError(
            f"{where} has rows of {' and '.join(sorted(set(text[near[near].index])))}, and either may "
            "mean this season; keep the right ones, or give each row a start_date and an end_date"
        )
    return near
