"""Whether arithmetic on other numbers can produce a stated number.

A positive result only prevents a failure. It never proves that the agent chose the correct calculation.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, permutations, product

from shinsa.text.facts.source_index import CURRENCIES, UNKNOWN_CURRENCY
from shinsa.text.facts.terms import Term

MAX_RELATIVE_ROUNDING = 0.05
"""Trailing zeros count as rounding only up to this share of the value."""
MAX_IMPLICIT_COUNT = 366
"""An amount may be multiplied or divided by an unstated integer up to this, such as the days between two dates."""
MAX_SMALL_COUNT = 20
"""An integer without a unit up to this is a count, not an amount."""
MAX_AMOUNTS = 4
MAX_COUNTS = 5
"""With more amounts or counts than these limits, the search cannot cover every plausible calculation."""
SAME_SCALE_RANGE = (0.1, 100.0)
"""A result is in the scale of the amounts if it lies between these multiples of the smallest and the largest."""

_SCALE_FACTORS = (1.0, 1e2, 1e3, 1e4, 1e6, 1e8, 1e9)
"""Cents and percent, 万 and 億, and tables in thousands, millions or billions."""
_UNIT_FACTORS = (2.54, 25.4, 0.3048, 30.48, 1.609344, 0.45359237, 28.349523, 3.785411, 3.6, 1.852, 4.184, 1024.0)
"""Inches, feet, miles, pounds, ounces, gallons, m/s, knots, calories and binary prefixes."""
_IMPLICIT_FACTOR = re.compile(
    r"\b(?:tax\w*|vat|tip|(?:per|an?) (?:hour|day|week|month|quarter|year)|daily|weekly|monthly|yearly|annual\w*)\b"
    r"|税|[日週月年](?:額|間|あたり|当たり|換算)",
    re.IGNORECASE,
)


def has_implicit_factor(text: str) -> bool:
    """Whether `text` mentions a tax or a period, whose rate or length can come from common knowledge."""
    return bool(_IMPLICIT_FACTOR.search(text))


def compute_tolerance(term: Term) -> float:
    """Returns the largest difference from `term.key` that rounding or truncation explains."""
    if not term.alternate_key:
        return 0.5
    mantissa, _, exponent = f"{abs(term.alternate_key):.12e}".partition("e")
    last_digit = 10.0 ** (int(exponent) - len(mantissa.partition(".")[2].rstrip("0")))
    rounding = min(last_digit / 2, abs(term.alternate_key) * MAX_RELATIVE_ROUNDING)
    truncation = min(last_digit, 1.0) * 0.999
    return float(max(rounding, truncation) * abs(term.key / term.alternate_key))


def _matches_any(term: Term, candidates: Iterable[float]) -> bool:
    target, tolerance = abs(term.key), compute_tolerance(term)
    return any(abs(abs(candidate) - target) <= tolerance for candidate in candidates)


def _generate_rescaled(number: float) -> Iterator[float]:
    for factor in _SCALE_FACTORS:
        yield from (number * factor, number / factor)


def _generate_converted(number: float) -> Iterator[float]:
    for factor in _UNIT_FACTORS:
        yield from (number * factor, number / factor)
    yield from (number * 1.8 + 32, (number - 32) / 1.8, number + 273.15, number - 273.15)


def _generate_binary_results(numbers: Sequence[float], *, is_percent: bool) -> Iterator[float]:
    for left, right in permutations(numbers, 2):
        yield from (left + right, left - right, left * right, left / right)
        if is_percent:
            yield from (100 * left / right, 100 * (left - right) / right, 100 * (left - right))


def is_one_step_result(term: Term, operands: Sequence[Term]) -> bool:
    """Whether `term` is an operand rounded, rescaled or converted, one operation on two operands, or a total."""
    numbers = [number for number in {value for t in operands for value in (t.key, t.alternate_key)} if number]
    totals = [sum(t.key for t in operands if t.unit == unit) for unit in (term.unit, UNKNOWN_CURRENCY, "")]
    if _matches_any(term, (result for number in numbers for result in _generate_rescaled(number))):
        return True
    if term.unit not in (*CURRENCIES, UNKNOWN_CURRENCY, "percent") and _matches_any(
        term, (result for number in numbers for result in _generate_converted(number))
    ):
        return True
    results = _generate_binary_results(numbers, is_percent=term.unit == "percent")
    return _matches_any(term, totals) or _matches_any(term, results)


def is_underivable(term: Term, operands: Sequence[Term]) -> bool:
    """Whether `operands` are few enough to search, and no calculation on them produces `term`."""
    operands = [operand for operand in operands if operand.key]
    amounts = {abs(operand.key) for operand in operands if _is_amount(operand, term)}
    rates = {abs(operand.key) / 100 for operand in operands if operand.unit == "percent"}
    rates |= {operand.key for operand in operands if not operand.unit and 0 < operand.key < 1}
    counts = {
        abs(operand.alternate_key) for operand in operands if operand.unit != "percent" and not _is_money(operand)
    }
    if len(amounts) > MAX_AMOUNTS or len(counts) > MAX_COUNTS or _may_compound(rates, operands):
        return False
    if is_one_step_result(term, operands) or _may_have_other_scale(term, amounts):
        return False
    factors = {1.0} | {factor for rate in rates for factor in (rate, 1 + rate, 1 - rate) if factor}
    factors |= {1 / factor for factor in factors} | {rate / (1 + rate) for rate in rates}
    if _is_multiple(term, amounts, factors):
        return False
    return not _matches_any(term, _generate_totals(amounts, counts, factors))


def _is_money(term: Term) -> bool:
    return term.unit in CURRENCIES or term.unit == UNKNOWN_CURRENCY


def _is_amount(operand: Term, term: Term) -> bool:
    if operand.unit:
        return operand.unit == term.unit or (_is_money(operand) and (_is_money(term) or not term.unit))
    return bool(operand.key % 1 or abs(operand.key) > MAX_SMALL_COUNT or not term.unit)


def _may_have_other_scale(term: Term, amounts: set[float]) -> bool:
    """Whether the sources may be in thousands, millions or cents, which their numbers do not show."""
    low, high = SAME_SCALE_RANGE
    return bool(amounts) and not low * min(amounts) <= abs(term.key) <= high * max(amounts)


def _may_compound(rates: set[float], operands: Sequence[Term]) -> bool:
    """Interest, loan payments and tax brackets are outside the search."""
    return len(rates) > 1 or (bool(rates) and any(operand.unit in ("year", "month") for operand in operands))


def _is_multiple(term: Term, amounts: set[float], factors: set[float]) -> bool:
    """Whether `term` is an amount times or divided by an integer, with at most one other amount added."""
    target, tolerance = abs(term.key), compute_tolerance(term)
    for amount, factor in product(amounts, factors):
        unit_price = amount * factor
        divisor = round(unit_price / target) if target else 0
        if 1 <= divisor <= MAX_IMPLICIT_COUNT and abs(unit_price / divisor - target) <= tolerance:
            return True
        for offset in {0.0} | {sign * other * factor for other in amounts - {amount} for sign in (1, -1)}:
            count = round((target - offset) / unit_price)
            if abs(count) <= MAX_IMPLICIT_COUNT and abs(unit_price * count + offset - target) <= tolerance:
                return True
    return False


def _generate_totals(amounts: set[float], counts: set[float], factors: set[float]) -> Iterator[float]:
    """Yields proportions, and each sum of amounts times counts with a rate, a count or one more amount applied."""
    coefficients = {0.0, 1.0, -1.0} | counts
    multipliers = {1.0} | counts | {1 / count for count in counts | {2.0, len(amounts) or 1.0}}
    multipliers |= {left * right for left, right in combinations(counts, 2)}
    yield from (left * right / divisor for left, right, divisor in product(amounts, repeat=3))
    subtotals = {0.0}
    for amount in amounts:
        subtotals = {subtotal + amount * coefficient for subtotal in subtotals for coefficient in coefficients}
    for subtotal, factor in product(subtotals, factors):
        yield from (subtotal * factor * multiplier for multiplier in multipliers)
        if factor != 1:
            yield from (subtotal * factor + sign * amount for amount in amounts for sign in (1, -1))
