"""Figures with no more digits than they deserve."""

import math


def significant(value: float, digits: int = 3, *, out_of: float = 0) -> str:
    """No finer than the fifth digit of the whole that it is `out_of`. Blank for NaN."""
    if math.isnan(value):
        return ""
    return _to_place(value, _first_place(max(value / 10 ** (digits - 1), out_of / 10**4)) if value > 0 else 0)


def with_interval(value: float, low: float, high: float) -> tuple[str, str]:
    """An estimate and its interval, in steps of which the interval spans 5 to 50."""
    return _rounded(value, low, high, _first_place((high - low) / 5))


def percent(share: float, low: float = math.nan, high: float = math.nan) -> tuple[str, str]:
    """In tenths of a percent, or in whole ones if the interval spans over three."""
    if math.isnan(low):
        return ("" if math.isnan(share) else f"{100 * share:.1f}"), ""
    return _rounded(100 * share, 100 * low, 100 * high, 0 if high - low > 0.03 else -1)


def _rounded(value: float, low: float, high: float, place: int) -> tuple[str, str]:
    return _to_place(value, place), f"{_to_place(low, place)} to {_to_place(high, place)}"


def _first_place(value: float) -> int:
    return math.floor(math.log10(value))


def _to_place(value: float, place: int) -> str:
    return f"{round(value, -place) + 0.0:,.{max(-place, 0)}f}"
