"""A deployed agent's `reset_data` applies to eval cases, and never to the instances that serve its users."""

import pytest
from support.hosting import AgentClient, build_source
from support.server import RunningServer

from shinsa.core import Case, Turn
from shinsa.core.hosting import Conflict, EvalTurn, Unavailable

ALLOW_RESET = {"SHINSA_ALLOW_RESET_DATA": "1"}
CODE = """
ORDERS = []

def reset_data():
    ORDERS.clear()

def agent(prompt):
    ORDERS.append(prompt)
    return PREFIX + " ".join(ORDERS)
"""


def test_eval_cases_are_reset_on_a_separate_instance_of_the_serving_revision(home):
    with RunningServer(home) as server:
        agent = AgentClient(server, "orders").deploy(build_source(CODE + "PREFIX = ''"), ALLOW_RESET)

        def send_eval_turn(message, session_id, is_first_turn, revision=1):
            arguments = {"message": message, "user_id": "eval", "session_id": session_id}
            turn = EvalTurn("stream_query", arguments, revision, is_first_turn=is_first_turn)
            return server.call(server.host.run_eval_turn("orders", turn)).values[-1]["content"]["parts"][0]["text"]

        assert agent.get_response("tea") == "tea"
        assert send_eval_turn("a1", "a", True) == "a1"
        assert send_eval_turn("a2", "a", False) == "a1 a2"
        assert send_eval_turn("b1", "b", True) == "b1"
        with pytest.raises(Unavailable, match="reset during the case"):
            send_eval_turn("a3", "a", False)
        assert agent.get_response("rice") == "tea rice"
        agent.deploy(build_source(CODE + "PREFIX = 'v2 '"), ALLOW_RESET)
        assert send_eval_turn("c1", "c", True, revision=2) == "v2 c1"


@pytest.mark.slow
def test_evaluation_is_refused_until_the_deployment_allows_or_disables_the_reset(server, agent):
    def send_first_turn(revision):
        turn = EvalTurn("stream_query", {"message": "a", "user_id": "eval"}, revision, is_first_turn=True)
        return server.call(server.host.run_eval_turn(agent.name, turn)).values[-1]["content"]["parts"][0]["text"]

    source = build_source(CODE + "PREFIX = ''")
    agent.deploy(source)
    with pytest.raises(Conflict, match=r"reset_data.*RESET_DATA=1.*RESET_DATA=0"):
        server.host.as_agent(agent.name).validate_case(Case("c", [Turn("a")]))
    with pytest.raises(Conflict, match="production data"):
        send_first_turn(1)
    agent.deploy(source, {"SHINSA_ALLOW_RESET_DATA": "0"})
    assert [send_first_turn(2), send_first_turn(2)] == ["a", "a a"]
