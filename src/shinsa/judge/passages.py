"""Merges the sentence questions of a long response into questions on passages.

Each request repeats all the evidence, so one question for each sentence makes the judge's input grow with the product
of the response's length and the evidence's. The sentences of a passage that does not fully pass are asked again singly.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched, groupby

from shinsa.judge.questions import Question

MAX_PASSAGES = 60
"""Up to this many sentences are asked singly. More are merged into about this many passages: two requests."""

PASSAGE_GUIDANCE = (
    "The text is a passage of several sentences. Apply the following rules to each of its sentences in turn, and give "
    "the worst verdict that any sentence gets.\n"
)


def split_into_passages(questions: Sequence[Question]) -> list[tuple[int, ...]]:
    """Returns the indexes of `questions` in order, in groups that can each be asked as one question."""
    sentence_count = sum(map(_is_mergeable, questions))
    if sentence_count <= MAX_PASSAGES:
        return [(index,) for index in range(len(questions))]
    # The other questions take up part of the same requests.
    passage_count = max(MAX_PASSAGES - (len(questions) - sentence_count), MAX_PASSAGES // 2)
    passage_size = math.ceil(sentence_count / passage_count)
    passages: list[tuple[int, ...]] = []
    kinds = [replace(question, id="", text="", fallback=None) for question in questions]
    for _, run in groupby(range(len(questions)), kinds.__getitem__):
        indexes = list(run)
        passages += batched(indexes, passage_size if _is_mergeable(questions[indexes[0]]) else 1, strict=False)
    return passages


def build_passage_question(sentences: Sequence[Question]) -> Question:
    first = sentences[0]
    sentence_type = first.question_type
    passage_type = replace(
        sentence_type, name=f"{sentence_type.name} passage", guidance=PASSAGE_GUIDANCE + sentence_type.guidance
    )
    return replace(first, question_type=passage_type, text=" ".join(sentence.text for sentence in sentences))


def _is_mergeable(question: Question) -> bool:
    return question.question_type.is_mergeable and question.question_type.stage != "confirmation"
