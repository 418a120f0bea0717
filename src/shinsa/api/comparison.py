"""`shinsa.compare` and `shinsa.compare_agents`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console

from shinsa.agents.loader import load_agent
from shinsa.agents.remote.connection import check_token_scope
from shinsa.agents.source_files import read_agent_variables
from shinsa.api.display import DataFrame, build_data_frame
from shinsa.api.evaluation import evaluate_async
from shinsa.api.inputs import JudgeLike, as_judge
from shinsa.api.jobs import use_baseline_variables
from shinsa.api.resources import open_resources
from shinsa.api.run import Run, load_run
from shinsa.api.sync import make_sync, run_blocking
from shinsa.api.view import View
from shinsa.comparison import exports, phrases
from shinsa.comparison.analysis import Comparison, Difference, RunPair, compare_run_pairs, evaluate_gate
from shinsa.comparison.terminal import print_comparison, render_comparison_markdown
from shinsa.core import InputError, Message, Outcome, Spend
from shinsa.core.variables import get_run_variables, use_variables
from shinsa.engine.context import RunContext
from shinsa.judge.options import ADK_VOTE_COUNT
from shinsa.judge.questions import JudgeSpec


class ComparisonReport(View):
    """The result of `compare`: each later run compared with the first."""

    def __init__(self, comparisons: list[Comparison]) -> None:
        self.comparisons = comparisons

    def __repr__(self) -> str:
        return f"<Compared: {' '.join(str(phrases.build_headline(comparison)) for comparison in self.comparisons)}>"

    @property
    def metrics(self) -> dict[str, Difference]:
        """The second run's difference by metric: `difference`, `low`, `high`, `p`, `verdict` and `cases_needed`."""
        return self.comparisons[0].metrics

    @property
    def gate(self) -> Outcome:
        """Is "failed" on a significant regression, "inconclusive" if missing or undecided scores might hide one."""
        return evaluate_gate(self.comparisons)

    def print(self, console: Console, *, every_case: bool = False) -> None:
        for index, comparison in enumerate(self.comparisons):
            if index:
                console.print()
            print_comparison(console, comparison, all_cases=every_case)

    def to_pandas(self, *, cases: bool = False) -> DataFrame:
        """One row per metric, or with `cases` one row per case, regressions first."""
        return build_data_frame(list((exports.iter_case_rows if cases else exports.iter_metric_rows)(self.comparisons)))

    def to_dict(self) -> dict[str, Any]:
        return exports.serialize_comparisons(self.comparisons)

    def to_html(self, language: str | None = None) -> str:
        from shinsa.comparison.html import render_comparison_html

        return render_comparison_html(self.comparisons, language=language)

    def to_markdown(self, *, gate: bool = False) -> str:
        """A summary for a pull request. With `gate`, it opens with the gate's result."""
        return render_comparison_markdown(self.comparisons, gate=gate)


def resolve_pairwise_judge(judge: JudgeLike, votes: int | None, max_cost: float | None) -> JudgeSpec:
    """Returns the pairwise judge. It is validated here, so that a missing key is reported before any agent runs."""
    from shinsa.models.pool import ModelPool

    options = as_judge(judge, votes)
    if not options or not options.judge_model:
        raise InputError(Message("Pairwise judging needs a judge. Pass --judge MODEL, or judge= in Python."))
    judge_spec = JudgeSpec(options.build_model_spec(), options.num_samples or ADK_VOTE_COUNT, options.share_requests)
    ModelPool(max_cost=max_cost).get(judge_spec.model).check()
    return judge_spec


async def _judge_pairs(
    run_pairs: list[RunPair], judge_spec: JudgeSpec, criterion: str | None, max_cost: float | None
) -> None:
    from shinsa.comparison.pairwise import add_preferences

    spend: list[Spend] = []
    async with (
        open_resources() as resources,
        RunContext(resources, max_cost=max_cost, on_spend=spend.extend) as context,
    ):
        for run_pair in run_pairs:
            await add_preferences(run_pair, context.judge, judge_spec, criterion)
            run_pair.spend = spend.copy()
            spend.clear()


async def compare_async(
    *runs: Run | str,
    pairwise: bool | str = False,
    judge: JudgeLike = None,
    votes: int | None = None,
    max_cost: float | None = None,
) -> ComparisonReport:
    """Compares each later run with the first, case by case.

    Args:
        runs: Two or more Runs, ids or names, the baseline first.
        pairwise: Whether the judge also chooses between the two outputs of each case. A string is its criterion.
        judge: The judge for `pairwise`.
        votes: Its number of votes on each pair.
        max_cost: Its budget in US dollars.

    Raises:
        InputError: There are fewer than two runs, one is unknown, or `pairwise` has no judge.

    Example:
        >>> import shinsa
        >>> rows = [{"prompt": "a", "reference": "A"}, {"prompt": "b", "reference": "B"}]
        >>> before = shinsa.evaluate(rows, ["exact_match"], agent=lambda prompt: prompt)
        >>> after = shinsa.evaluate(rows, ["exact_match"], agent=lambda prompt: prompt.upper())
        >>> shinsa.compare(before, after).metrics["exact_match"].difference
        1.0
    """
    if len(runs) < 2:
        raise InputError(Message("Name at least two runs: the baseline first, then each run to compare with it."))
    if not all(isinstance(run, Run | str) for run in runs):
        raise InputError(
            Message("compare() takes runs, or their ids or names. For agents, use shinsa.compare_agents().")
        )
    baseline, *candidates = [(await run_blocking(load_run, run)).record for run in runs]
    run_pairs = [await run_blocking(RunPair, baseline, run) for run in candidates]
    if pairwise:
        with use_variables(read_agent_variables(baseline.plan.agent) or get_run_variables()):
            judge_spec = resolve_pairwise_judge(judge, votes, max_cost)
            await _judge_pairs(run_pairs, judge_spec, pairwise if isinstance(pairwise, str) else None, max_cost)
    return ComparisonReport(await run_blocking(compare_run_pairs, run_pairs))


async def compare_agents_async(
    agents: Sequence[Any] | Mapping[str, Any],
    data: Any,
    metrics: Sequence[Any] | None = None,
    *,
    pairwise: bool | str = False,
    **options: Any,
) -> ComparisonReport:
    """Runs each agent on the same cases, scores them the same way, and compares each later one with the first.

    `agents` is a list, or a dict whose keys name the runs. `pairwise` is as for `compare`; `data`, `metrics` and
    `options` are as for `evaluate`. Raises InputError for fewer than two agents, or for invalid input.
    """

    if isinstance(agents, str) or len(agents) < 2:
        raise InputError(Message("agents must be a list or dict of at least two agents, the baseline first."))
    judge_options = {name: options.get(name) for name in ("judge", "votes", "max_cost")}
    names = list(agents) if isinstance(agents, Mapping) else [None] * len(agents)
    targets = list(agents.values() if isinstance(agents, Mapping) else agents)
    data = list(data) if isinstance(data, Iterator) else data
    check_token_scope(targets)
    baseline = await run_blocking(load_agent, targets[0])
    runs: list[Run] = []
    with use_baseline_variables(baseline):
        if pairwise:
            resolve_pairwise_judge(**judge_options)
        for name, agent in zip(names, [baseline, *targets[1:]], strict=True):
            options["name"] = name
            runs.append(await evaluate_async(data, metrics, agent=agent, **options))
            options |= {"fresh_rubrics": False, "share_rubrics": True}  # Later agents reuse the first one's rubrics.
        return await compare_async(*runs, pairwise=pairwise, **judge_options)


compare = make_sync(compare_async)
compare_agents = make_sync(compare_agents_async)
