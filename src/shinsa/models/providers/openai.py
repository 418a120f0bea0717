"""OpenAI's Chat Completions protocol."""

import re
from typing import Any, get_args

import msgspec

from shinsa.core import Media, Message, Usage, to_json
from shinsa.models.endpoints import Endpoint
from shinsa.models.limits.failures import Failure, FailureKind, parse_response
from shinsa.models.providers.base import (
    PROBE,
    PROBE_TOKENS,
    REPLY_NAME,
    Json,
    Provider,
    ProviderCall,
    RawReply,
    encode_base64,
    get_max_samples,
    get_string,
    get_token_count,
    is_web_address,
    map_objects,
)
from shinsa.models.providers.clients import create_openai_client
from shinsa.models.settings import GenerationSettings, Level
from shinsa.models.tokens import is_prompt_truncated

PATH = "/chat/completions"
_REASONING = re.compile(r"o\d(-|$)|gpt-([5-9]|\d\d(?!-turbo))")
_LIMIT_NAMES = ["max_tokens", "max_completion_tokens"]
_LITELLM_CREATED = 1677610602
"""The `created` value that a LiteLLM proxy gives every entry of its model list."""
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


class OpenAI(Provider):
    """The provider for OpenAI and OpenAI-compatible servers."""

    setting_names = {
        **{name: name for name in ("temperature", "top_p", "top_k", "seed", "service_tier")},
        **{name: name for name in ("presence_penalty", "frequency_penalty")},
        "stop_sequences": "stop",
    }
    thinking_levels = get_args(Level)

    def __init__(self, endpoint: Endpoint, settings: GenerationSettings) -> None:
        super().__init__(endpoint, settings)
        self.max_samples = 1 if endpoint.prefix in ("groq", "deepseek") else get_max_samples(endpoint.model)
        self._is_openai_host = endpoint.url.startswith("https://api.openai.com/")
        # Reasoning models reject `max_tokens`, and many other servers ignore `max_completion_tokens`.
        self._limit_names = (
            _LIMIT_NAMES[::-1] if self._is_openai_host or _REASONING.match(endpoint.model) else _LIMIT_NAMES
        )
        self._supports_media: bool | None = None

    def find_configuration_error(self) -> str | None:
        if self._is_openai_host and "top_k" in self.sampling:
            return Message("OpenAI has no setting 'top_k'. Remove it.")
        return super().find_configuration_error()

    def connect(self) -> Any:
        return create_openai_client(self.endpoint)

    def build_body(self, call: ProviderCall) -> Json:
        parts = call.parts
        is_text_only = all(isinstance(part, str) for part in parts)
        content = "".join(map(str, parts)) if is_text_only else [self._build_part(part) for part in parts]
        messages: list[Json] = [{"role": "system", "content": call.system}] if call.system else []
        body = {"model": self.endpoint.model, "messages": [*messages, {"role": "user", "content": content}]}
        body |= self.sampling | _build_json_options(call)
        optional = {
            "n": call.samples if call.samples > 1 else None,
            self._limit_names[0]: call.max_output_tokens,
            "reasoning_effort": self.settings.thinking_config.get_effort(),
        }
        return body | {name: value for name, value in optional.items() if value} | self.settings.extra_body

    async def post(self, body: Json) -> Json:
        reply = await self._complete(body)
        input_tokens = get_token_count(reply, "usage", "prompt_tokens")
        # Two servers silently drop part of a prompt. `transformers serve` reports its model as NAME@REVISION.
        if reply.get("system_fingerprint") == "fp_ollama" and is_prompt_truncated(get_prompt_text(body), input_tokens):
            raise Failure(
                FailureKind.REQUEST_TOO_LARGE,
                Message(
                    t"Ollama truncated the prompt to {input_tokens} tokens. Use ollama/NAME, which sets the context "
                    t"window"
                ),
            )
        if str(reply.get("model")).startswith(f"{self.endpoint.model}@") and input_tokens:
            await self._check_media_support(body, input_tokens)
        return reply

    async def probe(self) -> Usage | None:
        if not self.endpoint.is_custom:
            return await super().probe()
        if await self._is_known_to_queue():
            self.is_sequential = True
            return None
        import openai

        # Most servers start a streamed reply at once, even when the request itself has to queue.
        content = msgspec.json.encode(self.build_body(PROBE) | {"stream": True})
        with self.translate_errors():
            stream = await self.client.post(
                PATH, cast_to=object, content=content, stream=True, stream_cls=openai.AsyncStream[object]
            )
            await stream.close()
        # The stream is not read, so the probe is counted at its maximum usage.
        return Usage(PROBE_TOKENS, PROBE_TOKENS)

    async def fetch_listing(self) -> object:
        if not self.endpoint.is_custom or self.endpoint.prefix in ("azure", "bedrock"):
            return None
        name, entries = self.endpoint.model, await self._fetch_entries("/models")
        # A server with one model, such as llama.cpp, accepts any name for it.
        entry = entries[0] if len(entries) == 1 else next((entry for entry in entries if entry["id"] == name), None)
        if entry is None:
            return None
        if entry.get("created") == _LITELLM_CREATED:
            deployments = await self._fetch_entries("/model/info")
            return sorted({item["litellm_params"]["model"] for item in deployments if item["model_name"] == name})
        # `created` is often the current time. llama.cpp's router, which reports `status`, has `meta` only while loaded.
        metadata = {} if "status" in entry else entry.get("meta") or {}
        return [entry["id"], entry.get("owned_by"), entry.get("root"), metadata.get("n_params"), metadata.get("size")]

    def parse_reply(self, reply: Json) -> RawReply:
        return read_completion(reply)

    def adapt(self, body: Json, failure: Failure) -> bool:
        sent = next((name for name in _LIMIT_NAMES if name in body), None)
        unknown = failure.mentions("unsupported|not supported|unknown|unrecognized|unexpected|extra")
        if not sent or failure.kind is not FailureKind.INVALID_REQUEST or not unknown or not failure.mentions(sent):
            return False
        self._limit_names = [name for name in self._limit_names if name != sent] or self._limit_names
        return self._limit_names[0] != sent and sent not in self.settings.extra_body

    def omit_unsupported_sampling(self) -> None:
        """Omits the settings that OpenAI's reasoning models reject, because a rejected batch line takes hours."""
        if _REASONING.match(self.endpoint.model) and self.settings.thinking_config.get_effort() != "none":
            self.sampling = {
                name: value for name, value in self.sampling.items() if name not in ("temperature", "top_p")
            }

    async def _complete(self, body: Json) -> Json:
        # The typed method walks the request and builds models of the reply, which costs more than the call.
        return parse_response(await self.client.post(PATH, cast_to=bytes, content=msgspec.json.encode(body)))

    async def _fetch_entries(self, path: str) -> list[Json]:
        entries: list[Json] = parse_response(await self.client.get(path, cast_to=bytes))["data"]
        return entries

    async def _is_known_to_queue(self) -> bool:
        """Whether the server is llama.cpp, LM Studio or Ollama, which send nothing while a request is queued."""
        try:
            with self.translate_errors():
                models = await self._fetch_entries("/models")
                # Ollama is recognized by the tag in every model name.
                matches = [m.get("owned_by") in ("llamacpp", "organization_owner") or ":" in m["id"] for m in models]
        except Failure:
            return False
        return bool(matches) and all(matches)

    async def _check_media_support(self, body: Json, input_tokens: int) -> None:
        """Raises Failure if the server drops media. Checks once whether removing it changes the token count."""
        *system, user = body["messages"]
        if isinstance(user["content"], str):
            return
        if self._supports_media is None:
            text_message = user | {"content": [part for part in user["content"] if part["type"] == "text"]}
            reply = await self._complete(body | {"messages": [*system, text_message], self._limit_names[0]: 1})
            self._supports_media = get_token_count(reply, "usage", "prompt_tokens") != input_tokens
        if not self._supports_media:
            raise Failure(
                FailureKind.INVALID_REQUEST,
                Message("the model accepts only text, and the server discards images and other media"),
            )

    def _build_part(self, part: str | Media) -> Json:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        data, kind = encode_base64(part), part.mime_type.partition("/")[0]
        url = f"data:{part.mime_type};base64,{data}" if data is not None else part.uri
        if kind == "image" and (data is not None or is_web_address(part)):
            return {"type": "image_url", "image_url": {"url": url}}
        if data is not None and part.mime_type in _AUDIO:
            return {"type": "input_audio", "input_audio": {"data": data, "format": _AUDIO[part.mime_type]}}
        if data is not None and part.mime_type == "application/pdf":
            return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
        raise self.create_media_error(part)


def read_completion(reply: Json) -> RawReply:
    raw_reply = RawReply(_read_usage(reply.get("usage")))
    raw_reply.cache_write_tokens = get_token_count(reply, "usage", "prompt_tokens_details", "cache_write_tokens")
    raw_reply.service_tier = get_string(reply, "service_tier")
    for choice in reply["choices"]:
        message, finish = choice.get("message") or {}, choice.get("finish_reason")
        if finish == "error":
            raise Failure(FailureKind.SERVER_ERROR, Message(t"generation failed: {choice.get('error')}"))
        blocked = message.get("refusal") or ("content filter" if finish == "content_filter" else None)
        raw_reply.add(_read_text(message), finish in ("length", "model_length"), blocked)
    return raw_reply


def _read_text(message: Json) -> str:
    if calls := message.get("tool_calls"):
        arguments = calls[0]["function"]["arguments"]
        return arguments if isinstance(arguments, str) else to_json(arguments)
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p["text"] for p in content if p.get("type") == "text")


def _read_usage(counts: Any) -> Usage | None:
    input_tokens = get_token_count(counts, "prompt_tokens")
    output_tokens = get_token_count(counts, "completion_tokens")
    if not input_tokens and not output_tokens:
        return None
    # Some servers bill reasoning tokens but exclude them from completion_tokens.
    output_tokens = max(output_tokens, get_token_count(counts, "total_tokens") - input_tokens)
    cached = get_token_count(counts, "prompt_tokens_details", "cached_tokens")
    return Usage(
        input_tokens, output_tokens, cached, get_token_count(counts, "completion_tokens_details", "reasoning_tokens")
    )


def _build_json_options(call: ProviderCall) -> Json:
    if call.tool_schema:
        function = {"name": REPLY_NAME, "description": "Gives the reply.", "parameters": call.tool_schema}
        choice = {"type": "function", "function": {"name": REPLY_NAME}}
        return {"tools": [{"type": "function", "function": function}], "tool_choice": choice}
    if not call.schema:
        return {}
    strict = True

    def close_object(item: Json) -> Json:
        """Strict mode accepts only closed objects whose properties are all required."""
        nonlocal strict
        if "properties" in item:
            item.setdefault("additionalProperties", False)
        all_required = set(item.get("required", ())) == set(item.get("properties", ()))
        strict = strict and all_required and item.get("additionalProperties") is False
        return item

    schema = map_objects(call.schema, close_object)
    spec = {"name": REPLY_NAME, "strict": strict, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": spec}}


def get_prompt_text(body: Json) -> str:
    contents = [message["content"] for message in body["messages"]]
    return "".join(c if isinstance(c, str) else "".join(part.get("text", "") for part in c) for c in contents)
