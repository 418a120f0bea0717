"""Provider-independent prompts and replies."""

from typing import Any

from shinsa.core import Media, Record, Usage


class Prompt(Record):
    """A system prompt, one user message and an optional reply schema."""

    system: str
    parts: list[str | Media]
    """The one user message."""
    schema: dict[str, Any] | None = None
    """A JSON Schema for the reply, within the subset that every provider takes."""
    expected_tokens: int = 500
    """The estimated output tokens of one sample, for cost estimates and providers that require a limit."""


class Reply(Record):
    """The generated texts of one request, and their token usage."""

    samples: list[str]
    """At least one, but possibly fewer than requested. None is truncated."""
    usage: Usage | None = None
    served_model: str | None = None
    """The model name in the server's response, which may differ from the requested name."""
