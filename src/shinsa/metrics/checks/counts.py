"""Counters of words, sentences, list items and other elements of an answer."""

import re
import unicodedata
from collections.abc import Callable

from shinsa.core import Message
from shinsa.text.sentences import split_blocks, split_sentences
from shinsa.text.tokens import fold_case_and_width

KANJI = r"\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff々"
_UNSPACED = rf"{KANJI}\u3041-\u30fa\u30fc"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}—–/|]+")
_HORIZONTAL_RULE = re.compile(r"^[ \t]*+(?:[*_-][ \t]*+){3,}+$", re.MULTILINE)
_HIGHLIGHT = re.compile(r"(\*{1,3})(?![\s*])[^*\n]++\1|(?<!\w)(_{1,2})(?![\s_])[^_\n]++\2(?!\w)|《[^《》\n]++》")
_PLACEHOLDER = re.compile(r"\[[^\[\]\n]++\](?!\()|［[^［］\n]++］")
_TERMINATOR = re.compile(r"[.!?。｡．！？…](?:\[\d+\]|[\W_])*$")
_NUMBER = r"(?:\d{1,4}|[一二三四五六七八九十]{1,3}|(?:[ivx]{1,5}|[a-z])\b)"


def split_words(text: str) -> list[str]:
    """Splits on whitespace, and treats each Japanese or Chinese character as a word, as word processors do."""
    return [word for word in _WORD.findall(text) if any(map(str.isalnum, word))]


def split_paragraphs(text: str) -> list[str]:
    return [part.strip() for part in re.split(r"\n\s*\n", _HORIZONTAL_RULE.sub("", text)) if part.strip()]


def count_occurrences(text: str, phrase: str, suffixes: str = "") -> int:
    """Counts `phrase`, ignoring case and width. In a spaced script it matches whole words plus `suffixes`."""
    phrase = fold_case_and_width(phrase).strip()
    spaced = rf"[^\W_{_UNSPACED}\u0e00-\u0eff\uac00-\ud7af]"
    before = f"(?<!{spaced})" if re.match(spaced, phrase) else ""
    after = f"(?:{suffixes})?(?!{spaced})" if re.match(spaced, phrase[-1:]) else ""
    body = r"\s+".join(map(re.escape, _normalize_apostrophes(phrase).split()))
    return len(re.findall(before + body + after, _normalize_apostrophes(fold_case_and_width(text))))


def _normalize_apostrophes(text: str) -> str:
    return text.replace("’", "'")


def _count_sentences(text: str) -> int:
    """A line without a terminator, such as a title or greeting, counts as part of the next sentence."""
    unquoted = re.sub('["“”]', "", text)  # A quoted passage has as many sentences as it would unquoted.
    terminated = [bool(_TERMINATOR.search(sentence[-12:])) for sentence in split_sentences(unquoted)]
    return sum(terminated[:-1]) + bool(terminated)


def _count_sections(text: str, marker: str) -> int:
    """Counts the distinct numbers in `Section 2` or `第2章`, so that a cross-reference adds nothing."""
    name = re.escape(fold_case_and_width(marker).strip())
    pattern = rf"(?<![a-z]){name} ?({_NUMBER})" if marker.isascii() else rf"({_NUMBER}) ?{name}|{name} ?(\d{{1,4}})"
    return len(set(re.findall(pattern, fold_case_and_width(text))))


def _count_bullets(text: str, symbol: str) -> int:
    markers = (text[max(start - 8, 0) : start] for kind, start, _ in split_blocks(text) if kind == "bullet")
    return sum(symbol in marker.rpartition("\n")[2] for marker in markers)


def _count_highlights(text: str, symbol: str = "") -> int:
    return sum(match[0].startswith(symbol[:1]) for match in _HIGHLIGHT.finditer(text))


def _make_block_counter(kind: str) -> Callable[[str], int]:
    return lambda text: sum(block.kind == kind for block in split_blocks(text))


COUNTERS: dict[str, Callable[[str], int]] = {
    "words": lambda text: len(split_words(text)),
    "characters": lambda text: len(unicodedata.normalize("NFC", text).replace("\n", "")),
    "sentences": _count_sentences,
    "paragraphs": lambda text: len(split_paragraphs(text)),
    "lines": lambda text: sum(bool(line.strip()) for line in text.splitlines()),
    "bullets": _make_block_counter("bullet"),
    "numbered_items": _make_block_counter("numbered"),
    "headings": _make_block_counter("heading"),
    "highlights": _count_highlights,
    "placeholders": lambda text: len(_PLACEHOLDER.findall(text)),
    "capital_words": lambda text: sum(word.isupper() for word in split_words(text)),
    "kanji": lambda text: len(re.findall(f"[{KANJI}]", text)),
}

VALUE_COUNTERS: dict[str, tuple[str, Callable[[str, str], int]]] = {
    "occurrences": (Message("Occurrences of"), lambda text, phrase: count_occurrences(text, phrase, "s|es")),
    "letters": (Message("Occurrences of"), lambda text, letter: text.lower().count(letter.lower())),
    "bullets": (Message("Bullets marked"), _count_bullets),
    "highlights": (Message("Highlights marked"), _count_highlights),
    "sections": (Message("Sections marked"), _count_sections),
    "parts": (
        Message("Parts separated by"),
        lambda text, separator: sum(bool(part.strip()) for part in text.split(separator)),
    ),
}
"""Counters that take one of the check's values, each with its label for the reason."""
