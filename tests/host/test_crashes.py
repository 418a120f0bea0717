"""A deployed agent's own crash fails only the case that caused it, as in a local run."""

import pytest
from support.hosting import SCRIPTED_AGENT_CODE, build_source
from support.server import wait_until

from shinsa.agents.runner import run_case
from shinsa.core import Case, RunStopped, Turn

AGENT_CODE = f"""{SCRIPTED_AGENT_CODE}
def answer(prompt, history, state, session_id):
    if prompt == "exit":
        os._exit(3)
    if prompt == "abort":
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
    return agent(prompt, history, state, session_id)
"""


def run_prompts(server, deployed_agent, *prompts):
    return server.call(run_case(deployed_agent, Case("c", [Turn(prompt) for prompt in prompts])))


async def get_deployed_agent(server, name):
    return server.host.as_agent(name)


@pytest.mark.slow
def test_crash_fails_its_case_and_other_cases_in_flight_run_again(server, agent, gate, executor):
    agent.deploy(build_source(AGENT_CODE, "main.py:answer"))
    deployed_agent = server.call(get_deployed_agent(server, agent.name))
    concurrent = executor.submit(run_prompts, server, deployed_agent, "hi", gate.message)
    wait_until(gate.count_waiting)
    crashing = executor.submit(run_prompts, server, deployed_agent, "exit")
    wait_until(lambda: gate.count_waiting() == 2)
    gate.open()

    assert (crashing.result().error, crashing.result().fault) == ("The agent's process exited with status 3.", None)
    trace = concurrent.result()
    assert (trace.error, trace.fault) == (None, None) and '"history": 2' in trace.response
    assert run_prompts(server, deployed_agent, "abort").error == "The agent's process was killed by SIGABRT."


@pytest.mark.slow
def test_deleting_the_agent_stops_the_run_with_its_name(server, agent):
    deployed_agent = server.call(get_deployed_agent(server, agent.deploy().name))
    server.client.delete(agent.path)
    with pytest.raises(RunStopped, match="The deployed agent subject was deleted"):
        run_prompts(server, deployed_agent, "hi")
