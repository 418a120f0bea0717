"""Each IFEval constraint, written as checks, against the published checker's strict labels."""

from collections import Counter

import pytest
from support.calls import read_jsonl

from shinsa.core import Case, Turn
from shinsa.metrics.checks import parse_check

COUNT_CONSTRAINTS = {
    "capital_word_frequency": ("capital_words", "capital_frequency", None),
    "frequency": ("occurrences", "frequency", "keyword"),
    "letter_frequency": ("letters", "let_frequency", "letter"),
    "number_sentences": ("sentences", "num_sentences", None),
    "number_words": ("words", "num_words", None),
    "number_letters": ("characters", "num_letters", None),
    "kanji": ("kanji", "kanji_limit", None),
    "number_placeholders": ("placeholders", "num_placeholders", None),
    "number_highlighted_sections": ("highlights", "num_highlights", None),
    "multiple_sections": ("sections", "num_sections", "section_spliter"),
}
ARGUMENT_CONSTRAINTS = {
    "repeat_prompt": ("starts_with", "prompt_to_repeat"),
    "postscript": ("line_starts_with", "postscript_marker"),
    "existence": ("contains", "keywords"),
    "forbidden_words": ("excludes", "forbidden_words"),
    "end_checker": ("ends_with", "end_phrase"),
    "sentence_unified_end": ("sentences_end_with", "ending"),
}
FIXED_CONSTRAINTS = {
    "english_capital": ("uppercase", []),
    "english_lowercase": ("lowercase", []),
    "json_format": ("json", []),
    "furigana": ("furigana", []),
    "hiragana_only": ("only_scripts", ["hiragana"]),
    "katakana_only": ("only_scripts", ["katakana"]),
    "no_hiragana": ("no_scripts", ["hiragana"]),
    "no_katakana": ("no_scripts", ["katakana"]),
    "kansuuji": ("no_scripts", ["digits"]),
    "no_period": ("excludes", ["。"]),
    "en:no_comma": ("excludes", [","]),
    "ja:no_comma": ("excludes", ["、"]),
    "en:title": ("title", ["<<", ">>"]),
    "ja:title": ("title", ["『", "』"]),
    "en:quotation": ("wrapped", ['"']),
    "ja:quotation": ("wrapped", ["「", "」"]),
    "en:constrained_response": ("contains_any", ["My answer is yes.", "My answer is no.", "My answer is maybe."]),
    "ja:constrained_response": ("contains_any", ["はい、そうです。", "いいえ、違います。", "どちらとも言えません。"]),
}


def build_exact_count(kind, count, values=()):
    return {"kind": kind, "values": list(values), "at_least": count, "at_most": count}


def build_checks(constraint):
    """Returns no checks for a constraint that needs a judge: the language, or a sentence that ends in a noun."""
    language, _, name = constraint["type"].split(":")
    arguments = constraint["kwargs"]
    if name in COUNT_CONSTRAINTS:
        kind, limit_key, value_key = COUNT_CONSTRAINTS[name]
        is_upper_bound = {"less than", "未満"} & {item for key, item in arguments.items() if key.endswith("relation")}
        bound = {"at_most": arguments[limit_key] - 1} if is_upper_bound else {"at_least": arguments[limit_key]}
        default_values = {"en": "*", "ja": "《"}[language] if kind == "highlights" else []
        return [{"kind": kind, "values": arguments.get(value_key, default_values), **bound}]
    if name in ARGUMENT_CONSTRAINTS:
        return [{"kind": ARGUMENT_CONSTRAINTS[name][0], "values": arguments[ARGUMENT_CONSTRAINTS[name][1]]}]
    if fixed := FIXED_CONSTRAINTS.get(name) or FIXED_CONSTRAINTS.get(f"{language}:{name}"):
        return [{"kind": fixed[0], "values": fixed[1]}]
    match name:
        case "two_responses":
            return [build_exact_count("parts", 2, ["******"])]
        case "number_paragraphs":
            return [build_exact_count("parts", arguments["num_paragraphs"], ["***"])]
        case "number_bullet_lists":
            return [build_exact_count("bullets", arguments["num_bullets"])]
        case "number_numbered_lists":
            return [build_exact_count("numbered_items", arguments["num_items"])]
        case "nth_paragraph_first_word":
            starts = [""] * (arguments["nth_paragraph"] - 1) + [arguments["first_word"]]
            return [
                build_exact_count("paragraphs", arguments["num_paragraphs"]),
                {"kind": "paragraphs_start_with", "values": starts},
            ]
    return []


def iter_check_results(path):
    """Yields each row and constraint with the check results, which are empty if no check applies."""
    for row in read_jsonl(path):
        case = Case(row["id"], [Turn(response=row["response"])])
        for constraint in row["checks"]:
            yield row, constraint, [parse_check(check).run(case, case.turns[0]) for check in build_checks(constraint)]


# The Japanese labels fail lists whose bullets are not ・, and some answers that do contain their keyword.
@pytest.mark.parametrize(("name", "min_agreement"), [("ifeval_en", 0.98), ("ifeval_ja", 0.96)])
def test_checks_agree_with_the_published_checker(shared, name, min_agreement):
    outcomes = Counter(
        all(passed for passed, _ in results) == constraint["strict"] if results else None
        for _, constraint, results in iter_check_results(shared / "data" / f"{name}.jsonl")
    )
    decided_count = outcomes[True] + outcomes[False]
    print(f"{name}: code decides {decided_count} of {outcomes.total()}, and agrees on {outcomes[True]}")
    assert decided_count / outcomes.total() > 0.9
    assert outcomes[True] / decided_count >= min_agreement
