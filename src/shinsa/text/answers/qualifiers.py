"""Finds the words that give a number another sign, unit, period or subject than the prompt asks for."""

import re
from itertools import pairwise

from shinsa.text.answers import markers
from shinsa.text.answers.parsed_text import ParsedText, find_word_keys, get_word_key
from shinsa.text.facts.terms import Term

_MULTIPLIER_AFTER = re.compile(r"x\b| times\b|倍")
_YEAR = re.compile(r"(?<![\d,.$])((?:19|20)\d\d)(?![\d,]\d|\d)|(?<=FY)(\d\d)\b")
_CLAUSE_END = re.compile(r"[,;(、] ?(?!\d)")
_WORD = re.compile(r"[A-Za-z]+|[^A-Za-z ]+")


def find_changed_meaning(reference: ParsedText, answer: ParsedText, prompt: ParsedText, term: Term) -> str | None:
    """Returns text near the number `term` that may give it another sign, unit, period or subject than was asked for."""
    start, end = answer.get_sentence_span(term.start)
    clause_end = _CLAUSE_END.search(answer.folded, term.end, end)
    clause = answer.folded[start : clause_end.start() if clause_end else end]
    request = f"{prompt.folded} {reference.folded}"
    decrease = markers.DECREASE.search(clause)
    if decrease and term.key > 0 and not (markers.DECREASE.search(request) or reference.folded.endswith(")")):
        return decrease[0]
    if "%" in reference.folded and (multiplier := _MULTIPLIER_AFTER.search(answer.folded, term.start, term.end + 6)):
        return multiplier[0].strip()
    if not prompt.folded:
        return None
    increase = markers.INCREASE_BEFORE.search(answer.folded, start, term.start)
    if increase and not any(marker.search(request) for marker in (markers.INCREASE, markers.CHANGE)):
        return increase[0].strip()
    return _find_other_year(clause, request) or _find_other_modifier(clause.replace(term.text, "#"), answer, prompt)


def find_years(text: str) -> set[str]:
    """Returns the years that `text` names, with FY22 as 2022."""
    return {year or f"20{short_year}" for year, short_year in _YEAR.findall(text)}


def _find_other_year(clause: str, request: str) -> str | None:
    """Returns a year of `clause` if `request` names years and `clause` names none of them."""
    years, requested_years = find_years(clause), find_years(request)
    return min(years) if years and requested_years and requested_years.isdisjoint(years) else None


def _find_other_modifier(clause: str, answer: ParsedText, prompt: ParsedText) -> str | None:
    """Returns "gross margin" if `prompt` has "operating margin" and `answer` never says "operating"."""
    nouns = {
        get_word_key(noun)
        for modifier, noun in _list_word_pairs(prompt.folded)
        if get_word_key(modifier) not in answer.word_keys and modifier not in ("many", "much")
    }
    for modifier, noun in _list_word_pairs(clause):
        if get_word_key(noun) in nouns and get_word_key(modifier) not in prompt.word_keys:
            return f"{modifier} {noun}"
    return None


def _list_word_pairs(text: str) -> list[tuple[str, str]]:
    """Returns the pairs of adjacent content words."""
    pairs = pairwise(_WORD.findall(text))
    return [pair for pair in pairs if all(word.isalpha() and len(word) > 2 and find_word_keys(word) for word in pair)]
