"""Every page of the console, at three widths and in both languages."""

import re

import pytest
from fastapi.routing import iter_route_contexts
from support.console import browser, start_console, store_run  # noqa: F401
from support.judging import JUDGE, judge_server, make_verdict_script
from support.layout import find_layout_faults, find_untranslated_texts
from support.runs import build_pending_result, build_run_record
from support.server import wait_until
from support.videos import draw_number, write_video

import shinsa
from shinsa.host.client.archive import build_file_upload, locate_agent
from shinsa.server.console.review.analyses import DOCUMENT_KIND, Analysis
from shinsa.server.console.routes import router

pytestmark = pytest.mark.slow

AGENT_NAME = "旅行案内-customer-support"
SET_NAME = "夜間回帰テスト_nightly_regression.json"
AGENT_SOURCE = "def agent(prompt):\n    return '料金は38,000円です。'\n"
NON_PAGE_ROUTES = re.compile(
    r"/console/(static/.*|media/.*|documents/.*|conflicts/count|videos/check-name|set-files/.*|case-drafts"
    r"|agents/\{agent\}/active-turn"
    r"|sets/\{name\}/new-case|runs/\{run\}/(report\.html|results\.json|review/.+|steps/\{position\}/.+))"
)
"""Files, JSON and HTML fragments. Every other GET route is visited, so a new page needs no change here."""
COUNT_REQUESTS_SCRIPT = """
window.pendingRequestCount = 0;
const originalFetch = fetch;
window.fetch = (...args) => {
  pendingRequestCount++;
  return originalFetch(...args).then((response) => response.clone().blob().then(() => response))
    .finally(() => setTimeout(() => pendingRequestCount--));
};
"""


def build_rows(reference):
    return [
        {
            "id": f"箱根の温泉旅館_booking_{index:02}",
            "prompt": f"箱根で{index}泊する場合の料金を教えてください。",
            "reference": "料金は38,000円です。" if index % 3 else reference,
            "tags": ["予約" if index % 2 else "料金"],
            "rubrics": ["料金を円で示している。"],
        }
        for index in range(6)
    ]


def run_job(server, reference):
    server.client.put(f"/api/sets/{SET_NAME}?replace=true", json=build_rows(reference)).raise_for_status()
    metrics = ["exact_match=1", "rubric_based_final_response_quality_v1"]
    reply = server.client.post("/api/jobs", json={"set": SET_NAME, "agent": AGENT_NAME, "metrics": metrics, "votes": 1})
    job_id = reply.raise_for_status().json()["id"]
    assert wait_until(lambda: server.store.jobs.find(job_id).ended)
    return job_id


def create_video_run(directory):
    steps = [{"start": n, "end": n + 2, "title": f"赤いブロックを治具の{n}番に置く", "hand": "left"} for n in (0, 2, 4)]
    clip = write_video(directory / "組立.mp4", map(draw_number, range(6)), fps=1).path
    row = {"id": "組立", "prompt": "手順を書く", "video": str(clip), "steps": steps[:2], "reference_steps": steps[1:]}
    return shinsa.evaluate([row], ["step_f1"]).id


def create_url_formatter(server, directory):
    """Fills the store, and returns a function that lists the URLs to visit for a route's path."""
    (directory / "agent.py").write_text(AGENT_SOURCE, encoding="utf-8")
    server.call(
        server.host.deploy(AGENT_NAME, build_file_upload(*locate_agent(f"{directory}/agent.py:agent"), []).source, None)
    )
    message = {"user": "佐藤", "session": "first", "parts": [{"text": "料金を教えてください。"}]}
    server.client.post(f"/console/agents/{AGENT_NAME}/messages", json=message).raise_for_status()
    [trace] = server.call(server.host.traces.list_recent(AGENT_NAME, None, None, None, 1, 0))
    first, second, third = (run_job(server, text) for text in ("満室です。", "満室です。", "料金は42,000円です。"))
    run = shinsa.load_run(third)
    run.add_labels([row | {"value": True} for row in run.queue(4, "exact_match", seed=1).rows], by="森")
    video_run = create_video_run(directory)
    analysis = Analysis("組立.mp4", "staged", "", "ja")
    server.store.documents.save(DOCUMENT_KIND, analysis.id, analysis)
    case = run.cases[0]
    request_key = next(key for score in case.scores.values() for v in score.verdicts for key in v.requests)
    defaults = {"agent": AGENT_NAME, "run": third, "number": 1, "key": request_key, "name": SET_NAME}
    defaults |= {"trace": trace.id, "session": "first", "analysis": analysis.id, "position": 0}
    video = {"run": video_run}
    stopped_run = store_run(server.store, build_run_record([build_pending_result()], state="stopped"))
    variants = {
        "/console/runs/{run}/progress": [({"run": stopped_run}, "")],
        "/console/runs/{run}/steps": [(video, "")],
        "/console/runs/{run}/steps/{position}": [(video, "")],
        "/console/runs/{run}/cases/{number}": [({}, ""), (video, "")],
        "/console/runs/{run}/review": [({}, "?queue=random"), ({}, "?queue=doubtful")],
        "/console/sets/{name}/cases/{key}": [({"key": 0}, "")],
        "/console/agents/{agent}/sessions/{session}": [({}, "?user=佐藤")],
        "/console/compare": [({}, f"?run={second}&run={third}"), ({}, f"?run={first}&run={second}")],
        "/console/compare/case": [
            ({}, f"?run={second}&run={third}&set={case.suite}&id={case.id}"),
            ({}, f"?run={video_run}&run={video_run}&set={shinsa.load_run(video_run).cases[0].suite}&id=組立"),
        ],
    }
    return lambda path: [path.format(**defaults | values) + query for values, query in variants.get(path, [({}, "")])]


def list_page_paths():
    paths = [route.path for route in iter_route_contexts(router.routes) if "GET" in route.methods]
    return [path for path in paths if path.startswith("/console/") and not NON_PAGE_ROUTES.fullmatch(path)]


def test_every_page_fits_the_screen_and_is_translated(browser, home, tmp_path):  # noqa: F811
    script = make_verdict_script(lambda question, evidence: None)
    defects = []
    with judge_server(script), start_console(browser, home, judge=JUDGE) as console:
        list_urls = create_url_formatter(console.server, tmp_path)
        paths = list_page_paths()
        assert len(paths) > 25
        for language in ("en", "ja"):
            page = console.open("/health", name="佐藤 花子", language=language, has_touch=True)
            page.add_init_script(COUNT_REQUESTS_SCRIPT)
            for path in paths:
                for index, url in enumerate(list_urls(path)):
                    if not (page.goto(url).ok and page.locator("main").count()):
                        defects.append(f"{url} is not a page")
                        continue
                    page.wait_for_function("() => !window.pendingRequestCount")
                    name = f"{language} {path.removeprefix('/console')} {index or ''}"
                    defects += find_layout_faults(page, name)
                    if language == "ja":
                        defects += [f"{name}: untranslated: {text}" for text in find_untranslated_texts(page)]
    assert not defects, "\n".join(defects)
