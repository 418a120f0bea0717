"""Run pages. The routes are synchronous, so FastAPI runs each in a worker thread."""

from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Query, Request, Response
from fastapi.responses import HTMLResponse
from msgspec.structs import replace

from shinsa.advice.report import build_advice_context
from shinsa.api.slices import load_corrected_figures
from shinsa.comparison.analysis import compare_runs
from shinsa.comparison.case_pairs import pair_cases
from shinsa.comparison.html import build_comparison_context
from shinsa.core import CaseResult, InputError, Message, RunRecord
from shinsa.core.hosting import NotFound
from shinsa.formats.steps import get_video
from shinsa.results.exports.json_report import iter_json_chunks
from shinsa.results.pages import overview
from shinsa.results.pages.html import find_shared_agents, render_run_html
from shinsa.results.slices import terminal as slices_text
from shinsa.results.tallies import TallyReader
from shinsa.server.console.media_links import build_conversation_context
from shinsa.server.console.pagination import PAGE_SIZE, PageNumber, Pagination
from shinsa.server.console.renderer import build_url, get_environment, get_visitor, render
from shinsa.server.console.run_cache import FACETS, CachedRun, ServerRunCache, find_run
from shinsa.server.context import Server

PREVIEW_CASE_COUNT = 5

router = APIRouter(prefix="/console")


def _has_stored_video(result: CaseResult) -> bool:
    video = get_video(result.case)
    return bool(video and video.digest)


def _render_run_page(request: Request, server: Server, run: RunRecord, view: str, /, **context: Any) -> Response:
    job = server.store.jobs.find(run.id)
    agent = next(
        (deployment for deployment in server.host.list_deployments() if job and deployment.id == job.agent), None
    )
    context |= {
        "run": run,
        "job": job,
        "deployment": agent,
        "view": view,
        "metrics": overview.get_metrics_by_suite(run),
    }
    agents = find_shared_agents(result.case for result in run.results)
    context["has_videos"] = any(_has_stored_video(result) for result in run.results)
    return render(request, f"runs/{view}.html", **build_conversation_context(agents) | context)


def _add_corrected_figures(server: Server, cached_run: CachedRun) -> RunRecord:
    """Returns a copy, because the cached record is shared and the figures change with each label."""
    return replace(cached_run.record, corrected=load_corrected_figures(server.store, cached_run.record))


def _compile_summary_templates(language: str) -> None:
    for name in ("runs/summary", "runs/frame", "runs/case_table", "run", "summary", "conversation"):
        get_environment(language).get_template(f"{name}.html")


def _read_filters(request: Request) -> dict[str, str]:
    return {name: value for name in ("text", *FACETS) if (value := request.query_params.get(name))}


def _get_result(cached_run: CachedRun, number: int) -> CaseResult:
    if not 1 <= number <= len(cached_run.record.results):
        raise NotFound(Message(t"Run {cached_run.record.id} has no case number {number}."))
    return cached_run.record.results[number - 1]


def _count_judge_questions(result: CaseResult) -> dict[str, dict[str, int]]:
    """Returns question counts by judge request key and metric name."""
    counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for name, score in (pair for attempt in result.attempts for pair in attempt.scores.items()):
        for key in (key for verdict in score.verdicts for key in verdict.requests):
            counts[key][name] += 1
    return counts


@router.get("/runs")
def list_runs(
    request: Request, server: Server, run_cache: ServerRunCache, background_tasks: BackgroundTasks, page: PageNumber = 1
) -> Response:
    pagination = Pagination(page)
    runs = pagination.trim_items(server.store.runs.list_recent(*pagination.limit_and_offset))
    if runs and page == 1:
        background_tasks.add_task(run_cache.preload_summary, runs[0])
        background_tasks.add_task(_compile_summary_templates, get_visitor(request).language)
    jobs = {job.id: job for job in server.store.jobs.list_active()}
    tallies = TallyReader(server.store)
    counts = {run.id: tallies.count_cases(run) for run in runs}
    return render(
        request, "runs/list.html", runs=runs, jobs=jobs, pagination=pagination, overview=overview, case_counts=counts
    )


@router.get("/runs/{run}")
def show_summary(request: Request, server: Server, runs: ServerRunCache, run: str) -> Response:
    cached_run = runs.load(run)
    preview_indices = [
        index
        for index in cached_run.sorted_indices[:PREVIEW_CASE_COUNT]
        if cached_run.record.results[index].status != "passed"
    ]
    cases_page = build_url("runs", cached_run.record.id, "cases")
    context = cached_run.summary | {"slicing": None, "cases_page": cases_page, "positions": preview_indices}
    context["review_page"] = build_url("runs", cached_run.record.id, "review", queue="doubtful")
    return _render_run_page(
        request, server, _add_corrected_figures(server, cached_run), "summary", filters={}, **context
    )


@router.get("/runs/{run}/cases")
def list_cases(
    request: Request,
    server: Server,
    runs: ServerRunCache,
    run: str,
    page: PageNumber = 1,
    show_all: Annotated[bool, Query(alias="all")] = False,
) -> Response:
    cached_run = runs.load(run)
    filters = _read_filters(request)
    indices = cached_run.filter_cases(filters)
    page_count = 1 if show_all else max(1, -(-len(indices) // PAGE_SIZE))
    pagination = Pagination(min(page, page_count), page_count)
    limit, offset = pagination.limit_and_offset
    page_context = {
        "positions": indices if show_all else pagination.trim_items(indices[offset : offset + limit]),
        "match_count": len(indices),
        "pagination": pagination,
    }
    return _render_run_page(
        request, server, cached_run.record, "cases", facets=cached_run.facets, filters=filters, **page_context
    )


@router.get("/runs/{run}/cases/{number}")
def show_case(request: Request, server: Server, runs: ServerRunCache, run: str, number: int) -> Response:
    cached_run = runs.load(run)
    filters = _read_filters(request)
    result = _get_result(cached_run, number)
    indices = cached_run.filter_cases(filters)
    if number - 1 not in indices:
        indices = cached_run.sorted_indices
        filters = {}
    navigation = {"number": number, "case_indices": indices, "index": indices.index(number - 1), "filters": filters}
    case_context = {
        "result": result,
        "requests": _count_judge_questions(result),
        "has_steps": _has_stored_video(result),
    }
    return _render_run_page(request, server, cached_run.record, "case", **case_context, **navigation)


@router.get("/runs/{run}/cases/{number}/requests/{key}")
def show_judge_request(
    request: Request, server: Server, runs: ServerRunCache, run: str, number: int, key: str
) -> Response:
    cached_run = runs.load(run)
    result = _get_result(cached_run, number)
    if not (judge_request := key in _count_judge_questions(result) and server.store.judge_cache.find_request(key)):
        raise NotFound(Message(t"Case number {number} has no stored judge request with key {key!r}."))
    votes = server.store.judge_cache.get_votes(key)
    return _render_run_page(
        request,
        server,
        cached_run.record,
        "request",
        result=result,
        number=number,
        judge_request=judge_request,
        votes=votes,
    )


@router.get("/runs/{run}/slices")
def show_slices(request: Request, server: Server, runs: ServerRunCache, run: str) -> Response:
    cached_run = runs.load(run)
    return _render_run_page(
        request, server, cached_run.record, "slices", slicing=cached_run.slicing, slices_text=slices_text
    )


@router.get("/runs/{run}/advice")
def show_advice(request: Request, server: Server, runs: ServerRunCache, run: str) -> Response:
    cached_run = runs.load(run)
    return _render_run_page(request, server, cached_run.record, "advice", **build_advice_context(cached_run.advice))


@router.get("/runs/{run}/progress")
def show_progress(request: Request, server: Server, run: str) -> Response:
    """Loads no cases, because the page polls every second."""
    record = find_run(server.store, run)
    return _render_run_page(request, server, record, "progress", progress=server.store.jobs.get_progress(record.id))


@router.get("/runs/{run}/report.html")
def download_report(request: Request, server: Server, runs: ServerRunCache, run: str) -> Response:
    cached_run = runs.load(run)
    page = render_run_html(
        _add_corrected_figures(server, cached_run),
        cached_run.summary["summary"],
        language=get_visitor(request).language,
    )
    return HTMLResponse(page, headers={"Content-Disposition": f'attachment; filename="{cached_run.record.id}.html"'})


@router.get("/runs/{run}/results.json")
def download_results(server: Server, runs: ServerRunCache, run: str) -> Response:
    cached_run = runs.load(run)
    content = b"".join(iter_json_chunks(_add_corrected_figures(server, cached_run), cached_run.summary["summary"]))
    headers = {"Content-Disposition": f'attachment; filename="{cached_run.record.id}.json"'}
    return Response(content, headers=headers, media_type="application/json")


RunPairQuery = Annotated[list[str], Query(alias="run")]


def _load_run_pair(runs: ServerRunCache, pair: list[str]) -> list[CachedRun]:
    if len(pair) != 2:
        raise InputError(Message("Choose two runs to compare."))
    return [runs.load(reference) for reference in pair]


@router.get("/compare")
def show_comparison(request: Request, runs: ServerRunCache, pair: RunPairQuery) -> Response:
    first, second = (cached_run.record for cached_run in _load_run_pair(runs, pair))

    def build_pair_url(result: CaseResult) -> str:
        return build_url("compare", "case", run=[first.id, second.id], set=result.suite, id=result.id)

    context = build_comparison_context(compare_runs(first, second))
    return render(request, "runs/compare.html", pair=[first, second], pair_page=build_pair_url, **context)


@router.get("/compare/case")
def show_case_comparison(request: Request, runs: ServerRunCache, pair: RunPairQuery, set: str, id: str) -> Response:
    """`set` and `id` identify the case in the second run."""
    first, second = _load_run_pair(runs, pair)
    paired = (
        case_pair
        for case_pair in pair_cases(first.record, second.record)
        if (case_pair[1].suite, case_pair[1].id) == (set, id)
    )
    if not (results := next(paired, None)):
        raise NotFound(Message(t"The runs share no case {id!r}."))
    sides = [
        (cached_run.record, result, cached_run.indices_by_key[result.suite, result.id] + 1)
        for cached_run, result in zip((first, second), results, strict=True)
    ]
    return render(request, "runs/pair.html", sides=sides, **build_conversation_context())
