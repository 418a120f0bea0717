import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.core import MetricInfo
from shinsa.report import numbers

RATE = MetricInfo("rate", threshold=0.8)
TOKENS = MetricInfo("tokens", high=None, unit="tokens")


@pytest.mark.parametrize(
    ("formatted", "expected"),
    [
        (numbers.format_value(0.7996, RATE), "0.7996"),
        (numbers.format_value(0.7 + 0.1, RATE), "0.80"),
        (numbers.format_value(0.999, RATE), "0.999"),
        (numbers.format_value(None, RATE), "–"),
        (numbers.format_with_unit(12345.6, TOKENS), "12,346 tokens"),
        (numbers.format_with_unit(0.003, TOKENS), "0.003 tokens"),
        (numbers.format_interval(0.951, 0.954), "0.951–0.954"),
        (numbers.format_interval(-0.5, 0.25), "-0.50 to 0.25"),
        (numbers.format_percent(0.9996), "99.96%"),
        (numbers.format_percent(1.0), "100%"),
        (numbers.format_dollars(0.00002), "$0.00002"),
        (numbers.format_dollars(0.0), "$0.00"),
        (numbers.format_duration(59.99), "1 min 0 s"),
    ],
)
def test_number_formats(formatted, expected):
    assert formatted == expected


@given(st.integers(0, 10**6), st.integers(0, 1000))
def test_rounding_preserves_side_of_threshold(millionths, thousandths):
    value, threshold = millionths / 10**6, thousandths / 1000
    formatted = float(numbers.format_value(value, MetricInfo("m", threshold=threshold)))
    assert (formatted >= threshold) == (value >= threshold)
