"""Saved sets, edited through operations and read through the HTTP routes."""

import base64
import json
import secrets

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support import runs
from support.console import store_run
from support.server import RunningServer, wait_until

from shinsa.core import Case, Config, Criterion, Media, Turn
from shinsa.formats.evalset.export import write_results
from shinsa.formats.evalset.results import read_results
from shinsa.server.sets import library
from shinsa.server.sets.case_items import CasePatch, build_items
from shinsa.server.sets.library import Sets
from shinsa.server.sets.uploads import read_upload

IMAGE_PART = {"inline_data": {"mime_type": "image/png", "data": base64.b64encode(b"pixels").decode()}}
EVAL_SET = {
    "eval_set_id": "shop",
    "description": "Returns",
    "config": {"criteria": {"exact_match": 1}},
    "eval_cases": [
        {
            "eval_id": "refund",
            "creation_timestamp": 12.5,
            "conversation": [
                {
                    "user_content": {"parts": [{"text": "Look:"}, IMAGE_PART, {"text": "Refund it."}]},
                    "final_response": {"parts": [{"text": "Done"}]},
                    "intermediate_data": {"tool_uses": [{"id": "c1", "name": "refund", "args": {"order": 2**60}}]},
                    "creation_timestamp": 13.5,
                }
            ],
            "session_input": {"app_name": "shop", "user_id": "u", "state": {"tier": "gold"}},
            "tool_stubs": {"refund": {"ok": True}},
            "final_session_state": {"refunded": True},
            "rubrics": [{"rubric_id": "polite", "text": "Is polite.", "weight": 2, "type": "tone"}],
            "owner": "Mori",
        },
        {"evalId": "chat", "conversationScenario": {"startingPrompt": "Hi", "conversationPlan": "Ask for a refund."}},
    ],
}
CSV = "id,prompt,response,reference,region\na,首都は?,東京,東京,JP\nb,Capital?,Lyon,Paris,FR\n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RunningServer(tmp_path_factory.mktemp("home")) as running:
        yield running


class SetClient:
    def __init__(self, server, extension, content, *, is_released=False):
        self.server, self.client, self.name = server, server.client, f"{secrets.token_hex(4)}.{extension}"
        self.url = f"/api/sets/{self.name}"
        if is_released:
            body = {"name": self.name, "cases": 2, "answered": 2, "bytes": len(content), "saved": 1.5, "notes": []}
            server.store.documents.save("set", self.name, body, content)
        else:
            self.client.put(self.url, content=content).raise_for_status()
        self.id = self.get_metadata()["id"]

    def get_metadata(self):
        return next(item for item in self.client.get("/api/sets").json()["sets"] if item["name"] == self.name)

    def get_snapshot(self, key):
        return self.client.get("/console/documents/snapshot", params={"document": f"cases/{self.id}/{key}"}).json()

    def edit(self, key, item, field, value):
        current = self.get_snapshot(key)["items"].get(item)
        change = {"item": item, "field": field, "old": current[field] if field else current, "new": value}
        operation = {"key": secrets.token_hex(8), "document": f"cases/{self.id}/{key}", "base_revision": 0, "by": "A"}
        response = self.client.post("/console/operations", json={"operations": [operation | {"changes": [change]}]})
        return response.json()["statuses"][operation["key"]]

    def load_cases(self, *, recorded=False):
        """Uses a new Sets, which has no cache, as after a restart."""
        sets = Sets(self.server.store)
        return sets.load_content(sets.get(self.name)).build_suite(recorded=recorded).cases

    def run_job(self):
        job = self.client.post("/api/jobs", json={"set": self.name, "metrics": ["exact_match"]}).json()
        return wait_until(lambda: (record := self.client.get(f"/api/jobs/{job['id']}").json())["ended"] and record)


def encode_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_an_edit_changes_only_its_field_in_jobs_and_downloads(server):
    saved = SetClient(server, "evalset.json", json.dumps(EVAL_SET))
    expected, scenario = saved.load_cases()
    saved.edit("0", "turn-0", "prompt", "Look:\nReturn it.")
    saved.edit("0", "rubric-case-0", "text", "Is kind.")
    saved.edit("0", "call-turn-0-0", "tool", "take_back")
    turn = expected.turns[0]
    turn.prompt, turn.parts[2]["text"], turn.expected_calls[0].name = "Look:\nReturn it.", "Return it.", "take_back"
    expected.rubrics[0].text = "Is kind."
    assert saved.load_cases() == [expected, scenario]

    download = server.client.get(saved.url)
    assert read_upload(saved.name, download.content).cases == [expected, scenario]
    edited_case, unedited_case = download.json()["eval_cases"]
    assert download.json() | {"eval_cases": []} == EVAL_SET | {"eval_cases": []}
    assert (edited_case["creation_timestamp"], edited_case["conversation"][0]["creation_timestamp"]) == (12.5, 13.5)
    assert unedited_case == EVAL_SET["eval_cases"][1]
    assert server.client.get(saved.url, params={"original": True}).json() == EVAL_SET


def test_a_set_of_the_release_is_edited_downloaded_and_scored(server):
    saved = SetClient(server, "csv", CSV.encode("shift_jis"), is_released=True)
    assert server.client.get(saved.url).content == CSV.encode("shift_jis")
    first_job = saved.run_job()
    assert saved.edit("1", "answer-new", None, {"parent": "turn-0", "position": 1, "text": "Lyon"}) == "applied"
    second_job = saved.run_job()
    assert (first_job["status"], second_job["status"]) == ("failed", "passed")
    assert first_job["annotations"] != second_job["annotations"] == {"set_version": saved.get_metadata()["version"]}
    for job in (first_job, second_job):
        assert job["annotations"]["set_version"][:8] in server.client.get(f"/console/runs/{job['id']}").text
    assert read_upload(saved.name, server.client.get(saved.url).content).cases == saved.load_cases(recorded=True)


def test_edited_results_are_downloaded_with_their_config(server):
    run = runs.build_run_record([runs.build_wrong_call_result()])
    run.plan.suites[0].config = Config([Criterion("exact_match", {"threshold": 1})])
    saved = SetClient(server, "evalset_result.json", json.dumps(write_results(run)[0]))
    saved.edit("0", "answer-turn-0-0", "text", "Booked.")
    suite = read_results(server.client.get(saved.url).json(), saved.name)
    assert (suite.cases, suite.config) == (saved.load_cases(recorded=True), run.plan.suites[0].config)
    assert suite.cases[0].references == ["Booked."]


def test_a_crashed_adk_result_is_edited_and_downloaded(server):
    results = {"eval_set_id": "s", "eval_case_results": [{"eval_id": "a", "final_eval_status": 2}]}
    saved = SetClient(server, "evalset_result.json", json.dumps(results))
    assert saved.edit("0", "case", "case_id", "b") == "applied"
    [case] = read_upload(saved.name, server.client.get(saved.url).content).cases
    assert (case.id, case.error) == ("b", "the agent failed, and ADK recorded no cause")


def test_a_table_with_a_formula_is_downloaded_as_json_lines(server):
    saved = SetClient(server, "csv", CSV)
    saved.edit("0", "turn-0", "prompt", "=1+1")
    download = server.client.get(saved.url)
    assert download.headers["content-disposition"].endswith(".csv.jsonl")
    assert read_upload("a.jsonl", download.content).cases == saved.load_cases(recorded=True)


def test_the_version_ignores_tags_and_returns_after_an_undo(server):
    saved = SetClient(server, "csv", CSV)
    version = saved.get_metadata()["version"]
    saved.edit("0", "tag-x", None, {"parent": "case", "position": 0, "text": "smoke"})
    assert saved.get_metadata()["version"] == version
    saved.edit("0", "case", "deleted", True)
    assert saved.get_metadata()["version"] != version
    assert ([case.id for case in saved.load_cases()], saved.get_metadata()["cases"]) == (["b"], 1)
    saved.edit("0", "case", "deleted", False)
    assert saved.get_metadata()["version"] == version


def test_an_edit_applies_to_every_repeat_and_keeps_their_responses(server):
    rows = [{"id": "a", "repeat": number, "prompt": "?", "response": f"r{number}"} for number in (1, 2)]
    saved = SetClient(server, "jsonl", encode_lines(*rows))
    saved.edit("0", "answer-x", None, {"parent": "turn-0", "position": 0, "text": "r2"})
    cases = saved.load_cases(recorded=True)
    assert [(case.id, case.response, case.reference) for case in cases] == [("a", "r1", "r2"), ("a", "r2", "r2")]
    assert read_upload(saved.name, server.client.get(saved.url).content).cases == cases


def test_a_chat_that_ends_with_a_prompt_is_still_read_for_each_kind_of_job(server):
    roles = ("user", "assistant", "user")
    messages = [{"role": role, "content": text} for role, text in zip(roles, ("Hi", "Hello", "Price?"), strict=True)]
    saved = SetClient(server, "jsonl", encode_lines({"messages": messages}))
    saved.edit("0", "turn-0", "prompt", "Total?")
    [agent_case], [recorded_case] = saved.load_cases(), saved.load_cases(recorded=True)
    assert (agent_case.history[0].response, agent_case.prompt) == ("Hello", "Total?")
    assert (recorded_case.prompt, recorded_case.response) == ("Hi", "Hello")
    assert saved.get_metadata()["answered"] == 1


def test_unfinished_arguments_are_stored_but_not_evaluated(server):
    saved = SetClient(server, "evalset.json", json.dumps(EVAL_SET))
    assert saved.edit("0", "call-turn-0-0", "arguments", '{"order": ') == "applied"
    assert saved.get_snapshot("0")["items"]["call-turn-0-0"]["arguments"] == '{"order": '
    assert "case 'refund' is incomplete" in server.client.post("/api/jobs", json={"set": saved.name}).text
    saved.edit("0", "call-turn-0-0", "arguments", " ")
    assert saved.load_cases()[0].turns[0].expected_calls[0].any_args


@pytest.mark.parametrize(
    ("item", "field", "value", "expected_error"),
    [
        ("case", "case_id", " b", "Another case in this set has this id"),
        ("case", "case_id", " ", "Enter a case id"),
        ("turn-0", "prompt", 5, "Expected `str`"),
        ("case", None, None, "An item of the case is invalid"),
        ("answer-x", None, {"parent": "turn-9", "position": 0, "text": "x"}, "deleted this turn"),
    ],
)
def test_an_invalid_edit_is_rejected_and_stays_visible(server, item, field, value, expected_error):
    saved = SetClient(server, "csv", CSV)
    assert saved.edit("0", item, field, value) == "rejected"
    assert expected_error in saved.get_snapshot("0")["conflicts"][0]["error"]
    assert server.client.get(saved.url).text == CSV


def test_replaced_and_deleted_sets_are_restored_with_their_edits(server):
    saved = SetClient(server, "csv", CSV)
    saved.edit("0", "turn-0", "prompt", "Edited")
    assert server.client.put(saved.url, content=CSV).status_code == 409
    replacement = server.client.put(saved.url, params={"replace": True}, content="prompt\nNew\n").json()
    assert saved.edit("0", "turn-0", "prompt", "Too late") == "rejected"
    assert [case.prompt for case in saved.load_cases()] == ["New"]
    for _ in range(2):
        server.client.post(f"/console/set-files/{saved.id}/restore").raise_for_status()
    server.client.delete(saved.url).raise_for_status()
    server.client.post(f"/console/set-files/{saved.id}/restore").raise_for_status()
    assert [case.prompt for case in saved.load_cases()] == ["Edited", "Capital?"]

    assert server.client.get(f"/console/set-files/{replacement['id']}").text == "prompt\nNew\n"
    for set_id in (replacement["id"], saved.id):
        server.client.delete(f"/console/set-files/{set_id}").raise_for_status()
    assert server.client.get(f"/console/set-files/{replacement['id']}").status_code == 404
    assert len(saved.load_cases()) == 2


def test_edits_and_pages_do_not_parse_the_file_again(server, monkeypatch):
    saved = SetClient(server, "csv", CSV)
    monkeypatch.delattr(library, "read_upload")
    assert saved.edit("1", "turn-0", "prompt", "Ｓｅａｔ?") == "applied"
    page = server.client.get(f"/console/sets/{saved.name}", params={"text": "seat paris"}).text
    assert "/cases/1?" in page and "/cases/0?" not in page


def save_run_case(server, case, set_name, key):
    run_id = store_run(server.store, runs.build_run_record([runs.build_case_result(case, runs.build_scores())]))
    body = {"set": set_name, "key": key, "items": build_items(case)}
    return [server.client.post(f"/console/case-drafts?run={run_id}&number=1", json=body).json() for _ in range(2)]


def test_a_run_case_is_saved_once_with_its_media(server):
    saved = SetClient(server, "jsonl", encode_lines({"id": "a", "prompt": "?"}))
    media = Media.from_bytes(b"pixels", "image/png", uri=__file__)
    case = Case("photo", [Turn("What?", [media], references=["A cat"])], columns={"region": "JP"})
    first, second = save_run_case(server, case, saved.name, f"new-{'0' * 16}")
    assert first == second and server.client.get(first["url"]).status_code == 200
    assert saved.load_cases()[1:] == read_upload(saved.name, server.client.get(saved.url).content).cases[1:] == [case]
    assert save_run_case(server, case, saved.name, f"new-{'1' * 16}")[0] == {"refusal": "duplicate_id"}
    case.turns[0].media = [Media("image/png", uri="https://example.invalid/a.png")]
    assert save_run_case(server, case, saved.name, f"new-{'2' * 16}")[0] == {"refusal": "linked_media"}


@pytest.mark.parametrize("result", runs.build_full_run().results, ids=lambda result: result.id)
def test_unchanged_items_give_the_same_case(result):
    assert CasePatch(result.case, build_items(result.case)).apply(result.case)[0] == result.case


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["a", "b", "a\nb", None]), min_size=1), st.text("ab\n", min_size=1).filter(str.strip))
def test_an_edited_prompt_reaches_the_parts_and_keeps_the_media(texts, prompt):
    parts = [{"text": text} if text else {"media": 0} for text in texts]
    case = Case("a", [Turn("\n".join(filter(None, texts)), parts=parts)])
    items = build_items(case)
    items["turn-0"]["prompt"] = prompt
    [turn] = CasePatch(case, items).apply(replace(case))[0].turns
    assert "\n".join(part["text"] for part in turn.parts if "text" in part) == prompt
    assert turn.parts.count({"media": 0}) == texts.count(None)
