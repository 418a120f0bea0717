"""A run, or cases that are not scored yet, as one self-contained page."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from shinsa.core import AgentInfo, Attempt, Case, CaseResult, Outcome, RunRecord, Score, Status, to_json
from shinsa.report.attachments import MediaEmbedder
from shinsa.report.cost import compute_total_cost
from shinsa.report.html import choose_language, get_environment, load_translations, render_template
from shinsa.results.pages import explanations as explain
from shinsa.results.pages import highlights, overview
from shinsa.results.pages.case_list import CaseList, iter_searchable_texts
from shinsa.results.pages.next_steps import list_settling_steps
from shinsa.results.slices import terminal as slices_text
from shinsa.results.slices.analysis import slice_for_report
from shinsa.results.summary import Summary, counts_as_error
from shinsa.store.database import get_media_cache_directory
from shinsa.video.manual.timeline import build_timeline

MAX_VALUE_LENGTH = 20_000
"""Characters shown of one tool result, argument list or state."""
MAX_INLINE_JSON_LENGTH = 100
MAX_FAILURE_GROUPS = 5
MAX_EXPANDED_CASES = 5
"""A page with at most this many cases shows them expanded."""
CRASHED = "crashed"


FailureKey = tuple[str, str]


class FailureGroup(NamedTuple):
    """The cases that one metric or a crash kept from passing, with their most frequent cause."""

    kind: str
    """`failed` or `error` for a metric, or `crashed` for the agent."""
    metric: str
    case_count: int
    cause: str
    cause_count: int
    same_finding_metrics: list[str]


def format_json_value(value: Any) -> str:
    """Formats a JSON value for display: a string unchanged, and other values on one line or, if long, indented."""
    text = value if isinstance(value, str) and value else to_json(value)
    if not isinstance(value, str):
        text = msgspec.json.format(text, indent=0 if len(text) <= MAX_INLINE_JSON_LENGTH else 2)
    return explain.truncate_text(text, MAX_VALUE_LENGTH)


def build_case_context(attachments: MediaEmbedder, agents: list[AgentInfo]) -> dict[str, Any]:
    """Returns the context of case.html and conversation.html, for a page that shows `agents` once for all cases."""
    return {
        "attachments": attachments,
        "page_agents": agents,
        "explain": explain,
        "highlights": highlights,
        "overview": overview,
        "timeline": build_timeline,
        "value_text": format_json_value,
    }


def load_case_macros(language: str, attachments: MediaEmbedder, agents: list[AgentInfo]) -> Any:
    return get_environment(language).get_template("case.html").make_module(build_case_context(attachments, agents))


def _list_causes(score: Score) -> set[str]:
    fields = (
        " · ".join(filter(None, (m.tool, f"{m.kind} call" if m.field == "call" else m.field))) for m in score.mismatches
    )
    rubrics = (v.text for v in score.verdicts if v.rubric and not v.rubric.gap and explain.is_failed_or_errored(v))
    return {*fields, *rubrics} - {""} or {score.reason}


def _iter_failures(result: CaseResult) -> Iterator[tuple[FailureKey, set[str]]]:
    attempt = overview.select_representative_attempt(result)
    if attempt.case.error:
        yield (CRASHED, ""), {attempt.case.error}
    for name, score in overview.omit_case_errors(result.scores, attempt.case).items():
        if score.status is Status.FAILED:
            yield (score.status.value, name), _list_causes(attempt.scores.get(name, score))
        elif score.status is Status.ERROR:
            yield (score.status.value, name), {score.reason}


def _has_error(result: CaseResult) -> bool:
    has_error_score = Status.ERROR in [score.status for score in result.scores.values()]
    return has_error_score and any(kind == "error" for (kind, _), _ in _iter_failures(result))


def _find_same_findings(result: CaseResult, causes: dict[FailureKey, set[str]]) -> dict[FailureKey, set[FailureKey]]:
    """Maps each failure of `result` to the failures that have the same causes or share its judge verdicts."""
    scores = overview.select_representative_attempt(result).scores
    shared = explain.find_shared_findings(overview.rank_scores(scores, {})) if len(causes) > 1 else {}
    return {
        (kind, name): {
            (other_kind, other_name)
            for (other_kind, other_name), other_reasons in causes.items()
            if other_kind == kind
            and (
                (reasons == other_reasons and any(reasons))
                or shared.get(name, name) == shared.get(other_name, other_name)
            )
        }
        for (kind, name), reasons in causes.items()
    }


def _group_failures(results: list[CaseResult]) -> list[FailureGroup]:
    """A metric is merged into an earlier group that has the same finding in every case that the metric fails."""
    counts: Counter[FailureKey] = Counter()
    causes: defaultdict[FailureKey, Counter[str]] = defaultdict(Counter)
    covering_keys: dict[FailureKey, set[FailureKey]] = {}
    for result in results:
        if result.status is not Outcome.PASSED:
            case_causes = dict(_iter_failures(result))
            for key, same_keys in _find_same_findings(result, case_causes).items():
                counts[key] += 1
                causes[key].update(sorted(case_causes[key]))
                covering_keys[key] = covering_keys.get(key, same_keys) & same_keys
    groups: dict[FailureKey, FailureGroup] = {}
    for key in sorted(counts, key=lambda key: (-counts[key], key[0] != CRASHED, key[0] == "error")):
        if covering_group := next((group for other, group in groups.items() if other in covering_keys[key]), None):
            covering_group.same_finding_metrics.append(key[1])
        else:
            groups[key] = FailureGroup(*key, counts[key], *causes[key].most_common(1)[0], [])
    return list(groups.values())[:MAX_FAILURE_GROUPS]


def iter_facets(result: CaseResult, metrics: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the (filter, value) pairs that match the case. Their counts agree with the summary's."""
    yield "status", result.display_status
    if any(score.remarks for score in result.scores.values()):
        yield "status", "minor"
    if any(score.settled_by for score in result.scores.values()):
        yield "status", "settled"
    yield "set", result.suite
    yield from (("tag", tag) for tag in result.case.tags)
    if any(attempt.case.error for attempt in result.attempts):
        yield "metric", CRASHED
    for name in metrics:
        score = result.scores.get(name)
        if score and score.status is not Status.INFORMATIONAL:
            yield "metric", f"{score.status.value}:{name}"
        if not result.scores or (score and counts_as_error(score)):
            yield "metric", f"error:{name}"


def find_shared_agents(cases: Iterator[Case]) -> list[AgentInfo]:
    return next((case.agents for case in cases if case.agents), [])


def build_summary_context(run: RunRecord, summary: Summary) -> dict[str, Any]:
    """Returns the context of the summary sections of run.html."""
    return {
        "run": run,
        "summary": summary,
        "groups": overview.group_metrics(run, summary),
        "sets": overview.count_statuses_by_suite(run),
        "total_cost": compute_total_cost(run.spend),
        "error_count": sum(map(_has_error, run.results)),
        "judges": overview.list_judges(run),
        "started": overview.get_start_time(run),
        "failure_groups": _group_failures(run.results),
        "waiting_counts": overview.count_waiting_cases(run),
        "case_statuses": overview.list_case_statuses(summary),
        "settling_steps": list_settling_steps(run, summary),
        "remark_case_count": sum(any(score.remarks for score in r.scores.values()) for r in run.results),
    }


def render_run_html(run: RunRecord, summary: Summary, *, language: str | None = None) -> str:
    language = choose_language(language)
    attachments = MediaEmbedder(get_media_cache_directory())
    listing = CaseList(len(run.results))
    agents = find_shared_agents(result.case for result in run.results)
    macros = load_case_macros(language, attachments, agents)
    metrics = overview.get_metrics_by_suite(run)
    gettext = load_translations(language).gettext
    context = build_summary_context(run, summary)
    metric_names = [metric.info.name for metric in context["groups"].quality]
    for result in overview.sort_failures_first(run.results):
        anchor = listing.create_anchor(f"{result.suite}/{result.id}")
        html = macros.scored_case(result, metrics[result.suite], anchor, len(run.results) <= MAX_EXPANDED_CASES)
        listing.add_case(html, iter_facets(result, metric_names), iter_searchable_texts(result.attempts, gettext))
    return render_template(
        "run.html",
        language,
        **context,
        slicing=slice_for_report(run),
        slices_text=slices_text,
        macros=macros,
        listing=listing,
        attachments=attachments,
        agents=agents,
    )


def render_cases_html(cases: list[Case], title: str, *, language: str | None = None) -> str:
    """Renders unscored cases with their answers, rubrics or both."""
    language = choose_language(language)
    attachments = MediaEmbedder(get_media_cache_directory())
    listing = CaseList(len(cases))
    agents = find_shared_agents(iter(cases))
    macros = load_case_macros(language, attachments, agents)
    for case in cases:
        html = macros.unscored_case(case, listing.create_anchor(case.id), len(cases) <= MAX_EXPANDED_CASES)
        listing.add_case(html, (("tag", tag) for tag in case.tags), iter_searchable_texts([Attempt(case)]))
    return render_template(
        "cases.html", language, title=title, macros=macros, listing=listing, attachments=attachments, agents=agents
    )
