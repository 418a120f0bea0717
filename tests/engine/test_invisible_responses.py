"""A response of only invisible characters is empty."""

import pytest

import shinsa


def is_short(case):
    return len(case.response) < 100


@pytest.mark.parametrize(("response", "expected"), [("\u200b", False), ("\ufeff \u2060", False), ("\u200bはい", True)])
def test_invisible_response_does_not_pass(response, expected):
    assert shinsa.evaluate([{"prompt": "説明して", "response": response}], [is_short]).passed is expected
