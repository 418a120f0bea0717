"""Selects a hosted model for which the environment has an API key."""

from shinsa.core import ModelSpec
from shinsa.models.endpoints import resolve_endpoint

CANDIDATES = ("gemini-3.8-flash", "openai/gpt-5.4-mini", "anthropic/claude-haiku-5-5")


def find_available_model() -> str | None:
    """Returns an inexpensive model of the first provider that has a key, or None.

    Custom endpoints are ignored, because the models that they serve are unknown.
    """
    for name in CANDIDATES:
        endpoint = resolve_endpoint(ModelSpec(name))
        if not endpoint.configuration_error and not endpoint.is_custom and (endpoint.key or endpoint.project):
            return name
    return None
