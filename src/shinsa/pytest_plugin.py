"""Makes each case of an eval set a pytest test, once an agent is named.

Every pytest session loads this module, so the rest of Shinsa is imported only when there is a set to read.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import pytest

if TYPE_CHECKING:
    from shinsa.core import Case, Suite

_OPTIONS = {
    "agent": "the agent (directory, module, module:function or URL) to run on each *.evalset.json and *.test.json",
    "config": "the config for every set, in place of the test_config.json beside each",
    "judge": "the judge model",
    "num_runs": "how many times each case is run",
}
_FAILURES = pytest.StashKey[dict["CaseItem", str | None]]()
_RUNS = pytest.StashKey[list[tuple[str, dict[str, str | None]]]]()
"""Each run's id, and for each of its metrics the reason why it scored no case, or None. xdist can serialize this."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shinsa", "agent evaluation")
    for name, help_text in _OPTIONS.items():
        group.addoption(f"--shinsa-{name.replace('_', '-')}", help=help_text, type=int if name == "num_runs" else str)
        parser.addini(f"shinsa_{name}", help_text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "shinsa: a case of an eval set")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name.endswith((".evalset.json", ".test.json")) and _get_option(parent.config, "agent"):
        return SetFile.from_parent(parent, path=file_path)
    return None


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Collects the runs of a pytest-xdist worker. A worker that crashed has no output."""
    node.config.stash.setdefault(_RUNS, []).extend(getattr(node, "workeroutput", {}).pop("shinsa_runs", []))


def pytest_sessionfinish(session: pytest.Session) -> None:
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["shinsa_runs"] = session.config.stash.get(_RUNS, [])
    elif session.exitstatus == pytest.ExitCode.OK and _list_unchecked_reasons(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    for reason in _list_unchecked_reasons(config):
        terminalreporter.write_line(f"The evaluation is inconclusive. {reason}", red=True)
    for run_id, _ in config.stash.get(_RUNS, []):
        terminalreporter.write_line(f"To see the evaluation: shinsa show {run_id}")


def _list_unchecked_reasons(config: pytest.Config) -> list[str]:
    """Returns the reason for each selected metric that scored no case in any run of the session."""
    items = [item for _, reasons in config.stash.get(_RUNS, []) for item in reasons.items()]
    checked_names = {name for name, reason in items if reason is None}
    return list({name: reason for name, reason in items if reason and name not in checked_names}.values())


class SetFile(pytest.File):
    """Collects the cases of one eval set file."""

    suite: Suite

    def collect(self) -> Iterator[pytest.Item]:
        from shinsa.core import InputError
        from shinsa.formats.evalset.config import read_config
        from shinsa.formats.sources import load_suites

        try:
            config_path = _get_path_option(self.config, "config")
            (self.suite,) = load_suites([str(self.path)], config=read_config(config_path) if config_path else None)
        except InputError as error:
            raise self.CollectError(str(error)) from None
        for case in self.suite.cases:
            yield CaseItem.from_parent(self, name=case.id, case=case, file=self)


class CaseItem(pytest.Item):
    """The test for one case."""

    def __init__(self, *, case: Case, file: SetFile, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.case = case
        self.file = file
        self.add_marker("shinsa")
        self.extra_keyword_matches.update(case.tags)

    def runtest(self) -> None:
        """The first test runs all the selected cases at once, so that they share the agent and run in parallel."""
        is_first = _FAILURES not in self.config.stash
        failures = self.config.stash.setdefault(_FAILURES, {})
        if self not in failures:
            # A worker of pytest-xdist knows every test, but not which of them it will be given.
            runs_all_cases = is_first and not hasattr(self.config, "workerinput")
            other_items = (
                [item for item in self.session.items if _is_unconditional_case(item)] if runs_all_cases else []
            )
            items = list(dict.fromkeys([self, *other_items]))
            case_count = sum(isinstance(item, CaseItem) for item in self.session.items) if runs_all_cases else None
            failures.update(_evaluate_items(self.config, items, is_partial=len(items) != case_count))
        if failure := failures.pop(self):
            pytest.fail(failure, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}::{self.name}"


def _is_unconditional_case(item: pytest.Item) -> TypeGuard[CaseItem]:
    """Whether `item` is a case with no skip or xfail marker. A case that may be skipped must not run early."""
    return isinstance(item, CaseItem) and not any(map(item.get_closest_marker, ("skip", "skipif", "xfail")))


def _get_option(config: pytest.Config, name: str) -> Any:
    value = config.getoption(f"shinsa_{name}")
    return (config.getini(f"shinsa_{name}") or None) if value is None else value


def _get_path_option(config: pytest.Config, name: str) -> Any:
    """A path in the ini file is relative to that file."""
    value = _get_option(config, name)
    if value and config.getoption(f"shinsa_{name}") is None and config.inipath:
        ini_directory = config.inipath.parent
        return str(ini_directory / value) if (ini_directory / value.partition(":")[0]).exists() else value
    return value


def _evaluate_items(
    config: pytest.Config, items: Sequence[CaseItem], *, is_partial: bool
) -> dict[CaseItem, str | None]:
    """Evaluates `items` in one run, and returns each item's failure message, or None if it passed.

    With `is_partial`, other runs have the remaining cases, so a metric that scored no case fails only the session.
    """
    from msgspec.structs import replace

    from shinsa.agents.loader import load_agent
    from shinsa.api.inputs import as_judge
    from shinsa.api.jobs import RunOptions, execute_job, plan_job
    from shinsa.api.sync import block_on
    from shinsa.core import Outcome, ShinsaError
    from shinsa.formats.fields import expect_type
    from shinsa.formats.sources import make_ids_unique
    from shinsa.results.pages.explanations import format_failure
    from shinsa.results.pages.next_steps import format_settling_steps
    from shinsa.results.pages.overview import get_metrics_by_suite
    from shinsa.results.summary import describe_unchecked_metrics, summarise_run

    suites = {file: replace(file.suite, cases=[]) for file in dict.fromkeys(item.file for item in items)}
    for item in items:
        suites[item.file].cases.append(item.case)
    make_ids_unique(list(suites.values()))
    try:
        raw_num_runs = _get_option(config, "num_runs")
        num_runs = None if raw_num_runs is None else expect_type(raw_num_runs, int, "shinsa_num_runs")
        options = RunOptions(judge=as_judge(_get_option(config, "judge")), num_runs=num_runs)
        job = plan_job(list(suites.values()), load_agent(_get_path_option(config, "agent")), options)
        run = block_on(execute_job(job, show_progress=False))
    except ShinsaError as error:
        return dict.fromkeys(items, str(error))
    unchecked = {name: str(reason) for name, reason in describe_unchecked_metrics(run).items()}
    config.stash.setdefault(_RUNS, []).append((run.id, {name: unchecked.get(name) for name in run.metrics}))

    summary = summarise_run(run)
    metrics = get_metrics_by_suite(run)
    is_inconclusive = summary.status is Outcome.INCONCLUSIVE and not summary.cases[Outcome.INCONCLUSIVE]
    if is_inconclusive and not (is_partial and run.state == "finished"):
        return dict.fromkeys(items, "\n".join(["The evaluation is inconclusive.", *summary.notes]))
    results = {(result.suite, result.id): result for result in run.results}
    failures: dict[CaseItem, str | None] = dict.fromkeys(items)
    settling_text = "\n".join(["", *format_settling_steps(run, summary)])
    for item in items:
        result = results[suites[item.file].id, item.case.id]
        if result.status is not Outcome.PASSED:
            next_step = settling_text if result.is_undecided else run.stop_reason or ""
            failures[item] = f"{format_failure(result, metrics[result.suite])}\n{next_step}".rstrip()
    return failures
