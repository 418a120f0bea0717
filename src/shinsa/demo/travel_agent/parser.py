"""Extracts the details of a trip from a Japanese or English message."""

import datetime
import re
import unicodedata
from dataclasses import dataclass

from .tools import JAPANESE_NAMES

INTEREST_PATTERNS = {
    "night view": r"夜景|night ?view|city lights",
    "hot springs": r"温泉|hot spring|onsen",
    "temples": r"寺|神社|temple|shrine",
    "history": r"歴史|histor",
    "seafood": r"海鮮|寿司|seafood|sushi",
    "beaches": r"ビーチ|海(?![外道])|beach|snorkel",
    "food": r"グルメ|食べ|ラーメン|food|ramen|\beat\b",
    "nature": r"自然|ハイキング|nature|hiking",
}
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
NUMBERS = {word: n for n, word in enumerate(("one", "two", "three", "four", "five", "six", "seven", "eight"), 1)}
NUMBERS |= {kanji: n for n, kanji in enumerate("一二三四五六七八九十", 1)}
COUNT_PATTERN = rf"(\d{{1,3}}|{'|'.join(NUMBERS)})"
MONTH_PATTERN = rf"({'|'.join(MONTHS)})[a-z]*\.?"


@dataclass
class TripRequest:
    """What the traveller asked for. A detail that was not mentioned is None."""

    is_japanese: bool
    wants_booking: bool
    declines_booking: bool
    interest: str | None
    destination: str | None
    plan_id: str | None
    budget_yen: int | None
    nights: int | None
    date: str | None
    travellers: int | None


def parse_trip_request(message: str) -> TripRequest:
    text = unicodedata.normalize("NFKC", message).lower()
    declines_booking = bool(
        re.search(r"予約(は|を)?(まだ)?(しない|せず|不要|やめ)|キャンセル|(n't|not) (book|reserve)|cancel", text)
    )
    plan_id = re.search(r"(?<![a-z])[a-z]{3}-\d(?!\d)", text)
    return TripRequest(
        is_japanese=bool(re.search(r"[ぁ-んァ-ン一-龥]", text)),
        wants_booking=bool(re.search(r"予約|申し込|\bbook\b|\breserve\b", text)) and not declines_booking,
        declines_booking=declines_booking,
        interest=next((interest for interest, pattern in INTEREST_PATTERNS.items() if re.search(pattern, text)), None),
        destination=next(
            (name for name, name_ja in JAPANESE_NAMES.items() if name.lower() in text or name_ja in text), None
        ),
        plan_id=plan_id[0].upper() if plan_id else None,
        budget_yen=_parse_budget(text.replace(",", "")),
        nights=_parse_count(rf"{COUNT_PATTERN}[ -]?(?:泊|night)", text),
        date=_parse_date(text),
        travellers=_parse_traveller_count(text),
    )


def _parse_traveller_count(text: str) -> int | None:
    # The demo's first flaw: Japanese also counts people with 名, as in 2名. Make it (?:人|名|...) and run again.
    count = _parse_count(rf"{COUNT_PATTERN} ?(?:人|people|persons?|adults?|travell?ers?|guests?|of us)", text)
    return count or _parse_count(rf"(?:for|party of) {COUNT_PATTERN}\b(?![ -]?(?:night|day|yen|,\d))", text)


def _parse_count(pattern: str, text: str) -> int | None:
    """Returns the largest number that `pattern` captures in `text`, or None."""
    matches = re.findall(pattern, text)
    return max(NUMBERS.get(word) or int(word) for word in matches) if matches else None


def _parse_budget(text: str) -> int | None:
    if match := re.search(r"(\d{1,4}(?:\.\d)?|[一二三四五六七八九十])万(?:(\d)千|(\d{4}))?", text):
        ten_thousands = NUMBERS.get(match[1]) or float(match[1])
        return round(ten_thousands * 10000) + int(match[2] or 0) * 1000 + int(match[3] or 0)
    match = re.search(r"(\d{1,9}) ?(?:円|yen|jpy)|(?:¥|予算は?|budget (?:is |of )?)(\d{1,9})", text)
    return int(match[1] or match[2]) if match else None


def _parse_date(text: str) -> str | None:
    """Returns the date in `text` as YYYY-MM-DD. Without a year, it is the next occurrence of that day."""
    if match := re.search(r"(?:(\d{4})[年/-])?(\d{1,2})[月/-](\d{1,2})", text):
        year, month, day = match[1], int(match[2]), int(match[3])
    elif match := re.search(rf"\b(\d{{1,2}})(?:st|nd|rd|th)? {MONTH_PATTERN}(?:,? (\d{{4}}))?", text):
        year, month, day = match[3], MONTHS.index(match[2]) + 1, int(match[1])
    elif match := re.search(rf"\b{MONTH_PATTERN} (\d{{1,2}})(?:st|nd|rd|th)?\b(?:,? (\d{{4}}))?", text):
        year, month, day = match[3], MONTHS.index(match[1]) + 1, int(match[2])
    else:
        return None
    today = datetime.date.today()
    if not year:
        has_passed = (month, day) < (today.month, today.day)
        year = today.year + 1 if has_passed else today.year
    return f"{year}-{month:02}-{day:02}"
