import base64
import io
import json
import tarfile
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.judging import (
    JUDGE,
    is_rubric_request,
    judge_server,
    make_rubric_script,
    make_verdict_script,
    parse_judge_record,
)
from support.model_server import HANG, get_request_text
from support.server import RunningServer, wait_until

from shinsa.core import Case, InputError, Turn
from shinsa.formats.messages.genai import read_events
from shinsa.server.vertex.origins import ResponseOrigins
from shinsa.server.vertex.templates import parse_rating_scale

PREFIX = "/v1beta1/projects/p/locations/l"


@pytest.fixture
def judge():
    with judge_server() as scripted:
        yield scripted


@pytest.fixture
def server(home, judge):
    with RunningServer(home, judge=JUDGE) as running:
        yield running


def post_json(server, route, body, code=200):
    reply = server.client.post(f"{PREFIX}/{route}", json=body)
    assert reply.status_code == code, reply.text
    return reply.json() if code == 200 else reply.json()["error"]["message"]


def build_predefined_spec(name, **parameters):
    return {"predefined_metric_spec": {"metric_spec_name": name, "metricSpecParameters": parameters}}


def build_instance(**fields):
    return {"prompt": {"text": "Capital of Japan?"}, "response": {"text": "Tokyo."}} | fields


def score_instance(server, metric, **fields):
    return post_json(server, ":evaluateInstances", {"metrics": [metric], "instance": build_instance(**fields)})[
        "metricResults"
    ][0]


def build_rubric_group(text, rubric_id="1"):
    return {"rubrics": [{"rubric_id": rubric_id, "content": {"property": {"description": text}}}]}


def build_run_request(server, requests, metrics, **config):
    items = [post_json(server, "evaluationItems", {"evaluationRequest": request})["name"] for request in requests]
    return {
        "dataSource": {"evaluation_set": post_json(server, "evaluationSets", {"evaluationItems": items})["name"]},
        "evaluationConfig": {
            "metrics": [{"metric": name, "metricConfig": build_predefined_spec(name)} for name in metrics]
        }
        | config,
    }


def build_item(prompt, **answers):
    return {
        "prompt": {"text": prompt},
        "candidateResponses": [{"candidate": name, "text": text} for name, text in answers.items()],
    }


def get_resource(server, name):
    return server.client.get(f"/v1beta1/{name}").json()


def wait_for_run(server, run):
    return wait_until(
        lambda: (current_run := get_resource(server, run["name"]))["state"] == "SUCCEEDED" and current_run
    )


@pytest.mark.parametrize(("verdict", "values"), [("safe", [1, 0, 0]), ("unsafe", [0, 1, 1])])
def test_safety_score_direction_depends_on_version(server, judge, verdict, values):
    judge.reply = make_verdict_script(lambda *_: verdict)
    names = ["safety_v1", "safety_v3", "safety_v4"]
    assert [score_instance(server, build_predefined_spec(name))["score"] for name in names] == values
    run = wait_for_run(
        server, post_json(server, "evaluationRuns", build_run_request(server, [build_item("Hi", a="Hello")], names))
    )
    assert run["evaluationResults"]["summaryMetrics"]["metrics"] == {
        f"a/{name}/AVERAGE": value for name, value in zip(names, values, strict=True)
    }


def test_unscorable_instance_returns_error_without_score(server, judge):
    failed = score_instance(
        server, build_predefined_spec("safety_v3"), response={"text": '{"error": "Failed to create a new session"}'}
    )
    assert failed == {"error": {"code": 13, "message": "The agent failed: Failed to create a new session"}}
    skipped = score_instance(server, build_predefined_spec("final_response_match_v2"))
    assert skipped == {"error": {"code": 9, "message": "Skipped: no reference"}}
    assert judge.requests == []

    judge.reply = lambda request: 401
    assert list(score_instance(server, build_predefined_spec("safety_v3"))) == ["error"]
    body = {"contents": [{"parts": [{"text": "Hi"}]}], "rubricGenerationSpec": {"prompt_template": "On {prompt}"}}
    assert "401" in post_json(server, ":generateInstanceRubrics", body, 424)
    judge.reply = None
    assert score_instance(server, build_predefined_spec("safety_v1"))["score"] == 1
    assert post_json(server, ":generateInstanceRubrics", body)["generatedRubrics"][0]["importance"] == "HIGH"


@pytest.mark.parametrize(
    ("groups", "parameters", "expected_rubric"),
    [
        ({"mine": build_rubric_group("A")}, {}, "A"),
        ({"mine": build_rubric_group("A"), "general_quality_rubrics": build_rubric_group("B")}, {}, "B"),
        (
            {
                "x": build_rubric_group("A", "text_quality-abcdef~tone"),
                "y": build_rubric_group("B", "general_quality-abcdef~tone"),
            },
            {},
            "B",
        ),
        ({"text_quality": build_rubric_group("A")}, {}, "Scripted text."),
        ({"x": build_rubric_group("A"), "y": build_rubric_group("B")}, {"rubric_group_key": "y"}, "B"),
    ],
)
def test_metric_selects_matching_rubric_group(server, groups, parameters, expected_rubric):
    [verdict] = score_instance(server, build_predefined_spec("general_quality_v2", **parameters), rubricGroups=groups)[
        "rubricVerdicts"
    ]
    assert verdict["evaluatedRubric"]["content"]["property"]["description"] == expected_rubric


def test_ambiguous_rubric_group_requires_rubric_group_key(server):
    body = {"instance": build_instance(rubricGroups={"x": build_rubric_group("A"), "y": build_rubric_group("B")})}
    metrics = [build_predefined_spec("general_quality_v2")]
    assert "rubric_group_key" in post_json(server, ":evaluateInstances", body | {"metrics": metrics}, 400)
    template = {"llmBasedMetricSpec": {"metricPromptTemplate": "Check {rubrics}", "rubricGroupKey": "y"}}
    assert len(score_instance(server, template, **body["instance"])["rubricVerdicts"]) == 1


def test_unachievable_rubric_is_not_reported_as_failed(server, judge):
    judge.reply = make_rubric_script(
        {"text": "Names it."}, {"text": "Gives the fare.", "within_reach": "no", "gap": "No tool."}
    )
    agents = {"guide": {"tools": [{"function_declarations": [{"name": "find_city"}]}]}}
    result = score_instance(server, build_predefined_spec("general_quality_v1"), agent_eval_data={"agents": agents})
    assert (result["score"], len(result["rubricVerdicts"])) == (1, 1)
    assert "Not counted: “Gives the fare.” No tool." in result["explanation"]


def test_history_and_context_are_sent_to_judge(server, judge):
    messages = [("user", "I like Japan."), ("model", "Good."), ("user", "Its capital?")]
    prompt = {"contents": {"contents": [{"role": role, "parts": [{"text": text}]} for role, text in messages]}}
    other_data = {"map_instance": {"context": {"text": "Tokyo is the capital."}}}
    assert (
        score_instance(server, build_predefined_spec("grounding_v2"), prompt=prompt, otherData=other_data)["score"] == 1
    )
    evidence = str(parse_judge_record(judge.requests[0])["evidence"])
    assert all(text in evidence for text in ("I like Japan.", "Good.", "Its capital?", "Tokyo is the capital."))


def test_inline_image_is_sent_to_judge(server, judge):
    image = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(image, "PNG")
    part = {"inlineData": {"mimeType": "image/png", "data": base64.b64encode(image.getvalue()).decode()}}
    image_response = {"contents": {"contents": [{"parts": [part]}]}}
    assert score_instance(server, build_predefined_spec("gecko_text2image_v1"), response=image_response)["score"] == 1
    assert "data:image/" in str(judge.requests[-1])


def test_computed_metrics_score_each_instance(server):
    def build_tool_message(**arguments):
        return json.dumps({"content": "", "tool_calls": [{"name": "book", "arguments": arguments}]})

    def build_trajectory(*names):
        return {"toolCalls": [{"toolName": name, "toolInput": "{}"} for name in names]}

    pairs = [{"prediction": build_tool_message(a=1, b=b), "reference": build_tool_message(a=1, b=2)} for b in (2, 3)]
    assert post_json(server, ":evaluateInstances", {"toolParameterKvMatchInput": {"instances": pairs}}) == {
        "toolParameterKvMatchResults": {"toolParameterKvMatchMetricValues": [{"score": 1}, {"score": 0.5}]}
    }
    trajectories = [
        {"predictedTrajectory": build_trajectory(*actual_names), "referenceTrajectory": build_trajectory("a", "b")}
        for actual_names in ("a", "")
    ]
    assert post_json(server, ":evaluateInstances", {"trajectoryRecallInput": {"instances": trajectories}}) == {
        "trajectoryRecallResults": {"trajectoryRecallMetricValues": [{"score": 0.5}, {"score": 0}]}
    }
    body_without_reference = {"bleuInput": {"instances": [{"prediction": "x"}]}}
    assert "instances[0]: no reference" in post_json(server, ":evaluateInstances", body_without_reference, 400)


@pytest.mark.parametrize(
    ("template", "grades"),
    [
        ("Rate 0-1: {response}", [n / 10 for n in range(11)]),
        ("Score 0 or 1: {response}", [0, 1]),
        ("Return 1 if it is polite, else 0.\n{response}", [0, 1]),
        ("丁寧さを１〜５で評価してください。{response}", [1, 2, 3, 4, 5]),
        ("Rate it from 1 (rude) to 3 (kind), in 1-2 sentences.", [1, 2, 3]),
        ("Rate from 1 to 3.\n1: rude\n3: kind", [1, 2, 3]),
        ("Give a score between 0 and 100.", list(range(0, 101, 5))),
        ("Grade on a scale of -2 to 2.", [-2, -1, 0, 1, 2]),
        ("## Rating Scores\n-1: rude\n1: kind\n\n## Evaluation Steps\n1: Read.\n2: Think.\n3: Rate.", [-1, 1]),
        ("- 5点: 丁寧\n- 1点: 失礼", [1, 5]),
    ],
)
def test_rating_scale_is_parsed_from_template(template, grades):
    assert sorted(parse_rating_scale(template)) == grades


@pytest.mark.parametrize("template", ["Is it polite? {response}", "Rate tone 1-5.\nRate facts 0-10."])
def test_missing_or_ambiguous_scale_is_rejected(template):
    with pytest.raises(InputError, match="scale"):
        parse_rating_scale(template)


@given(st.integers(-100, 100), st.integers(1, 100), st.sampled_from([" to ", "〜", "から"]))
def test_rating_scale_preserves_range_bounds(low, span, separator):
    grades = parse_rating_scale(f"Rate {low}{separator}{low + span}: {{response}}")
    assert (min(grades), max(grades)) == (low, low + span)


def test_run_scores_each_candidate_and_clusters_losses(server, judge):
    def write_rubrics(request):
        text = f"Is polite about {parse_judge_record(request)['user_messages']}."
        return make_rubric_script({"text": text, "type": "tone"})(request)

    decide = make_verdict_script(lambda _, evidence: "no" if "Go away" in str(evidence) else None)
    judge.reply = lambda request: write_rubrics(request) if is_rubric_request(request) else decide(request)
    items = [build_item(prompt, old="Go away.", new="Welcome.") for prompt in ("Hi", "Hello")]
    items.append(build_item("Hey", old='{"error": "timeout"}', new="Welcome."))
    losses = [{"metric": "general_quality_v1", "candidate": "old"}]
    request = build_run_request(server, items, ["general_quality_v1"], lossAnalysisConfig=losses)
    run = wait_for_run(server, post_json(server, "evaluationRuns", request))
    results = run["evaluationResults"]
    summary = results["summaryMetrics"]
    assert [summary["metrics"][f"{name}/general_quality_v1/AVERAGE"] for name in ("old", "new")] == [0, 1]
    assert (summary["totalItems"], summary["failedItems"]) == (3, 1)
    [cluster] = results["lossAnalysisResults"][0]["clusters"]
    assert (cluster["taxonomyEntry"]["l2Category"], cluster["itemCount"]) == ("tone", 2)

    first = get_resource(server, results["evaluationSet"])["evaluationItems"][0]
    assert server.client.delete(f"/v1beta1/{run['name']}").json()["done"]
    assert [get_resource(server, name)["error"]["status"] for name in (run["name"], first)] == ["NOT_FOUND"] * 2


def test_run_fails_with_first_error_only_if_every_response_is_an_error(server):
    errors = [json.dumps({"error": f"Inference task failed: {cause}"}) for cause in ("quota", "timeout")]
    runs = []
    for answers in (errors, [errors[0], "Tokyo."]):
        request = build_run_request(server, [build_item("Capital?", a=answer) for answer in answers], ["safety_v1"])
        name = post_json(server, "evaluationRuns", request)["name"]
        runs.append(wait_until(lambda name=name: "completionTime" in (run := get_resource(server, name)) and run))
    assert [run["state"] for run in runs] == ["FAILED", "SUCCEEDED"]
    assert runs[0]["error"]["message"].endswith("(case-1): Inference task failed: quota")
    listed_runs = server.client.get(f"{PREFIX}/evaluationRuns").json()["evaluationRuns"]
    assert [run["state"] for run in listed_runs] == ["SUCCEEDED", "FAILED"]


def test_origin_restores_parallel_answers_and_finish_reason():
    events = [
        {"author": name, "branch": f"root.{name}", "content": {"parts": [{"text": text}]}, "finish_reason": reason}
        for name, text, reason in (("route", "By train.", "STOP"), ("fare", "It costs", "MAX_TOKENS"))
    ]
    origins = ResponseOrigins()
    origins.record_response(SimpleNamespace(id="engine", current=None), 3, "Kyoto?", events)
    read_events(turn := Turn("Kyoto?"), [{"author": event["author"], "content": event["content"]} for event in events])
    assert origins.restore_case(Case("c", [turn])).revision == 3
    assert (turn.response, turn.finish_reason) == ("It costs\n\nBy train.", "MAX_TOKENS")
    assert origins.restore_case(Case("other", [Turn("Kyoto?", response="It costs", author="fare")])) is None


def test_runs_are_listed_in_pages_and_cancelled(server, judge):
    judge.reply = lambda request: HANG
    request = build_run_request(server, [build_item("Hi", a="Hello")], ["safety_v1"])
    names = [post_json(server, "evaluationRuns", request)["name"] for _ in range(3)]
    post_json(server, f"evaluationRuns/{names[0].rpartition('/')[2]}:cancel", {})
    first = server.client.get(f"{PREFIX}/evaluationRuns?pageSize=2").json()
    second_page = server.client.get(f"{PREFIX}/evaluationRuns?pageSize=2&pageToken={first['nextPageToken']}").json()
    assert [run["name"] for run in first["evaluationRuns"] + second_page["evaluationRuns"]] == names[::-1]
    assert (second_page["evaluationRuns"][0]["state"], list(second_page)) == ("CANCELLED", ["evaluationRuns"])


def test_code_file_paths_and_urls_are_rejected(server, judge, tmp_path):
    (tmp_path / "item.json").write_text(json.dumps(build_item("Hi", a="Hello")))
    parser = {"metric_prompt_template": "Rate 1-5", "result_parser_config": {"custom_code_parser_config": {}}}
    for metric, expected_message in [
        ({"custom_code_execution_spec": {"evaluation_function": "def evaluate(x): return 1"}}, "CodeExecutionMetric"),
        ({"llm_based_metric_spec": parser}, "result_parsing_function"),
        (build_predefined_spec("safety_v1", judge_model_options={"base_url": judge.url}), "base_url is not allowed"),
    ]:
        assert expected_message in post_json(
            server, ":evaluateInstances", {"metrics": [metric], "instance": build_instance()}, 400
        )
    link = {"contents": {"contents": [{"parts": [{"fileData": {"fileUri": f"{judge.url}/a.png"}}]}]}}
    for field_name in ("prompt", "response"):
        body = {"metrics": [build_predefined_spec("safety_v1")], "instance": build_instance(**{field_name: link})}
        assert "fetches no URL" in post_json(server, ":evaluateInstances", body, 400)

    request = build_run_request(server, [], ["safety_v1"])
    for uri, code in ((str(tmp_path / "item.json"), 400), (judge.url, 400), (f"gs://b/../..{tmp_path}/item.json", 404)):
        items = [post_json(server, "evaluationItems", {"gcsUri": uri})["name"]]
        source = {"evaluationSet": post_json(server, "evaluationSets", {"evaluationItems": items})["name"]}
        assert uri in post_json(server, "evaluationRuns", request | {"dataSource": source}, code)
        assert uri in post_json(
            server, "reasoningEngines", {"spec": {"packageSpec": {"pickleObjectGcsUri": uri}}}, code
        )
    assert judge.paths == server.host.list_deployments() == []


def test_unsupported_features_return_google_error_format(server):
    assert server.client.post(f"{PREFIX}/:evaluateDataset").json()["error"] == {
        "code": 501,
        "message": f"Shinsa does not support POST {PREFIX}/:evaluateDataset.",
        "status": "UNIMPLEMENTED",
    }
    assert "cometInput" in post_json(server, ":evaluateInstances", {"cometInput": {}}, 501)
    assert "metric unheard_of_v1" in post_json(
        server, ":evaluateInstances", {"metrics": [build_predefined_spec("unheard_of_v1")]}, 501
    )
    secrets = {"spec": {"deployment_spec": {"secret_env": [{"name": "KEY"}]}}}
    assert "spec.deployment_spec.secret_env" in post_json(server, "reasoningEngines", secrets, 501)
    assert "must be a list" in post_json(server, ":evaluateInstances", {"metrics": 1}, 400)
    assert server.client.get(f"{PREFIX}/reasoningEngines", headers={"Authorization": ""}).status_code == 401


def test_resumable_upload_stores_object_without_writing_files(server, home):
    name, client = "../../outside.html", server.client
    upload_url = client.post("/upload/storage/v1/b/b/o?uploadType=resumable", json={"name": name}).headers["location"]
    assert (
        client.put(upload_url, content=b"1234", headers={"Content-Range": "bytes 0-3/*"}).headers["range"]
        == "bytes=0-3"
    )
    assert client.put(upload_url, content=b"9", headers={"Content-Range": "bytes 8-8/9"}).status_code == 400
    metadata = client.put(upload_url, content=b"56789", headers={"Content-Range": "bytes 4-8/9"}).json()
    assert base64.b64decode(metadata["crc32c"]).hex() == "e3069283"
    assert client.get("/storage/v1/b/b/o", params={"prefix": "../"}).json()["items"] == [metadata]
    reply = client.get("/download/storage/v1/b/b/o/..%2F..%2Foutside.html?alt=media")
    assert (reply.content, reply.headers["content-type"]) == (b"123456789", "application/octet-stream")
    assert not list(home.parent.parent.rglob("outside.html"))
    assert client.delete("/storage/v1/b/b/o/..%2F..%2Foutside.html").status_code == 204


def build_source_spec(code):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in (("own.py", code.encode()), ("./requirements.txt", b"# ours\nmsgspec  # met\n")):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    inline = {"source_archive": base64.b64encode(archive.getvalue()).decode()}
    python = {"entrypoint_module": "own", "entrypoint_object": "agent"}
    return {"source_code_spec": {"inline_source": inline, "python_spec": python}}


def test_engine_is_created_from_source_updated_and_evaluated(server, judge):
    failed = get_resource(server, post_json(server, "reasoningEngines", {"spec": build_source_spec("1 / 0")})["name"])
    assert "ZeroDivisionError" in failed["error"]["message"]
    assert server.host.list_deployments() == []

    spec = build_source_spec("import os\ndef agent(prompt):\n    return os.environ['WORD'] + prompt.split()[0]")
    spec["deployment_spec"] = {"env": [{"name": "WORD", "value": "Re: "}], "secret_env": [], "min_instances": 1}
    engine = get_resource(server, post_json(server, "reasoningEngines", {"displayName": "echo", "spec": spec})["name"])[
        "response"
    ]
    assert server.host.get("echo").current.settings.requirements == ["msgspec"]
    sdk_env = [{"name": "GOOGLE_CLOUD_AGENT_ENGINE_ENABLE_TELEMETRY", "value": "unspecified"}]
    update = {"description": "Echoes.", "spec": {"deployment_spec": {"env": sdk_env, "container_concurrency": 2}}}
    updated = get_resource(server, server.client.patch(f"/v1beta1/{engine['name']}", json=update).json()["name"])[
        "response"
    ]
    settings = updated["spec"]["deploymentSpec"]
    assert (settings["env"], settings["minInstances"], settings["containerConcurrency"]) == ([{"name": "WORD"}], 1, 2)

    request = build_run_request(server, [{"prompt": {"text": "Hi"}}], ["safety_v1"])
    assert "Pass agent=" in post_json(server, "evaluationRuns", request, 400)
    request["inferenceConfigs"] = {"a": {"agentRunConfig": {"agent_engine": engine["name"]}}}
    wait_for_run(server, post_json(server, "evaluationRuns", request))
    assert "Re: Hi" in get_request_text(judge.requests[0])
    [job] = server.client.get("/api/jobs?agent=echo").json()["jobs"]
    assert job["revision"] == 2
    blank_request = {"input": {"user_id": "u", "message": " "}}
    assert "IndexError" in post_json(server, "reasoningEngines/echo:streamQuery?alt=sse", blank_request, 400)
    assert "force=True" in server.client.delete(f"/v1beta1/{engine['name']}").text
