"""Estimates a job's judge requests without calling the judge or the agent."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import batched

from msgspec import field
from msgspec.structs import replace

from shinsa.agents.base import describe_and_close
from shinsa.core import (
    AgentInfo,
    Case,
    Event,
    ModelError,
    NotApplicable,
    Record,
    Rubric,
    Score,
    Status,
    ToolCall,
    Turn,
    Usage,
    to_json,
)
from shinsa.engine.context import Resources, RunContext
from shinsa.engine.guidelines import applies_to_case, build_guideline_question
from shinsa.engine.plan.alignments import pin_alignments
from shinsa.engine.plan.job import Job
from shinsa.judge.judge import QuestionPlan
from shinsa.judge.questions import Question
from shinsa.judge.sampler import JudgeRequest
from shinsa.judge.votes import ADAPTIVE_VOTE_COUNT, count_initial_votes
from shinsa.metrics.base import JudgedMetric, Metric
from shinsa.metrics.criteria import describe_metric

RUBRICS_PER_GROUP = 4
TURNS_PER_SCENARIO = 5
_PLACEHOLDER_TEXT = "This sentence stands in for one that is not yet written, at about its length."


class CostEstimate(Record):
    """Judge calls, tokens and cost in US dollars. `cost` is None if a price is unknown."""

    calls: int = 0
    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0

    def add(self, calls: int, usage: Usage, cost: float | None) -> None:
        self.calls, self.usage = self.calls + calls, self.usage + usage
        self.cost = None if cost is None or self.cost is None else self.cost + cost


class RunEstimate(Record):
    """The size of a job, and the bounds of its judge cost."""

    cases: int
    agent_runs: int
    least: CostEstimate = field(default_factory=CostEstimate)
    """The lower bound: the first votes agree."""
    most: CostEstimate = field(default_factory=CostEstimate)
    """The upper bound: every question needs the remaining votes."""
    cached_requests: int = 0
    models: list[str] = []


async def estimate_job(job: Job, resources: Resources) -> RunEstimate:
    """Counts the job's judge requests, tokens and cost, and closes its agent."""
    await resources.store.submit(pin_alignments, job, resources.store)
    total = RunEstimate(job.entries[-1].position + 1, len(job.entries) if job.agent else 0)
    agents = await describe_and_close(job.agent)
    plan = job.plan
    batch = plan.batch is not None
    async with RunContext(
        resources, "estimate", batch=batch, use_cache=plan.use_cache, fresh_rubrics=plan.fresh_rubrics, plan=plan
    ) as context:
        for entry in job.entries:
            case = entry.attempt.case
            if not (case.error or case.fault):
                case = (
                    _build_expected_trace(case, agents)
                    if job.agent
                    else replace(case, turns=[replace(t) for t in case.turns])
                )
                async for request, votes in _iter_requests(case, job.metrics[entry.suite], context):
                    await _add_request(total, request, votes, context, batch)
    return total


async def _iter_requests(
    case: Case, metrics: Sequence[Metric], context: RunContext
) -> AsyncIterator[tuple[JudgeRequest, int | None]]:
    all_requests = [request for metric in metrics for request in metric.build_rubric_requests(case)]
    for rubric_requests in await context.rubric_writer.add_stored_rubrics(case, all_requests):
        yield context.rubric_writer.build_request(case, rubric_requests), 1
        for rubric_request in rubric_requests:
            owner = case if rubric_request.turn is None else case.turns[rubric_request.turn]
            names = [f"{rubric_request.group}-{number}" for number in range(RUBRICS_PER_GROUP)]
            owner.rubrics = [
                *owner.rubrics,
                *(Rubric(name, f"{name}: {_PLACEHOLDER_TEXT}", group=rubric_request.group) for name in names),
            ]
    checks = {}
    for metric in metrics:
        with suppress(NotApplicable):
            checks[metric.key] = metric.build_checks(case)
    question_plans = [QuestionPlan(case, checks)]
    for metric in metrics:
        if metric.key in checks and (question := _build_guideline_question(case, metric)):
            question_plans.append(QuestionPlan(case, {metric.key: [question]}))
    for group in (group for question_plan in question_plans for group in question_plan.groups):
        vote_count = max(question_votes.judge_spec.vote_count or 0 for question_votes in group.members)
        yield group.build_request(group.members), vote_count or None


def _build_guideline_question(case: Case, metric: Metric) -> Question | None:
    """Returns the question that an aligned metric adds for a passing score, or None if `metric` is not aligned."""
    if not isinstance(metric, JudgedMetric):
        return None
    alignment = metric.judge_model_options.alignment
    if alignment is None or metric.judge_spec is None or not applies_to_case(alignment, case):
        return None
    info = describe_metric(metric, is_explicit=False)
    return build_guideline_question(Score(status=Status.PASSED), info, metric.judge_spec, alignment)


async def _add_request(
    total: RunEstimate, request: JudgeRequest, votes: int | None, context: RunContext, is_batch: bool
) -> None:
    if await context.sampler.is_cached(request):
        total.cached_requests += 1
        return
    try:
        request = await context.sampler.preprocess_request(request)
    except ModelError:
        return  # No request is sent for a video that cannot be decoded.
    model = context.models.get(request.spec)
    total.models = list(dict.fromkeys([*total.models, request.spec.name]))
    first_round_size = count_initial_votes(votes)
    # With no vote count, later votes are requested one at a time.
    later_rounds = [1] * ADAPTIVE_VOTE_COUNT if votes is None else [votes - first_round_size]
    for estimate, rounds in ((total.least, [first_round_size]), (total.most, [first_round_size, *later_rounds])):
        for sample_count in filter(None, rounds):
            # A batch file has one line for each sample.
            for chunk in batched(range(sample_count), 1 if is_batch else model.max_samples_per_call, strict=False):
                estimate.add(1, *model.estimate_request(request.prompt, len(chunk)))


def _build_expected_trace(case: Case, agents: list[AgentInfo]) -> Case:
    """Returns `case` with the expected tool calls and responses filled in, or placeholders for them."""
    turns = [Turn(case.scenario.starting_prompt)] * TURNS_PER_SCENARIO if case.scenario else case.turns
    answered_turns = []
    for turn in turns:
        calls = [
            ToolCall(call.name, call.args, result=_PLACEHOLDER_TEXT * 3, answered=True)
            for call in turn.expected_calls or ()
        ]
        placeholder_response = " ".join(f"{word}: {_PLACEHOLDER_TEXT}" for word in ("First", "Second", "Third"))
        if steps := case.columns.get("reference_steps"):
            placeholder_response = to_json(steps)
        response = next(iter(turn.references), placeholder_response)
        answered_turns.append(replace(turn, response=response, events=[Event(calls=calls)]))
    return replace(case, turns=answered_turns, agents=agents)
