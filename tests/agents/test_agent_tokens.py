"""Each token goes only to the host that it is for."""

import os

import pytest
from support.model_server import ModelServer, RawResponse
from support.running import run_one

import shinsa
from shinsa.agents.loader import load_agent
from shinsa.agents.remote.connection import OPENAI_URL, get_token_variable
from shinsa.core import InputError, RunStopped


def list_authorizations(server):
    return [headers.get("authorization") for headers in server.headers]


def get_host_variable(server):
    return f"SHINSA_AGENT_TOKEN_127_0_0_1_{server.url.split(':')[2].partition('/')[0]}"


@pytest.mark.parametrize("vendor_key", ["vendor-key", ""])
def test_vendor_model_never_receives_agent_token(vendor_key):
    with ModelServer() as vendor, ModelServer() as agent_server:
        os.environ.update(OPENAI_BASE_URL=vendor.url, OPENAI_API_KEY=vendor_key, SHINSA_AGENT_TOKEN="own-token")
        run_one("openai/model")
        run_one(f"{agent_server.url}#bot")
    assert list_authorizations(vendor) == [f"Bearer {vendor_key}" if vendor_key else None]
    assert list_authorizations(agent_server) == ["Bearer own-token"]


def test_openai_url_receives_neither_agent_token_nor_key_of_other_server():
    os.environ.update(OPENAI_BASE_URL="http://127.0.0.1:1/v1", OPENAI_API_KEY="key", SHINSA_AGENT_TOKEN="token")
    assert get_token_variable(OPENAI_URL) == "SHINSA_AGENT_TOKEN_API_OPENAI_COM"


def test_comparison_of_two_hosts_requires_token_for_each():
    with ModelServer() as first, ModelServer() as second:
        agents, rows = [f"{first.url}#a", f"{second.url}#b"], [{"prompt": "hi", "reference": "hi"}]
        os.environ["SHINSA_AGENT_TOKEN"] = "first-token"
        with pytest.raises(InputError, match=get_host_variable(second)):
            shinsa.compare_agents(agents, rows, ["exact_match"])
        assert first.requests == second.requests == []
        os.environ[get_host_variable(second)] = "second-token"
        shinsa.compare_agents(agents, rows, ["exact_match"])
    assert list_authorizations(first) + list_authorizations(second) == ["Bearer first-token", "Bearer second-token"]


def test_redirect_stops_run_and_is_not_followed():
    os.environ["SHINSA_AGENT_TOKEN"] = "token"
    with ModelServer() as target:
        redirect = RawResponse(307, b"", {"Location": f"{target.url}/chat/completions"})
        with ModelServer(lambda request: redirect) as server, pytest.raises(RunStopped, match="redirects to"):
            run_one(f"{server.url}#bot")
    assert target.requests == []


def test_loopback_agent_bypasses_proxy(monkeypatch):
    with ModelServer() as proxy, ModelServer() as server:
        for name, value in {"http_proxy": proxy.url.removesuffix("/v1"), "no_proxy": "", "NO_PROXY": ""}.items():
            monkeypatch.setenv(name, value)
        run_one(f"{server.url}#bot")
    assert (len(proxy.requests), len(server.requests)) == (0, 1)


def test_invalid_token_is_rejected_without_showing_it():
    os.environ["SHINSA_AGENT_TOKEN"] = "secret\nvalue"
    with ModelServer() as server, pytest.raises(InputError, match=r"^SHINSA_AGENT_TOKEN must contain only [\w ]+\.$"):
        load_agent(f"{server.url}#bot")
