"""A drop-in replacement for ADK's `AgentEvaluator`: change the import, and the tests run on Shinsa's engine."""

import csv
import inspect
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from rich.console import Console

from shinsa.agents.loader import load_agent
from shinsa.api.inputs import PathLike, as_config, as_judge
from shinsa.api.jobs import RunOptions, execute_job, plan_job
from shinsa.core import Config, InputError, Outcome, Repeats, RunRecord, Status, Suite, to_json
from shinsa.formats.evalset.config import CONFIG_NAME, parse_config, remove_adk_defaults
from shinsa.formats.evalset.export import get_turn_score, write_results
from shinsa.formats.evalset.sets import read_eval_set, write_eval_set
from shinsa.formats.jsonfile import read_json
from shinsa.formats.sources import load_suites
from shinsa.report.files import write_file
from shinsa.results.exports.rows import escape_spreadsheet_cell
from shinsa.results.pages.explanations import format_call, format_failure
from shinsa.results.pages.next_steps import format_settling_steps
from shinsa.results.pages.overview import get_metrics_by_suite, sort_failures_first
from shinsa.results.pages.terminal import print_run
from shinsa.results.summary import Summary, summarise_run

MAX_EXPLAINED_CASES = 20
_NOT_EVALUATED = (Status.SKIPPED, Status.ERROR, Status.UNDECIDED)
CSV_COLUMNS = (
    *("eval_set_id", "eval_id", "metric_name", "threshold", "score", "eval_status", "prompt"),
    *("expected_response", "actual_response", "expected_tool_calls", "actual_tool_calls"),
)


class _DefaultNumRuns(int):
    """Marks ADK's default `num_runs`. A config's `num_runs` overrides it, but not an explicit argument."""


NUM_RUNS = _DefaultNumRuns(2)


class AgentEvaluator:
    """Runs eval sets in tests, with the methods and signatures of ADK's class."""

    @staticmethod
    async def evaluate(
        agent_module: Any,
        eval_dataset_file_path_or_dir: PathLike,
        num_runs: int = NUM_RUNS,
        agent_name: str | None = None,
        initial_session_file: PathLike | None = None,
        print_detailed_results: bool = True,
        artifact_service: Any = None,
        output_file: PathLike | None = None,
        app_name: str | None = None,
        eval_set_results_manager: Any = None,
        parallelism: int | None = None,
    ) -> None:
        """Runs a file, or every eval set in a directory, and raises AssertionError unless every case passes."""
        __tracebackhide__ = True
        suites = _load_eval_sets(eval_dataset_file_path_or_dir, initial_session_file)
        agent_options = {"agent_name": agent_name, "app_name": app_name, "artifact_service": artifact_service}
        run = await _run_suites(agent_module, agent_options, suites, num_runs, parallelism, eval_set_results_manager)
        _report_and_assert(run, print_detailed_results, output_file)

    @staticmethod
    async def evaluate_eval_set(
        agent_module: Any,
        eval_set: Any,
        criteria: dict[str, float] | None = None,
        eval_config: Any = None,
        num_runs: int = NUM_RUNS,
        agent_name: str | None = None,
        print_detailed_results: bool = True,
        artifact_service: Any = None,
        output_file: PathLike | None = None,
        app_name: str | None = None,
        eval_set_results_manager: Any = None,
        parallelism: int | None = None,
    ) -> None:
        """Runs ADK's EvalSet by its EvalConfig. Either may be a dict instead."""
        __tracebackhide__ = True
        if not criteria and eval_config is None:
            raise InputError("eval_config is required.")
        suite = read_eval_set(_dump_model(eval_set), "eval_set")
        suite.config = _convert_config({"criteria": criteria} if criteria else eval_config)
        agent_options = {"agent_name": agent_name, "app_name": app_name, "artifact_service": artifact_service}
        run = await _run_suites(agent_module, agent_options, [suite], num_runs, parallelism, eval_set_results_manager)
        _report_and_assert(run, print_detailed_results, output_file)

    @staticmethod
    def find_config_for_test_file(test_file: PathLike) -> Any:
        """Returns the `test_config.json` beside the file as ADK's EvalConfig, or else ADK's default one."""
        from google.adk.evaluation.eval_config import EvalConfig, get_evaluation_criteria_or_default

        path = Path(test_file).parent / CONFIG_NAME
        if not path.exists():
            return get_evaluation_criteria_or_default(None).model_copy(deep=True)
        data = read_json(path, nan_is_null=False)
        parse_config(data, str(path))  # ADK's own model would ignore a misspelt key
        return EvalConfig.model_validate(data)

    @staticmethod
    def migrate_eval_data_to_new_schema(
        old_eval_data_file: PathLike, new_eval_data_file: PathLike, initial_session_file: PathLike | None = None
    ) -> None:
        """Converts a legacy file to a current eval set."""
        if not new_eval_data_file or not Path(old_eval_data_file).is_file():
            raise InputError(
                "old_eval_data_file must be an existing file and new_eval_data_file a path; "
                f"got {old_eval_data_file!r} and {new_eval_data_file!r}."
            )
        (suite,) = _load_eval_sets(old_eval_data_file, initial_session_file)
        write_file(new_eval_data_file, [json.dumps(write_eval_set(suite), ensure_ascii=False, indent=2).encode()])


def _load_eval_sets(source: PathLike, initial_session: PathLike | None) -> list[Suite]:
    return load_suites([str(source)], initial_session=Path(initial_session) if initial_session else None)


def _dump_model(model: Any, **options: bool) -> Any:
    return model.model_dump(mode="json", **options) if hasattr(model, "model_dump") else model


def _convert_config(eval_config: Any) -> Config | None:
    data = _dump_model(eval_config, exclude_unset=True)
    if hasattr(eval_config, "model_dump") and eval_config.criteria:
        # Criteria that were added after the config was built do not count as set.
        criteria = {
            name: _dump_model(criterion, exclude_unset=True) for name, criterion in eval_config.criteria.items()
        }
        data["criteria"] = remove_adk_defaults(criteria)
    return as_config(data)


async def _run_suites(
    target: Any,
    agent_options: dict[str, Any],
    suites: list[Suite],
    num_runs: int,
    parallelism: int | None,
    manager: Any,
) -> RunRecord:
    if parallelism is not None and parallelism < 1:
        raise InputError(f"parallelism must be at least 1; got {parallelism}.")
    if manager is not None and not agent_options["app_name"]:
        raise InputError("eval_set_results_manager needs an app_name.")
    for suite in suites:
        config = suite.config or Config()
        repeats = config.repeats or Repeats()
        if num_runs is not NUM_RUNS or repeats.count == 1:
            suite.config = replace(config, repeats=replace(repeats, count=int(num_runs)))
    names = {key: agent_options[key] for key in ("agent_name", "app_name") if agent_options[key]}
    run_options = RunOptions(judge=as_judge(None), parallelism=parallelism, agent_options=names)
    if isinstance(target, str):
        # A test that has imported the agent's module may have patched it, and a worker would not see the patch.
        target = sys.modules.get(target, target)
    job = plan_job(suites, load_agent(target, dotenv=False, **agent_options), run_options)
    run = await execute_job(job, show_progress=False)
    if manager is not None:
        _save_results(run, manager, agent_options["app_name"])
    return run


def _save_results(run: RunRecord, manager: Any, app_name: str) -> None:
    from google.adk.evaluation.eval_result import EvalSetResult

    accepts_summaries = "multi_run_case_summaries" in inspect.signature(manager.save_eval_set_result).parameters
    for serialized in write_results(run):
        result = EvalSetResult.model_validate_json(to_json(serialized))
        manager.save_eval_set_result(
            app_name=app_name,
            eval_set_id=re.sub(r"[^\w-]+", "_", result.eval_set_id),  # Managers use it as a file name.
            eval_case_results=result.eval_case_results,
            **({"multi_run_case_summaries": result.multi_run_case_summaries} if accepts_summaries else {}),
        )


def _report_and_assert(run: RunRecord, detailed: bool, output_file: PathLike | None) -> None:
    __tracebackhide__ = True
    summary = summarise_run(run)
    if output_file:
        _append_csv(run, Path(output_file))
    if detailed:
        print_run(Console(), run, summary, detailed=True)
    if summary.status is not Outcome.PASSED:
        raise AssertionError(_format_failure_message(run, summary))


def _format_failure_message(run: RunRecord, summary: Summary) -> str:
    metrics = get_metrics_by_suite(run)
    unpassed = [result for result in sort_failures_first(run.results) if result.status is not Outcome.PASSED]
    counts = ", ".join(f"{count} {outcome}" for outcome, count in summary.case_counts.items() if count)
    lines = [f"The evaluation did not pass: {counts}. To see all of it: shinsa show {run.id}", *summary.notes]
    lines += format_settling_steps(run, summary)
    cases = [format_failure(result, metrics[result.suite]) for result in unpassed[:MAX_EXPLAINED_CASES]]
    return "\n\n".join(["\n".join(lines), *cases])


def _append_csv(run: RunRecord, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        if not file.tell():
            writer.writerow(CSV_COLUMNS)
        writer.writerows(map(escape_spreadsheet_cell, row) for row in _iter_csv_rows(run))


def _iter_csv_rows(run: RunRecord) -> Iterator[tuple[Any, ...]]:
    """Yields one row for each metric on each turn of each attempt."""
    metrics = get_metrics_by_suite(run)
    for result in run.results:
        for attempt in result.attempts:
            for index, turn in enumerate(attempt.case.turns):
                calls = [
                    "\n".join(map(format_call, tool_calls)) for tool_calls in (turn.expected_calls or (), turn.calls)
                ]
                turn_cells = (turn.prompt, "\n".join(turn.references), turn.response, *calls)
                for name, case_score in attempt.scores.items():
                    score = get_turn_score(case_score, index, attempt.case)
                    status = "NOT_EVALUATED" if score.status in _NOT_EVALUATED else score.status.name
                    threshold = metrics[result.suite][name].threshold
                    yield result.suite, result.id, name, threshold, score.value, status, *turn_cells
