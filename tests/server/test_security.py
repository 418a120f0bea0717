import re

import httpx
import pytest
from support.server import RunningServer

from shinsa.server import security


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RunningServer(tmp_path_factory.mktemp("server") / "home", allowed_hosts=["Team.Example"]) as running:
        yield running


@pytest.fixture(scope="module")
def unauthenticated_client(server):
    with httpx.Client(base_url=server.url) as client:
        yield client


def test_non_public_routes_require_token(server, unauthenticated_client):
    paths = server.client.get("/openapi.json").json()["paths"]
    routes = [(method, re.sub(r"{.*?}", "x", path)) for path in paths for method in paths[path]]
    routes += [("get", "/openapi.json"), ("get", "/docs"), ("get", "/health/"), ("get", "/nowhere")]
    protected_routes = [route for route in routes if route[1] not in security.PUBLIC_PATHS]
    assert len(protected_routes) > 20 and {
        unauthenticated_client.request(*route).status_code for route in protected_routes
    } == {401}
    assert unauthenticated_client.get("/health").json() == {"status": "ok"}


@pytest.mark.parametrize("value", ["Bearer", "Bearer wrong", "Basic local-token", "Bearer 鍵".encode()])
def test_invalid_token_is_rejected(unauthenticated_client, value):
    assert unauthenticated_client.get("/api/agents", headers={"Authorization": value}).status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "team.example", "Origin": "https://team.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "[junk"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked_even_with_the_token(server, headers, status):
    assert server.client.get("/api/agents", headers=headers).status_code == status


def test_cookie_authentication_requires_origin_for_writes(server, unauthenticated_client):
    cookie = {"Cookie": f"{security.COOKIE_NAME}={security.compute_cookie_value(server.token)}"}
    assert unauthenticated_client.get("/api/agents", headers=cookie).status_code == 200
    assert unauthenticated_client.delete("/api/agents/x", headers=cookie).status_code == 403
    assert unauthenticated_client.delete("/api/agents/x", headers=cookie | {"Origin": server.url}).status_code == 404


def test_body_limit_applies_with_and_without_content_length(server, monkeypatch):
    monkeypatch.setattr(security, "MAX_BODY_BYTES", 100)
    for content in (b" " * 101, iter([b" " * 60] * 2)):
        assert server.client.post("/api/agents/x/call/query", content=content).status_code == 413


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"a":"\xff"}', b'{"a":' * 60 + b"1" + b"}" * 60, b"[" * 100_000])
def test_invalid_body_returns_400(server, body):
    reply = server.client.post("/api/agents/x/call/query", content=body)
    assert reply.status_code == 400 and reply.json()["error"]["message"].startswith("The request's body")


def test_docs_page_lists_routes_without_scripts(server):
    page = server.client.get("/docs").text
    assert "/api/deployments" in page and "<code>max_instances</code>" in page and "<script" not in page
