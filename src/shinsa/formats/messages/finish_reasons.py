"""Reads the reason why a provider truncated or filtered a reply."""

from typing import Any

_KEYS = (
    *("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "error_code", "errorCode"),
    *("incomplete_details", "response_metadata"),
)
_INCOMPLETE_REASONS = frozenset(
    {
        *("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "error"),
        *("content_filter", "content_filtered", "guardrail_intervened", "refusal", "safety", "recitation"),
        *("blocklist", "prohibited_content", "spii", "language", "model_armor"),
        *("image_safety", "image_prohibited_content", "image_recitation"),
    }
)


def read_finish_reason(value: Any) -> str | None:
    """Returns the provider's finish reason if it means a truncated or filtered reply, and None otherwise.

    `value` is the reason, a list of reasons (one per choice), or the message, choice, event or response that has it.
    """
    if isinstance(value, dict):
        if value.keys() == {"reason"}:  # the Responses API's `incomplete_details`
            return read_finish_reason(value["reason"])
        return next(filter(None, (read_finish_reason(value[key]) for key in _KEYS if key in value)), None)
    if isinstance(value, list):
        return read_finish_reason(value[0]) if value else None
    if not isinstance(value, str):
        return None
    reason = value.rpartition(".")[2].strip()  # an enum may be serialized as `FinishReason.MAX_TOKENS`
    return reason if reason.lower().replace("-", "_") in _INCOMPLETE_REASONS else None
