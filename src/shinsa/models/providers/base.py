"""The provider base class, and the call and reply types that all providers use."""

import asyncio
import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar

from shinsa.core import Media, Message, ModelError, RunStopped, Usage, clean_text, describe_error, to_json
from shinsa.models.endpoints import Endpoint
from shinsa.models.limits.failures import Failure, FailureKind, classify_response
from shinsa.models.prompt import Prompt
from shinsa.models.providers.clients import classify_credential_error
from shinsa.models.replies import strip_thoughts
from shinsa.models.settings import GenerationSettings

Json = dict[str, Any]

REPLY_NAME = "reply"
PROBE_TOKENS = 16
MAX_FIELD_LENGTH = 300
MAX_SAMPLES = 8
_SINGLE_SAMPLE_MODELS = re.compile(r"(^|[/.])(o\d(-|$)|gpt-([5-9]|\d\d(?!-turbo))|gemini-([3-9]|\d\d|[a-z-]+-latest))")
_OPTIONAL_SETTINGS = ("temperature", "top_p", "top_k")
"""The settings that are omitted if a model rejects them. Many reasoning models accept only their defaults."""
_UNSUPPORTED_SETTING = r"deprecated|unsupported|not support|not permitted|only the default|only be set|cannot both"


class JsonMode(IntEnum):
    """How JSON output is requested, in order of preference."""

    SCHEMA = 0
    TOOL = 1
    BOTH = 2
    """By schema, and also in the prompt text."""
    TEXT = 3


@dataclass(frozen=True)
class ProviderCall:
    """One attempt's prompt and options, adapted to the model's capabilities."""

    prompt: Prompt
    samples: int = 1
    json_mode: JsonMode = JsonMode.SCHEMA
    max_output_tokens: int | None = None
    """The limit on output tokens; None uses the default."""
    system_role: bool = True
    cache_prompt: bool = False
    """Whether other calls have the same prompt, so that writing it to the provider's prompt cache saves cost."""

    @property
    def schema(self) -> Json | None:
        """The schema for the server to enforce."""
        return self.prompt.schema if self.json_mode in (JsonMode.SCHEMA, JsonMode.BOTH) else None

    @property
    def tool_schema(self) -> Json | None:
        return self.prompt.schema if self.json_mode is JsonMode.TOOL else None

    @property
    def has_media(self) -> bool:
        return any(isinstance(part, Media) for part in self.prompt.parts)

    @property
    def system(self) -> str:
        return clean_text(self.prompt.system) if self.system_role else ""

    @property
    def parts(self) -> list[str | Media]:
        """The user message, with adjacent strings joined and text files decoded."""
        parts = list(self.prompt.parts)
        if self.prompt.system and not self.system_role:
            parts.insert(0, f"{self.prompt.system}\n\n")
        if self.prompt.schema and self.json_mode >= JsonMode.BOTH:
            parts.append(f"\n\nReply with JSON alone, valid under this JSON Schema:\n{to_json(self.prompt.schema)}")
        merged_parts: list[str | Media] = []
        for part in map(_decode_text_part, parts):
            if isinstance(part, str) and merged_parts and isinstance(merged_parts[-1], str):
                merged_parts[-1] += part
            elif part:
                merged_parts.append(part)
        return merged_parts


PROBE = ProviderCall(Prompt("", ["Say OK."]), max_output_tokens=PROBE_TOKENS)


@dataclass
class RawReply:
    """A parsed provider response, including truncated and blocked samples."""

    usage: Usage | None = None
    served_model: str | None = None
    cache_write_tokens: int = 0
    service_tier: str | None = None
    """The tier that served the call, if the response names it."""
    speed: str | None = None
    choices: int = 0
    samples: list[str] = field(default_factory=list)
    truncated: list[str] = field(default_factory=list)
    blocked: str | None = None
    missed_schema: bool = False
    """True if the server reports that the reply failed its schema validation."""

    def add(self, text: str, truncated: bool = False, blocked: str | None = None) -> None:
        self.choices += 1
        text = strip_thoughts(clean_text(text))
        if blocked:
            self.blocked = clean_text(blocked)
        elif truncated:
            self.truncated.append(text)
        elif text.strip():
            self.samples.append(text)


class Provider(ABC):
    """Translates calls to one wire protocol, and its responses and errors back."""

    setting_names: ClassVar[dict[str, str]]
    """The supported sampling settings, mapped from GenAI's names to the provider's."""
    json_modes: ClassVar[tuple[JsonMode, ...]] = (JsonMode.SCHEMA, JsonMode.TOOL, JsonMode.TEXT)
    thinking_levels: ClassVar[tuple[str, ...]] = ("minimal", "low", "medium", "high")
    has_explicit_prompt_cache: ClassVar[bool] = False
    """True if the provider caches a prompt only when the call has `cache_prompt`."""
    max_samples = 1
    is_sequential = False
    """True if the server queues calls, so that a long wait does not indicate a stall."""

    def __init__(self, endpoint: Endpoint, settings: GenerationSettings) -> None:
        self.endpoint, self.settings = endpoint, settings
        self.sampling = {
            self.setting_names[name]: value
            for name, value in settings.get_sampling_settings().items()
            if name in self.setting_names
        }
        self.client: Any = None
        self.notes: list[str] = []
        """The settings that were changed because the model rejected them, as sentence predicates."""

    @abstractmethod
    def connect(self) -> Any:
        """Imports the SDK and returns its client, with retries off."""

    @abstractmethod
    def build_body(self, call: ProviderCall) -> Json:
        """Returns the request, or raises a ModelError for media that the protocol does not support."""

    @abstractmethod
    async def post(self, body: Json) -> Json: ...

    @abstractmethod
    def parse_reply(self, reply: Json) -> RawReply: ...

    def find_configuration_error(self) -> str | None:
        if unknown := [name for name in self.settings.get_sampling_settings() if name not in self.setting_names]:
            return Message(
                t"this provider has no setting {unknown[0]!r}. Remove it, or use the provider's field in extra_body."
            )
        if (level := self.settings.thinking_config.thinking_level) and level not in self.thinking_levels:
            return Message(
                t"this provider has no thinking_level {level!r}. Use one of: {', '.join(self.thinking_levels)}."
            )
        return None

    def ensure_client(self) -> None:
        if self.client is None:
            try:
                self.client = self.connect()
            except Exception as error:
                cause = self.endpoint.redact_secrets(describe_error(error)).rstrip(".")
                hint = Message(" Check the proxy and certificate variables, such as HTTPS_PROXY and SSL_CERT_FILE.")
                if isinstance(error, Failure) or classify_credential_error(error):
                    hint = Message(t" {self.endpoint.key_hint}")
                raise RunStopped(
                    Message(t"Cannot create a client for {self.endpoint.address}: {cause}.{hint}")
                ) from None

    async def prepare(self, call: ProviderCall) -> Json:
        """Returns the request body. This work does not count towards the call's timeout."""
        return await asyncio.to_thread(self.build_body, call) if call.has_media else self.build_body(call)

    async def send(self, body: Json) -> RawReply:
        try:
            with self.translate_errors():
                reply = await self.post(body)
        except Failure as failure:
            failure.is_adapted = self.adapt(body, failure) or self._omit_rejected_setting(body, failure)
            raise
        try:
            raw_reply = self.parse_reply(reply)
        except AttributeError, LookupError, TypeError, ValueError:
            raise Failure(
                FailureKind.SERVER_ERROR,
                Message(t"the response does not match the provider's format: {str(reply)[:200]}"),
            ) from None
        raw_reply.served_model = raw_reply.served_model or get_served_model(reply)
        return raw_reply

    async def probe(self) -> Usage | None:
        """Sends a minimal request as a health check, and returns its usage."""
        return (await self.send(self.build_body(PROBE))).usage

    async def fetch_listing(self) -> object:
        """Returns the stable fields of the model's entry in the server's model list, or None if it has no entry."""
        return None

    def adapt(self, body: Json, failure: Failure) -> bool:
        """Adapts to a protocol-specific rejection. Returns whether the next call will differ."""
        return False

    def _omit_rejected_setting(self, body: Json, failure: Failure) -> bool:
        """Stops sending a sampling setting that `failure` names as unsupported. Returns whether `body` has one."""
        if failure.kind is not FailureKind.INVALID_REQUEST or not failure.mentions(_UNSUPPORTED_SETTING):
            return False
        sent = body.get("config") or body  # Gemini's settings are nested.
        for name in reversed(_OPTIONAL_SETTINGS):
            if name in sent and name not in self.settings.extra_body and failure.mentions(name.replace("_", ".?")):
                if self.sampling.pop(name, None) is not None:
                    self.notes.append(Message(t"does not support the setting {name}, so its default was used"))
                return True
        return False

    def find_rejected_setting(self, failure: Failure) -> str | None:
        """Returns the user's setting that `failure` names, if any. All other requests would fail on it too."""
        if failure.kind is not FailureKind.INVALID_REQUEST or not failure.status:
            return None
        patterns = {name: self.setting_names[name].replace("_", ".?") for name in self.settings.get_sampling_settings()}
        patterns |= {name: name.replace("_", ".?") for name in self.settings.extra_body if name.isidentifier()}
        if self.settings.thinking_config.model_fields_set:
            patterns["thinking_config"] = r"think\w*|reasoning.effort|effort|budget\w*"
        if self.settings.max_output_tokens:
            patterns["max_output_tokens"] = r"max.?(output|completion)?.?tokens"
        return next((name for name, pattern in patterns.items() if failure.mentions(rf"\b({pattern})\b")), None)

    async def close(self) -> None:
        if self.client is not None:
            client, self.client = self.client, None
            await client.close()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Converts the exceptions of an SDK or its transport to Failure."""
        try:
            yield
        except Failure, ModelError:
            raise
        except Exception as error:
            raise self.classify_error(error) from None

    def classify_error(self, error: Exception) -> Failure:
        if self.endpoint.uses_default_credentials and (failure := classify_credential_error(error)):
            return failure
        response = getattr(error, "response", None)
        if response is not None and hasattr(response, "status_code"):
            return classify_response(response.status_code, response.text, response.headers)
        cause = error.__cause__ if type(error).__name__.startswith("API") and error.__cause__ else error
        # The SDKs use httpx and its fork, whose errors share their names and no base class.
        unreachable = type(cause).__name__ in ("ConnectError", "ConnectTimeout", "ConnectionError")
        return Failure(FailureKind.UNREACHABLE if unreachable else FailureKind.SERVER_ERROR, describe_error(cause))

    def create_media_error(self, media: Media) -> ModelError:
        description = media.mime_type if media.digest else Message(t"{media.mime_type} by URI ({media.uri})")
        return ModelError(
            Message(t"The {self.endpoint.protocol} API of {self.endpoint.model} does not accept {description}.")
        )


def get_max_samples(model: str) -> int:
    """Returns 1 for models that reject `n` or `candidateCount`: OpenAI's reasoning models, and Gemini 3 and later."""
    return 1 if _SINGLE_SAMPLE_MODELS.search(model) else MAX_SAMPLES


def encode_base64(media: Media) -> str | None:
    data = media.read()
    return None if data is None else base64.b64encode(data).decode()


def is_web_address(media: Media) -> bool:
    return (media.uri or "").startswith(("https://", "http://"))


def map_objects(schema: Any, transform: Callable[[Json], Json]) -> Any:
    """Returns a copy of a JSON Schema with `transform` applied to each object schema."""
    if isinstance(schema, list):
        return [map_objects(item, transform) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key in schema.keys() & {"properties", "$defs"}:
        copy[key] = {name: map_objects(item, transform) for name, item in schema[key].items()}
    for key in schema.keys() & {"items", "prefixItems", "anyOf", "oneOf", "allOf"}:
        copy[key] = map_objects(schema[key], transform)
    return transform(copy) if "properties" in copy or copy.get("type") == "object" else copy


def get_served_model(reply: Json) -> str | None:
    """Returns the model name in a response: `modelVersion` for Gemini, and `model` for the other protocols."""
    return get_string(reply, "modelVersion") or get_string(reply, "model")


def get_string(fields: Any, name: str) -> str | None:
    """Returns a short string field of a response on one line, or None if it is missing or has another type."""
    value = fields.get(name) if isinstance(fields, dict) else None
    return " ".join(clean_text(value).split())[:MAX_FIELD_LENGTH] or None if isinstance(value, str) else None


def get_token_count(counts: Any, *path: str) -> int:
    """Returns a token count from nested objects, any of which may be missing or null."""
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    return int(counts) if isinstance(counts, int | float) and 0 < counts < 1e12 else 0


def _decode_text_part(part: str | Media) -> str | Media:
    if isinstance(part, str):
        return clean_text(part)
    is_text = part.mime_type.startswith("text/") or part.mime_type == "application/json"
    if is_text and (data := part.read()) is not None:
        try:
            # As a JSON string, the content cannot be confused with the surrounding prompt.
            return to_json(data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            return part
    return part
