"""Reads the small text files of model-labelled answers."""

from typing import NamedTuple

ANSWER_MARKERS = ("+ ", "> ", "- ", "< ", "! ")


class LabelledAnswer(NamedTuple):
    marker: str
    reference: str
    answer: str
    prompt: str


def read_labelled_answers(path):
    """Yields each answer with its block's reference and prompt. The file's header explains the markers."""
    for block in path.read_text(encoding="utf-8").strip().split("\n\n")[1:]:
        lines = [line.replace("\\n", "\n") for line in block.splitlines()]
        prompt = "".join(line[2:] for line in lines if line.startswith("? "))
        (reference,) = [line for line in lines if not line.startswith((*ANSWER_MARKERS, "? "))]
        for line in lines:
            if line.startswith(ANSWER_MARKERS):
                yield LabelledAnswer(marker=line[0], reference=reference, answer=line[2:], prompt=prompt)
