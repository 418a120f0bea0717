"""Counts the IFEval constraints that generated checks decided, and how many of those decisions were correct."""

from collections import Counter

from shinsa.core import CaseResult

# The kinds of check that can express each type of constraint. A type that is not here needs a judge.
KINDS = {
    "capital_word_frequency": "capital_words",
    "constrained_response": "contains_any equals",
    "end_checker": "ends_with",
    "english_capital": "uppercase",
    "english_lowercase": "lowercase",
    "existence": "contains",
    "forbidden_words": "excludes",
    "frequency": "occurrences",
    "furigana": "furigana",
    "hiragana_only": "only_scripts",
    "json_format": "json",
    "kanji": "kanji",
    "kansuuji": "no_scripts",
    "katakana_only": "only_scripts",
    "letter_frequency": "letters",
    "multiple_sections": "sections",
    "no_comma": "excludes",
    "no_hiragana": "no_scripts",
    "no_katakana": "no_scripts",
    "no_period": "excludes",
    "nth_paragraph_first_word": "paragraphs paragraphs_start_with",
    "number_bullet_lists": "bullets",
    "number_highlighted_sections": "highlights",
    "number_letters": "characters",
    "number_numbered_lists": "numbered_items",
    "number_paragraphs": "parts paragraphs",
    "number_placeholders": "placeholders",
    "number_sentences": "sentences",
    "number_words": "words",
    "postscript": "line_starts_with",
    "quotation": "wrapped",
    "repeat_prompt": "starts_with",
    "sentence_unified_end": "sentences_end_with",
    "title": "title",
    "two_responses": "parts",
}


def count_outcomes(results: list[CaseResult]) -> Counter[str]:
    """Constraints that use the same kinds of check, such as a minimum and a maximum, share one outcome."""
    counts: Counter[str] = Counter()
    for result in results:
        verdicts = [
            verdict
            for verdict in result.scores["instruction_following"].verdicts
            if verdict.rubric and verdict.rubric.check
        ]
        constraints = [
            (KINDS.get(constraint["type"].split(":")[2], ""), constraint["strict"])
            for constraint in result.case.columns["constraints"]
        ]
        for kinds, _ in constraints:
            check_results = [
                verdict.passed
                for verdict in verdicts
                if verdict.rubric and verdict.rubric.check and verdict.rubric.check["kind"] in kinds.split()
            ]
            expected = all(strict for other_kinds, strict in constraints if other_kinds == kinds)
            outcome = "right" if all(check_results) == expected else "wrong"
            counts[outcome if check_results else "judge"] += 1
    return counts
