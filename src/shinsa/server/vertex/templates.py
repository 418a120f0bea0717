"""Metrics defined by a prompt template: custom ones, and prebuilt ones that the SDK loads from a Google bucket."""

import re
import unicodedata
from typing import Any

from shinsa.core import Criterion, InputError, to_json
from shinsa.metrics.registry import METRICS

PREBUILT_METRICS = (
    "coherence",
    "fluency",
    "verbosity",
    "summarization_quality",
    "question_answering_quality",
    "multi_turn_chat_quality",
    "multi_turn_safety",
)
_PLACEHOLDER_TEMPLATE = "Shinsa's {} of {{response}}, given {{history}} and {{prompt}}."
"""The SDK sends the template back, with the values of its placeholders."""
_METRICS_BY_TEMPLATE = {_PLACEHOLDER_TEMPLATE.format(name): name for name in PREBUILT_METRICS}
PREBUILT_OBJECTS = {
    f"vertex-ai-generative-ai-eval-sdk-resources/metrics/{name}/v1.json": to_json(
        {"name": name, "prompt_template": text}
    )
    for text, name in _METRICS_BY_TEMPLATE.items()
}
_VERBOSITY_OPTIONS = {
    "criteria": "How does the answer's length compare with what the request needs?",
    "rating_scale": {
        -2: "Far too short: the main point is missing.",
        -1: "A little short.",
        0: "As long as it needs to be.",
        1: "A little long.",
        2: "Far too long: the main point is buried.",
    },
}
"""The best grade of Google's scale is its midpoint, unlike that of Shinsa's `verbosity`."""

_NUMBER = r"-?[0-9]{1,3}(?:\.[0-9]{1,3})?"
_GRADE = re.compile(rf"^[ \t]*(?:[-*・][ \t]+)?\**({_NUMBER})\**(?: ?点| ?\([^()\n]*\))?\** ?[:=](.*)", re.MULTILINE)
_SCALE_HEADING = re.compile(r"^#+ *(?:rating|scor|scale|評価基準|採点).*", re.IGNORECASE | re.MULTILINE)
_RANGE = re.compile(
    rf"(?<![0-9.-])({_NUMBER}) ?点?(?: ?\([^()\n]*\))? ?(?:-|–|~|〜|\.\.|to|and|or|から|か) ?({_NUMBER})"
    r"(?![0-9]| ?(?:sentence|word|line|bullet|paragraph|文|行|語|字|個|つ))"
)
_GRADING_KEYWORD = re.compile(
    r"\b(?:rat(?:e|ing)|scor|scale|grade|return|output)|評価|採点|スコア|段階|点", re.IGNORECASE
)
_STANDALONE_NUMBER = re.compile(rf"(?<![0-9A-Za-z.-]){_NUMBER}")
_MAX_GRADE_COUNT = 21


def build_prebuilt_criterion(name: str) -> Criterion:
    return (
        Criterion("verbosity_v1", _VERBOSITY_OPTIONS | {"threshold": None}) if name == "verbosity" else Criterion(name)
    )


def build_template_criterion(name: str, template: str, system_instruction: str | None) -> Criterion:
    """Returns a criterion without a threshold, because a template does not specify which end of its scale is better."""
    if template in _METRICS_BY_TEMPLATE:
        return build_prebuilt_criterion(_METRICS_BY_TEMPLATE[template])
    text = "\n\n".join(filter(None, (system_instruction, template)))
    text = text.replace("{conversation_history}", "{history}")
    text = text.replace("{agent_data}", "{history} {prompt} {steps} {response}")
    options: dict[str, Any] = {"prompt_template": text, "rating_scale": parse_rating_scale(text), "threshold": None}
    return Criterion(f"{name} (template)" if name in METRICS else name, options)


def parse_rating_scale(template: str) -> dict[float, str]:
    """Parses the grades and their descriptions from `template`. The judge needs an explicit list of grades."""
    text = unicodedata.normalize("NFKC", template)
    sections = [section.partition("\n#")[0] for section in _SCALE_HEADING.split(text)[1:]]
    explicit_grades = next((grades for part in (*sections, text) if len(grades := _parse_grade_lines(part)) > 1), {})
    lines = [line for line in text.splitlines() if _GRADING_KEYWORD.search(line)]
    ranges = {(float(low), float(high)) for line in lines for low, high in _RANGE.findall(line)}
    ranges = {(low, high) for low, high in ranges if low < high}
    if explicit_grades and (
        len(ranges) != 1 or (sections and explicit_grades.keys() <= _parse_grade_lines("\n".join(sections)).keys())
    ):
        return explicit_grades
    if not ranges and {float(number) for line in lines for number in _STANDALONE_NUMBER.findall(line)} == {0, 1}:
        return dict.fromkeys((0.0, 1.0), "")
    if len(ranges) != 1:
        raise InputError(
            f"The template states {'several scales' if ranges else 'no scale'}. Use one, as in 'Rate from 1 to 5', or "
            "one line for each grade, as in '1: rude'."
        )
    [(low, high)] = ranges
    is_binary = any(re.search(r"0 ?(?:or|か) ?1", line) for line in lines)
    return {
        grade: explicit_grades.get(grade, "")
        for grade in ((low, high) if is_binary else _interpolate_grades(low, high))
    }


def _parse_grade_lines(text: str) -> dict[float, str]:
    return {float(grade): meaning.strip() for grade, meaning in _GRADE.findall(text)}


def _interpolate_grades(low: float, high: float) -> list[float]:
    span = high - low
    count = 10 if span <= 1 or not span.is_integer() else min(int(span), _MAX_GRADE_COUNT - 1)
    return [round(low + span * step / count, 3) for step in range(count + 1)]
