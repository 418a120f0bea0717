"""Values that SQLite accepts and Postgres does not by default, and each interface on both databases."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.hosting import AgentClient
from support.judging import JUDGE, judge_server, read_json, run_cli, write_rows
from support.server import RunningServer, wait_until

import shinsa
from shinsa.core import InputError
from shinsa.store import Store
from shinsa.store.evaluation.judge_cache import StoredRequest
from shinsa.store.evaluation.labels import Label, LabelConflictError

LONG_TEXT = "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x9FFF), k=20_000)))
"""Random, because Postgres compresses an index entry before it checks the size limit."""
EDGE_TEXTS = ["\0", "a\0b", "\1", "\1\1", "\1\2\0", "%s %(x)s :x \\0 😀", LONG_TEXT, LONG_TEXT + "!"]
ROWS = [{"id": f"c{n}", "prompt": f"質問 {n}", "response": "東京", "reference": "東京"} for n in range(4)]


def test_any_text_round_trips_as_run_name_or_case_id(database):
    rows = [ROWS[0] | {"id": f"<{text}>"} for text in EDGE_TEXTS]
    runs = [shinsa.evaluate(rows, ["exact_match"], name=text) for text in EDGE_TEXTS]
    assert [shinsa.load_run(text).record for text in EDGE_TEXTS] == [run.record for run in runs]


def test_any_text_round_trips_as_vote_rubric_or_document(database):
    with Store() as store:
        store.judge_cache.save_request("key", StoredRequest("model", "\0", EDGE_TEXTS))
        store.judge_cache.save_votes("key", {0: "replaced"})
        store.judge_cache.save_votes("key", dict(enumerate(EDGE_TEXTS)))
        assert (list(store.judge_cache.get_votes("key").values()), store.judge_cache.find_request("key").texts) == (
            EDGE_TEXTS,
            EDGE_TEXTS,
        )

        labels = [Label("label", "key", "case", "run", "metric", text, value=True) for text in EDGE_TEXTS]
        store.labels.add(labels)
        assert [label.rubric for label in store.labels.get_latest().values()] == EDGE_TEXTS
        with pytest.raises(LabelConflictError):
            store.labels.add(labels[-1:])

        for text in EDGE_TEXTS:
            store.documents.save("odd", text, {"name": text}, text.encode())
        assert [store.documents.get_content("odd", text).decode() for text in EDGE_TEXTS] == EDGE_TEXTS


def test_exactly_one_concurrent_label_is_stored(database):
    with Store() as store, ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(store.labels.add, [Label("label", "key", "case", "run", by=name)]) for name in "abcd"]
        assert sum(isinstance(future.exception(), LabelConflictError) for future in futures) == 3
        assert len(store.labels.list_revisions()) == 1


def test_names_sort_by_code_point(database):
    names = ["b", "B", "a-c", "ab", "a/z", "_", "あ", "ア", "Z"]
    with Store() as store:
        for name in names:
            store.documents.save("file", name, {"name": name})
        assert [document["name"] for document in store.documents.list_bodies("file")] == sorted(names)
        assert [document["name"] for document in store.documents.list_bodies("file", "a")] == ["a-c", "a/z", "ab"]


def test_integers_over_64_bits_are_rejected(database):
    run = shinsa.evaluate(ROWS, ["exact_match"]).record
    run.cached_votes = 2**62
    with Store() as store:
        store.runs.save(run)
        assert store.runs.find(run.id).cached_votes == 2**62
        with pytest.raises(InputError, match="No label has the revision"):
            store.labels.undo(2**40, "me")
        with pytest.raises(InputError, match="integer is out of range"):
            store.labels.undo(2**70, "me")


def test_stopped_run_is_resumed_labelled_and_rescored(database, home, tmp_path):
    data, output_path = write_rows(tmp_path / "rows.jsonl", ROWS), tmp_path / "out.json"
    (tmp_path / "capital.py").write_text("def answer(prompt):\n    return '東京'\n", encoding="utf-8")
    with judge_server(lambda request: 401) as judge:
        agent = f"{tmp_path}/capital.py:answer"
        assert run_cli("eval", agent, data, "--metric", "safety", "--judge", JUDGE, "--name", "夜間").exit_code == 3
        judge.reply = None
        assert run_cli("resume", "夜間", "--json", output_path).exit_code == 0
    assert read_json(output_path)["summary"]["safety"]["scored"] == 4
    if database:
        assert not (home / "shinsa.db").exists()
        shutil.rmtree(home)  # simulates a second machine
    assert run_cli("score", "夜間", "--metric", "exact_match").exit_code == 0
    labels = write_rows(tmp_path / "labels.jsonl", [{"id": row["id"], "metric": "safety", "value": 1} for row in ROWS])
    assert run_cli("labels", "import", "夜間", labels, "--random").exit_code == 0
    assert run_cli("calibrate", "夜間", "--json", output_path).exit_code == 0
    assert read_json(output_path)["metrics"]["safety"]["labels"] == 4


def test_server_hosts_agent_and_runs_job(database, home):
    with RunningServer(home) as server:
        scripted_agent = AgentClient(server, "scripted").deploy()
        key = f"user:{LONG_TEXT}\0"
        scripted_agent.call("create_session", user_id="あき", session_id="s", state={key: 1, "own": "\0"})
        assert scripted_agent.get_json_response("hi", "s", "あき")["state"] == {key: 1, "own": "\0"}
        assert scripted_agent.get_json_response("hi", "t", "あき")["state"] == {key: 1}
        assert wait_until(lambda: scripted_agent.get("/traces"))

        reply = server.client.post("/api/jobs", json={"agent": "scripted", "rows": ROWS, "metrics": ["exact_match"]})
        assert reply.status_code == 201, reply.text
        job = f"/api/jobs/{reply.json()['id']}"
        wait_until(lambda: server.client.get(job).json()["ended"])
        assert server.client.get(job).json()["progress"] == {"total": 4, "answered": 4, "scored": 4, "failed": 4}
        assert server.client.delete(job).is_success and server.client.delete("/api/agents/scripted").is_success
        assert (server.store.runs.list_recent(), server.store.deployments.list_all()) == ([], [])
