"""Tests Google's unmodified SDK against the server. The agent's model and the judge are scripted."""

import base64
import importlib
import json
import os
import re
import statistics
import sys

import cloudpickle
import pandas as pd
import pytest
from support.judging import JUDGE, judge_server, make_rubric_script, make_verdict_script
from support.model_server import RawResponse, get_request_text
from support.server import TOKEN, RunningServer, wait_until

pytestmark = pytest.mark.filterwarnings("ignore")

PROMPTS = ["夜景がきれいな旅行先を教えて", "Where can I see a night view?"]
INSTRUCTION = "Use find_city to choose a city, then answer politely."
ANSWER = "東京がおすすめです。入場料は500円です。"
RUBRICS = [{"text": "Names a city."}, {"text": "Asks about the budget.", "type": "follow-up", "importance": "low"}]


def find_city(keyword: str) -> dict:
    """Finds a city that suits a keyword."""
    return {"cityName": "東京"}


def select_verdict(question, evidence):
    if "500円" in question["text"]:
        return "unsupported"
    return "no" if "budget" in question["text"] else None


def reply_as_agent_or_judge(request):
    if request["model"] != "scripted-agent":
        return (
            make_rubric_script(*RUBRICS, fallback=make_verdict_script(select_verdict))(request)
            if "case_1" not in get_request_text(request)
            else None
        )
    message = {"role": "assistant", "content": ANSWER}
    if request["messages"][-1]["role"] != "tool":
        call = {"name": "find_city", "arguments": '{"keyword": "夜景"}'}
        message = {"role": "assistant", "tool_calls": [{"id": "call-1", "type": "function", "function": call}]}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return RawResponse(200, {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]})


@pytest.fixture
def judge():
    with judge_server(reply_as_agent_or_judge) as scripted:
        yield scripted


@pytest.fixture
def server(home, judge):
    with RunningServer(home, judge=JUDGE, model_map={"gemini-*": "openai/scripted-agent"}) as running:
        os.environ.update(STORAGE_EMULATOR_HOST=running.url, TQDM_DISABLE="1")
        yield running


def create_client(server, package):
    from google.oauth2.credentials import Credentials

    sdk, location_options = importlib.import_module(package), {"project": "local", "location": "us-central1"}
    sdk.init(**location_options)
    options = {"base_url": server.url, "api_version": "v1beta1"}
    client = sdk.Client(**location_options, credentials=Credentials(token=TOKEN), http_options=options)
    return client, importlib.import_module(f"{package}._genai.types")


def read_displayed_data(result, package, monkeypatch):
    """Returns the data embedded in the page that `show()` displays."""
    pages = []
    monkeypatch.setattr(f"{package}._genai._evals_visualization._is_ipython_env", lambda: True)
    monkeypatch.setattr("IPython.display.display", lambda page: pages.append(page.data))
    result.show()
    return json.loads(base64.b64decode(max(re.findall(r"[A-Za-z0-9+/=]{200,}", "".join(pages)), key=len)))


def get_means(result):
    return {summary.metric_name.rpartition("_v")[0] or summary.metric_name: summary.mean_score for summary in result}


@pytest.mark.parametrize("package", ["vertexai", "agentplatform"])
def test_agent_is_deployed_queried_and_evaluated(server, judge, package, monkeypatch):
    from google.adk.agents import LlmAgent

    client, types = create_client(server, package)
    engines = client.agent_engines if package == "vertexai" else client.runtimes
    frameworks = "vertexai.agent_engines" if package == "vertexai" else "agentplatform.frameworks"
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    agent = LlmAgent(model="gemini-2.5-flash", name="travel", instruction=INSTRUCTION, tools=[find_city])
    config = {"staging_bucket": "gs://bucket", "display_name": "旅行", "env_vars": {"API_KEY": "a-secret-value"}}
    engine = engines.create(agent=importlib.import_module(frameworks).AdkApp(agent=agent), config=config)
    name = engine.api_resource.name
    assert "a-secret-value" not in engines.get(name=name).api_resource.model_dump_json()

    answers = client.evals.run_inference(agent=name, src=pd.DataFrame({"prompt": PROMPTS}))
    assert list(answers.eval_dataset_df["response"]) == [ANSWER] * 2
    rubric, agent_info = types.RubricMetric, types.evals.AgentInfo.load_from_agent(agent)
    metrics = [rubric.FINAL_RESPONSE_QUALITY, rubric.TOOL_USE_QUALITY, rubric.HALLUCINATION, rubric.SAFETY]
    metrics.append(rubric.GENERAL_QUALITY(metric_spec_parameters={"guidelines": "Be brief."}))
    half_score_metrics = ("final_response_quality", "tool_use_quality", "hallucination", "general_quality")
    expected = dict.fromkeys(half_score_metrics, 0.5) | {"safety": 0}

    del judge.requests[:]
    synchronous_result = client.evals.evaluate(dataset=answers, agent_info=agent_info, metrics=metrics)
    assert get_means(synchronous_result.summary_metrics) == expected
    assert all(INSTRUCTION in get_request_text(request) for request in judge.requests)
    assert any("Be brief." in get_request_text(request) for request in judge.requests)
    assert any('"cityName":"東京"' in get_request_text(request) for request in judge.requests)

    created_run = client.evals.create_evaluation_run(
        dataset=answers, agent_info=agent_info, metrics=metrics, dest="gs://b/out"
    )
    wait_until(lambda: client.evals.get_evaluation_run(name=created_run.name).state == "SUCCEEDED")
    run = client.evals.get_evaluation_run(name=created_run.name, include_evaluation_items=True)
    assert get_means(run.evaluation_item_results.summary_metrics) == expected
    [job] = server.client.get("/api/jobs", params={"agent": "旅行"}).json()["jobs"]
    assert created_run.name.endswith(job["id"])

    for result in (run, synchronous_result):
        page = read_displayed_data(result, package, monkeypatch)
        rows = page["metadata"]["dataset"]
        assert [(row["prompt_display_text"], row["response_display_text"]) for row in rows] == [
            (prompt, ANSWER) for prompt in PROMPTS
        ]
        assert all(word in rows[0]["agent_data"] for word in ("function_call", "function_response", "keyword"))
        scores = page["eval_case_results"][0]["response_candidate_results"][0]["metric_results"]
        scores = {name.rpartition("_v")[0]: score for name, score in scores.items()}
        verdicts = [(v["evaluated_rubric"], v["verdict"]) for v in scores["general_quality"]["rubric_verdicts"]]
        assert [(r["content"]["property"]["description"], r["importance"], passed) for r, passed in verdicts] == [
            ("Names a city.", "HIGH", True),
            ("Asks about the budget.", "LOW", False),
        ]
        [response] = json.loads(scores["hallucination"]["explanation"])
        assert [sentence["label"] for sentence in response["explanation"]] == ["supported", "unsupported"]

    quality = next(s.metric_name for s in synchronous_result.summary_metrics if s.metric_name.startswith("general"))
    [losses] = client.evals.generate_loss_clusters(eval_result=synchronous_result, metric=quality).results
    assert [(c.taxonomy_entry.l2_category, c.item_count) for c in losses.clusters] == [("Asks about the budget.", 2)]

    scenarios = client.evals.generate_conversation_scenarios(agent_info=agent_info, config={"count": 1})
    judge.reply = lambda request: (
        "Thanks." if "<plan>" in get_request_text(request) else reply_as_agent_or_judge(request)
    )
    created_run = client.evals.create_evaluation_run(
        dataset=scenarios,
        agent=name,
        user_simulator_config={"max_turn": 2},
        metrics=[rubric.MULTI_TURN_TASK_SUCCESS],
        dest="gs://b/out",
    )
    wait_until(lambda: client.evals.get_evaluation_run(name=created_run.name).state == "SUCCEEDED")
    [simulated] = server.store.runs.load(created_run.name.rpartition("/")[2]).results
    # The older client drops `user_simulator_config` when it has no `agent_info`.
    follow_up_count = 4 if package == "vertexai" else 1
    assert [turn.prompt for turn in simulated.case.turns] == ["Scripted text.", *["Thanks."] * follow_up_count]

    assert [listed_engine.api_resource.display_name for listed_engine in engines.list()] == ["旅行"]
    engines.delete(name=name, force=True)
    assert list(engines.list()) == []


@pytest.mark.parametrize("package", ["vertexai", "agentplatform"])
def test_recorded_answers_are_scored_and_compared(server, judge, package):
    client, types = create_client(server, package)
    frame = pd.DataFrame(
        {"prompt": ["首都は？"], "response": ["東京です"], "reference": ["東京です"], "tone": ["formal"]}
    )
    builder = types.MetricPromptBuilder(criteria={"kind": "Is it kind?"}, rating_scores={"2": "Kind.", "-1": "Rude."})
    metrics = [
        *(types.Metric(name=name) for name in ("exact_match", "bleu", "rouge_1", "rouge_l_sum")),
        types.LLMMetric(name="tone", prompt_template="Rate from 1 to 10 how {tone} this is: {response}"),
        types.LLMMetric(name="kind", prompt_template=builder, judge_model_sampling_count=1),
        types.RubricMetric.COHERENCE,
        types.RubricMetric.VERBOSITY,
        types.RubricMetric.SAFETY(version="v1"),
    ]
    expected = dict.fromkeys(("exact_match", "bleu", "rouge_1", "rouge_l_sum", "safety"), 1)
    expected |= {"tone": 10, "kind": 2, "coherence": 5, "verbosity": 2}
    assert get_means(client.evals.evaluate(dataset=frame, metrics=metrics).summary_metrics) == expected
    assert any('"tone":"formal"' in get_request_text(request) for request in judge.requests)

    judge.reply = make_rubric_script(
        {"text": "Says Tokyo."},
        fallback=make_verdict_script(lambda _, evidence: "no" if "大阪" in str(evidence) else None),
    )
    quality_metric = types.RubricMetric.GENERAL_QUALITY
    dataset_with_rubrics = client.evals.generate_rubrics(
        src=frame, rubric_group_name="own", predefined_spec_name=quality_metric
    )
    judge.reply = make_rubric_script({"text": "Never used."}, fallback=judge.reply)
    datasets = [
        types.EvaluationDataset(eval_dataset_df=dataset_with_rubrics.eval_dataset_df.assign(response=r))
        for r in ("大阪", "東京")
    ]
    compared = client.evals.evaluate(dataset=datasets, metrics=[quality_metric(rubric_group_name="own")])
    assert [rates["win_rates"] for rates in compared.win_rates.values()] == [[0, 1]]
    assert not any("Never used." in get_request_text(request) for request in judge.requests)

    combined_dataset = types.EvaluationDataset(
        eval_dataset_df=pd.concat([dataset.eval_dataset_df for dataset in datasets])
    )
    agent_info = {"name": "guide", "agents": {"guide": {"instruction": INSTRUCTION}}}
    created_run = client.evals.create_evaluation_run(
        dataset=combined_dataset, agent_info=agent_info, metrics=[quality_metric, metrics[1]], dest="gs://b/out"
    )
    wait_until(lambda: client.evals.get_evaluation_run(name=created_run.name).state == "SUCCEEDED")
    result = client.evals.get_evaluation_run(
        name=created_run.name, include_evaluation_items=True
    ).evaluation_item_results
    [quality] = [summary for summary in result.summary_metrics if summary.metric_name.startswith("general")]
    assert (quality.mean_score, quality.stdev_score) == (0.5, statistics.stdev([0, 1]))
    assert INSTRUCTION in get_request_text(judge.requests[-1])
    # The older client leaves rubric groups out of a run.
    assert any("Never used." in get_request_text(request) for request in judge.requests) == (package == "vertexai")
