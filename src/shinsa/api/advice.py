"""`shinsa.advise`."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from shinsa.advice import report as advice_report
from shinsa.advice.holdout import build_rerun_job, split_holdout
from shinsa.advice.suggestions import Advice, Suggestion, advise_by_rule
from shinsa.advice.writer import write_advice
from shinsa.agents.base import Agent
from shinsa.agents.edits import get_editable_text
from shinsa.agents.loader import load_agent
from shinsa.agents.source_files import read_agent_variables
from shinsa.api.comparison import ComparisonReport
from shinsa.api.display import DataFrame, build_data_frame
from shinsa.api.inputs import JudgeLike, as_judge
from shinsa.api.jobs import OnStart, execute_job
from shinsa.api.resources import open_resources
from shinsa.api.run import Run, load_run
from shinsa.api.sync import make_sync, run_blocking
from shinsa.api.view import View
from shinsa.comparison.analysis import compare_runs
from shinsa.core import Edit, InputError, Message, ModelError, ModelSpec, RunRecord, RunStopped, gettext_noop
from shinsa.core.variables import use_variables
from shinsa.engine.context import Resources, RunContext
from shinsa.engine.plan.job import Job
from shinsa.engine.plan.selection import resolve_metric
from shinsa.judge.options import JudgeOptions
from shinsa.models.pool import ModelPool


class AdviceReport(View):
    """The result of `advise`: a run's failure causes, the proposed edits and their trial."""

    def __init__(self, advice: Advice) -> None:
        self.advice = advice

    def __repr__(self) -> str:
        return f"<Advised: {len(self.suggestions)} cause(s), {len(self.edits)} edit(s), {len(self.advice.gaps)} gap(s)>"

    @property
    def suggestions(self) -> list[Suggestion]:
        """The most important first. For each: `title`, `importance`, `examples`, `edit` and `advice`."""
        return self.advice.suggestions

    @property
    def edits(self) -> list[Edit]:
        return self.advice.edits

    @property
    def trial(self) -> ComparisonReport | None:
        """The edited agent against the unedited one, on the cases that were held out."""
        return ComparisonReport([self.advice.trial]) if self.advice.trial else None

    def print(self, console: Console, *, show_all: bool = False) -> None:
        advice_report.print_advice(console, self.advice, show_all=show_all)

    def to_pandas(self) -> DataFrame:
        """One row for each cause and gap."""
        return build_data_frame(list(advice_report.iter_advice_rows(self.advice)))

    def to_dict(self) -> dict[str, Any]:
        return advice_report.advice_to_json(self.advice)

    def to_html(self, language: str | None = None) -> str:
        return advice_report.render_advice_html(self.advice, language=language)


async def advise_async(
    run: Run | str = "last",
    *,
    judge: JudgeLike | bool = None,
    try_edits: bool = False,
    agent: Any = None,
    metrics: Sequence[Any] = (),
    holdout: float = 0.5,
    seed: int = 0,
    max_cost: float | None = None,
    on_start: OnStart | None = None,
) -> AdviceReport:
    """Groups a run's failures by cause, and proposes an edit for each. It changes no file and no agent object.

    Args:
        run: A Run, or a stored run's id or name.
        judge: The model that writes the edits; by default the run's judge. With False or no judge, rules write them.
        try_edits: Whether to hold out cases first, and run the agent on them with and without the edits.
        agent: The agent for `try_edits`. It is needed only if it was defined in a script or notebook.
        metrics: The run's metrics that were defined in a script or notebook, for `try_edits`.
        holdout: The fraction of cases to hold out.
        seed: Selects the held-out cases.
        max_cost: The budget in US dollars, for the advice and for each trial run.
        on_start: Called with each trial's job and stored run before the first case.

    Raises:
        InputError: The run is unknown, or `try_edits` is set and the agent cannot be loaded or edited.
    """
    record = (await run_blocking(load_run, run)).record
    with use_variables(read_agent_variables(record.plan.agent)):  # The judge's key may be in the agent's `.env`.
        model = _resolve_writer_model(record, judge, max_cost)
        training_results, held_out = split_holdout(record.results, holdout, seed) if try_edits else (record.results, [])
        async with open_resources() as resources:

            def build_trial_job(edits: Sequence[Edit]) -> Job:
                loaded_agent = _load_trial_agent(record, agent)
                # Raises before any model call if the agent cannot be edited.
                edited_agent = loaded_agent.copy_with_edits(edits)
                job = build_rerun_job(
                    resources.store,
                    record,
                    held_out,
                    edited_agent if edits else loaded_agent,
                    [resolve_metric(metric) for metric in metrics],
                )
                job.name = f"{record.name or record.id}-{'edited' if edits else 'unedited'}"
                job.plan.max_cost = record.plan.max_cost if max_cost is None else max_cost
                job.plan.agent_revision = None  # A deployed agent's trial runs on the revision that serves now.
                return job

            baseline = await run_blocking(build_trial_job, ()) if try_edits else None
            advice = await run_blocking(advise_by_rule, record, training_results)
            advice.held_out = held_out
            if model and (advice.suggestions or advice.gaps):
                await _request_advice(advice, resources, model, max_cost)
            if baseline and advice.edits:
                # The baseline is rerun, because the agent's code, model or tools may have changed since the stored run.
                before = await execute_job(baseline, on_start=on_start)
                after = await execute_job(await run_blocking(build_trial_job, advice.edits), on_start=on_start)
                await run_blocking(_conclude_trial, advice, before, after)
            elif baseline and baseline.agent:
                await baseline.agent.close()
                advice.notes.append(Message(gettext_noop("There is no edit to try, so the agent was not run.")))
    return AdviceReport(advice)


advise = make_sync(advise_async)


def _resolve_writer_model(run: RunRecord, judge: JudgeLike | bool, max_cost: float | None) -> ModelSpec | None:
    if judge is False:
        return None
    if judge and judge is not True:
        model = (as_judge(judge) or JudgeOptions()).build_model_spec()
        ModelPool(max_cost=max_cost).get(model).check()
        return model
    if run.plan.batch:  # A batch run's judge must not be called directly.
        return None
    criteria = (criterion for suite in run.plan.suites for criterion in suite.config.criteria or ())
    judge_options = (criterion.options.get("judge_model_options") or {} for criterion in criteria)
    options = as_judge(next((options for options in judge_options if options.get("judge_model")), None))
    return options.build_model_spec() if options else None


def _load_trial_agent(run: RunRecord, agent: Any) -> Agent:
    if agent is not None:
        return load_agent(agent)
    if run.plan.agent is None:
        raise InputError(
            Message(
                t"Run {run.id} has no agent that can be loaded again. Name it with --agent AGENT (in Python, agent=)."
            )
        )
    return load_agent(run.plan.agent, **run.plan.agent_options)


async def _request_advice(advice: Advice, resources: Resources, model: ModelSpec, max_cost: float | None) -> None:
    try:
        async with RunContext(resources, max_cost=max_cost, on_spend=advice.spend.extend) as context:
            await write_advice(advice, context.sampler, model)
    except (InputError, ModelError, RunStopped) as error:
        message = gettext_noop("%(judge)s gave no advice, so this comes from rules alone: %(error)s")
        advice.notes.append(Message(message, {"judge": model.name, "error": str(error)}))


def _conclude_trial(advice: Advice, before: RunRecord, after: RunRecord) -> None:
    [advice.trial] = compare_runs(before, after)
    for edit in advice.edits:
        texts = [get_editable_text(result.case.agents, edit.agent, edit.tool) or "" for result in after.results]
        if not any(edit.new.strip() in text if edit.new.strip() else edit.old not in text for text in texts):
            message = gettext_noop("An edit to %(target)s reached no held-out case, so the trial says nothing of it.")
            advice.notes.append(Message(message, {"target": edit.tool or edit.agent}))
