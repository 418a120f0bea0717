"""A work manual: its steps, each with a key frame and review flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from shinsa.core import Media, Step
from shinsa.core.steps import UNKNOWN
from shinsa.media import Frame, probe_video
from shinsa.media.conditions import NORMAL, detect_conditions
from shinsa.media.frames import scan_shots
from shinsa.video.metrics.step_alignment import END_TOLERANCE_SECONDS


@dataclass(frozen=True)
class ReviewFlag:
    """A reason to review a step."""

    kind: str
    """`hand`, `object`, `times`, `outside`, a condition such as `dark`, or a judge's `contradicted`, `unclear` or
    `unjudged`."""
    reason: str = ""


@dataclass(frozen=True)
class Entry:
    """One step of a manual, with its key frame and review flags."""

    step: Step
    frame: Frame | None
    """None for a step that lies outside the video."""
    review_flags: list[ReviewFlag]


@dataclass
class Manual:
    """The steps of one video, with the agent, model and judge that produced them."""

    title: str
    video_name: str
    duration: float
    entries: list[Entry]
    agent: str = ""
    model: str = ""
    judge: str = ""
    warnings: list[str] = field(default_factory=list)
    """The review flag kinds that apply to the whole manual."""

    @property
    def flagged_step_numbers(self) -> list[int]:
        """The 1-based numbers of the steps that have review flags."""
        return [number for number, entry in enumerate(self.entries, 1) if entry.review_flags]


def build_manual(
    video: Media,
    steps: Sequence[Step],
    *,
    title: str | None = None,
    judge_flags: Mapping[int, ReviewFlag] | None = None,
    reviewed: bool = False,
    cache: Path | None = None,
) -> Manual:
    """Builds a manual from `steps`. `judge_flags` maps step indices to a judge's flags.

    If a person has `reviewed` the steps, only those that start after the video ends are flagged.
    """
    path = PurePath(video.uri or "video")
    duration = probe_video(video).duration
    entries = []
    for index, step in enumerate(steps):
        if step.start > duration:
            entries.append(Entry(step, None, [ReviewFlag("outside")]))
            continue
        flags = [] if reviewed else _list_review_flags(video, step, (judge_flags or {}).get(index), cache)
        entries.append(Entry(step, select_key_frame(video, step.start, min(step.end, duration), cache), flags))
    return Manual(title=title or path.stem, video_name=path.name, duration=duration, entries=entries)


def select_key_frame(video: Media, start: float, end: float, cache: Path | None = None) -> Frame:
    """Returns the sharpest of a few frames from the middle of the range: the largest JPEG, as blur compresses well."""
    margin = (end - start) / 4
    return max(scan_shots(video, 1, start + margin, end - margin, cache), key=lambda shot: len(shot.jpeg)).frame


def _list_review_flags(video: Media, step: Step, judge_flag: ReviewFlag | None, cache: Path | None) -> list[ReviewFlag]:
    unknown_fields = [kind for kind, value in (("hand", step.hand), ("object", step.object)) if value == UNKNOWN]
    poor_conditions = [name for name in detect_conditions(video, step.start, step.end, cache) if name != NORMAL]
    mistimed = [] if step.start < step.end <= probe_video(video).duration + END_TOLERANCE_SECONDS else ["times"]
    return [*([judge_flag] if judge_flag else []), *map(ReviewFlag, mistimed + unknown_fields + poor_conditions)]
