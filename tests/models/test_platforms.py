"""Azure, Bedrock and Vertex AI through their SDKs. Every model server and token endpoint is on loopback."""

import json
import os

import pytest
from support.model_calls import CHAT, ModelCaller
from support.model_server import TEXT, ModelServer, RawResponse
from support.provider_servers import AnthropicServer, GeminiServer

from shinsa.core import InputError, ModelSpec, RunStopped, Usage
from shinsa.core.variables import use_variables
from shinsa.models.pool import ModelPool

AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "aws-secret"}
BEDROCK_CLAUDE = "bedrock/us.anthropic.claude-haiku-5-5"


class CloudClaudeServer(AnthropicServer):
    def generates(self, path):
        return path.endswith(("/invoke", ":rawPredict"))


class TokenServer(ModelServer):
    """Returns `failures`, and then an access token, for any request."""

    prefix = "/token"

    def __init__(self, *failures):
        super().__init__()
        self.failures = list(failures)

    def route(self, path, headers, data):
        self.paths.append(path)
        token = {"access_token": "cloud-token", "expires_in": 3600, "expires_on": 4102444800, "token_type": "Bearer"}
        return self.failures.pop(0) if self.failures else RawResponse(200, token)


@pytest.fixture(autouse=True)
def isolate_credential_chains(tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_REGION="ap-northeast-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=str(tmp_path / "none"),
        AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "none"),
        AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
        CLOUDSDK_CONFIG=str(tmp_path),
    )


def write_service_account(tmp_path, token_url):
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "from-file", "client_email": "judge@example.invalid"}
    (path := tmp_path / "account.json").write_text(
        json.dumps(account | {"private_key": key.decode(), "token_uri": token_url})
    )
    return str(path)


@pytest.mark.slow
def test_azure_uses_entra_id_token():
    with ModelServer() as server, TokenServer() as token_server:
        # With IDENTITY_ENDPOINT set, the managed identity credential uses only that endpoint.
        os.environ.update(IDENTITY_ENDPOINT=token_server.url, IDENTITY_HEADER="header")
        os.environ.update(AZURE_API_BASE=server.url, AZURE_TOKEN_CREDENTIALS="ManagedIdentityCredential")
        ModelCaller(None, "azure/deployment").ask_concurrently([CHAT] * 3)
    assert [headers["authorization"] for headers in server.headers] == ["Bearer cloud-token"] * 3
    assert len(token_server.paths) == 1 and "cognitiveservices.azure.com" in token_server.paths[0]


def test_azure_without_credentials_stops_run():
    with ModelServer() as server, pytest.raises(RunStopped, match=r"authentication failed.*AZURE_API_KEY"):
        os.environ["AZURE_API_BASE"] = server.url
        ModelCaller(None, "azure/deployment").ask(CHAT)
    assert not server.requests


@pytest.mark.parametrize(
    ("server_type", "name", "url_variable", "key_variable"),
    [
        (ModelServer, "azure/x", "AZURE_API_BASE", "AZURE_OPENAI_AD_TOKEN"),
        (AnthropicServer, "anthropic/x", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN"),
        (CloudClaudeServer, BEDROCK_CLAUDE, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEARER_TOKEN_BEDROCK"),
    ],
)
def test_bearer_token_variable_is_used(server_type, name, url_variable, key_variable):
    with server_type() as server:
        os.environ.update({url_variable: server.url, key_variable: "the-token"})
        ModelCaller(None, name).ask(CHAT)
    assert server.headers[0]["authorization"] == "Bearer the-token"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server_type", "name", "path"),
    [
        (CloudClaudeServer, BEDROCK_CLAUDE, "/model/us.anthropic.claude-haiku-5-5/invoke"),
        (ModelServer, "bedrock/openai.gpt-oss-120b-1:0", "/openai/v1/chat/completions"),
    ],
)
def test_bedrock_request_is_signed_with_run_variables(server_type, name, path):
    with server_type() as server:
        os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = server.url.removesuffix("/v1")
        with pytest.raises(RunStopped, match=r"credentials.*AWS_BEARER_TOKEN_BEDROCK"):
            ModelCaller(None, name).ask(CHAT)
        with use_variables(AWS_KEYS):
            assert ModelCaller(None, name).ask(CHAT).samples == [TEXT]
    assert server.paths == [path]
    assert server.headers[0]["authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/")
    assert "/ap-northeast-1/bedrock/" in server.headers[0]["authorization"]


def test_cloud_endpoints_are_regional_and_priced():
    os.environ.update(GOOGLE_CLOUD_PROJECT="p", GOOGLE_CLOUD_LOCATION="us-east5")
    for name, host in (
        (BEDROCK_CLAUDE, "bedrock-runtime.ap-northeast-1."),
        ("vertex_ai/claude-haiku-5-5", "us-east5-"),
    ):
        model = ModelPool().get(ModelSpec(name))
        assert model.endpoint.url.startswith(f"https://{host}") and model.compute_cost(Usage(1000, 1000)) > 0
    del os.environ["AWS_REGION"]
    with pytest.raises(InputError, match="AWS_REGION"):
        ModelPool().get(ModelSpec(BEDROCK_CLAUDE)).check()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server_type", "model", "path_end"),
    [
        (CloudClaudeServer, "claude-haiku-5-5", "anthropic/models/claude-haiku-5-5:rawPredict"),
        (GeminiServer, "gemini-3.8-flash", "google/models/gemini-3.8-flash:generateContent"),
    ],
)
def test_vertex_uses_default_credentials_and_their_project(tmp_path, monkeypatch, server_type, model, path_end):
    monkeypatch.setattr("google.auth._exponential_backoff.time.sleep", lambda _: None)
    # google-auth itself makes three attempts.
    failures = [RawResponse(503, {"error": "temporarily_unavailable"})] * 3
    with server_type() as server, TokenServer(*failures) as token_server:
        os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = write_service_account(tmp_path, token_server.url)
        os.environ["GOOGLE_VERTEX_BASE_URL"] = server.url
        assert ModelCaller(None, f"vertex_ai/{model}").ask(CHAT).samples == [TEXT]
    assert server.paths[0].endswith(f"/projects/from-file/locations/global/publishers/{path_end}")
    assert server.headers[0]["authorization"] == "Bearer cloud-token"


@pytest.mark.parametrize(
    ("server_type", "name"),
    [
        (ModelServer, "openai/x"),
        (ModelServer, "groq/x"),
        (ModelServer, "bedrock/openai.x"),
        (AnthropicServer, "anthropic/x"),
        (CloudClaudeServer, BEDROCK_CLAUDE),
        (CloudClaudeServer, "vertex_ai/claude-haiku-5-5"),
        (GeminiServer, "gemini-3.8-flash"),
        (GeminiServer, "vertex_ai/gemini-3.8-flash"),
    ],
)
def test_base_url_receives_no_credential_from_environment(tmp_path, server_type, name):
    variables = ["OPENAI_API_KEY", "OPENAI_ORG_ID", "GROQ_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]
    variables += ["GOOGLE_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", *AWS_KEYS]
    os.environ.update(dict.fromkeys(variables, "private-value"))
    os.environ.update(dict.fromkeys(["OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"], "X-Key: private-value"))
    os.environ.update(GOOGLE_CLOUD_PROJECT="p", GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "never-read.json"))
    with server_type() as server:
        ModelCaller(server, name).ask(CHAT)
    assert "private-value" not in str([server.headers, server.paths])
