import asyncio

import pytest
from support.model_server import TEXT, ModelServer
from support.provider_servers import AnthropicServer, GeminiServer

from shinsa.core import ModelError
from shinsa.integrations.adk.gateway import Gateway


def generate(model, part, schema=None, **config):
    async def main():
        contents = [{"role": "user", "parts": [part]}]
        return [response async for response in Gateway({"any": model}).generate(model, contents, config, schema, False)]

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("server_type", "model", "url_variable", "key_variable"),
    [
        (GeminiServer, "gemini-2.5-pro", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
        (AnthropicServer, "anthropic/scripted", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
        (ModelServer, "ollama/scripted", "OLLAMA_API_BASE", "OLLAMA_API_KEY"),
    ],
)
def test_provider_uses_only_server_configured_url(monkeypatch, server_type, model, url_variable, key_variable):
    with server_type() as server, server_type() as other_server:
        monkeypatch.setenv(url_variable, server.url)
        monkeypatch.setenv(key_variable, "the-key")
        config = {"thinking_config": {"thinking_budget": 5000}, "http_options": {"base_url": other_server.url}}
        (reply,) = generate(model, {"text": "こんにちは"}, system_instruction="Be brief.", **config)
    assert reply["content"]["parts"][-1]["text"] == TEXT
    assert "こんにちは" in str(server.requests) and "Be brief." in str(server.requests)
    assert "the-key" in str(server.headers) and not other_server.requests


def test_file_uri_in_message_is_not_fetched(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        with pytest.raises(ModelError, match="by its URI"):
            generate("openai/scripted", {"file_data": {"file_uri": f"{server.url}/a.png", "mime_type": "image/png"}})
    assert not server.requests


class ResponsesServer(ModelServer):
    def generates(self, path):
        return path.endswith("/responses")

    def schema(self, request):
        return None

    def completion(self, request, samples):
        call = {"type": "function_call", "call_id": "call_1", "name": "find_city", "arguments": "{}"}
        return {"id": "resp_1", "object": "response", "status": "completed", "output": [call]}


def test_new_openai_model_calls_tools_through_responses_api(monkeypatch):
    with ResponsesServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        tools = [{"function_declarations": [{"name": "find_city", "description": "Finds a city."}]}]
        (reply,) = generate("openai/gpt-5.6-terra", {"text": "Hello"}, tools=tools)
    assert reply["content"]["parts"][0]["function_call"]["name"] == "find_city"
    assert server.requests[0]["store"] is False


def test_prompt_truncated_by_ollama_is_an_error(monkeypatch):
    with ModelServer() as server, pytest.raises(ModelError, match="OLLAMA_CONTEXT_LENGTH"):
        monkeypatch.setenv("OLLAMA_API_BASE", server.url)
        generate("ollama/scripted", {"text": "word " * 8000})


def test_claude_on_bedrock_serves_agent(monkeypatch):
    with AnthropicServer() as server:
        server.generates = lambda path: path == "/model/anthropic.claude-haiku-5-5/invoke"
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "the-token")
        (reply,) = generate("bedrock/anthropic.claude-haiku-5-5", {"text": "Hello"})
    assert reply["content"]["parts"][-1]["text"] == TEXT


@pytest.mark.parametrize(
    ("model", "field"), [("openai/scripted", "max_tokens"), ("openai/gpt-5-mini", "max_completion_tokens")]
)
def test_output_token_limit_is_sent_only_if_the_agent_sets_it(monkeypatch, model, field):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        generate(model, {"text": "Hello"})
        generate(model, {"text": "Hello"}, max_output_tokens=70)
    assert [request.get(field, "absent") for request in server.requests] == ["absent", 70]
