"""The `step_support` metric: a judge checks each step against frames from the step's time range."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace
from pydantic import Field

from shinsa.core import (
    Case,
    InputError,
    Media,
    Message,
    MissingInput,
    NotApplicable,
    Score,
    Status,
    Step,
    Verdict,
    join_messages,
)
from shinsa.core.score import DEFAULT_DOUBT
from shinsa.core.steps import UNKNOWN
from shinsa.formats.steps import get_video
from shinsa.judge.evidence import omit_empty_fields
from shinsa.judge.questions import Question, QuestionType
from shinsa.judge.video_input import MAX_FRAMES, Clip
from shinsa.media import probe_video
from shinsa.metrics.aggregation import format_truncated_list
from shinsa.metrics.base import JudgedMetric
from shinsa.video.metrics.step_alignment import MAX_STEPS, format_step, read_actual_steps
from shinsa.video.metrics.step_bounds import build_bounded_score

SUPPORTED, CONTRADICTED, CANNOT_TELL = "supported", "contradicted", "cannot_tell"
REQUIRED_EVIDENCE = {
    "light": Message("more light or a sharper picture"),
    "angle": Message("another camera angle"),
    "parts_list": Message("a parts list in the case's context"),
    "frames": Message("more frames (frames_per_step)"),
    "review": Message("a look by someone who knows the work"),
}

STEP_QUESTION = QuestionType(
    "step",
    "The text is the title of one step in a work manual, and the question's attachment has frames from that step's "
    "own interval. Do those frames show the step as it is written? First see what the hands do, and to what; then "
    "check each thing that the step states: the action, the object with its colour and number, the tool, the hand and "
    "the place. Left and right are the worker's own: follow the arm to the body, or see which side the thumb is on. "
    "What the step does not state counts neither way, but work that visibly goes wrong is not the step as "
    "written. Go by no other question's frames, and never by what is usual in such work. In `quote`, give "
    "only the times of the frames that you relied on, such as `2.5 s, 3.1 s`. Write the reason in the step's "
    "language.\n"
    "supported: the frames show all that it states. contradicted: they show something else in its place, or plainly "
    "no such work, or the video has ended. Otherwise you cannot tell; then end the reason with just what would settle "
    "it, and give the verdict that names it. needs_light: too dark or blurred. needs_angle: hidden, too small or out "
    "of the picture. needs_parts_list: seen, but nothing says whether it is the part named. needs_frames: it may "
    "have happened between the frames. needs_review: anything else.",
    {SUPPORTED: 1.0, **{f"needs_{name}": 0.5 for name in REQUIRED_EVIDENCE}, CONTRADICTED: 0.0},
    view="context",
    requires_quote=True,
)


class StepSupport(JudgedMetric):
    """The share of steps that frames from their own interval show. "Cannot tell" is undecided."""

    name = "step_support"
    version = 3

    threshold: float | None = 1.0
    frames_per_step: int | None = Field(None, ge=1, le=MAX_FRAMES)
    """Defaults to one frame per second, clamped to the range 4 to 8."""

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        try:
            video, steps = get_video(case), read_actual_steps(case)
        except InputError:
            return []
        if video is None or len(steps) > MAX_STEPS:
            return []
        judge_spec = self.judge_spec
        questions = []
        # In time order, a video with one key frame is decoded once for all the steps.
        for number, step in sorted(enumerate(steps, 1), key=lambda pair: pair[1].start):
            fields = {name: getattr(step, name) for name in ("description", "hand", "action", "object")}
            data = omit_empty_fields(**{name: value for name, value in fields.items() if value != UNKNOWN})
            if step.extra:
                data["also_stated"] = step.extra
            frame_count = self.frames_per_step or max(4, min(8, round(step.end - step.start)))
            clip = Clip(video, step.start, step.end, frame_count)
            questions.append(
                Question(
                    id=f"step.{number}",
                    question_type=STEP_QUESTION,
                    judge_spec=judge_spec,
                    text=step.title,
                    turn=None,
                    data=data,
                    media=(clip,),
                )
            )
        return questions

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        if (video := get_video(case)) is None:
            raise MissingInput(Message("no video"))
        try:
            steps = read_actual_steps(case)
        except InputError as error:
            return Score(0.0, Message(t"No steps could be read from {error}"), Status.FAILED)
        if not steps:
            raise NotApplicable(Message("the answer has no steps"))
        if len(steps) > MAX_STEPS:
            return Score.error(
                Message(t"{len(steps):,} steps are more than the limit of {MAX_STEPS:,}. Split the video.")
            )
        verdicts = sorted(verdicts, key=lambda verdict: int(verdict.id.rpartition(".")[2]))
        resolved = [_resolve_verdict(video, step, verdict) for step, verdict in zip(steps, verdicts, strict=True)]
        final_verdicts, details = [verdict for verdict, _ in resolved], [detail for _, detail in resolved]
        if cause := next((verdict.error for verdict in final_verdicts if verdict.error), None):
            return Score(reason=cause, status=Status.ERROR, verdicts=final_verdicts)
        counts = Counter(verdict.status for verdict in final_verdicts)
        worst_value, best_value = counts[Status.PASSED] / len(steps), (len(steps) - counts[Status.FAILED]) / len(steps)
        score = build_bounded_score(self, worst_value, best_value, _format_reason(steps, final_verdicts, details))
        score.verdicts, score.details = final_verdicts, {"steps": details}
        return score


def _resolve_verdict(video: Media, step: Step, verdict: Verdict) -> tuple[Verdict, dict[str, Any]]:
    """Returns `verdict`, overridden if `step` starts after the video ends, and its entry for `Score.details`."""
    if verdict.error:
        return verdict, {}
    cited_times = map(float, re.findall(r"\d{1,6}(?:\.\d+)?", verdict.quote))
    # The frame displayed at `step.start` may precede it, by up to a second in a time-lapse video.
    times = [time for time in cited_times if step.start - 1 <= time <= step.end + 0.1]
    required_evidence = verdict.label.removeprefix("needs_") if verdict.label.startswith("needs_") else None
    if required_evidence:
        verdict = replace(verdict, value=None, label=CANNOT_TELL, doubt=DEFAULT_DOUBT)
    if not times and step.start > (duration := probe_video(video).duration):
        reason = Message(t"The video ends at {duration:g} s, before the step starts.")
        required_evidence = None
        verdict = Verdict(id=verdict.id, text=verdict.text, value=0.0, label=CONTRADICTED, reason=reason, by="code")
    return verdict, omit_empty_fields(verdict=verdict.label, times=times, needs=required_evidence)


def _format_reason(steps: Sequence[Step], verdicts: Sequence[Verdict], details: Sequence[dict[str, Any]]) -> str:
    counts = Counter(verdict.label for verdict in verdicts)
    sentences = [Message(t"{counts[SUPPORTED]} of {len(steps)} steps are supported.")]
    if contradicted := [format_step(step) for step, v in zip(steps, verdicts, strict=True) if v.label == CONTRADICTED]:
        sentences.append(Message(t"Contradicted: {format_truncated_list(contradicted)}."))
    undecided = [(step, detail["needs"]) for step, detail in zip(steps, details, strict=True) if "needs" in detail]
    if undecided:
        requests = [Message(t"{format_step(step)} needs {REQUIRED_EVIDENCE[key]}") for step, key in undecided]
        sentences.append(Message(t"Cannot tell: {format_truncated_list(requests)}."))
    return join_messages(" ", sentences)
