"""Parses the text of a label as a pass, a failure or a number."""

import math
import re
import unicodedata
from collections.abc import Collection
from typing import Any

from shinsa.core import InputError, suggest_name
from shinsa.formats.tables.cells import as_text, is_blank, normalize_integer

LabelValue = bool | float

_PASS_WORDS = "true t yes y pass passed ok good correct ○ ◯ 〇 ◎ ⭕ ✓ ✔ ✅ はい 合格 正 正しい 正解 良 良い 可"
_FAIL_WORDS = (
    "false f no n fail failed ng bad incorrect wrong × x ✕ ✖ ✗ ✘ ❌ いいえ 不合格 誤 誤り 不正解 不良 悪い 不可"
)
_VERDICTS_BY_WORD = dict.fromkeys(_PASS_WORDS.split(), True) | dict.fromkeys(_FAIL_WORDS.split(), False)
_INVISIBLE = dict.fromkeys(map(ord, "\ufe0e\ufe0f\ufeff\u200b"))
# `1,000` could be one or a thousand, so three digits after a comma are refused.
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*|,\d{1,2})?|\.\d+)(e[-+]?\d+)?( ?%)?", re.ASCII)


def normalize_cell(cell: Any) -> str:
    """Returns the text of `cell`, normalized for letter case, character width and padding."""
    return unicodedata.normalize("NFKC", as_text(normalize_integer(cell))).translate(_INVISIBLE).strip().casefold()


def read_label(cell: Any, location: str, positive: Collection[str] = (), hint: str = "") -> LabelValue | None:
    """Returns None for a blank `cell`. If `positive` is set, labels are class names, and those in it pass."""
    if is_blank(cell):
        return None
    word = normalize_cell(cell)
    if positive:
        return word in map(normalize_cell, positive)
    if word in _VERDICTS_BY_WORD:
        return _VERDICTS_BY_WORD[word]
    if _NUMBER.fullmatch(word) and math.isfinite(number := float(word.rstrip("%").replace(",", "."))):
        return number / 100 if word.endswith("%") else number
    suggestion = suggest_name(word, _VERDICTS_BY_WORD) if len(word) > 3 else ""
    raise InputError(
        f"{location}: the label {as_text(cell)[:60]!r} is not known.{suggestion} Write true/false, 1/0, "
        f"pass/fail, yes/no, OK/NG, ○/×, はい/いいえ or a number.{hint}"
    )
