"""How a number, date, time or id in an answer relates to one in a reference."""

import math
import re
from dataclasses import dataclass, replace
from enum import IntEnum

from shinsa.text.answers.parsed_text import get_fraction
from shinsa.text.facts.terms import Term
from shinsa.text.facts.values import states_value
from shinsa.text.wordlists.quantities import CURRENCIES

_SCALE_SUFFIX = re.compile(r"(?:illion|thousand|[万億兆千]|\d ?(?:[kKMB]|mn|bn)\b)")
_PROMPT_SCALE = re.compile(r"\b(thousand|million|billion)s?\b|(百万|千|万|億)(?=円単位|単位)", re.IGNORECASE)
_SCALES = {"thousand": 1e3, "million": 1e6, "billion": 1e9, "千": 1e3, "万": 1e4, "百万": 1e6, "億": 1e8}
_IMPLICIT_SCALES = (1e3, 1e6, 1e9, 1e-3, 1e-6, 1e-9, 1e4, 1e8, 1e-4, 1e-8)
_SECONDS = {"second": 1, "day": 86_400, "month": 2_629_800, "year": 31_557_600}
_YEAR = re.compile(r"(?:1\d|20)\d\d年?")
_PERIOD_GROUPING = re.compile(r"(?<![\d.,])[1-9]\d{0,2}\.\d\d0(?![\d.]| ?[a-z]illion)")
"""1.500, which is 1500 where the decimal mark is a comma."""
_DECIMALS = re.compile(r"\d\.(\d+)")
_DECADE = re.compile(r"(?:1\d|20)\d0(?:s|年代)")
_CENTURY = re.compile(r"\d\d?(?:(?:st|nd|rd|th)[ -]century|世紀)", re.IGNORECASE)

MAX_EQUAL_ROUNDING_ERROR = 0.005
MAX_INTEGER_ROUNDING_ERROR = 0.025
MAX_ROUNDING_ERROR = 0.2
CALCULATION_TOLERANCE = 0.03
APPROXIMATION_TOLERANCE = 0.07


class Relation(IntEnum):
    """A lower value is a closer relation."""

    EQUAL = 0
    COMPATIBLE = 1
    """The values may state one fact, with another precision, scale or unit."""
    OPPOSITE_SIGN = 2
    DIFFERENT = 3
    UNRELATED = 4
    """The values are of different kinds, so one cannot replace the other."""


@dataclass(frozen=True, slots=True)
class Tolerance:
    """What the surrounding text allows two numbers to differ by."""

    prompt_scale: float = 1.0
    """The multiplier that the prompt gives a bare figure, as in "in USD millions"."""
    relative_error: float = 0.0
    """For numbers other than years and small integers."""
    is_approximate: bool = False
    is_rounding_requested: bool = False
    """The prompt asks for a rounded figure, so the reference's last digit is rounded."""


def find_prompt_scale(prompt: str) -> float:
    scale = _PROMPT_SCALE.search(prompt)
    return _SCALES[(scale[1] or scale[2]).lower()] if scale else 1.0


def is_year(term: Term) -> bool:
    return term.kind == "number" and bool(_YEAR.fullmatch(term.text))


def get_relation(expected: Term, actual: Term, tolerance: Tolerance) -> Relation:
    if expected.kind == actual.kind == "number":
        return _relate_numbers(expected, actual, tolerance)
    if expected.kind == actual.kind == "id":
        is_version = "." in expected.text and "." in actual.text and expected.text[0].isdigit()
        is_equal = expected.text == actual.text if is_version else expected.key == actual.key
        return Relation.EQUAL if is_equal else Relation.DIFFERENT
    if {expected.kind, actual.kind} == {"date", "number"}:
        return _relate_date_and_number(expected, actual, tolerance)
    if states_value(actual, expected):
        return Relation.EQUAL
    if expected.kind == actual.kind == "date":
        return _relate_dates(expected, actual)
    if expected.kind == actual.kind == "time":
        return Relation.DIFFERENT
    if expected.kind == "time" and actual.kind == "number" and actual.alternate_key % 12 == expected.key // 60 % 12:
        return Relation.COMPATIBLE
    return Relation.UNRELATED


def _relate_dates(expected: Term, actual: Term) -> Relation:
    expected_fraction, actual_fraction = get_fraction(expected), get_fraction(actual)
    if expected_fraction and actual_fraction:
        return Relation.COMPATIBLE if math.isclose(expected_fraction, actual_fraction) else Relation.DIFFERENT
    candidate_keys = [actual.key]
    if expected_fraction or actual_fraction:
        candidate_keys.append((actual.key[0], actual.key[2], actual.key[1]))
    for candidate_key in candidate_keys:
        if all(left == right or not (left and right) for left, right in zip(expected.key, candidate_key, strict=True)):
            return Relation.COMPATIBLE
    return Relation.DIFFERENT


def _relate_date_and_number(expected: Term, actual: Term, tolerance: Tolerance) -> Relation:
    date, number = (expected, actual) if expected.kind == "date" else (actual, expected)
    if states_value(actual, expected):
        return Relation.EQUAL
    year, _, day = date.key
    if number.alternate_key and number.alternate_key in (year, day):
        return Relation.COMPATIBLE
    if (fraction := get_fraction(date)) is not None:
        quotient = replace(date, kind="number", key=fraction, alternate_key=fraction)
        pair = (quotient, number) if date is expected else (number, quotient)
        return _relate_numbers(*pair, tolerance)
    if year and (years := get_years(number)):
        return Relation.COMPATIBLE if year in years else Relation.DIFFERENT
    return Relation.UNRELATED


def _relate_numbers(expected: Term, actual: Term, tolerance: Tolerance) -> Relation:
    if expected.unit and actual.unit and expected.unit != actual.unit:
        return _relate_units(expected, actual)
    has_both_units = bool(expected.unit and actual.unit)
    expected_amount, actual_amount = (
        (expected.key, actual.key) if has_both_units else (expected.alternate_key, actual.alternate_key)
    )
    if expected_amount == actual_amount:
        is_ambiguous = bool(_PERIOD_GROUPING.search(expected.text)) != bool(_PERIOD_GROUPING.search(actual.text))
        # A bare 24 may be a percentage, but a bare 0.24 is more likely a ratio.
        is_ambiguous |= abs(expected_amount) < 1 and (expected.unit == "percent") != (actual.unit == "percent")
        return Relation.COMPATIBLE if is_ambiguous and expected_amount else Relation.EQUAL
    if not (expected_amount and actual_amount):
        return Relation.COMPATIBLE if abs(expected_amount + actual_amount) < 0.05 else Relation.DIFFERENT
    if actual.may_be_idiom:
        return Relation.UNRELATED
    if (expected_years := get_years(expected)) and (actual_years := get_years(actual)):
        has_overlap = expected_years.start in actual_years or actual_years.start in expected_years
        return Relation.COMPATIBLE if has_overlap else Relation.DIFFERENT
    if expected_amount == -actual_amount:
        return Relation.OPPOSITE_SIGN
    stated_scales, implicit_scales = _list_scales(expected, actual, tolerance)
    for scale in stated_scales:
        if _is_equal_at_precision(expected, expected_amount, actual_amount / scale, actual):
            return Relation.EQUAL
        if tolerance.is_rounding_requested and _rounds_to(expected, actual_amount / scale):
            return Relation.EQUAL
    is_rescalable = not is_year(expected) or tolerance.prompt_scale > 1 or actual.unit in CURRENCIES
    is_rounded = tolerance.is_approximate or _has_scale_word(expected) or _has_scale_word(actual)
    for scale in (*stated_scales, *(implicit_scales if is_rescalable else ())):
        if _is_close(abs(expected_amount), abs(actual_amount) / scale, tolerance, is_rounded=is_rounded):
            return Relation.COMPATIBLE
    return Relation.UNRELATED if get_years(actual) else Relation.DIFFERENT


def get_years(term: Term) -> range | None:
    """Returns the years that 1987, the 1980s, the 1900s or the 20th century can mean."""
    if is_year(term):
        return range(int(term.alternate_key), int(term.alternate_key) + 1)
    if _DECADE.fullmatch(term.text):
        return range(int(term.alternate_key), int(term.alternate_key) + (10 if term.alternate_key % 100 else 100))
    if _CENTURY.fullmatch(term.text):
        return range(int(term.alternate_key) * 100 - 100, int(term.alternate_key) * 100 + 1)
    return None


def _relate_units(expected: Term, actual: Term) -> Relation:
    if expected.unit in _SECONDS and actual.unit in _SECONDS:
        expected_seconds, actual_seconds = expected.key * _SECONDS[expected.unit], actual.key * _SECONDS[actual.unit]
        if expected_seconds == actual_seconds:
            return Relation.EQUAL
        is_close = math.isclose(expected_seconds, actual_seconds, rel_tol=APPROXIMATION_TOLERANCE)
        return Relation.COMPATIBLE if is_close else Relation.DIFFERENT
    if expected.alternate_key != actual.alternate_key:
        return Relation.UNRELATED
    # "$" is also the sign of the Canadian and Australian dollars, "¥" that of the yuan, and 5m can be 5 million.
    units = {expected.unit, actual.unit}
    is_ambiguous = units <= {"USD", "CAD", "AUD"} or units == {"JPY", "CNY"} or not units <= CURRENCIES.keys()
    return Relation.COMPATIBLE if is_ambiguous else Relation.DIFFERENT


def _list_scales(expected: Term, actual: Term, tolerance: Tolerance) -> tuple[list[float], list[float]]:
    """Returns the ratios of `actual` to `expected` that the texts state, and those that they leave possible."""
    statement, implicit = [1.0], []
    if (expected.unit == "percent") != (actual.unit == "percent"):
        if not (expected.unit and actual.unit):
            statement.append(0.01 if expected.unit == "percent" else 100.0)
    elif expected.alternate_key % 1 or actual.alternate_key % 1:
        implicit += [] if expected.unit else [100.0, 0.01]
    has_expected_scale, has_actual_scale = _SCALE_SUFFIX.search(expected.text), _SCALE_SUFFIX.search(actual.text)
    if not has_expected_scale:
        statement.append(tolerance.prompt_scale)
    is_metric_prefix = expected.key != expected.alternate_key or actual.key != actual.alternate_key
    if not (has_expected_scale and has_actual_scale) and not (is_metric_prefix and expected.unit == actual.unit):
        implicit += _IMPLICIT_SCALES
    if not (expected.unit and actual.unit) and expected.key and actual.alternate_key and is_metric_prefix:
        implicit.append(actual.alternate_key / (actual.key or 1) * expected.key / expected.alternate_key)
    return statement, implicit


def _has_scale_word(term: Term) -> bool:
    """Whether `term` is like "$3 billion", which is usually rounded. 4万円 is usually exact."""
    return bool(_SCALE_SUFFIX.search(term.text)) and term.text[1:].isascii()


def _get_precision(amount: float) -> float:
    """Returns the place value of the last digit that is not zero: 0.1 for 8.70, and 100 for 1,500."""
    mantissa, _, exponent = f"{amount:.11e}".partition("e")
    return 10.0 ** (int(exponent) - len(mantissa.partition(".")[2].rstrip("0")))


def _is_equal_at_precision(expected: Term, expected_amount: float, actual_amount: float, actual: Term) -> bool:
    """Whether `actual_amount` only adds digits to a rounded figure. A plain price or count is never rounded."""
    if math.isclose(expected_amount, actual_amount):
        return True
    if not math.isclose(expected_amount, actual_amount, rel_tol=MAX_EQUAL_ROUNDING_ERROR):
        return False
    has_scale = _has_scale_word(expected) or _has_scale_word(actual)
    is_rounded = has_scale or (expected.unit not in CURRENCIES and _DECIMALS.search(expected.text))
    precision = _get_precision(expected_amount)
    if not has_scale or not _SCALE_SUFFIX.search(expected.text):
        precision = min(precision, 1.0)
    return bool(is_rounded) and abs(expected_amount - actual_amount) <= precision / 2


def _rounds_to(expected: Term, amount: float) -> bool:
    """Whether `amount`, rounded to the decimals that `expected` is written with, equals it."""
    decimals = _DECIMALS.search(expected.text)
    is_close = math.isclose(expected.alternate_key, amount, rel_tol=MAX_INTEGER_ROUNDING_ERROR)
    return bool(decimals and is_close and round(amount, len(decimals[1])) == expected.alternate_key)


def _is_close(expected: float, actual: float, tolerance: Tolerance, *, is_rounded: bool) -> bool:
    """Whether one amount is the other rounded or truncated, or differs from it by no more than `tolerance`."""
    difference = abs(expected - actual)
    relative_error = difference / max(expected, actual)
    if relative_error < 1e-9 or (tolerance.is_approximate and relative_error <= APPROXIMATION_TOLERANCE):
        return True
    fine, coarse = sorted((_get_precision(expected), _get_precision(actual)))
    if is_rounded and fine < coarse and difference <= coarse * 0.5001 and relative_error <= MAX_ROUNDING_ERROR:
        return True
    # One significant digit, as in 0.02, leaves the second one open.
    if fine < coarse and difference < coarse and max(expected, actual) < 0.1:
        return True
    if fine >= 1 and max(expected, actual) < 1000:
        return False
    if relative_error <= tolerance.relative_error:
        return True
    if fine < 1 and fine == coarse:
        # A calculation on rounded figures can be off by one in the last digit, however small the result is.
        return difference < fine * 1.5 and bool(
            relative_error <= MAX_INTEGER_ROUNDING_ERROR or tolerance.relative_error
        )
    if coarse > 1:
        return fine < coarse and difference <= coarse / 2 and relative_error <= MAX_INTEGER_ROUNDING_ERROR
    if coarse == 1 and fine == 1:
        return False
    is_truncated = difference < coarse and relative_error <= MAX_ROUNDING_ERROR / 2
    return is_truncated or (difference <= coarse * 0.5001 and (coarse < 1 or relative_error <= MAX_ROUNDING_ERROR))
