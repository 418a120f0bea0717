"""Runs ADK's own evaluators against a loopback endpoint that records their requests and replays the answers."""

import asyncio
import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from msgspec.structs import replace

from shinsa.core import AgentInfo, Case, Event, ToolCall
from shinsa.formats.evalset.turns import write_invocation


class Recorder(ThreadingHTTPServer):
    def __init__(self, answers: dict[str, str]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answers = answers
        self.unanswered: list[dict[str, Any]] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()
        os.environ.update(OPENAI_API_BASE=f"http://127.0.0.1:{self.server_port}/v1", OPENAI_API_KEY="unused")


class _Handler(BaseHTTPRequestHandler):
    server: Recorder

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = "adk-" + hashlib.sha256(json.dumps(body["messages"]).encode()).hexdigest()[:24]
        if key not in self.server.answers:
            self.server.unanswered.append({"custom_id": key, "method": "POST", "url": self.path, "body": body})
        message = {"role": "assistant", "content": self.server.answers.get(key, "pending")}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        reply = json.dumps({"id": key, "object": "chat.completion", "model": "frontier", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_: Any) -> None:
        pass


def score_case(case: Case, criterion: str, rubric: str | None) -> float | None:
    """Returns ADK's score with one vote, or None if it gave none."""
    from google.adk.evaluation.eval_case import Invocation
    from google.adk.evaluation.eval_config import EvalConfig, get_eval_metrics_from_config
    from google.adk.evaluation.metric_evaluator_registry import DEFAULT_METRIC_EVALUATOR_REGISTRY as registry

    options: dict[str, Any] = {
        "threshold": 1.0,
        "judge_model_options": {"judge_model": "openai/frontier", "num_samples": 1},
    }
    if rubric:
        options["rubrics"] = [{"rubric_id": "r1", "rubric_content": {"text_property": rubric}}]
    metrics = get_eval_metrics_from_config(EvalConfig.model_validate({"criteria": {criterion: options}}))
    [metric] = [candidate for candidate in metrics if candidate.metric_name == criterion]
    agents = [replace(agent, name="agent") for agent in case.agents[:1]] or [AgentInfo("agent")]
    actual, expected = [], []
    for turn in case.turns:
        # ADK has no field for context, so it gets the documents as the result of a search.
        search = [Event(calls=[ToolCall("search", id="s", result={"documents": case.context}, answered=True)])]
        events = [replace(event, author="agent") for event in (*(search if case.context else ()), *turn.events)]
        references = [" / ".join(turn.references)] if turn.references else []
        turn = replace(turn, events=events, references=references)
        actual.append(Invocation.model_validate(write_invocation(turn, recorded=True, agents=agents)))
        expected.append(Invocation.model_validate(write_invocation(turn)))
    result = asyncio.run(registry.get_evaluator(metric).evaluate_invocations(actual, expected))
    return result.overall_score
