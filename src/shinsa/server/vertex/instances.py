"""The synchronous routes: scores, rubrics, scenarios and loss clusters."""

import asyncio
import time
from typing import Any

from fastapi import APIRouter, Response
from pydantic.alias_generators import to_camel

from shinsa.api.scoring import RunContext
from shinsa.core import Case, Criterion, InputError, Rubric, Turn
from shinsa.formats.fields import Fields
from shinsa.generation.cases import draft_cases
from shinsa.judge.questions import RubricRequest
from shinsa.metrics.registry import METRICS
from shinsa.server.jobs.validation import build_validated_metric
from shinsa.server.replies import Json
from shinsa.server.vertex.cases import build_case, read_agent_configs, read_conversation, read_instance
from shinsa.server.vertex.losses import analyse_losses
from shinsa.server.vertex.metrics import assign_rubric_groups, read_metric, read_predefined
from shinsa.server.vertex.scores import write_rubric, write_score
from shinsa.server.vertex.shared_judge import SharedJudge
from shinsa.server.vertex.state import Vertex
from shinsa.server.vertex.wire import (
    Body,
    Parent,
    build_unsupported_error,
    format_timestamp,
    generate_id,
    get_object,
    get_objects,
    reject_fields,
)

_COMPUTED_METRICS_BY_KEY = {
    f"{name}_input": name for module in ("overlap", "tool_calls", "trajectory") for name in METRICS.list_names(module)
}

router = APIRouter()


@router.post("/:evaluateInstances")
async def evaluate_instances(body: Body, vertex: Vertex) -> Response:
    for key in body.values:
        if key in _COMPUTED_METRICS_BY_KEY:
            metric_name = _COMPUTED_METRICS_BY_KEY[key]
            return Json(await _score_computed_metric(metric_name, get_object(body, key), vertex.shared_judge))
        if key.endswith("_input"):
            raise build_unsupported_error(to_camel(key))
    specs = get_objects(body, "metrics")
    specs += [get_object(source, "metric") for source in get_objects(body, "metric_sources")]
    if not specs:
        raise InputError("The request must have at least one entry in metrics or metric_sources.")
    metrics = [read_metric(spec, autorater=get_object(body, "autorater_config")) for spec in specs]
    case = await asyncio.to_thread(read_instance, get_object(body, "instance"))
    vertex.origins.restore_case(case)
    results = []
    for version, metric in metrics:
        [score] = await vertex.shared_judge.score([assign_rubric_groups(case, [metric])], metric)
        results.append(write_score(version, score, case))
    return Json({"metricResults": results})


async def _score_computed_metric(name: str, metric_input: Fields, shared_judge: SharedJudge) -> dict[str, Any]:
    metric = build_validated_metric(Criterion(name, get_object(metric_input, "metric_spec").values))
    cases = await asyncio.to_thread(
        lambda: [_read_computed_case(instance) for instance in get_objects(metric_input, "instances")]
    )
    scores = await shared_judge.score(cases, metric)
    for index, score in enumerate(scores):
        if score.value is None:  # This response format has no error field.
            raise InputError(f"{name} cannot score instances[{index}]: {score.reason}")
    values = [{"score": score.value} for score in scores]
    return {to_camel(f"{name}_results"): {to_camel(f"{name}_metric_values"): values}}


def _read_computed_case(instance: Fields) -> Case:
    if "predicted_trajectory" not in instance:
        reference = instance.get("reference", str)
        turn = Turn(response=instance.get("prediction", str), references=[] if reference is None else [reference])
        return Case("instance", [turn])
    names = [name for name in ("predicted_trajectory", "reference_trajectory") if name in instance]
    calls = {name: [call.values for call in get_objects(get_object(instance, name), "tool_calls")] for name in names}
    return build_case(calls, instance.location)


@router.post("/:generateInstanceRubrics")
async def generate_rubrics(body: Body, vertex: Vertex) -> Response:
    reject_fields(body, "metric_resource_name")
    case = build_case(read_conversation(get_objects(body, "contents")) | {"id": "instance"}, body.locate("contents"))
    rubric_requests = _build_rubric_requests(body, case, vertex.shared_judge)

    async def write_rubrics(context: RunContext) -> list[Rubric]:
        for error in (await context.rubric_writer.add_rubrics(case, rubric_requests)).values():
            raise error
        return case.rubrics

    rubrics = await vertex.shared_judge.run_operation(write_rubrics)
    return Json({"generatedRubrics": [write_rubric(rubric) for rubric in rubrics]})


def _build_rubric_requests(body: Fields, case: Case, shared_judge: SharedJudge) -> list[RubricRequest]:
    if "predefined_rubric_generation_spec" not in body:
        spec = get_object(body, "rubric_generation_spec")
        subject = spec.require("prompt_template", str).replace("{prompt}", "[the user's last message]")
        if types := spec.get_strings("rubric_type_ontology"):
            subject += f"\nEach rubric's type is one of: {', '.join(types)}."
        return [RubricRequest("custom", subject, shared_judge.judge.build_model_spec(), 0)]
    metric = build_validated_metric(read_predefined(get_object(body, "predefined_rubric_generation_spec")))
    shared_judge.assign_judge(metric)
    if rubric_requests := metric.build_rubric_requests(case):
        return rubric_requests
    raise InputError(f"{metric.key} cannot generate rubrics from only a prompt.")


@router.post("/:generateUserScenarios")
async def generate_scenarios(body: Body, vertex: Vertex) -> Response:
    reject_fields(body, "gemini_agent_config")
    config = get_object(body, "user_scenario_generation_config")
    agents = read_agent_configs(body)
    guidance = "\n\n".join([*config.get_strings("simulation_instruction"), *config.get_strings("environment_data")])
    count = config.require("user_scenario_count", int)
    judge = vertex.shared_judge.judge.build_model_spec()
    cases = await vertex.shared_judge.run_operation(
        lambda context: draft_cases(agents, context.models.get(judge), count, scenarios=True, guidance=guidance)
    )
    scenarios = [
        {"startingPrompt": case.scenario.starting_prompt, "conversationPlan": case.scenario.plan}
        for case in cases
        if case.scenario
    ]
    return Json({"userScenarios": scenarios})


@router.post("/:generateLossClusters")
def generate_loss_clusters(body: Body, parent: Parent) -> Response:
    reject_fields(body, "evaluation_set")
    results = get_objects(get_object(body, "inline_results"), "evaluation_results")
    analyses = [analyse_losses(config, results) for config in get_objects(body, "configs")]
    response = {"analysisTime": format_timestamp(time.time()), "results": analyses}
    return Json({"name": f"{parent}/operations/{generate_id()}", "done": True, "response": response})
