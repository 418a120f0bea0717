"""A deployed ADK agent's parallel branches, confirmations and toolset failures are read as in a local run."""

import pytest
from support.hosting import build_source

from shinsa.agents.runner import run_case
from shinsa.core import Case, Session, Turn

PARALLEL_AGENT = """
import asyncio
from google.adk.agents import LlmAgent, ParallelAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types

def refund():
    return {"refunded": True}

class RefundToolset(BaseToolset):
    async def get_tools(self, readonly_context=None):
        if readonly_context.state.get("is_down"):
            raise ConnectionError("the refund server is down")
        return [FunctionTool(refund, require_confirmation=True)]

class ScriptedLlm(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        part, reason = types.Part(text="Anything"), "MAX_TOKENS"
        if self.model == "refunds":
            await asyncio.sleep(0.05)
            last = llm_request.contents[-1].parts[0]
            part, reason = types.Part(text=str(last.function_response and last.function_response.response)), "STOP"
            if last.text == "Refund.":
                part = types.Part.from_function_call(name="refund", args={})
        yield LlmResponse(content=types.ModelContent([part]), finish_reason=reason)

root_agent = ParallelAgent(name="root", sub_agents=[
    LlmAgent(name="refunds", model=ScriptedLlm(model="refunds"), tools=[RefundToolset()]),
    LlmAgent(name="closing", model=ScriptedLlm(model="closing")),
])
"""


@pytest.mark.slow
def test_deployed_turns_are_read_as_local_turns(server, agent):
    agent.deploy(build_source(PARALLEL_AGENT, "main.py"))

    async def run_deployed(*turns, **fields):
        return await run_case(server.host.as_agent(agent.name), Case("c", list(turns), **fields))

    [turn] = server.call(run_deployed(Turn("Hello."))).turns
    assert (turn.response, turn.finish_reason) == ("None\n\nAnything", "MAX_TOKENS")

    approval = {"function_response": {"id": "old", "name": "adk_request_confirmation", "response": {"confirmed": True}}}
    trace = server.call(run_deployed(Turn("Refund."), Turn(parts=[approval])))
    assert trace.error is None and trace.response.startswith("{'refunded': True}")

    trace = server.call(run_deployed(Turn("Hello."), session=Session(state={"is_down": True})))
    assert trace.error is None and "the refund server is down" in trace.fault
