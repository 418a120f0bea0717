"""Anthropic's Messages API."""

import re
from typing import Any, get_args

from shinsa.core import Media, Message, Usage, to_json
from shinsa.models.endpoints import Endpoint
from shinsa.models.images import count_images, is_image, shrink_image
from shinsa.models.limits.failures import Failure, FailureKind, parse_response
from shinsa.models.providers.base import (
    PROBE,
    REPLY_NAME,
    Json,
    Provider,
    ProviderCall,
    RawReply,
    encode_base64,
    get_string,
    get_token_count,
    is_web_address,
)
from shinsa.models.providers.clients import create_anthropic_client
from shinsa.models.settings import GenerationSettings, Level

MIN_OUTPUT_TOKENS = 4096
MIN_OUTPUT_TOKENS_WITH_THINKING = 16_000
"""Many Claude models think by default, and thinking tokens count towards `max_tokens`."""
MIN_THINKING_TOKENS = 1024
MAX_IMAGE_BYTES = 3_700_000
"""Within the limit of 5 MB after base64 encoding."""
MAX_TOTAL_IMAGE_BYTES = 14_000_000
"""Within Bedrock's request limit of 20 MB after base64 encoding. Anthropic's is 32 MB."""
_THINKING_MODELS = re.compile(r"claude-(?!3-)")
_ADAPTIVE_ONLY_MODELS = re.compile(r"claude-[a-z]+-(4[-.][7-9]|[5-9])(?!\d)")
_BLOCKS = {f"image/{kind}": "image" for kind in ("jpeg", "png", "gif", "webp")} | {"application/pdf": "document"}


class Anthropic(Provider):
    """The provider for Claude on Anthropic's API, Bedrock and Vertex AI."""

    setting_names = {name: name for name in ("temperature", "top_p", "top_k", "stop_sequences", "service_tier")}
    thinking_levels = get_args(Level)
    has_explicit_prompt_cache = True

    def __init__(self, endpoint: Endpoint, settings: GenerationSettings) -> None:
        super().__init__(endpoint, settings)
        self._rejected_thinking_types = {"enabled"} if _ADAPTIVE_ONLY_MODELS.search(endpoint.model) else set()

    def connect(self) -> Any:
        return create_anthropic_client(self.endpoint)

    def build_body(self, call: ProviderCall) -> Json:
        image_count = count_images(call.prompt)
        blocks = [self._build_block(part, image_count) for part in call.parts]
        if call.cache_prompt and blocks:
            blocks[-1]["cache_control"] = {"type": "ephemeral"}
        may_think = _THINKING_MODELS.search(self.endpoint.model) or self.settings.thinking_config.model_fields_set
        min_output_tokens = MIN_OUTPUT_TOKENS_WITH_THINKING if may_think else MIN_OUTPUT_TOKENS
        body: Json = {
            "model": self.endpoint.model,
            "max_tokens": call.max_output_tokens or max(min_output_tokens, 2 * call.prompt.expected_tokens),
            "messages": [{"role": "user", "content": blocks}],
            **self.sampling,
        }
        if call.system:
            body["system"] = call.system
        if call is not PROBE:
            self._add_thinking(body)
        if call.schema:
            body.setdefault("output_config", {})["format"] = {
                "type": "json_schema",
                "schema": _transform_schema(call.schema),
            }
        if call.tool_schema:
            body["tools"] = [{"name": REPLY_NAME, "description": "Gives the reply.", "input_schema": call.tool_schema}]
            body["tool_choice"] = {"type": "tool", "name": REPLY_NAME}
        return body | self.settings.extra_body

    async def post(self, body: Json) -> Json:
        return parse_response(await self.client.post("/v1/messages", cast_to=bytes, body=body))

    def adapt(self, body: Json, failure: Failure) -> bool:
        thinking_type = get_string(body.get("thinking"), "type")
        if (
            not thinking_type
            or "thinking" in self.settings.extra_body
            or failure.kind is not FailureKind.INVALID_REQUEST
            or not failure.mentions(rf"{thinking_type}\W+(thinking )?is not supported")
        ):
            return False
        if thinking_type == "disabled":
            self.notes.append(Message("cannot disable thinking, so low effort was used for thinking_budget 0"))
        self._rejected_thinking_types.add(thinking_type)
        return True

    def parse_reply(self, reply: Json) -> RawReply:
        counts, stop_reason, blocks = reply.get("usage"), reply.get("stop_reason"), reply["content"]
        cached = get_token_count(counts, "cache_read_input_tokens")
        cache_write_tokens = get_token_count(counts, "cache_creation_input_tokens")
        input_tokens = get_token_count(counts, "input_tokens") + cache_write_tokens + cached
        thoughts = get_token_count(counts, "output_tokens_details", "thinking_tokens")
        raw_reply = RawReply(
            Usage(input_tokens, get_token_count(counts, "output_tokens"), cached, thoughts) if counts else None,
            cache_write_tokens=cache_write_tokens,
            service_tier=get_string(counts, "service_tier"),
            speed=get_string(counts, "speed"),
        )
        inputs = [to_json(block["input"]) for block in blocks if block["type"] == "tool_use"]
        text = inputs[0] if inputs else "".join(block["text"] for block in blocks if block["type"] == "text")
        raw_reply.missed_schema = stop_reason == "schema_enforcement_failed"
        raw_reply.add(
            "" if raw_reply.missed_schema else text,
            truncated=stop_reason in ("max_tokens", "model_context_window_exceeded"),
            blocked="refusal" if stop_reason == "refusal" else None,
        )
        return raw_reply

    def _add_thinking(self, body: Json) -> None:
        thinking, rejected_types = self.settings.thinking_config, self._rejected_thinking_types
        budget, effort = thinking.thinking_budget, None
        if budget is not None and budget > 0:
            budget = max(budget, MIN_THINKING_TOKENS)
            # Thinking tokens count towards max_tokens, which must exceed the budget.
            body["max_tokens"] += budget
        thinking_type = None if budget is None else "enabled" if budget > 0 else "adaptive" if budget else "disabled"
        if thinking.thinking_level or thinking_type in rejected_types:
            effort = thinking.get_effort()
        if thinking_type == "enabled" and thinking_type in rejected_types:
            thinking_type = "adaptive"
        if thinking_type and thinking_type not in rejected_types:
            body["thinking"] = {"type": thinking_type} | (
                {"budget_tokens": budget} if thinking_type == "enabled" else {}
            )
        if effort:
            body["output_config"] = {"effort": "low" if effort in ("none", "minimal") else effort}

    def _build_block(self, part: str | Media, image_count: int) -> Json:
        if isinstance(part, str):
            # The API rejects a block of whitespace, such as the line break between two images.
            return {"type": "text", "text": part if part.strip() else "-"}
        if is_image(part):
            max_bytes = min(MAX_IMAGE_BYTES, MAX_TOTAL_IMAGE_BYTES // image_count)
            part = shrink_image(part, 2000 if image_count > 20 else 8000, max_bytes)
        if kind := _BLOCKS.get(part.mime_type):
            if (data := encode_base64(part)) is not None:
                return {"type": kind, "source": {"type": "base64", "media_type": part.mime_type, "data": data}}
            if is_web_address(part):
                return {"type": kind, "source": {"type": "url", "url": part.uri}}
        raise self.create_media_error(part)


def _transform_schema(schema: Json) -> Json:
    """The SDK moves what the API cannot enforce, such as a minimum, into descriptions."""
    import anthropic

    try:
        return anthropic.transform_schema(schema)
    except (ValueError, AssertionError, TypeError) as error:
        raise Failure(
            FailureKind.INVALID_REQUEST, Message(t"the schema uses features that Anthropic does not support: {error}")
        ) from None
