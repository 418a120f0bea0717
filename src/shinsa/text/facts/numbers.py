"""Amounts in digits, English words and kanji, with their signs and units."""

import re

from shinsa.text.facts.normalizer import build_alternation, split_entries
from shinsa.text.facts.terms import Term
from shinsa.text.wordlists import quantities

_CARDINALS = {word: number for number, word in enumerate(quantities.SMALL_NUMBERS.split())}
_CARDINALS |= {word: 20 + 10 * number for number, word in enumerate(quantities.TENS.split())}
_ORDINALS = {word: number for number, word in enumerate(quantities.ORDINALS.split(), 1)} | {"thirtieth": 30}
_SCALES = quantities.SCALES | quantities.KANJI_SCALES
_NUMBER_WORDS = _CARDINALS | _ORDINALS
_KANJI_AS_DIGITS = str.maketrans(quantities.KANJI_DIGITS, "0123456789")

UNITS = {name.lower(): (code, 1.0) for code, names in quantities.CURRENCIES.items() for name in split_entries(names)}
UNITS |= {
    name: (unit, float(unit_size)) for unit, unit_size, names in quantities.UNITS for name in split_entries(names)
}

KANJI_NUMERALS = quantities.KANJI_DIGITS + "".join(quantities.KANJI_SCALES)
_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,6}(?!\d)|\d{1,30})(?:\.\d{1,30})?"
_SCALE = f"(?:{build_alternation(quantities.SCALES)})"
_BELOW_100 = (
    rf"(?:(?:{build_alternation(quantities.TENS.split())})[- ]"
    rf"(?:{build_alternation(word for word, number in _NUMBER_WORDS.items() if 0 < number < 10)})"
    rf"|{build_alternation(_NUMBER_WORDS)})\b"
)
_ENGLISH = rf"(?:{_BELOW_100}|a(?= {_SCALE}))(?: {_SCALE}\b(?:(?: and)? {_BELOW_100})?){{0,8}}"
_JAPANESE = (
    rf"(?:(?:{_DIGITS}|[{quantities.KANJI_DIGITS}])?[{''.join(quantities.KANJI_SCALES)}]){{1,16}}"
    rf"(?:{_DIGITS}|[{quantities.KANJI_DIGITS}])?|[{quantities.KANJI_DIGITS}]{{1,16}}"
)
_SYMBOLS = [name for name in UNITS if name[-1] in "¥$€£₩₹"] + [code.lower() for code in quantities.CURRENCIES]
_UNIT = (
    rf"(?:{build_alternation(name for name in UNITS if name[-1].isascii() and name[-1].isalpha())})(?![a-z])"
    rf"|{build_alternation(name for name in UNITS if not (name[-1].isascii() and name[-1].isalpha()))}"
)
AMOUNT = re.compile(
    rf"""(?P<minus>-|{quantities.MINUS.replace(" ", "[ ]")})?
    (?:(?P<symbol>{build_alternation(_SYMBOLS)})\ ?(?P<inner_minus>-)?)?
    (?:(?P<japanese>{_JAPANESE})
      |(?P<digits>{_DIGITS}|\.\d{{1,30}})
       (?:\ ?(?P<scale>{_SCALE}\b)|(?P<short_scale>(?-i:{build_alternation(quantities.SHORT_SCALES)}))(?![a-z]))?
      |(?P<english>{_ENGLISH.replace(" ", "[ ]").replace("[-[ ]]", "[- ]")})
      |(?P<kana>{build_alternation(quantities.KANA_NUMBERS)})|(?P<hour>(?:half\ )?an(?=\ hour)))
    (?:[\ -]?(?![¥$€£₩₹]\d)(?P<unit>{_UNIT})(?P<half>半|\ and\ a\ half)?)?(?P<below>\ below\ zero)?""",
    re.VERBOSE | re.IGNORECASE,
)
ENGLISH_STARTS = [*_NUMBER_WORDS, "a", "an", "half", "minus", "negative"]
_PART = re.compile(rf"[\d,.]+|[a-z]+|[{''.join(quantities.KANJI_SCALES)}]")
_NOT_A_NUMBER = re.compile(build_alternation(quantities.NOT_NUMBERS.split()))
_KANJI = re.compile(r"[\u3400-\u9fff々]")


def round_amount(amount: float) -> float:
    """Removes floating-point error, so that amounts can be compared and hashed."""
    return float(f"{amount:.13g}")


def parse_numeral(text: str) -> float:
    """Parses `40,000`, `4万`, `四万`, `二〇二五` or `forty thousand`."""
    if text.isdecimal():
        return float(text)
    total = group = pending = 0.0
    for part in _PART.findall(text.lower().translate(_KANJI_AS_DIGITS)):
        if part not in _SCALES:
            pending += float(part.replace(",", "")) if not part.isalpha() else _NUMBER_WORDS.get(part, 0)
        elif _SCALES[part] < 1000 or part == "千":
            group, pending = group + (pending or 1) * _SCALES[part], 0
        else:
            total, group, pending = total + (group + pending or 1) * _SCALES[part], 0, 0
    return total + group + pending


def read_amount(text: str, start: int) -> Term | None:
    """Parses the amount at the offset `start`, or returns None."""
    match = AMOUNT.match(text, start)
    if not match or (match["japanese"] and _is_word(text, match)):
        return None
    amount = _parse_magnitude(match) + (0.5 if match["half"] else 0)
    if match["minus"] or match["inner_minus"] or match["below"]:
        amount = -amount
    unit, unit_size = UNITS.get((match["symbol"] or match["unit"] or "").lower(), ("", 1.0))
    if match["kana"]:
        unit = quantities.KANA_NUMBERS[match["kana"]][1]
    # In "$5 night" the word is not a unit, so it stays in the text.
    end = (
        match.start("unit")
        if match["symbol"] and UNITS.get((match["unit"] or "").lower(), (unit,))[0] != unit
        else None
    )
    spelling = text[start : end or match.end()].rstrip(" -")
    is_spelled_out = not any(map(str.isdigit, spelling))
    may_be_idiom = is_spelled_out and not unit and (amount == 1 or spelling.lower() == "second")
    return Term(
        "number",
        round_amount(amount * unit_size),
        spelling,
        start=start,
        end=start + len(spelling),
        unit=unit,
        alternate_key=round_amount(amount),
        may_be_idiom=may_be_idiom,
    )


def _parse_magnitude(match: re.Match[str]) -> float:
    if match["kana"]:
        return quantities.KANA_NUMBERS[match["kana"]][0]
    if match["hour"]:
        return 1 if match["hour"].lower() == "an" else 0.5
    if not match["digits"]:
        return parse_numeral(match["japanese"] or match["english"])
    scale = quantities.SCALES.get((match["scale"] or "").lower()) or quantities.SHORT_SCALES.get(
        match["short_scale"], 1
    )
    return float(match["digits"].replace(",", "")) * scale


def _is_word(text: str, match: re.Match[str]) -> bool:
    """Whether the kanji belong to a word such as 千葉, 統一 or 数十, and so are not a number."""
    numeral, (start, end) = match["japanese"], match.span()
    if numeral[0].isdecimal() or match["symbol"]:
        return False
    before, after = text[start - 1 : start], text[end : end + 1]
    if before and before in "数何幾" + KANJI_NUMERALS:
        return True
    if _NOT_A_NUMBER.match(text, start) and not text.startswith(("一時間", "十分間", "十分後", "十分前"), start):
        return True
    if not match["unit"]:
        is_whole_text = start == 0 and text[end : end + 4] in ("", "。", "です", "です。")
        return not is_whole_text and (len(numeral) == 1 or bool(_KANJI.match(after)))
    return len(numeral) == 1 and bool(_KANJI.match(after)) and after not in quantities.AFTER_COUNTER + KANJI_NUMERALS


def is_same_amount(left: Term, right: Term) -> bool:
    """Compares base amounts if both terms have a unit, and otherwise the numbers before unit conversion."""
    if left.unit and right.unit:
        return bool(left.unit == right.unit and left.key == right.key)
    return bool(left.alternate_key == right.alternate_key)
