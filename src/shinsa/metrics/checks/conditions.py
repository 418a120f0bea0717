"""Conditions on an answer's text. Each takes the text and the check's values, and returns (passed, reason)."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from shinsa.core import Message
from shinsa.metrics.checks.counts import KANJI, count_occurrences, split_paragraphs
from shinsa.metrics.differences import truncate_value
from shinsa.text.sentences import split_blocks, split_sentences
from shinsa.text.tokens import fold_case_and_width

CheckResult = tuple[bool, str]

SCRIPTS = {
    "hiragana": r"\p{Hiragana}",
    "katakana": r"\p{Katakana}",
    "kanji": r"\p{Han}",
    "digits": r"\p{Nd}",
    "emoji": r"\p{Emoji_Presentation}|\p{Extended_Pictographic}\ufe0f",
} | {
    name: rf"\p{{{name}}}"
    for name in ("latin", "hangul", "cyrillic", "greek", "arabic", "hebrew", "thai", "devanagari")
}

_DECORATION = " \t\n*_#>`\"'“”「」『』"
_TERMINATORS = ".!?。…"
_FENCED = re.compile(r"```[A-Za-z]*+(.*)```", re.DOTALL)
_LEAD_IN = re.compile(r"[:：]\**$")
_TITLE = re.compile(r"#{1,6} \S.*|\*\*.+\*\*|<<.+>>|『.+』|【.+】")
_KANJI_WITHOUT_READING = re.compile(rf"(?<![{KANJI}])[{KANJI}]++(?![ぁ-ゖ]*+[（(《][ぁ-ゖァ-ヺー・ ]++[）)》])")


def _format_list(items: Iterable[str]) -> str:
    return truncate_value(list(dict.fromkeys(items)))[1:].removesuffix("]")


def _require_none(label: str, items: list[str]) -> CheckResult:
    return (
        (False, Message(t"{label}: {len(items)}, such as {_format_list(items[:5])}."))
        if items
        else (True, Message(t"{label}: 0."))
    )


def _find_phrases(text: str, phrases: list[str]) -> list[str]:
    return [phrase for phrase in phrases if count_occurrences(text, phrase, "s|es|d|ed|ing")]


def _check_contains(text: str, phrases: list[str]) -> CheckResult:
    matches = _find_phrases(text, phrases)
    missing = [phrase for phrase in phrases if phrase not in matches]
    return not missing, Message(t"Missing: {_format_list(missing)}.") if missing else Message(
        t"Found: {_format_list(phrases)}."
    )


def _check_contains_any(text: str, phrases: list[str]) -> CheckResult:
    matches = _find_phrases(text, phrases)
    return bool(matches), Message(t"Found: {_format_list(matches)}.") if matches else Message(
        t"Found none of {_format_list(phrases)}."
    )


def _check_excludes(text: str, phrases: list[str]) -> CheckResult:
    matches = [
        f"{truncate_value(phrase)} ({count})" for phrase in phrases if (count := count_occurrences(text, phrase))
    ]
    return not matches, Message(t"Found: {', '.join(matches)}.") if matches else Message(
        t"Found none of {_format_list(phrases)}."
    )


def _normalize_variants(text: str) -> tuple[str, str]:
    """Returns the normalized text, both with and without surrounding Markdown and quotes."""
    text = " ".join(fold_case_and_width(text).replace("’", "'").split()).replace(". ", ".")
    return text, text.strip(_DECORATION)


def _has_prefix(text: str, phrase: str) -> bool:
    prefix = _normalize_variants(phrase)[0]
    return any(
        variant.startswith(prefix) and count_occurrences(variant[: len(prefix) + 1], prefix)
        for variant in _normalize_variants(text)
    )


def _has_suffix(text: str, phrase: str) -> bool:
    suffix = _normalize_variants(phrase)[0]
    normalized, stripped = _normalize_variants(text)
    variants = normalized, stripped, stripped.rstrip(_TERMINATORS + _DECORATION)
    return any(
        variant.endswith(suffix) and count_occurrences(variant[-len(suffix) - 1 :], suffix) for variant in variants
    )


def _check_starts_with(text: str, phrases: list[str]) -> CheckResult:
    return any(_has_prefix(text, phrase) for phrase in phrases), Message(t"It starts with {truncate_value(text[:60])}.")


def _check_ends_with(text: str, phrases: list[str]) -> CheckResult:
    return any(_has_suffix(text, phrase) for phrase in phrases), Message(t"It ends with {truncate_value(text[-60:])}.")


def _check_equals(text: str, answers: list[str]) -> CheckResult:
    actual, *accepted = (_normalize_variants(answer)[1].rstrip(_TERMINATORS) for answer in (text, *answers))
    return actual in accepted, Message(t"The answer is {truncate_value(text)}.")


def _check_line_starts_with(text: str, phrases: list[str]) -> CheckResult:
    line = next((line for line in text.splitlines() if _check_starts_with(line, phrases)[0]), None)
    return bool(line), Message(t"Found the line {truncate_value(line, 60)}.") if line else Message(
        t"No line starts with {_format_list(phrases)}."
    )


def _check_paragraphs_start_with(text: str, phrases: list[str]) -> CheckResult:
    paragraphs = split_paragraphs(text)
    for index, phrase in enumerate(phrases):
        if index >= len(paragraphs):
            return False, Message(t"Paragraphs: {len(paragraphs)}.")
        if phrase.strip() and not _has_prefix(paragraphs[index], phrase):
            return False, Message(t"Paragraph {index + 1} starts with {truncate_value(paragraphs[index][:40])}.")
    return True, Message("The paragraphs start as required.")


def _check_sentences_end_with(text: str, endings: list[str]) -> CheckResult:
    prose = [text[start:end] for kind, start, end in split_blocks(text) if kind not in ("heading", "row", "code")]
    sentences = [sentence for block in prose for sentence in split_sentences(block) if not _LEAD_IN.search(sentence)]
    if not sentences:
        return False, "Sentences: 0."
    return _require_none(
        Message("Sentences that end otherwise"),
        [sentence[-20:] for sentence in sentences if not _check_ends_with(sentence, endings)[0]],
    )


def _check_json(text: str, keys: list[str]) -> CheckResult:
    fenced = _FENCED.fullmatch(text)
    try:
        value: Any = msgspec.json.decode(fenced[1] if fenced else text)
    except (msgspec.DecodeError, RecursionError) as error:
        return False, Message(t"Not valid JSON ({error}).")
    objects = value if isinstance(value, list) and value else [value]
    missing = [key for key in keys if not all(isinstance(item, dict) and key in item for item in objects)]
    return not missing, Message(t"The JSON lacks {_format_list(missing)}.") if missing else Message("Valid JSON.")


def _check_letter_case(text: str, is_invalid: Callable[[str], bool], label: str) -> CheckResult:
    if text.lower() == text.upper():
        return False, Message("The answer has no letters that have a case.")
    return _require_none(label, [word for word in text.split() if any(map(is_invalid, word))])


def _check_only_scripts(text: str, scripts: list[str]) -> CheckResult:
    import regex

    if not any(map(str.isalpha, text)):
        return False, Message("The answer has no letters.")
    # Characters such as ー are in the Common script.
    allowed = "|".join([r"\p{Common}", *(SCRIPTS[name] for name in scripts)])
    return _require_none(Message("Letters of other scripts"), regex.findall(rf"(?!{allowed})\p{{L}}", text))


def _check_no_scripts(text: str, scripts: list[str]) -> CheckResult:
    import regex

    return _require_none(
        Message(t"Characters of {', '.join(scripts)}"), regex.findall("|".join(map(SCRIPTS.__getitem__, scripts)), text)
    )


def _check_title(text: str, delimiters: list[str]) -> CheckResult:
    if not delimiters:
        first_line = text.partition("\n")[0].strip()
        return bool(_TITLE.fullmatch(first_line)), Message(t"The first line is {truncate_value(first_line, 60)}.")
    for line in text.splitlines():
        title, closing, _ = line.partition(delimiters[0])[2].partition(delimiters[-1])
        if closing and title.strip():
            return True, Message(t"The title is {truncate_value(title, 60)}.")
    return False, Message(t"No title in {delimiters[0]} {delimiters[-1]}.")


def _check_wrapped(text: str, delimiters: list[str]) -> CheckResult:
    quote_table = str.maketrans("“”", '""')
    normalized, prefix, suffix = (part.translate(quote_table) for part in (text, delimiters[0], delimiters[-1]))
    is_wrapped = normalized.startswith(prefix) and normalized[len(prefix) :].endswith(suffix)
    return is_wrapped, Message(
        t"It starts with {truncate_value(text[:20])} and ends with {truncate_value(text[-20:])}."
    )


CONDITIONS: dict[str, Callable[[str, list[str]], CheckResult]] = {
    "contains": _check_contains,
    "contains_any": _check_contains_any,
    "excludes": _check_excludes,
    "starts_with": _check_starts_with,
    "ends_with": _check_ends_with,
    "equals": _check_equals,
    "line_starts_with": _check_line_starts_with,
    "paragraphs_start_with": _check_paragraphs_start_with,
    "sentences_end_with": _check_sentences_end_with,
    "json": _check_json,
    "lowercase": lambda text, _: _check_letter_case(text, str.isupper, Message("Words with capitals")),
    "uppercase": lambda text, _: _check_letter_case(text, str.islower, Message("Words with lower-case letters")),
    "only_scripts": _check_only_scripts,
    "no_scripts": _check_no_scripts,
    "furigana": lambda text, _: _require_none(
        Message("Kanji words without a reading"), _KANJI_WITHOUT_READING.findall(text)
    ),
    "title": _check_title,
    "wrapped": _check_wrapped,
}
