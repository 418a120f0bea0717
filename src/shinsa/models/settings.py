"""Generation settings, under GenAI's names."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator

from shinsa.core import Message, ModelSpec
from shinsa.core.options import Options, parse_choice

Level = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
_EFFORT_BY_BUDGET = ((0, "none"), (1024, "low"), (8192, "medium"))


class ThinkingSettings(Options):
    """Reasoning settings, as in GenAI's `thinking_config`."""

    include_thoughts: bool | None = None
    """Accepted and not sent: thoughts are never part of a sample."""
    thinking_budget: int | None = Field(None, ge=-1)
    """0 disables thinking, and -1 lets the model choose the budget."""
    thinking_level: Level | None = None

    @field_validator("thinking_level", mode="before")
    @classmethod
    def _parse_level(cls, level: Any) -> Any:
        return level and parse_choice(level, Level)

    def get_effort(self) -> str | None:
        """Returns `thinking_level`, or else the level that approximates `thinking_budget`. A budget of 0 is `none`."""
        if self.thinking_level or self.thinking_budget is None or self.thinking_budget < 0:
            return self.thinking_level
        return next((effort for limit, effort in _EFFORT_BY_BUDGET if self.thinking_budget <= limit), "high")


class HttpSettings(Options):
    """HTTP settings, as in GenAI's `http_options`."""

    timeout: int | None = Field(None, gt=0)
    """Milliseconds."""
    retry_options: dict[str, Any] | None = None
    """Accepted and ignored. The model option `retry_timeout_seconds` controls retries."""


class GenerationSettings(Options):
    """The validated `settings` of a model spec."""

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = None
    seed: int | None = None
    stop_sequences: list[str] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    safety_settings: list[dict[str, Any]] | None = None
    media_resolution: str | None = None
    labels: dict[str, str] | None = None
    service_tier: str | None = None

    max_output_tokens: int | None = Field(None, ge=1)
    thinking_config: ThinkingSettings = Field(default_factory=ThinkingSettings)
    http_options: HttpSettings = Field(default_factory=HttpSettings)
    response_mime_type: Literal["application/json", "text/plain"] | None = None
    """Accepted and not sent: each request sets its own."""
    extra_body: dict[str, Any] = {}
    """Provider-specific fields, added to each request."""

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        return cls.parse(spec.settings, Message(t"Settings of model {spec.name!r}"))

    def get_service_tier(self) -> str | None:
        """Returns the requested service tier in lower case, from `extra_body` or `service_tier`."""
        tier = self.extra_body.get("service_tier") or self.extra_body.get("serviceTier") or self.service_tier
        return str(tier).lower() if tier else None

    def get_sampling_settings(self) -> dict[str, Any]:
        """Returns the sampling settings that are set. Providers differ only in their names for these."""
        excluded = {"max_output_tokens", "thinking_config", "http_options", "response_mime_type", "extra_body"}
        return self.model_dump(exclude=excluded, exclude_none=True)
