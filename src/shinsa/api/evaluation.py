"""`shinsa.infer`, `shinsa.evaluate` and `shinsa.resume`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from shinsa.agents.base import Agent
from shinsa.agents.loader import load_agent
from shinsa.agents.source_files import read_agent_variables
from shinsa.api.cases import Cases
from shinsa.api.inputs import ConfigLike, JudgeLike, PathLike, as_config, as_judge, as_list, as_suites
from shinsa.api.jobs import Job, RunOptions, execute_job, import_batch_results, plan_job, rebuild_job
from shinsa.api.resources import open_resources
from shinsa.api.run import Run
from shinsa.api.sync import make_sync, run_blocking
from shinsa.core import Message, RunStopped, Suite
from shinsa.core.variables import use_variables
from shinsa.engine.plan.selection import resolve_metric


async def infer_async(
    agent: Any,
    data: Any,
    *,
    num_runs: int | None = None,
    parallelism: int | None = None,
    timeout: float | None = None,
    config: ConfigLike = None,
    simulator: JudgeLike = None,
    name: str | None = None,
    allow_media: Sequence[PathLike] = (),
    executor: str = "local",
) -> Cases:
    """Runs an agent on a list, DataFrame or path of cases, and returns them with its answers.

    Args:
        agent: A directory, `module:name`, URL, `deployed:NAME`, function or framework object.
        data: Prompts, rows or cases, or the path of an eval set or table.
        num_runs: How many times each case is run.
        parallelism: How many cases the agent runs concurrently. The default is 4.
        timeout: The limit for one turn, in seconds.
        config: An ADK EvalConfig, as a path or dict, that replaces each set's own.
        simulator: The model that plays the user in scenarios.
        name: A name for the stored run.
        allow_media: Other directories from which cases may read media files.
        executor: "local" or "ray".

    Raises:
        InputError: An argument or case is invalid. An agent's failure is not raised, but stored in the case's `error`.
        RunStopped: The run stopped early, and can be resumed.

    Example:
        >>> import shinsa
        >>> answers = shinsa.infer(lambda prompt: prompt.upper(), ["hello"])
        >>> answers[0].turns[0].response
        'HELLO'
    """
    options = RunOptions(
        config=as_config(config),
        judge=as_judge(simulator),
        name=name,
        num_runs=num_runs,
        parallelism=parallelism,
        timeout=timeout,
        answers_only=True,
        executor=executor,
    )
    loaded_agent = await run_blocking(load_agent, agent)
    suites, job = await run_blocking(_load_job, data, loaded_agent, options, allow_media)
    run = Run(await execute_job(job))
    if run.record.stop_reason:
        raise RunStopped(Message(t"{run.record.stop_reason} Continue with shinsa.resume({run.id!r}).answers."))
    answers = run.answers
    for output_suite, input_suite in zip(answers.suites, suites, strict=True):
        output_suite.config, output_suite.notes = options.config or input_suite.config, input_suite.notes
    return answers


async def evaluate_async(
    data: Any,
    metrics: Sequence[Any] | None = None,
    *,
    judge: JudgeLike = None,
    agent: Any = None,
    config: ConfigLike = None,
    name: str | None = None,
    votes: int | None = None,
    num_runs: int | None = None,
    parallelism: int | None = None,
    timeout: float | None = None,
    max_cost: float | None = None,
    batch: PathLike | None = None,
    use_cache: bool = True,
    fresh_rubrics: bool = False,
    share_rubrics: bool = False,
    use_corrections: bool = True,
    alignment: bool | str = True,
    allow_media: Sequence[PathLike] = (),
    executor: str = "local",
) -> Run:
    """Scores answers: those that `infer` returned, a stored run's, or a list, DataFrame or path of recorded ones.

    Args:
        data: The cases. Without `agent`, they must have responses.
        metrics: Each is one of `shinsa.metrics`, a name such as "rouge_l=0.5", or a function. The default is the
            config's criteria, or else the metrics that fit the cases.
        judge: A model's name, or a dict of `judge_model_options`. The default is `SHINSA_JUDGE`.
        agent: An agent to run on the cases first, as for `infer`.
        config: An ADK EvalConfig, as a path or dict, that replaces each set's own.
        name: A name for the stored run.
        votes: The judge's number of votes on each question.
        num_runs: How many times the agent runs each case.
        parallelism: How many cases the agent runs concurrently. The default is 4.
        timeout: The limit for one turn or one call of a custom metric, in seconds.
        max_cost: The budget in US dollars. The run stops when it is reached.
        batch: A directory to write judge requests to, instead of calling the judge.
        use_cache: Whether to reuse the judge's stored votes.
        fresh_rubrics: Whether to generate rubrics again instead of reusing stored ones.
        share_rubrics: Whether to reuse the rubrics that these cases were last scored with, even if another agent's.
        use_corrections: Whether references that reviewers corrected replace the data's.
        alignment: True uses the guidelines that `align_judge` adopted for this agent, False none, and an agent's name
            that agent's.
        allow_media: Other directories from which cases may read media files.
        executor: "local" or "ray".

    Raises:
        InputError: An argument or case is invalid. A failing case or judge raises nothing: check the run's `status`.

    Example:
        >>> import shinsa
        >>> run = shinsa.evaluate([{"prompt": "2 + 2?", "response": "4", "reference": "4"}], ["exact_match=1"])
        >>> run.passed, run.summary["exact_match"].mean
        (True, 1.0)
    """
    options = RunOptions(
        metrics=as_list(metrics),
        config=as_config(config),
        judge=as_judge(judge, votes),
        name=name,
        num_runs=num_runs,
        parallelism=parallelism,
        timeout=timeout,
        max_cost=max_cost,
        batch=Path(batch) if batch else None,
        use_cache=use_cache,
        fresh_rubrics=fresh_rubrics,
        share_rubrics=share_rubrics,
        use_corrections=use_corrections,
        alignment=alignment,
        executor=executor,
    )
    loaded_agent = None if agent is None else await run_blocking(load_agent, agent)
    data, answering_agent = (data.answers, data.record.plan.agent) if isinstance(data, Run) else (data, None)
    with use_variables(read_agent_variables(answering_agent)):
        _, job = await run_blocking(_load_job, data, loaded_agent, options, allow_media)
        return Run(await execute_job(job))


async def resume_async(
    run: Run | str,
    *,
    batch_results: PathLike | Sequence[PathLike] = (),
    agent: Any = None,
    metrics: Sequence[Any] | None = None,
    judge: JudgeLike = None,
    max_cost: float | None = None,
    executor: str = "local",
) -> Run:
    """Finishes a run, repeating no finished agent run or judge call.

    Args:
        run: A Run, or a stored run's id or name.
        batch_results: Files with the replies to the run's batch requests.
        agent: The run's agent. It is needed only if it was defined in a script or notebook.
        metrics: The run's metrics that were defined in a script or notebook.
        judge: Another judge. The scores that the old one gave are computed again.
        max_cost: A new budget for the whole run, in US dollars.
        executor: "local" or "ray".

    Raises:
        InputError: The run is unknown or still running, or its agent or a metric cannot be imported again.
    """

    def restore_job() -> Job:
        return rebuild_job(
            resources.store,
            record,
            agent=None if agent is None else load_agent(agent),
            metrics=[resolve_metric(item) for item in as_list(metrics)],
            judge=as_judge(judge) if judge else None,
            max_cost=max_cost,
            executor=executor,
        )

    reference = run.id if isinstance(run, Run) else run
    paths = [Path(path) for path in as_list(batch_results)]
    async with open_resources() as resources:
        record, notes = await run_blocking(import_batch_results, reference, paths)
        for note in notes:
            Console(stderr=True).print(note, markup=False, highlight=False)
        return Run(await execute_job(await run_blocking(restore_job), run=record))


def _load_job(
    data: Any, agent: Agent | None, options: RunOptions, allow_media: Sequence[PathLike]
) -> tuple[list[Suite], Job]:
    directory = agent.directory if agent else None
    suites = as_suites(data, options.config, recorded=agent is None, agent_dir=directory, allow_media=allow_media)
    return suites, plan_job(suites, agent, options)


infer = make_sync(infer_async)
evaluate = make_sync(evaluate_async)
resume = make_sync(resume_async)
