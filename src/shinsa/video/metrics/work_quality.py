"""Grades a description of the work in a video from 1 to 5, on four axes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from shinsa.core import Case, Message, MissingInput, Score, Verdict, join_messages
from shinsa.core.messages import join_sentences
from shinsa.formats.steps import get_video
from shinsa.judge.questions import Question
from shinsa.metrics.aggregation import aggregate_verdicts
from shinsa.metrics.base import JudgedMetric, Metric
from shinsa.metrics.judged.graded import build_grading_type, rescale_score
from shinsa.video.metrics.step_alignment import validate_expected_times

AXES = {
    "accuracy": (
        "What was done: the kind of work, the actions and the objects.",
        "Every action and object is right, and no step is missing or invented.",
        "One small slip, such as a loose name for a part, that would not mislead a worker.",
        "The work is recognised, but one step is wrong, missing or invented.",
        "Several steps are wrong, missing or invented.",
        "It describes other work, or none.",
    ),
    "detail": (
        "How it was done: which hand, where, in which direction and how many.",
        "Every step gives the hand and the place or direction rightly, wherever they can be seen.",
        "Most steps do, and none gives them wrongly.",
        "About half do, or one gives them wrongly.",
        "Bare actions with hardly any such detail, or several wrong details.",
        "No detail, or mostly wrong detail.",
    ),
    "chronology": (
        "When it was done: the order of the steps, and where each starts and ends.",
        "The order is right, and every start and end is as close as the evidence can show.",
        "The order is right, and a few starts or ends are a little off.",
        "The order is right, but times are far off or absent, or steps are run together.",
        "Two steps are in the wrong order.",
        "The order cannot be followed, or is mostly wrong.",
    ),
    "conciseness": (
        "How it reads: one purpose a step, in few words. Do not mark it for being wrong or for being JSON.",
        "Each step can be taken in at a glance, and nothing is repeated.",
        "A few needless words.",
        "Some steps are wordy, repeated or cut too fine.",
        "Padding or repetition hides the work.",
        "It cannot be used as a manual.",
    ),
}

_GUIDANCE = (
    "The answer describes the manual work in the user's video. Grade it on the question's axis alone. Hold it against "
    "the attached video and, where they are given, `true_steps` or the accepted answers, which win where the two "
    "differ. Left and right are the worker's own. Still frames leave gaps, so do not call a thing wrong only because "
    'no frame caught it. "unknown" for what cannot be seen is no fault. When torn between two grades, give the lower.'
)
QUESTION_TYPES = {
    axis: build_grading_type(
        f"work {axis}", f"{_GUIDANCE}\n{subject}", dict(zip(range(5, 0, -1), levels, strict=True)), "work"
    )
    for axis, (subject, *levels) in AXES.items()
}


class WorkMetric(JudgedMetric):
    """The base of the metrics that grade a work description on `axes`, from 1 to 5."""

    version = 2
    low = 1.0
    high = 5.0
    axes: ClassVar[tuple[str, ...]]

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        if not (get_video(case) or case.references or case.columns.get("reference_steps") is not None):
            return []
        validate_expected_times(case)
        # A single-axis metric asks the same question as work_quality, and must share its verdict.
        judge_spec = replace(self.judge_model_options.build_judge_spec(), shares_requests=True)
        last_turn = len(case.turns) - 1
        return [
            Question(id=axis, question_type=QUESTION_TYPES[axis], judge_spec=judge_spec, text=axis, turn=last_turn)
            for axis in self.axes
        ]

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        if not verdicts:
            raise MissingInput(Message("no video, reference_steps or reference"))
        return rescale_score(aggregate_verdicts(verdicts), 1, 5)


class WorkQuality(WorkMetric):
    """The mean of accuracy, detail, chronology and conciseness, from 1 to 5, for a description of work in a video."""

    name = "work_quality"
    axes = tuple(AXES)

    threshold: float | None = 3.5

    def list_submetrics(self) -> list[Metric]:
        metric_classes = (WorkAccuracy, WorkDetail, WorkChronology, WorkConciseness)
        return [
            metric_class(judge_model_options=self.judge_model_options.model_copy(deep=True))
            for metric_class in metric_classes
        ]

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        score = super().compute_score(case, verdicts)
        if score.value is not None:
            lowest = min(verdicts, key=lambda verdict: verdict.label)
            names = [verdicts[0].id.capitalize(), *(verdict.id for verdict in verdicts[1:])]
            grades = join_messages(
                ", ", (Message(name) + " " + Message(v.label) for name, v in zip(names, verdicts, strict=True))
            )
            score.reason = join_sentences(Message(t"{grades}."), lowest.reason)
        return score


class WorkAccuracy(WorkMetric):
    """Whether the actions and objects are those in the video, from 1 to 5."""

    name = "work_accuracy"
    axes = ("accuracy",)


class WorkDetail(WorkMetric):
    """Whether the steps say which hand, where and how, from 1 to 5."""

    name = "work_detail"
    axes = ("detail",)


class WorkChronology(WorkMetric):
    """Whether the steps have the right order and times, from 1 to 5."""

    name = "work_chronology"
    axes = ("chronology",)


class WorkConciseness(WorkMetric):
    """Whether the steps are quick to read, from 1 to 5."""

    name = "work_conciseness"
    axes = ("conciseness",)
