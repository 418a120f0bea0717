"""Token count estimates that need no tokenizer."""

import re

from shinsa.core import Media, Usage, to_json
from shinsa.models.prompt import Prompt

IMAGE_TOKENS = 1100
PAGE_TOKENS = 1500
REMOTE_TOKENS = 18_000
"""For a file that is known only by its URI: a minute of video."""
# Gemini counts 560 tokens for a second of 2 fps video (4 Mbit/s) and 32 for a second of audio (128 kbit/s).
BYTES_PER_TOKEN = {"video": 900, "audio": 500}


def estimate_text_tokens(text: str) -> int:
    """Counts one token for four ASCII characters, and 0.9 for any other character."""
    ascii_count = len(text) if text.isascii() else len(text.encode("ascii", "ignore"))
    return round(ascii_count / 4 + (len(text) - ascii_count) * 0.9)


def compute_next_token_limit(*previous_limits: int | None) -> int:
    """Returns the output token limit for the retry of a truncated reply."""
    return max(3 * max(limit or 0 for limit in previous_limits), 1024)


def is_prompt_truncated(text: str, input_tokens: int) -> bool:
    """Whether Ollama, which reported `input_tokens` for the prompt `text`, truncated it to fit its context window.

    It cuts one long message to the window size or to half of it, and drops whole messages from a conversation.
    """
    estimate = estimate_text_tokens(text)
    is_window_size = any(abs(input_tokens - 2**power) <= 8 for power in range(10, 21))
    return (is_window_size and estimate > input_tokens) or (estimate > 4096 and 0 < input_tokens < 0.4 * estimate)


def estimate_usage(prompt: Prompt, samples: int) -> Usage:
    parts = [prompt.system, to_json(prompt.schema) if prompt.schema else "", *prompt.parts]
    tokens = sum(
        estimate_text_tokens(part) if isinstance(part, str) else _estimate_media_tokens(part) for part in parts
    )
    return Usage(input=tokens + 8, output=prompt.expected_tokens * samples)


def _estimate_media_tokens(media: Media) -> int:
    kind = media.mime_type.partition("/")[0]
    if kind == "image":
        return IMAGE_TOKENS
    if kind in BYTES_PER_TOKEN and (size := media.size) is not None:
        return max(size // BYTES_PER_TOKEN[kind], 300)
    data = media.read()
    if data is None:
        return REMOTE_TOKENS
    if media.mime_type == "application/pdf":
        # Pages in compressed object streams cannot be counted, so the file size is the fallback.
        return PAGE_TOKENS * (len(re.findall(rb"/Type ?/Page\b", data)) or len(data) // 100_000 + 1)
    return len(data) // 3
