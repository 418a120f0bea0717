from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.text.facts.normalizer import fold
from shinsa.text.facts.values import find_values


def parse_values(text):
    return [(term.kind, term.key, term.unit) for term in find_values(fold(text))]


@pytest.mark.parametrize(
    ("text", "amount", "unit"),
    [
        ("JPY 40000", 40000, "JPY"),
        ("４万５千円", 45000, "JPY"),
        ("1億2000万人", 120_000_000, "person"),
        ("1.5万円", 15000, "JPY"),
        ("$1.5 million", 1_500_000, "USD"),
        ("two hundred and twenty-one", 221, ""),
        ("a dozen", 12, ""),
        ("▲500円", -500, "JPY"),
        ("-$5", -5, "USD"),
        ("5 degrees below zero", -5, ""),
        ("a 2-night stay", 2, "night"),
        ("1 hour and 30 minutes", 5400, "second"),
        ("3割", 30, "percent"),
        ("5m", 5, "metre"),
        ("5M", 5_000_000, ""),
        ("born in 19601.", 1960, ""),
        ("7 of them[12]", 7, ""),
    ],
)
def test_amounts(text, amount, unit):
    assert parse_values(text) == [("number", amount, unit)]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("3〜5万円", [30000, 50000]),
        ("100円-200円", [100, 200]),
        ("1951–52", [1951, 1952]),
        ("二泊三日", [2, 3]),
        ("June 10-12, 2025", [(2025, 6, 10), (2025, 6, 12)]),
        ("6月10日から12日", [(0, 6, 10), (0, 6, 12)]),
        ("2025-06-10T15:00:00Z", [(2025, 6, 10), 900]),
        ("on May 21: a flight", [(0, 5, 21)]),
        ("令和元年5月1日", [(2019, 5, 1)]),
        ("25/12/2025", [(2025, 12, 25)]),
        ("12 am, 12 pm, 午後3時半", [0, 720, 930]),
        ("#W123, C-KYOTO, ann_9, 03-1234-5678", ["w123", "ckyoto", "ann9", "0312345678"]),
    ],
)
def test_ranges_dates_times_and_ids(text, keys):
    assert [key for _, key, _ in parse_values(text)] == keys


@pytest.mark.parametrize(
    "text", ["千葉と九州", "一緒に", "十分な量", "六本木", "数十人", "一般的", "統一", "You may march on."]
)
def test_words_are_not_numbers(text):
    assert parse_values(text) == []


def format_kanji(number):
    for size, name in ((10**8, "億"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十")):
        if number >= size:
            count, remainder = divmod(number, size)
            return ("" if count == 1 and size < 10**4 else format_kanji(count)) + name + format_kanji(remainder)
    return " 一二三四五六七八九"[number].strip()


@given(st.integers(1, 10**11))
def test_kanji_and_digits_parse_to_equal_values(number):
    assert (
        parse_values(f"料金は{format_kanji(number)}円です")
        == parse_values(f"¥{number:,}")
        == [("number", number, "JPY")]
    )


@given(st.dates(date(1900, 1, 1), date(2099, 12, 31)))
def test_date_formats_parse_to_equal_values(day):
    spellings = [
        day.isoformat(),
        f"{day:%B} {day.day}, {day.year}",
        f"{day:%d %b %Y}",
        f"{day.year}年{day.month}月{day.day}日",
    ]
    assert [parse_values(spelling) for spelling in spellings] == [[("date", (day.year, day.month, day.day), "")]] * len(
        spellings
    )
