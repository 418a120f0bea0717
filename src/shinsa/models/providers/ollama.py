"""Ollama's native API. Unlike its OpenAI-compatible API, it can turn off prompt truncation."""

import asyncio
from typing import Any

import msgspec

from shinsa.core import Media, Message, Usage
from shinsa.models.endpoints import Endpoint
from shinsa.models.limits.failures import Failure, FailureKind, classify_response, parse_response
from shinsa.models.providers.base import (
    Json,
    JsonMode,
    Provider,
    ProviderCall,
    RawReply,
    encode_base64,
    get_token_count,
)
from shinsa.models.providers.clients import CONNECT_SECONDS, NO_KEY, build_http_options
from shinsa.models.settings import GenerationSettings
from shinsa.models.tokens import estimate_usage

MIN_CONTEXT_WINDOW = 8192
MIN_OUTPUT_TOKENS = 4096
MIN_OUTPUT_TOKENS_WITH_THINKING = 8192
TOKEN_MARGIN = 1.5
"""Local models' tokenisers often need more tokens than the estimate, most of all for Japanese."""
_ESTIMATE_KEY = "estimated_usage"
"""An entry that `build_body` passes to `post`, and that is not sent."""


class Ollama(Provider):
    """The provider for `ollama/NAME` models. It sizes the context window to fit each request."""

    setting_names = {
        **{name: name for name in ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")},
        "stop_sequences": "stop",
    }
    # Ollama enforces a schema without showing it to the model, and cannot force a tool call.
    json_modes = (JsonMode.BOTH, JsonMode.TEXT)
    is_sequential = True

    def __init__(self, endpoint: Endpoint, settings: GenerationSettings) -> None:
        super().__init__(endpoint, settings)
        self._options: Json = settings.extra_body.get("options") or {}
        self._window = MIN_CONTEXT_WINDOW
        """Never shrinks, because each change makes the server load the model again."""
        self._max_window: int | None = None
        self._model_info: Json | None = None
        self._model_info_lock = asyncio.Lock()

    def connect(self) -> Any:
        import ollama

        headers = {"authorization": f"Bearer {self.endpoint.key or NO_KEY}"}
        # The SDK builds an httpx client, which takes a tuple (connect, read, write, pool) but not httpx2's Timeout.
        options = build_http_options(self.endpoint) | {"timeout": (CONNECT_SECONDS, None, None, None)}
        return ollama.AsyncClient(self.endpoint.url, headers=headers, **options)

    def build_body(self, call: ProviderCall) -> Json:
        parts = call.parts
        images = [self._encode_image(part) for part in parts if isinstance(part, Media)]
        # Images are sent separately from the text, and Ollama inserts one at each [img].
        text = "".join(part.replace("[img", "[ img") if isinstance(part, str) else "[img]" for part in parts)
        user = {"role": "user", "content": text, **({"images": images} if images else {})}
        estimated_usage = estimate_usage(call.prompt, 1)
        body: Json = {
            "model": self.endpoint.model,
            "messages": [{"role": "system", "content": call.system}, user] if call.system else [user],
            **self.settings.extra_body,
            "options": {**self.sampling, "num_predict": call.max_output_tokens, **self._options},
            _ESTIMATE_KEY: estimated_usage,
            "stream": False,
            "truncate": False,
            "shift": False,
        }
        if call.schema:
            body["format"] = call.schema
        level, budget = self.settings.thinking_config.thinking_level, self.settings.thinking_config.thinking_budget
        if level or budget is not None:
            body["think"] = "low" if level == "minimal" else (level or budget != 0)
        return body

    async def post(self, body: Json) -> Json:
        model_info = await self._fetch_model_info()
        if "images" in body["messages"][-1] and "vision" not in model_info.get("capabilities", ["vision"]):
            raise Failure(FailureKind.INVALID_REQUEST, Message("the model does not accept images"))
        body = dict(body)
        window = self._set_token_limits(body, model_info)
        reply = await self._request("POST", "/api/chat", body)
        # Older servers ignore `truncate` and `shift`. A full window is then the only sign of a shortened prompt.
        if get_token_count(reply, "prompt_eval_count") + get_token_count(reply, "eval_count") >= min(
            window, self._max_window or window
        ):
            raise Failure(
                FailureKind.REQUEST_TOO_LARGE,
                Message(t"the prompt and the reply exceed the context window of {window:,} tokens"),
            )
        return reply

    async def probe(self) -> None:
        """Lists the loaded models. A chat request could wait for minutes in the server's queue."""
        with self.translate_errors():
            await self._request("GET", "/api/ps")

    async def fetch_listing(self) -> object:
        names = (self.endpoint.model, f"{self.endpoint.model}:latest")
        entries = (await self._request("GET", "/api/tags"))["models"]
        return next((entry["digest"] for entry in entries if entry["name"] in names), None)

    def parse_reply(self, reply: Json) -> RawReply:
        if not reply.get("done"):
            raise Failure(FailureKind.SERVER_ERROR, Message("the response is incomplete"))
        raw_reply = RawReply(Usage(get_token_count(reply, "prompt_eval_count"), get_token_count(reply, "eval_count")))
        raw_reply.add(reply["message"].get("content") or "", truncated=reply.get("done_reason") == "length")
        return raw_reply

    def adapt(self, body: Json, failure: Failure) -> bool:
        window = body["options"].get("num_ctx", 0)
        if (
            failure.kind is not FailureKind.REQUEST_TOO_LARGE
            or "num_ctx" in self._options
            or not 0 < window < (self._max_window or 0)
        ):
            return False
        self._window = max(self._window, 2 * window)
        return True

    def classify_error(self, error: Exception) -> Failure:
        import ollama

        if not isinstance(error, ollama.ResponseError):
            return super().classify_error(error)
        hint = Message(t". Run `ollama pull {self.endpoint.model}`") if error.status_code == 404 else ""
        return classify_response(error.status_code, f"{error.error}{hint}")

    def _set_token_limits(self, body: Json, model_info: Json) -> int:
        """Sets the options of `body` that depend on `model_info`, and returns the context window size."""
        options, estimate = body["options"], body.pop(_ESTIMATE_KEY)
        architecture = (model_info.get("model_info") or {}).get("general.architecture")
        if body.get("think") is False and (architecture == "gptoss" or "gpt-oss" in self.endpoint.model):
            # gpt-oss accepts only a level, and returns empty content for `false`.
            body["think"] = "low"
            self.notes.append(Message("cannot disable thinking, so the level low was used for thinking_budget 0"))
        is_thinking = body.get("think", "thinking" in model_info.get("capabilities", ()))
        min_output_tokens = MIN_OUTPUT_TOKENS_WITH_THINKING if is_thinking else MIN_OUTPUT_TOKENS
        options["num_predict"] = options["num_predict"] or max(min_output_tokens, 2 * estimate.output)
        while self._window < estimate.input * TOKEN_MARGIN + options["num_predict"]:
            self._window *= 2
        window: int = options.setdefault("num_ctx", min(self._window, self._max_window or self._window))
        return window

    async def _fetch_model_info(self) -> Json:
        async with self._model_info_lock:
            if self._model_info is None:
                self._model_info = await self._request("POST", "/api/show", {"model": self.endpoint.model})
                info = self._model_info.get("model_info") or {}
                self._max_window = get_token_count(info, f"{info.get('general.architecture')}.context_length") or None
            return self._model_info

    async def _request(self, method: str, path: str, body: Json | None = None) -> Json:
        # The SDK's `chat` has no way to send `truncate` and `shift`.
        response = await self.client._request_raw(method, path, content=body and msgspec.json.encode(body))
        return parse_response(response.content)

    def _encode_image(self, media: Media) -> str:
        if not media.mime_type.startswith("image/") or (data := encode_base64(media)) is None:
            raise self.create_media_error(media)
        return data
