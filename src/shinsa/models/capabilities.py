"""The request features that a model supports, detected from its replies."""

from typing import Any

from shinsa.models.images import count_images, parse_image_limit
from shinsa.models.limits.failures import Failure, FailureKind
from shinsa.models.prompt import Prompt
from shinsa.models.providers.base import JsonMode, ProviderCall, RawReply
from shinsa.models.replies import parse_json

_JSON_MODE_ERRORS = {
    JsonMode.SCHEMA: r"response.?format|schema|structured.output|output_config|grammar|guided|json.mode|\bformat\b",
    JsonMode.TOOL: r"tool|function|schema",
}
# Newer Gemini models give only the last of these for a schema that is too large.
_SCHEMA_TOO_COMPLEX = (
    r"grammar is too large|too complex|too many (states|optional parameters|parameters with union)|levels of nesting"
    r"|schema.{0,200}(at most \d|exceeds? (the )?limit|too (large|long))|request contains an invalid argument"
)
_SAMPLE_COUNT_ERROR = r"""(?<![\\\w-])n(?![\w-])|n_cmpl|candidate|multiple (choices|completions)|one completion"""
_SYSTEM_ROLE_ERROR = (
    r"system (role|message|prompt)s? .{0,20}not|developer instruction|roles must alternate|support 'system'"
)


class ModelCapabilities:
    """Tracks what one model supports. JSON is requested by schema, then by forced tool call, then in the prompt."""

    def __init__(self, json_modes: tuple[JsonMode, ...], max_samples: int, max_images: int | None) -> None:
        self.max_samples, self.max_images = max_samples, max_images
        self._json_modes = json_modes
        self._json_mode = json_modes[0]
        self._verified_modes: set[JsonMode] = set()
        self._rejected_modes: set[JsonMode] = set()
        self._has_returned_multiple = False
        self._has_system_role = True
        self._min_output_tokens = 0

    def build_call(
        self, prompt: Prompt, samples: int, max_output_tokens: int | None, min_json_mode: JsonMode
    ) -> ProviderCall:
        """Returns a call that uses only supported features. `min_json_mode` is this request's own fallback."""
        json_mode = max(self._json_mode, min_json_mode) if prompt.schema else JsonMode.TEXT
        # An ignored schema may have been a transient error, and sending the schema again is harmless.
        if (
            json_mode is JsonMode.TEXT
            and prompt.schema
            and min_json_mode is not JsonMode.TEXT
            and JsonMode.SCHEMA not in self._rejected_modes
        ):
            json_mode = JsonMode.BOTH
        max_output_tokens = max(max_output_tokens or 0, self._min_output_tokens) or None
        return ProviderCall(
            prompt,
            min(samples, self.max_samples),
            json_mode=json_mode,
            max_output_tokens=max_output_tokens,
            system_role=self._has_system_role,
        )

    def get_next_mode(self, json_mode: JsonMode) -> JsonMode:
        return next(mode for mode in self._json_modes if mode > json_mode)

    def adapt(self, call: ProviderCall, failure: Failure) -> bool:
        """Disables a feature that `failure` rejects for all requests. Returns whether the next call will differ."""
        if max_images := parse_image_limit(failure, count_images(call.prompt)):
            self.max_images = min(max_images, self.max_images or max_images)
            return True
        if not failure.is_rejection or failure.mentions(_SCHEMA_TOO_COMPLEX):
            return False
        if call.samples > 1 and failure.mentions(_SAMPLE_COUNT_ERROR):
            self.max_samples = 1
        elif call.system_role and call.prompt.system and failure.mentions(_SYSTEM_ROLE_ERROR):
            self._has_system_role = False
        elif call.json_mode not in self._verified_modes and self.is_json_mode_error(call, failure):
            self._rejected_modes.add(JsonMode.SCHEMA if call.json_mode is JsonMode.BOTH else call.json_mode)
            self._json_mode = max(self._json_mode, self.get_next_mode(call.json_mode))
        else:
            return False
        return True

    def is_json_mode_error(self, call: ProviderCall, failure: Failure) -> bool:
        if call.json_mode is JsonMode.TEXT or not failure.is_rejection:
            return False
        if failure.mentions(r"image|audio|video|pdf|mime"):
            return False
        if (
            call.json_mode is JsonMode.TOOL
            and failure.kind is FailureKind.INVALID_REQUEST
            and JsonMode.TOOL not in self._verified_modes
        ):
            return True
        pattern = _JSON_MODE_ERRORS[JsonMode.TOOL if call.json_mode is JsonMode.TOOL else JsonMode.SCHEMA]
        return failure.mentions(f"{pattern}|{_SCHEMA_TOO_COMPLEX}")

    def accepts(self, call: ProviderCall, raw_reply: RawReply) -> bool:
        """Updates the capabilities from a reply. Returns False if the server ignored the call's JSON mode."""
        if raw_reply.choices > 1:
            self._has_returned_multiple = True
        elif call.samples > 1 and raw_reply.choices == 1 and raw_reply.samples and not self._has_returned_multiple:
            self.max_samples = 1
        schema = call.prompt.schema
        if (
            not schema
            or call.json_mode >= JsonMode.BOTH
            or call.json_mode in self._verified_modes
            or raw_reply.blocked
            or raw_reply.missed_schema
            or not (raw_reply.samples or raw_reply.truncated)
        ):
            return True
        # The first character of a truncated reply shows whether it is JSON.
        if any(not text.strip() or text.lstrip().startswith(("{", "[")) for text in raw_reply.truncated):
            return True
        if any(_matches_schema(parse_json(text), schema) for text in raw_reply.samples):
            self._verified_modes.add(call.json_mode)
            return True
        self._json_mode = max(self._json_mode, self.get_next_mode(call.json_mode))
        return False

    def require_output_tokens(self, tokens: int) -> None:
        self._min_output_tokens = max(self._min_output_tokens, tokens)


def _matches_schema(value: Any, schema: dict[str, Any]) -> bool:
    if not (required := schema.get("required")):
        return value is not None
    return isinstance(value, dict) and any(name in value for name in required)
