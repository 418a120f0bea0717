"""A run as JUnit XML: a suite for each set and a test for each case."""

from collections import Counter
from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element, SubElement, tostring

from shinsa.core import CaseResult, MetricInfo, Outcome, RunRecord
from shinsa.report.control_characters import escape_control_characters
from shinsa.results.pages import overview
from shinsa.results.pages.explanations import format_failure, format_failure_headline, list_non_failing_faults
from shinsa.results.summary import Summary

RUN_SUITE = "shinsa"


def _build_element(tag: str, **attributes: object) -> Element:
    return Element(tag, {name: escape_control_characters(str(value)) for name, value in attributes.items()})


def _encode_element(element: Element) -> bytes:
    return tostring(element, encoding="unicode").encode() + b"\n"


def _encode_start_tag(tag: str, name: str, tag_counts: Counter[str | None], **attributes: object) -> bytes:
    counts = {"failures": tag_counts["failure"], "errors": tag_counts["error"], "skipped": tag_counts["skipped"]}
    return _encode_element(_build_element(tag, name=name, tests=tag_counts.total(), **counts, **attributes)).replace(
        b" />", b">"
    )


def _get_result_tag(result: CaseResult) -> str | None:
    if result.status is Outcome.INCONCLUSIVE:
        return "skipped" if overview.has_no_applicable_metric(result) else "error"
    return "failure" if result.status is Outcome.FAILED else None


def _sum_duration(result: CaseResult) -> float:
    return sum(turn.duration or 0 for attempt in result.attempts for turn in attempt.case.turns)


def _build_test_case(result: CaseResult, metrics: Mapping[str, MetricInfo]) -> Element:
    test = _build_element("testcase", classname=result.suite, name=result.id, time=f"{_sum_duration(result):.3f}")
    if result_tag := _get_result_tag(result):
        problem = SubElement(test, result_tag, message=format_failure_headline(result, metrics))
        if result_tag != "skipped":
            problem.text = format_failure(result, metrics)
        if result.is_undecided:  # JUnit has no undecided result, and CI treats `skipped` as a pass.
            problem.set("type", result.display_status)
    elif faults := list_non_failing_faults(result, metrics):
        lines = dict.fromkeys(f"{fault.severity.capitalize()} fault: {fault.reason}" for fault in faults)
        SubElement(test, "system-out").text = escape_control_characters("\n".join(lines))
    return test


def _build_run_error(run: RunRecord, summary: Summary) -> Element:
    """Returns an erroring test, so that CI does not pass an inconclusive run in which no case has an error."""
    test = _build_element("testcase", classname=RUN_SUITE, name="the run is conclusive", time=0)
    state = "Nothing was scored." if run.state == "finished" else f"The run is {run.state}."
    notes = [escape_control_characters(message) for message in summary.notes] or [state]
    SubElement(test, "error", message=notes[0]).text = "\n".join(notes)
    return test


def iter_junit_chunks(run: RunRecord, summary: Summary) -> Iterator[bytes]:
    metrics = overview.get_metrics_by_suite(run)
    results_by_suite: dict[str, list[CaseResult]] = {}
    for result in run.results:
        results_by_suite.setdefault(result.suite, []).append(result)
    tag_counts = Counter(map(_get_result_tag, run.results))
    lacks_error_case = summary.status is Outcome.INCONCLUSIVE and not tag_counts["error"]
    run_errors: Counter[str | None] = Counter({"error": int(lacks_error_case or run.state != "finished")})
    timestamp = f"{overview.get_start_time(run):%Y-%m-%dT%H:%M:%S}"

    yield b'<?xml version="1.0" encoding="UTF-8"?>\n'
    yield _encode_start_tag("testsuites", run.name or run.id, tag_counts + run_errors, time=f"{run.seconds:.3f}")
    for name, results in results_by_suite.items():
        seconds = f"{sum(map(_sum_duration, results)):.3f}"
        yield _encode_start_tag(
            "testsuite", name, Counter(map(_get_result_tag, results)), time=seconds, timestamp=timestamp
        )
        for result in results:
            yield _encode_element(_build_test_case(result, metrics[name]))
        yield b"</testsuite>\n"
    if run_errors.total():
        yield _encode_start_tag("testsuite", RUN_SUITE, run_errors, time=0, timestamp=timestamp)
        yield _encode_element(_build_run_error(run, summary)) + b"</testsuite>\n"
    yield b"</testsuites>\n"
