"""What runs share (`Resources`) and what belongs to one run (`RunContext`)."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Self

from shinsa.core import Case, Plan, Score, Spend, Verdict
from shinsa.judge.judge import Judge
from shinsa.judge.sampler import Sampler
from shinsa.judge.video_input import VideoPreprocessor
from shinsa.metrics.base import Metric
from shinsa.metrics.rubrics.writer import RubricWriter
from shinsa.models.pool import ModelPool, SharedQueues
from shinsa.store import Store
from shinsa.store.database import get_media_cache_directory

type ComputeScores = Callable[[Case, Sequence[Metric], Mapping[str, Sequence[Verdict]]], Awaitable[dict[str, Score]]]


class Resources:
    """The store and the models' rate limits. Runs that share them must use one event loop."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.queues = SharedQueues()
        self.media_cache = get_media_cache_directory(store.directory)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.queues.close()


class RunContext:
    """One run's budget, judge and rubric writer.

    `spent` is the cost of earlier parts of the run, in US dollars. An executor passes `video_preprocessor` and
    `compute_scores` to move video decoding and metric code to its workers; by default both run in this process.
    """

    def __init__(
        self,
        resources: Resources,
        run_id: str = "",
        *,
        max_cost: float | None = None,
        spent: float = 0.0,
        on_spend: Callable[[list[Spend]], None] | None = None,
        batch: bool = False,
        use_cache: bool = True,
        fresh_rubrics: bool = False,
        plan: Plan | None = None,
        video_preprocessor: VideoPreprocessor | None = None,
        compute_scores: ComputeScores | None = None,
    ) -> None:
        self.compute_scores = compute_scores
        self.models = ModelPool(max_cost=max_cost, spent=spent, on_spend=on_spend, shared_queues=resources.queues)
        # Without the cache a run still finds its own votes, so that resuming it repeats none.
        salt = "" if use_cache else run_id
        video_preprocessor = video_preprocessor or VideoPreprocessor(resources.media_cache)
        judge_cache = resources.store.judge_cache
        self.sampler = Sampler(
            self.models,
            judge_cache,
            batch=batch,
            salt=salt,
            run_id=run_id,
            judges=plan.judges if plan else None,
            video_preprocessor=video_preprocessor,
        )
        self.judge = Judge(self.sampler)
        self.rubric_writer = RubricWriter(self.sampler, judge_cache, run_id, fresh=fresh_rubrics, plan=plan)

    async def __aenter__(self) -> Self:
        await self.sampler.load()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.models.close()
