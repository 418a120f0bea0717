"""Finds the numbers, dates, times and ids in folded text, and compares them."""

import re

from shinsa.text.facts import dates, numbers
from shinsa.text.facts.normalizer import build_alternation, compile_pattern
from shinsa.text.facts.terms import Term
from shinsa.text.wordlists import quantities

_ENGLISH_STARTS = frozenset(numbers.ENGLISH_STARTS + dates.ENGLISH_STARTS + [c.lower() for c in quantities.CURRENCIES])
_JAPANESE_STARTS = [
    *dates.JAPANESE_STARTS,
    *quantities.KANA_NUMBERS,
    "マイナス",
    "氷点下",
    "零下",
    "お一",
    "お1",
    "おひとり",
]
_START = re.compile(
    rf"(?P<letters>[A-Za-z]+)(?P<joined>(?=[\d$¥@]|[-_.+:][\w/]))?|(?P<digits>\d+)|[-▲△¥$€£₩₹{numbers.KANJI_NUMERALS}]"
    rf"|(?<![\w.])\.(?=\d)|{build_alternation(_JAPANESE_STARTS)}"
)
_ADDRESS = re.compile(r"https?://[!#-&*-;=?-Z_a-z~]*[\w/]|[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+", re.ASCII)
_CODE = re.compile(r"[A-Za-z\d]++(?:[-_][A-Za-z\d]++|(?<=\d)\.\d++){0,20}+")
_DIGITS_ID = re.compile(r"0\d{2,}(?:-\d+)*|\d{13,}|\d+(?:-\d+){2,}|\d{3}-\d{4}|\d+(?:\.\d+){2,}")
_NUMBER_WITH_WORD = re.compile(
    r"[\d.]+(?:s|x|(?:st|nd|rd|th)?(?:-[a-z]{2,})+|(?:-[\d.]+)(?:-?[a-z]+)?)|[a-z]{3,}-[\d]+s?"
)
_CAPITALS_ID = re.compile(r"[A-Z]+(?:_[A-Z]+)*-[A-Z]{4,}(?:-[A-Z]+)*")
_RANGE = re.compile(r" ?(?:[-–~]|to|から) ?")
_LARGE_SCALE = re.compile(r"[万億兆]| ?(?:thousand|million|billion)")
_PER_PERSON = compile_pattern(quantities.PER_PERSON)
_APPROXIMATION_BEFORE = re.compile(quantities.APPROXIMATION_BEFORE, re.IGNORECASE)
_APPROXIMATION_AFTER = re.compile(quantities.APPROXIMATION_AFTER)


def find_values(text: str) -> list[Term]:
    """Returns the values in order. "Per person" in Japanese, 1人あたり, is returned with kind `word`."""
    terms: list[Term] = []
    position = 0
    while start_match := _START.search(text, position):
        position = start_match.end()
        if (
            start_match["letters"]
            and start_match["joined"] is None
            and start_match["letters"].lower() not in _ENGLISH_STARTS
        ):
            continue
        if start_match[0] == "-" and _is_hyphen(text, start_match.start(), terms):
            continue
        for term in _read_terms(text, start_match):
            position = term.end
            if not (terms and _merge_terms(text, terms[-1], term)):
                terms.append(term)
    return terms


def _is_hyphen(text: str, offset: int, terms: list[Term]) -> bool:
    before = text[offset - 1 : offset]
    follows_value = bool(terms) and terms[-1].end == offset
    return follows_value or (before.isascii() and before.isalnum()) or text[offset + 1 : offset + 2].isalpha()


def _read_terms(text: str, start_match: re.Match[str]) -> list[Term]:
    start = start_match.start()
    if not text.isascii() and (per_person := _PER_PERSON.match(text, start)):
        return [Term("word", "person", per_person[0], start=start, end=per_person.end(), may_be_idiom=True)]
    code = _CODE.match(text, start)
    if code and (address := _ADDRESS.match(text, start)):
        return [Term("id", address[0].lower().rstrip("/"), address[0], start=start, end=address.end())]
    terms: list[Term] = []
    if (
        not start_match["letters"]
        or start_match["letters"].lower() in _ENGLISH_STARTS
        or text.startswith(("$", "¥"), start_match.end())
    ):
        terms = dates.read_dates(text, start)
        if not terms and (term := dates.read_time(text, start) or numbers.read_amount(text, start)):
            terms = [term]
    if code and _is_id(code, terms):
        return [Term("id", get_id_key(code[0]), code[0], start=start, end=code.end())]
    return terms


def _is_id(code: re.Match[str], parsed_terms: list[Term]) -> bool:
    """Whether a run of letters and digits is an id, rather than the date or amount that it starts with."""
    if parsed_terms and parsed_terms[0].kind != "number":
        return False
    if _DIGITS_ID.fullmatch(code[0]):
        return True
    if (parsed_terms and parsed_terms[0].end >= code.end()) or _NUMBER_WITH_WORD.fullmatch(code[0]):
        return False
    return any(map(str.isdigit, code[0])) or bool(_CAPITALS_ID.fullmatch(code[0]))


def get_id_key(text: str) -> str:
    return "".join(filter(str.isalnum, text)).lower()


def _merge_terms(text: str, previous: Term, current: Term) -> bool:
    """Returns True after adding `current` to `previous`, as in 1時間30分. Also completes ranges: 3~5万円, 1951-52."""
    if not previous.kind == current.kind == "number" or current.start - previous.end > 5:
        return False
    gap = text[previous.end : current.start]
    if previous.unit == current.unit == "second" and gap in ("", " ", " and ") and previous.key > current.key:
        previous.key = previous.alternate_key = previous.key + current.key
        previous.end, previous.text = current.end, text[previous.start : current.end]
        return True
    if gap in ("-", "–") and previous.text.isdigit() and len(previous.text) == 4 and len(current.text) == 2:
        if previous.key % 100 < current.key:
            current.key = current.alternate_key = previous.key // 100 * 100 + current.key
    elif _RANGE.fullmatch(gap) and previous.text[-1].isdigit() and current.alternate_key:
        scale = _LARGE_SCALE.search(current.text)
        if scale and previous.alternate_key * (factor := numbers.parse_numeral(scale[0])) <= current.alternate_key:
            previous.key = previous.alternate_key = numbers.round_amount(previous.alternate_key * factor)
        if not previous.unit and previous.alternate_key <= current.alternate_key:
            previous.key, previous.unit = (
                numbers.round_amount(previous.alternate_key * current.key / current.alternate_key),
                current.unit,
            )
    return False


def is_approximation(text: str, term: Term) -> bool:
    """Whether the text marks `term` as approximate."""
    before = text[max(term.start - 16, 0) : term.start]
    return bool(_APPROXIMATION_BEFORE.search(before) or _APPROXIMATION_AFTER.match(text, term.end))


def _get_amount(term: Term) -> float | None:
    """Returns a number's amount. 1/2 is parsed as a date, but may be a fraction."""
    if term.kind == "number":
        return float(term.key)
    numerator, _, denominator = term.text.partition("/")
    return int(numerator) / int(denominator) if numerator.isdecimal() and denominator.isdecimal() else None


def states_value(actual: Term, expected: Term) -> bool:
    """Whether `actual` states the value `expected`."""
    match actual.kind, expected.kind:
        case ("date", "number") | ("number", "date") if _get_amount(actual) == _get_amount(expected):
            return True
        case "number", "number":
            return numbers.is_same_amount(actual, expected)
        case "date", "date":
            return any(
                dates.states_date(a, b)
                for a in (actual.key, actual.alternate_key)
                for b in (expected.key, expected.alternate_key)
            )
        case "date", "number":
            year, _, day = actual.key
            is_day = expected.text.endswith(("日", "st", "nd", "rd", "th"))
            return (
                bool(expected.alternate_key)
                and expected.alternate_key == (day if is_day else year)
                and expected.unit in ("", "year", "day")
            )
        case "number", "date":
            return bool(expected.key == (actual.alternate_key, 0, 0))
        case "time", "time":
            return bool(
                actual.key == expected.key
                or (actual.alternate_key is not None and actual.alternate_key == expected.alternate_key)
            )
        case "id", "id":
            return bool(actual.key == expected.key)
        case ("id", "number") | ("number", "id"):
            return get_id_key(actual.text) == get_id_key(expected.text) and actual.text[0] != "-" != expected.text[0]
    return False
