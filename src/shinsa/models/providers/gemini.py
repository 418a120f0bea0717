"""Gemini, through the Gemini API or Vertex AI."""

import asyncio
import io
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from shinsa.core import Media, Message, ModelError, Usage
from shinsa.media.encoder import CLIP_FPS
from shinsa.models.endpoints import Endpoint
from shinsa.models.limits.failures import Failure, FailureKind, parse_response
from shinsa.models.providers.base import (
    PROBE,
    Json,
    JsonMode,
    Provider,
    ProviderCall,
    RawReply,
    get_max_samples,
    get_string,
    get_token_count,
    map_objects,
)
from shinsa.models.providers.clients import build_http_options, create_genai_client
from shinsa.models.settings import GenerationSettings

INLINE_BYTES = 14_000_000
"""The maximum inline media in one request, within 20 MB after base64 encoding. The API accepts 100 MB, but an upload
is reused by every request."""
UPLOAD_SECONDS = 900.0
POLL_SECONDS = 1.0

_BLOCKED = (
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "IMAGE_SAFETY",
    "MODEL_ARMOR",
)


class Gemini(Provider):
    """The provider for `generateContent`. Media too large to inline is uploaded with the Files API."""

    setting_names = {
        name: name
        for name in (
            *("temperature", "top_p", "top_k", "seed", "stop_sequences", "presence_penalty", "frequency_penalty"),
            *("safety_settings", "media_resolution", "labels", "service_tier"),
        )
    }
    # A Gemini model without JSON mode has no function calling either.
    json_modes = (JsonMode.SCHEMA, JsonMode.TEXT)

    def __init__(self, endpoint: Endpoint, settings: GenerationSettings) -> None:
        super().__init__(endpoint, settings)
        self.max_samples = get_max_samples(endpoint.model)
        self._is_vertex = endpoint.protocol == "vertex"
        self._uploads: dict[Media, Any] = {}
        self._upload_locks: dict[Media, asyncio.Lock] = {}
        self._http: Any = None

    def find_configuration_error(self) -> str | None:
        if "labels" in self.sampling and not self._is_vertex:
            return Message("only Vertex AI has the setting 'labels'. Remove it.")
        return super().find_configuration_error()

    def connect(self) -> Any:
        import httpx2

        options = build_http_options(self.endpoint)
        # By default the SDK loads the certificates three times, and prefers aiohttp, with which it always retries.
        tls = options["verify"] = options.get("verify") or httpx2.create_ssl_context()
        self._http = httpx2.AsyncClient(**options)
        # The sync client closes the connections when it is garbage-collected, so keep a reference.
        self._sync_client = create_genai_client(
            self.endpoint,
            httpx_async_client=self._http,
            client_args={"verify": tls},
            async_client_args={"verify": tls, "ssl": tls},
            extra_body=self.settings.extra_body or None,
        )
        return self._sync_client.aio

    async def prepare(self, call: ProviderCall) -> Json:
        if not self._is_vertex:
            for media in await asyncio.to_thread(self._select_uploads, call) if call.has_media else ():
                await self._upload(media)
        return await super().prepare(call)

    def build_body(self, call: ProviderCall) -> Json:
        thinking = self.settings.thinking_config.model_dump(exclude={"include_thoughts"}, exclude_none=True)
        config = self.sampling | {
            "system_instruction": call.system or None,
            "candidate_count": call.samples if call.samples > 1 else None,
            "max_output_tokens": call.max_output_tokens,
            "thinking_config": thinking if thinking and call is not PROBE else None,
            "automatic_function_calling": {"disable": True},
            "should_return_http_response": True,
        }
        if call.schema:
            # Without an order Gemini may write the verdict before the reason.
            ordered = map_objects(call.schema, lambda item: item | {"propertyOrdering": [*item.get("properties", ())]})
            config |= {"response_mime_type": "application/json", "response_json_schema": ordered}
        contents = [{"role": "user", "parts": [self._build_part(part) for part in call.parts]}]
        return {"model": self.endpoint.model, "contents": contents, "config": config}

    async def post(self, body: Json) -> Json:
        response = await self.client.models.generate_content(**body)
        return parse_response(response.sdk_http_response.body or "")

    def parse_reply(self, reply: Json) -> RawReply:
        counts = reply.get("usageMetadata")
        thoughts = get_token_count(counts, "thoughtsTokenCount")
        input_tokens = get_token_count(counts, "promptTokenCount") + get_token_count(counts, "toolUsePromptTokenCount")
        output_tokens = get_token_count(counts, "candidatesTokenCount") + thoughts
        cached = get_token_count(counts, "cachedContentTokenCount")
        raw_reply = RawReply(
            Usage(input_tokens, output_tokens, cached, thoughts) if input_tokens or output_tokens else None
        )
        # The Gemini API reports `serviceTier`, and Vertex AI a `trafficType` such as ON_DEMAND_FLEX.
        tier = get_string(counts, "serviceTier") or get_string(counts, "trafficType")
        raw_reply.service_tier = tier and tier.lower().removeprefix("on_demand_")
        raw_reply.blocked = (reply.get("promptFeedback") or {}).get("blockReason")
        for candidate in reply.get("candidates") or ():
            parts, finish = (candidate.get("content") or {}).get("parts") or (), candidate.get("finishReason")
            text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
            truncated = finish in ("MAX_TOKENS", "CONTINUATION")
            blocked = finish if finish in _BLOCKED else None
            raw_reply.add(text if truncated or finish in ("STOP", None) else "", truncated, blocked)
        return raw_reply

    def classify_error(self, error: Exception) -> Failure:
        if isinstance(error, ValidationError) or (isinstance(error, ValueError) and "supported in" in str(error)):
            return Failure(FailureKind.FATAL, Message(t"Google's SDK rejected the request: {error}"))
        if isinstance(error, TimeoutError):
            return Failure(
                FailureKind.INVALID_REQUEST, Message(t"a file was not uploaded and processed in {UPLOAD_SECONDS:.0f} s")
            )
        return super().classify_error(error)

    async def close(self) -> None:
        if self.client is None:
            return
        # A file that cannot be deleted now expires by itself in two days.
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                deletions = [self.client.files.delete(name=file.name) for file in self._uploads.values()]
                await asyncio.gather(*deletions, return_exceptions=True)
        self._uploads.clear()
        self.client = None
        self._sync_client.close()
        await self._http.aclose()

    def _select_uploads(self, call: ProviderCall) -> list[Media]:
        """Returns the media to upload, largest first, so that the rest fit in the request."""
        inline = [part for part in call.parts if isinstance(part, Media) and part not in self._upload_locks]
        sizes = {media: (media.size or 0) * inline.count(media) for media in set(inline)}
        inline_bytes = sum(sizes.values())
        selected = []
        for media in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if inline_bytes > INLINE_BYTES:
                selected.append(media)
                inline_bytes -= sizes[media]
        return selected + [part for part in call.parts if isinstance(part, Media) and part in self._upload_locks]

    async def _upload(self, media: Media) -> None:
        """Uploads a file once, for all requests that contain it, and waits until Gemini has processed it."""
        async with self._upload_locks.setdefault(media, asyncio.Lock()):
            with self.translate_errors():
                async with asyncio.timeout(UPLOAD_SECONDS):
                    if media not in self._uploads:
                        data = await asyncio.to_thread(media.read)
                        config = {"mime_type": media.mime_type}
                        self._uploads[media] = await self.client.files.upload(
                            file=io.BytesIO(data or b""), config=config
                        )
                    while self._uploads[media].state == "PROCESSING":
                        await asyncio.sleep(POLL_SECONDS)
                        self._uploads[media] = await self.client.files.get(name=self._uploads[media].name)
        if (file := self._uploads[media]).state == "FAILED":
            cause = file.error.message if file.error else Message("no error message")
            raise ModelError(Message(t"Gemini could not process a {media.mime_type} file: {cause}"))

    def _build_part(self, part: str | Media) -> Json:
        if isinstance(part, str):
            return {"text": part}
        # Gemini samples 1 fps by default. A video given by URI keeps that, because its duration is unknown.
        metadata = {"video_metadata": {"fps": CLIP_FPS}} if part.is_video else {}
        if part in self._uploads:
            return {"file_data": {"mime_type": part.mime_type, "file_uri": self._uploads[part].uri}, **metadata}
        if (data := part.read()) is not None:
            return {"inline_data": {"mime_type": part.mime_type, "data": data}, **metadata}
        if (part.uri or "").startswith(("https://", "http://", "gs://")):
            return {"file_data": {"mime_type": part.mime_type, "file_uri": part.uri}}
        raise self.create_media_error(part)
