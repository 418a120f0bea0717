"""`shinsa.generate_rubrics` and `shinsa.generate_cases`."""

import secrets
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from rich.console import Console

from shinsa.agents.base import Agent, describe_and_close
from shinsa.agents.loader import load_agent
from shinsa.api.cases import Cases
from shinsa.api.inputs import JudgeLike, PathLike, as_judge, as_suites
from shinsa.api.resources import open_resources
from shinsa.api.sync import make_sync, run_blocking
from shinsa.core import Case, InputError, ModelError, Suite
from shinsa.core.variables import use_variables
from shinsa.engine.concurrency import gather_or_cancel
from shinsa.engine.context import RunContext
from shinsa.engine.plan.selection import assign_judges, resolve_metric
from shinsa.engine.scoring import supply_rubrics
from shinsa.generation.cases import draft_cases
from shinsa.judge.options import JudgeOptions
from shinsa.metrics.base import Metric
from shinsa.metrics.rubrics.adaptive import AdaptiveMetric
from shinsa.report.progress import track_progress


async def generate_rubrics_async(
    data: Any,
    metrics: Sequence[Any] | None = None,
    *,
    judge: JudgeLike = None,
    agent: Any = None,
    fresh: bool = False,
    max_cost: float | None = None,
    allow_media: Sequence[PathLike] = (),
) -> Cases:
    """Returns the cases with rubrics for each adaptive metric, in a group named after the metric.

    The agent is read for its instructions and tools, and is not run. The rubrics are stored, and later runs on
    these prompts use them. To change them, edit the cases or the file that they are saved to, and evaluate those.

    `metrics` are adaptive metrics, and `fresh` replaces stored rubrics. The other arguments are those of `evaluate`.
    Raises InputError for invalid input, and ModelError or RunStopped if the judge fails for a case.
    """
    loaded_agent = None if agent is None else await run_blocking(load_agent, agent)
    suites = await run_blocking(
        as_suites,
        data,
        recorded=False,
        agent_dir=loaded_agent.directory if loaded_agent else None,
        allow_media=allow_media,
    )
    has_agent_info = loaded_agent or any(case.agents for suite in suites for case in suite.cases)
    defaults = ["final_response_quality", "tool_use_quality"] if has_agent_info else ["general_quality"]
    selected_metrics = [resolve_metric(item) for item in metrics or defaults]
    for metric in selected_metrics:
        if not isinstance(metric, AdaptiveMetric):
            raise InputError(
                f"{metric.key} is not an adaptive metric, so no rubrics are generated for it. See `shinsa metrics`."
            )
    with use_variables(loaded_agent.variables if loaded_agent else {}):
        assign_judges(selected_metrics, as_judge(judge))
        notes = await _add_rubrics(suites, selected_metrics, loaded_agent, fresh, max_cost)
    for note in notes:
        await run_blocking(warnings.warn, note, skip_file_prefixes=(str(Path(__file__).parent),))
    return Cases(suites, "Rubrics")


async def generate_cases_async(
    agent: Any,
    count: int = 10,
    *,
    judge: JudgeLike = None,
    scenarios: bool = False,
    guidance: str = "",
    language: str | None = None,
) -> Cases:
    """Drafts prompts, or scenarios for a simulated user, from an agent's instructions and tools.

    Args:
        agent: The agent, as for `infer`. It is not run.
        count: The number of cases.
        judge: The model that writes them.
        scenarios: Whether to write scenarios instead of single prompts.
        guidance: The topics that the cases should cover.
        language: The language of the prompts; by default that of the agent's instruction.

    Raises:
        InputError: The agent cannot be loaded, or the model is not configured.
        ModelError: The model gave no usable reply.
    """
    loaded_agent = await run_blocking(load_agent, agent)
    with use_variables(loaded_agent.variables):
        async with open_resources() as resources, RunContext(resources) as context:
            model = context.models.get((as_judge(judge) or JudgeOptions()).build_model_spec())
            model.check()
            agents = await describe_and_close(loaded_agent)
            cases = await draft_cases(agents, model, count, scenarios=scenarios, guidance=guidance, language=language)
    return Cases([Suite("drafted", cases)], "Drafted cases")


generate_rubrics = make_sync(generate_rubrics_async)
generate_cases = make_sync(generate_cases_async)


async def _add_rubrics(
    suites: Sequence[Suite], metrics: Sequence[Metric], agent: Agent | None, fresh: bool, max_cost: float | None
) -> list[str]:
    agents = await describe_and_close(agent)
    async with (
        open_resources() as resources,
        RunContext(resources, secrets.token_hex(8), max_cost=max_cost, fresh_rubrics=fresh) as context,
    ):
        with track_progress(Console(stderr=True), sum(len(suite.cases) for suite in suites), "Rubrics") as advance:
            for options in (options for metric in metrics for options in metric.list_required_judges()):
                context.models.get(options.build_model_spec()).check()

            async def add_case_rubrics(case: Case) -> tuple[Case, list[str]]:
                case, errors = await supply_rubrics(replace(case, agents=agents or case.agents), metrics, context)
                advance(None)
                return case, [f"case {case.id!r}: {error.reason}" for error in errors.values()]

            failures = []
            for suite in suites:
                results = await gather_or_cancel(map(add_case_rubrics, suite.cases))
                suite.cases = [case for case, _ in results]
                failures += [failure for _, case_failures in results for failure in case_failures]
    if failures:
        raise context.sampler.stop_error or ModelError(
            f"No rubrics could be written for {failures[0]} The other cases' rubrics are stored."
        )
    return context.rubric_writer.list_notes()
