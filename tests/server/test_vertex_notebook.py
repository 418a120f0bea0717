"""Runs examples/vertex.ipynb in a Jupyter kernel. The agent's model and the judge are scripted."""

import json
from pathlib import Path

import pytest
from support.judging import JUDGE, judge_server, make_rubric_script, make_verdict_script
from support.model_server import get_request_text
from support.server import TOKEN, RunningServer

import shinsa
from shinsa.core import InputError
from shinsa.integrations.vertex import _create_credentials

NOTEBOOK = Path(__file__).parents[2] / "examples/vertex.ipynb"
RUBRIC = "Names the shelf."
HISTORY_CELL = """
texts = [("user", "user", "会員番号は 7 です"), ("librarian", "model", "承知しました"), ("user", "user", "履歴は？")]
events = [{"author": author, "content": {"role": role, "parts": [{"text": text}]}} for author, role, text in texts]
rows = pd.DataFrame({"agent_data": [{"turns": [{"turn_index": 0, "events": events}]}]})
[response] = client.evals.run_inference(agent=engine_name, src=rows).eval_dataset_df["response"]
assert run.state == "SUCCEEDED" and response == "7", (run.error, response)
"""


def reply_as_agent_or_judge(request):
    """The agent names the shelf only once an edit has added the rubric to its instruction."""
    text = get_request_text(request)
    if request["model"] == "scripted-agent":
        if request["messages"][-1]["role"] != "tool":
            return {"title": "本"}
        return "7" if "会員番号は 7" in text else "B-14 にございます。" if RUBRIC in text else "ございます。"

    def select_verdict(question, evidence):
        return (
            "no" if question["text"] == RUBRIC and "B-14 に" not in json.dumps(evidence, ensure_ascii=False) else None
        )

    return make_rubric_script({"text": RUBRIC}, fallback=make_verdict_script(select_verdict))(request)


@pytest.mark.slow
def test_notebook_runs_and_advice_is_tried_on_deployed_agent(home, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(HISTORY_CELL))
    model_map = {"gemini-*": "openai/scripted-agent"}
    with judge_server(reply_as_agent_or_judge), RunningServer(home, judge=JUDGE, model_map=model_map) as server:
        monkeypatch.setenv("SHINSA_SERVER", server.url)
        monkeypatch.setenv("SHINSA_TOKEN", TOKEN)
        nbclient.NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
        [job] = server.store.jobs.list_recent(None, 10, 0)
        advice = shinsa.advise("librarian-eval", judge=False, try_edits=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("text/html" in output.get("data", {}) for output in outputs) == 2
    assert (job.revision, [mean.scored for mean in job.summary.values()][:5]) == (1, [4] * 5)
    assert advice.trial
    responses = [
        {result.case.response for result in shinsa.load_run(f"librarian-eval-{name}").record.results}
        for name in ("unedited", "edited")
    ]
    assert responses == [{"ございます。"}, {"B-14 にございます。"}]


def test_server_token_is_not_sent_to_other_urls():
    credentials, headers = _create_credentials("http://127.0.0.1:80", "token"), {}
    with pytest.raises(InputError, match="cannot be sent"):
        credentials.before_request(None, "GET", "http://127.0.0.1:8000/bigquery", headers)
    assert headers == {}
    credentials.before_request(None, "GET", "http://127.0.0.1:80/storage/v1/b", headers)
    assert headers == {"authorization": "Bearer token"}


def test_judge_cannot_be_set_for_remote_server(monkeypatch):
    monkeypatch.setenv("SHINSA_SERVER", "http://127.0.0.1:1")
    with pytest.raises(InputError, match="cannot be set for SHINSA_SERVER"):
        shinsa.connect_vertex(judge=JUDGE)
