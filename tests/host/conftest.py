from concurrent.futures import ThreadPoolExecutor

import pytest
from support.hosting import AgentClient, Gate
from support.server import RunningServer


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RunningServer(tmp_path_factory.mktemp("server") / "home") as running:
        yield running


@pytest.fixture
def agent(server):
    """A client for an agent that is not yet deployed."""
    yield AgentClient(server, "subject")
    server.client.delete("/api/agents/subject")


@pytest.fixture
def executor():
    with ThreadPoolExecutor(16) as pool:
        yield pool


@pytest.fixture
def gate(tmp_path, executor):
    yield (request_gate := Gate(tmp_path))
    request_gate.open()
