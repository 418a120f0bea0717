"""Asks a judge to check each step of a manual against the frames of its time range."""

from collections.abc import Sequence

from shinsa.core import Case, Media, Step, Turn
from shinsa.formats.steps import write_steps
from shinsa.judge.judge import Judge
from shinsa.video.manual.model import ReviewFlag
from shinsa.video.metrics.step_alignment import MAX_STEPS
from shinsa.video.metrics.step_support import CONTRADICTED, SUPPORTED, StepSupport


async def judge_steps(
    judge: Judge, metric: StepSupport, video: Media, steps: Sequence[Step], prompt: str = ""
) -> dict[int, ReviewFlag]:
    """Returns a review flag, by step index, for each step that the judge did not find supported."""
    verdicts = []
    for offset in range(0, len(steps), MAX_STEPS):
        columns = {"steps": write_steps(steps[offset : offset + MAX_STEPS])}
        case = Case("manual", [Turn(prompt, [video], response="")], context=[prompt] if prompt else [], columns=columns)
        verdicts += (await judge.decide_checks(case, {metric.key: metric.build_checks(case)}))[metric.key]
    flags = {}
    for index, verdict in enumerate(verdicts):
        if verdict.error:
            flags[index] = ReviewFlag("unjudged", verdict.error)
        elif verdict.label != SUPPORTED:
            flags[index] = ReviewFlag("contradicted" if verdict.label == CONTRADICTED else "unclear", verdict.reason)
    return flags
