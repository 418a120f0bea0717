"""`shinsa.analyze_video`."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from shinsa.api.display import DataFrame, build_data_frame, display_result
from shinsa.api.inputs import JudgeLike, PathLike, as_judge
from shinsa.api.resources import open_resources
from shinsa.api.run import load_run
from shinsa.api.sync import make_sync, run_blocking
from shinsa.core import Case, InputError, Media, Message, ModelSpec, Spend, Step
from shinsa.core.extras import require_extra
from shinsa.engine.context import RunContext
from shinsa.engine.plan.selection import assign_judges
from shinsa.formats.data import read_data
from shinsa.formats.files import is_url
from shinsa.formats.media_files import MediaResolver
from shinsa.formats.step_files.reader import read_step_file
from shinsa.formats.step_files.videos import VideoSteps
from shinsa.formats.step_files.workbook import render_workbook
from shinsa.formats.steps import get_video, has_steps, read_steps, write_steps
from shinsa.formats.tables.rows import write_row
from shinsa.media import probe_video
from shinsa.report.files import write_file
from shinsa.video.agents.defaults import choose_language, choose_model, is_caption_only
from shinsa.video.agents.session import VideoSession
from shinsa.video.agents.stages import get_stages
from shinsa.video.manual.exports import print_manual, render_manual_html, write_manual
from shinsa.video.manual.model import Manual, build_manual
from shinsa.video.manual.review import judge_steps
from shinsa.video.metrics.step_alignment import read_actual_steps, read_expected_steps
from shinsa.video.metrics.step_support import StepSupport


@dataclass(repr=False)
class VideoAnalysis:
    """The result of `analyze_video`: the steps of a video, as a manual."""

    manual: Manual
    language: str
    spend: list[Spend]

    @property
    def steps(self) -> list[Step]:
        return [entry.step for entry in self.manual.entries]

    def save(self, *paths: PathLike) -> None:
        """Writes the manual to each path, in the format of its suffix: .html, .md, .xlsx or .json."""
        for path in paths:
            write_manual(self.manual, path, self.language)

    def show(self) -> None:
        display_result(lambda: render_manual_html(self.manual, self.language), self.print)

    def print(self, console: Console) -> None:
        print_manual(console, self.manual, self.spend)

    def to_pandas(self) -> DataFrame:
        review_flags = ([review_flag.kind for review_flag in entry.review_flags] for entry in self.manual.entries)
        return build_data_frame(
            [row | {"review": kinds} for row, kinds in zip(write_steps(self.steps), review_flags, strict=True)]
        )

    def __repr__(self) -> str:
        return f"<VideoAnalysis of {self.manual.video_name}: {len(self.steps)} steps>"


async def analyze_video_async(
    video: PathLike | Media,
    agent: str = "direct",
    model: str | ModelSpec | None = None,
    *,
    judge: JudgeLike = None,
    prompt: str = "",
    language: str | None = None,
    steps: Any = None,
    title: str | None = None,
    max_cost: float | None = None,
) -> VideoAnalysis:
    """Runs an agent, `direct` or `staged`, that writes the work in a video as steps, and builds a manual from them.

    `prompt` tells the agent what it cannot see, such as the parts' names. With `steps`, a list or the path of a step
    file, no agent runs. Without `model` or SHINSA_VIDEO_MODEL, a small model runs on this machine. A `judge`
    checks each step against its own frames, and those that it does not find supported are marked for review.

    `language` is "en" or "ja", `title` is the manual's, and `max_cost` is in US dollars. Raises InputError if the video
    or `steps` cannot be read, and ModelError or RunStopped if the agent's model fails.
    """
    require_extra("video", "shinsa.analyze_video()")
    stages = get_stages(agent)
    language = choose_language(language, prompt)
    media = await run_blocking(
        MediaResolver(None, None).read, video if isinstance(video, Media) else str(video), "video"
    )
    await run_blocking(probe_video, media)
    provided_steps = None if steps is None else await run_blocking(_load_steps, steps, media)
    spend: list[Spend] = []
    support_metric = StepSupport() if judge else None
    if support_metric:
        assign_judges([support_metric], as_judge(judge))

    async with open_resources() as resources:
        cache = resources.media_cache
        current_steps = provided_steps or []
        review_flags = {}
        # Replies are kept only after a failure, so that a retry does not repeat a long video's model calls.
        reply_directory = cache / f"unfinished-{agent}"
        async with RunContext(resources, max_cost=max_cost, on_spend=spend.extend) as context:
            if judge_spec := support_metric and support_metric.list_required_judges()[0].build_model_spec():
                context.models.get(judge_spec).check()
            if vision_model := choose_model(model, context.models) if provided_steps is None else None:
                # The second pass repeats only the requests whose cached replies came from another served model.
                for _ in range(2):
                    session = VideoSession(media, vision_model, language, prompt, cache, reply_directory)
                    current_steps = []
                    for stage in stages:
                        current_steps = await stage.run(session, current_steps)
                    if not session.has_stale_replies:
                        break
            if support_metric:
                review_flags = await judge_steps(context.judge, support_metric, media, current_steps, prompt)
        manual = await asyncio.to_thread(
            build_manual, media, current_steps, title=title, judge_flags=review_flags, cache=cache
        )
        manual.judge = judge_spec.name if judge_spec else ""
        if vision_model:
            shutil.rmtree(reply_directory / str(media.digest), ignore_errors=True)
            manual.agent, manual.model = agent, vision_model.spec.name
            manual.warnings = ["captions"] if is_caption_only(vision_model.spec) else []
    return VideoAnalysis(manual, language, spend)


analyze_video = make_sync(analyze_video_async)


def export_steps(source: str, path: Path, *, answers: bool, language: str, media_roots: Sequence[Path] = ()) -> int:
    """Writes the true steps of a data file or run as a workbook, and returns the number of videos.

    With `answers`, it writes the agent's steps. A run's true steps include the reviewers' corrections.
    """
    cases: Sequence[Case]
    if is_url(source) or Path(source).is_file():
        cases = read_data(source, media_roots=media_roots).cases
    else:
        run = load_run(source)
        cases = run.answers if answers else run.ground_truth(every_case=True)
    videos: dict[tuple[str, str], VideoSteps] = {}
    for case in cases:
        video = get_video(case)
        if not (video or has_steps(case)) or (not answers and "reference_steps" not in case.columns):
            continue
        try:
            steps = read_actual_steps(case) if answers else read_expected_steps(case)
        except InputError as error:
            if not answers:
                raise InputError(Message(t"{source}: {case.id}: {error}")) from None
            steps = []
        name = (video and video.uri) or ""
        if name and not is_url(name):
            name = Path(os.path.relpath(name, path.absolute().parent)).as_posix()
        row = write_row(case)
        cells = {column: row[column] for column in ("id", "prompt", "tags", "context") if row.get(column)}
        videos.setdefault((case.id, name), VideoSteps(name, steps, cells))  # the first repeat
    if not any(video.steps for video in videos.values()):
        raise InputError(f"{source}: has no {'steps' if answers else 'true steps. For the agent’s, pass --answers'}.")
    write_file(path, [render_workbook(list(videos.values()), language)])
    return len(videos)


def _load_steps(steps: Any, video: Media) -> list[Step]:
    if isinstance(steps, Path) or (isinstance(steps, str) and not steps.lstrip().startswith(("[", "{"))):
        return read_step_file(Path(steps), Path(video.uri or "video"))
    return read_steps(steps, "steps")
