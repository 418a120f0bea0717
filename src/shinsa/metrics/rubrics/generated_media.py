"""Whether a generated image or video shows what its prompt asked for."""

from collections.abc import Sequence
from typing import ClassVar

from msgspec.structs import replace

from shinsa.core import Case, Message, Rubric, Score, Status, Verdict
from shinsa.judge.questions import QuestionType
from shinsa.metrics.rubrics.adaptive import AdaptiveMetric
from shinsa.metrics.rubrics.base import YES_NO

_SUBJECT = (
    "The reply is a generated {kind}. Write one rubric for each thing that the prompt says must be seen in it, however "
    "many there are: each subject, and its number, colour, material and place; {more}the setting, the style and any "
    "lettering. Each is decided by looking, so none has a check and all are within reach."
)


class GeneratedMedia(AdaptiveMetric):
    """An adaptive metric whose rubrics are about a generated image or video."""

    kind: ClassVar[str]
    question_type = QuestionType(
        "picture rubric",
        "Is the rubric true of the image or video in `answer_attachments` of the turn under examination? Go only by "
        "what you see there, and first say what that is: the prompt and the answer's words show nothing. Count for "
        "yourself. What cannot be made out is not shown.",
        YES_NO,
    )

    def list_turn_indices(self, case: Case) -> Sequence[int | None]:
        media_kinds = [[media.mime_type.partition("/")[0] for media in turn.response_media] for turn in case.turns]
        # A turn that has not run yet may still produce media.
        return [
            index for index, kinds in enumerate(media_kinds) if self.kind in kinds or case.turns[index].response is None
        ]

    def list_rubrics(self, case: Case, turn: int | None) -> list[Rubric]:
        """Removes `check` and `gap` from generated rubrics, because a check reads the text and not the media."""
        rubrics = super().list_rubrics(case, turn)
        return [replace(rubric, check=None, gap=None) if self.accepts_rubric(rubric) else rubric for rubric in rubrics]

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        if not self.list_turn_indices(case):
            return Score(0.0, Message(t"The answer has no {Message(self.kind)}."), Status.FAILED)
        return super().compute_score(case, verdicts)


class GeckoText2Image(GeneratedMedia):
    """The share of the things that the prompt asks for that the generated image shows."""

    name = "gecko_text2image"
    kind = "image"
    subject = _SUBJECT.format(kind=kind, more="")


class GeckoText2Video(GeneratedMedia):
    """The share of the things that the prompt asks for that the generated video shows."""

    name = "gecko_text2video"
    kind = "video"
    subject = _SUBJECT.format(kind=kind, more="each action and the order of the actions; how the camera moves; ")
