"""Finds the segments of a text to highlight: differences, and unsupported sentences."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby

from rapidfuzz.distance import Indel

from shinsa.core import Score, Verdict

MAX_TOKENS = 5000
"""Longer texts are shown without highlights, since aligning them takes quadratic time."""
MIN_SIMILARITY = 0.4
"""Below this, highlights would cover nearly all of both texts."""
UNSUPPORTED_LABELS = ("unsupported", "contradictory", "disputed")

_TOKEN = re.compile(r"(?:[^\W\u3040-\u9fff]|(?<=\d)[.,](?=\d))+ *|\s+|. *")

Segments = list[tuple[str, bool]]


def _merge_tokens(tokens: Segments) -> Segments:
    segments: Segments = []
    for changed, group in groupby(tokens, lambda token: token[1]):
        text = "".join(text for text, _ in group)
        highlighted = text.rstrip(" ") or text
        segments += [(highlighted, True), (text[len(highlighted) :], False)] if changed else [(text, False)]
    return [segment for segment in segments if segment[0]]


def diff_texts(expected: str, actual: str) -> tuple[Segments, Segments]:
    """Splits each text into (segment, whether the other text lacks it) pairs."""
    left, right = _TOKEN.findall(expected), _TOKEN.findall(actual)
    words = [token.rstrip(" ") for token in left], [token.rstrip(" ") for token in right]
    if max(len(left), len(right)) > MAX_TOKENS or (
        len(left) + len(right) > 12 and Indel.normalized_similarity(*words) < MIN_SIMILARITY
    ):
        return [(expected, False)], [(actual, False)]
    opcodes = Indel.opcodes(*words)
    if all(opcode.tag == "equal" for opcode in opcodes):  # they differ in spaces alone, if at all
        opcodes = Indel.opcodes(left, right)
    return (
        _merge_tokens(
            [("".join(left[op.src_start : op.src_end]), op.tag != "equal") for op in opcodes if op.tag != "insert"]
        ),
        _merge_tokens(
            [("".join(right[op.dest_start : op.dest_end]), op.tag != "equal") for op in opcodes if op.tag != "delete"]
        ),
    )


def group_sentences_by_turn(scores: Mapping[str, Score], last_turn: int) -> dict[int, list[list[Verdict]]]:
    """Returns, for each turn, the sentence verdicts of each metric that found an unsupported sentence."""
    verdicts_by_turn: dict[int, list[list[Verdict]]] = {}
    for score in scores.values():
        if any(verdict.label in UNSUPPORTED_LABELS for verdict in score.verdicts):
            turns: dict[int, list[Verdict]] = {}
            for verdict in score.verdicts:
                if verdict.text and not verdict.rubric:
                    turns.setdefault(last_turn if verdict.turn is None else verdict.turn, []).append(verdict)
            for turn, verdicts in turns.items():
                verdicts_by_turn.setdefault(turn, []).append(verdicts)
    return verdicts_by_turn


def split_unsupported_sentences(text: str, sentences: Iterable[list[Verdict]]) -> list[tuple[str, Verdict | None]]:
    """Splits `text` into segments, each with its unsupported verdict or None."""
    spans = []
    for verdicts in sentences:
        # Searching in sentence order prevents a short sentence from matching inside an earlier one.
        cursor = 0
        for verdict in verdicts:
            if (start := text.find(verdict.text, cursor)) >= 0:
                cursor = start + len(verdict.text)
            else:
                start = text.find(verdict.text)
            if start >= 0 and verdict.label in UNSUPPORTED_LABELS:
                spans.append((start, start + len(verdict.text), verdict))
    segments: list[tuple[str, Verdict | None]] = []
    offset = 0
    for start, end, verdict in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > offset:
            segments += [(text[offset:start], None), (text[max(start, offset) : end], verdict)]
            offset = end
    return [segment for segment in [*segments, (text[offset:], None)] if segment[0]]
