"""The server side of the model map."""

import asyncio
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from shinsa.core import InputError, ModelError, ModelSpec, describe_error
from shinsa.models.endpoints import PROVIDERS, Endpoint, resolve_endpoint
from shinsa.models.providers.clients import (
    build_http_options,
    create_anthropic_client,
    create_genai_client,
    create_openai_client,
)
from shinsa.models.tokens import is_prompt_truncated

if TYPE_CHECKING:
    from google.adk.models.base_llm import BaseLlm

MAX_RETRIES = 2
_RESPONSES_ONLY_MODELS = re.compile(r"gpt-(5\.([6-9]|\d\d)|[6-9])")
"""These models reject function tools in Chat Completions."""


class Gateway:
    """Calls the models of `model_map` for instances, with ADK's clients and the server's API keys."""

    def __init__(self, model_map: Mapping[str, str]) -> None:
        self.model_map = dict(model_map)
        self._endpoints = {name: resolve_endpoint(ModelSpec(name)) for name in model_map.values()}
        self._clients: dict[str, asyncio.Future[BaseLlm]] = {}
        for name, endpoint in self._endpoints.items():
            if endpoint.configuration_error:
                raise InputError(f"The model map's {name!r}: {endpoint.configuration_error}")
            if not PROVIDERS.is_builtin(endpoint.protocol) or endpoint.protocol == "local":
                raise InputError(
                    f"The model map's {name!r}: a provider plugin or a local/ model cannot serve a deployed agent."
                )

    def preload_clients(self) -> None:
        """Creates the clients on a thread, so that the first request does not wait for SDK imports."""
        for name, endpoint in self._endpoints.items():
            if name not in self._clients:
                self._clients[name] = asyncio.ensure_future(asyncio.to_thread(_create_client, endpoint))

    async def generate(
        self, model: str, contents: list[Any], config: dict[str, Any], schema: Any, stream: bool
    ) -> AsyncGenerator[Any]:
        self.preload_clients()
        endpoint = self._endpoints[model]
        client = await asyncio.shield(self._clients[model])
        from google.adk.models.llm_request import LlmRequest

        # HTTP options could send the server's key to another address.
        options = config | {"http_options": None}
        request = LlmRequest.model_validate({"model": endpoint.model, "contents": contents, "config": options})
        if endpoint.protocol not in ("gemini", "vertex"):
            _reject_file_uris(request, model)
            request.config.thinking_config = None
        request.config.response_schema = schema
        try:
            async with aclosing(client.generate_content_async(request, stream)) as responses:
                async for response in responses:
                    if endpoint.protocol == "ollama":
                        _check_ollama_truncation(request, response)
                    yield response.model_dump(mode="json", exclude_none=True)
        except Exception as error:
            raise ModelError(f"The model {model} failed: {endpoint.redact_secrets(describe_error(error))}") from None


def _reject_file_uris(request: Any, model: str) -> None:
    """Rejects file URIs, which ADK's clients for other vendors would fetch from the server or silently omit."""
    if any(part.file_data for content in request.contents for part in content.parts or ()):
        raise ModelError(f"The model {model} cannot be given a file by its URI. Send the file's content.")


def _check_ollama_truncation(request: Any, response: Any) -> None:
    """Raises ModelError if Ollama truncated the prompt. Its OpenAI-compatible API cannot set the context window."""
    if input_tokens := response.usage_metadata and response.usage_metadata.prompt_token_count:
        parts = [part for content in request.contents for part in content.parts or () if not part.thought]
        texts = [part.text or str(part.function_response.response if part.function_response else "") for part in parts]
        if is_prompt_truncated(str(request.config.system_instruction or "") + "".join(texts), input_tokens):
            raise ModelError(
                f"Ollama truncated the prompt to {input_tokens} tokens. "
                "Restart Ollama with a larger OLLAMA_CONTEXT_LENGTH."
            )


def _create_client(endpoint: Endpoint) -> BaseLlm:
    if endpoint.protocol == "anthropic":
        from google.adk.models.anthropic_llm import AnthropicLlm

        # ADK's type for `client` omits the Bedrock client, which has the same interface.
        return AnthropicLlm(model=endpoint.model).model_copy(
            update={"client": create_anthropic_client(endpoint, MAX_RETRIES)}
        )
    if endpoint.protocol in ("openai", "ollama"):
        from google.adk.integrations.openai import OpenAILlm, OpenAIResponsesLlm
        from openai import omit

        url = f"{endpoint.url}/v1" if endpoint.protocol == "ollama" else endpoint.url
        client = create_openai_client(replace(endpoint, url=url), MAX_RETRIES)
        # The SDK imports a resource on first access, which would block the event loop.
        if url.startswith("https://api.openai.com/") or _RESPONSES_ONLY_MODELS.match(endpoint.model):
            assert client.responses
            # By default the Responses API stores each conversation at OpenAI.
            return OpenAIResponsesLlm(model=endpoint.model, client=client, store=False)
        assert client.chat.completions
        # ADK's default of 4,096 would truncate the replies of an agent that sets no `max_output_tokens`.
        return OpenAILlm(model=endpoint.model, client=client).model_copy(update={"max_tokens": omit})
    import httpx2
    from google.adk.models.google_llm import Gemini

    http_client = httpx2.AsyncClient(**build_http_options(endpoint))
    return Gemini(model=endpoint.model, client=create_genai_client(endpoint, httpx_async_client=http_client))
