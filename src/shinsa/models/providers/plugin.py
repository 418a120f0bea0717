"""The base class of provider plugins, which reduces a provider to one async call."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

from shinsa.core import InputError, Media, Message, ModelError, Price, describe_error
from shinsa.models.limits.failures import Failure, FailureKind
from shinsa.models.prompt import Reply
from shinsa.models.providers.base import Json, JsonMode, Provider, ProviderCall, RawReply
from shinsa.models.settings import GenerationSettings

_FATAL_ERRORS = (ImportError, InputError, NameError, NotImplementedError, SyntaxError)
"""Errors in a plugin's code or setup. KeyError and TypeError are retried, because a malformed reply can cause them."""


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """One request to a provider plugin."""

    model: str
    """The model name without the prefix."""
    system: str
    parts: list[str | Media]
    """The user message. If `schema` is set, its last text asks for JSON under that schema."""
    schema: dict[str, Any] | None
    """The JSON Schema of the reply, for a server that can enforce one."""
    max_output_tokens: int | None
    settings: dict[str, Any]
    """The sampling settings that the user set, such as `temperature`, and the fields of `extra_body`."""
    base_url: str | None = field(repr=False)
    api_key: str | None = field(repr=False)
    """The value of the variable that the model's `api_key_env` option names."""

    @property
    def text(self) -> str:
        """The user message as text. Raises ModelError if it contains media."""
        texts = [part for part in self.parts if isinstance(part, str)]
        if len(texts) < len(self.parts):
            raise ModelError(Message(t"{self.model} accepts only text, but the request contains media."))
        return "".join(texts)


class ModelProvider(Provider):
    """A provider plugin. Shinsa adds retries, rate limits, timeouts, caching and cost to `generate_reply`."""

    setting_names = {name: name for name in GenerationSettings.model_fields}
    json_modes = (JsonMode.BOTH, JsonMode.TEXT)

    @abstractmethod
    async def generate_reply(self, request: ModelRequest) -> str | Reply:
        """Returns the reply's text, or a Reply that also has the token usage.

        ModelError fails the request. ImportError, InputError, NameError, NotImplementedError and SyntaxError stop the
        run. An exception with an HTTP `response` is classified by its status code, and any other is retried.
        """

    @classmethod
    def get_price(cls, model: str) -> Price | None:
        """Returns the price of `model` in US dollars for a million tokens, or None if it is unknown."""
        return None

    def connect(self) -> None:
        return None

    def classify_error(self, error: Exception) -> Failure:
        if isinstance(error, _FATAL_ERRORS):
            return Failure(FailureKind.FATAL, describe_error(error))
        return super().classify_error(error)

    def build_body(self, call: ProviderCall) -> Json:
        return {
            "model": self.endpoint.model,
            "system": call.system,
            "parts": call.parts,
            "schema": call.schema,
            "max_output_tokens": call.max_output_tokens,
            "settings": self.sampling | self.settings.extra_body,
        }

    async def post(self, body: Json) -> Json:
        base_url = None if self.endpoint.url.startswith("plugin:") else self.endpoint.url
        reply = await self.generate_reply(ModelRequest(**body, base_url=base_url, api_key=self.endpoint.key))
        if not isinstance(reply, str | Reply):
            raise ModelError(
                Message(t"{type(self).__name__}.generate_reply returned {type(reply).__name__}, not str or Reply.")
            )
        return {"reply": Reply([reply]) if isinstance(reply, str) else reply}

    def parse_reply(self, reply: Json) -> RawReply:
        raw_reply = RawReply(reply["reply"].usage, reply["reply"].served_model)
        for sample in reply["reply"].samples:
            raw_reply.add(sample)
        return raw_reply
