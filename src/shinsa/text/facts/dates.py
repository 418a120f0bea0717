"""Dates and times of day, in English, Japanese and ISO forms."""

import re

from shinsa.text.facts.normalizer import build_alternation
from shinsa.text.facts.numbers import KANJI_NUMERALS, parse_numeral
from shinsa.text.facts.terms import Term
from shinsa.text.wordlists import quantities

Date = tuple[int, int, int]

_MONTHS = {name: number for number, name in enumerate(quantities.MONTHS.split(), 1)}
_MONTHS |= {name[:3]: number for name, number in _MONTHS.items()} | {"sept": 9}
_NUMERAL = rf"(?:\d{{1,4}}|[{KANJI_NUMERALS}]{{1,6}})"
_MONTH = rf"(?P<month>{build_alternation(_MONTHS)})\b\.?"
_ORDINAL_SUFFIX = r"(?:st|nd|rd|th)?"
_YEAR = r"(?:,?\ (?:of\ )?(?P<year>[12]\d{3})(?![-/]?\d))?"
_RANGE_SEPARATOR = r"(?:\ ?[-–~]\ ?|\ (?:to|through|and)\ )"
_DATE_PATTERNS = [
    re.compile(pattern, re.VERBOSE | re.IGNORECASE)
    for pattern in (
        r"(?P<year>[12]\d{3})(?P<separator>[-/.])(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)(?:T(?=\d)|(?!\d))",
        r"(?P<month>\d\d?)(?P<ambiguous_separator>[-/.])(?P<day>\d\d?)(?P=ambiguous_separator)(?P<year>[12]\d{3})(?!\d)",
        r"(?P<month>\d\d?)(?P<ambiguous_separator>/)(?P<day>\d\d?)(?![\d/]|\ (?:of|cups?|tsp|tbsp|stars?)\b)",
        rf"""(?:(?:(?P<era>{build_alternation(quantities.ERAS)})\ ?)?(?P<year>{_NUMERAL}|元)\ ?年\ ?の?)?
            (?P<month>{_NUMERAL})\ ?月
            (?:\ ?(?P<day>{_NUMERAL})\ ?日(?:(?:\(.\))?(?:から|[-–~])(?P<last>{_NUMERAL})日(?!間))?)?""",
        rf"(?P<era>{build_alternation(quantities.ERAS)})\ ?(?P<year>{_NUMERAL}|元)\ ?年",
        rf"""(?P<day>\d\d?){_ORDINAL_SUFFIX}(?:{_RANGE_SEPARATOR}(?P<last>\d\d?){_ORDINAL_SUFFIX})?
            [\ -](?:of\ )?{_MONTH}{_YEAR}""",
        rf"""{_MONTH}\ (?:the\ )?(?P<day>\d\d?){_ORDINAL_SUFFIX}(?![\da-z]|:\d|,\d{{3}}\b)
            (?:{_RANGE_SEPARATOR}(?P<last>\d\d?){_ORDINAL_SUFFIX}
            (?![\da-z]|:\d|\ [ap]\.?m|\ {_MONTH.replace("P<month>", ":")}))?{_YEAR}""",
        rf"{_MONTH},?\ (?:of\ )?(?P<year>[12]\d{{3}})(?!\d)",
        rf"(?-i:(?=[A-Z]))(?P<month>{build_alternation(set(quantities.MONTHS.split()) - {'may'})}|(?<=in\ )may)\b",
    )
]
_DAY_PERIOD = rf"(?P<day_period>{build_alternation((quantities.MORNING + ' ' + quantities.AFTERNOON).split())})"
_MERIDIEM = r"(?P<meridiem>[ap])(?:\.m\.?|m\b)"
_TIME_PATTERNS = [
    re.compile(pattern, re.VERBOSE | re.IGNORECASE)
    for pattern in (
        rf"""(?:{_DAY_PERIOD}の?\ ?)?(?P<hour>\d\d?):(?P<minute>\d\d)(?::\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?(?!\d)
            (?:\ ?{_MERIDIEM})?""",
        rf"(?P<hour>\d\d?)(?:\.(?P<minute>\d\d))?\ ?{_MERIDIEM}",
        r"(?P<hour>\d\d?)\ o'clock",
        rf"""(?!一時(?!半|に|から|まで))(?:{_DAY_PERIOD}の?\ ?)?(?P<hour>{_NUMERAL})\ ?時(?![間代点的期])
            (?:(?P<minute>{_NUMERAL})分|(?P<half_hour>半))?""",
    )
]
_NAMED_TIMES = {"noon": 720, "正午": 720, "midnight": 0}
_NAMED_TIME = re.compile(r"noon\b|正午|midnight\b", re.IGNORECASE)
ENGLISH_STARTS = [*_MONTHS, "noon", "midnight"]
JAPANESE_STARTS = [*quantities.ERAS, *quantities.MORNING.split(), *quantities.AFTERNOON.split(), "正午"]


def read_dates(text: str, start: int) -> list[Term]:
    """Parses the date at the offset `start`. A range of days gives its first and last date."""
    for pattern in _DATE_PATTERNS:
        if (match := pattern.match(text, start)) and (terms := _build_date_terms(match)):
            return terms
    return []


def _build_date_terms(match: re.Match[str]) -> list[Term]:
    parts = match.groupdict()
    year, month, day, last_day = (_parse_component(parts.get(name)) for name in ("year", "month", "day", "last"))
    year += quantities.ERAS.get(parts.get("era") or "", 0)
    candidates = [(year, month, day), (year, day, month)] if parts.get("ambiguous_separator") else [(year, month, day)]
    # Without a year, 6/10 is June 10 wherever that is a date.
    candidates = [date for date in candidates if date[1] <= 12 and date[2] <= 31][: 2 if year else 1]
    if not candidates or (parts.get("month") and not month) or (parts.get("day") and not day) or last_day > 31:
        return []
    if parts.get("month", "") == "may" and not year:
        return []
    spelling = match[0].rstrip("T.")
    terms = [Term("date", candidates[0], spelling, start=match.start(), end=match.end(), alternate_key=candidates[-1])]
    if last_day:
        terms.append(
            Term(
                "date",
                (year, month, last_day),
                spelling,
                start=match.end(),
                end=match.end(),
                alternate_key=(year, month, last_day),
            )
        )
    return terms


def _parse_component(text: str | None) -> int:
    if not text:
        return 0
    return 1 if text == "元" else _MONTHS.get(text.lower()) or int(parse_numeral(text))


def read_time(text: str, start: int) -> Term | None:
    if named_time := _NAMED_TIME.match(text, start):
        return Term("time", _NAMED_TIMES[named_time[0].lower()], named_time[0], start=start, end=named_time.end())
    match = next((match for pattern in _TIME_PATTERNS if (match := pattern.match(text, start))), None)
    if not match:
        return None
    parts = match.groupdict()
    hour = _parse_component(parts["hour"])
    minute = 30 if parts.get("half_hour") else _parse_component(parts.get("minute"))
    if hour > 29 or minute > 59:
        return None
    day_period = (parts.get("meridiem") or parts.get("day_period") or "").lower()
    is_afternoon = day_period == "p" or day_period in quantities.AFTERNOON.split()
    # A bare 3:00 may be 3 pm, but 03:00 is on the 24-hour clock.
    is_twelve_hour = hour <= 12 and (is_afternoon or (not day_period and not parts["hour"].startswith("0")))
    twelve_hour_minutes = (hour % 12 * 60 + minute) if is_twelve_hour else None
    if day_period and hour <= 12:
        hour = hour % 12 + (12 if is_afternoon else 0)
    return Term(
        "time", hour % 24 * 60 + minute, match[0], start=start, end=match.end(), alternate_key=twelve_hour_minutes
    )


def states_date(actual: Date, expected: Date) -> bool:
    """Whether `actual` states the date `expected`. It may add parts, and may omit the year of a full date."""
    year, month, day = expected
    if month not in (0, actual[1]) or day not in (0, actual[2]):
        return False
    return year in (0, actual[0]) or (not actual[0] and bool(day))
