"""The judge's options: ADK's `judge_model_options`, extended with the endpoint, timeout and price."""

import re
from typing import Any, Self

from pydantic import ConfigDict, Field, field_validator, model_validator
from pydantic.alias_generators import to_snake

from shinsa.core import InputError, Message, ModelSpec, Price
from shinsa.core.alignment import Alignment
from shinsa.core.options import Options
from shinsa.core.secrets import is_credential
from shinsa.judge.questions import JudgeSpec
from shinsa.models.secrets import conceal_settings, conceal_url

ADK_JUDGE_MODEL = "gemini-3.8-flash"
"""The default judge of ADK's criteria. ADK uses gemini-2.5-flash, which the Gemini API now routes to a Lite model."""
ADK_VOTE_COUNT = 5
"""The default of ADK's criteria, the Vertex routes and pairwise judging."""


class PriceOptions(Options):
    """A model's price, in US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(None, ge=0)


class JudgeOptions(Options):
    """Selects and configures the judge, as a metric's `judge_model_options` or a run's `judge`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    judge_model: str | None = None
    """The model's name, such as `gemini-3.8-flash` or `openai/NAME`. None uses the run's judge."""
    judge_model_config: dict[str, Any] | None = None
    """Generation settings, such as `temperature`. Keys may be camelCase or snake_case."""
    num_samples: int | None = Field(None, ge=1, le=32)
    """Votes on each question, from 1 to 32. None requests one vote, and up to three for a verdict that is not a full
    pass. ADK's criteria default to 5."""
    parallelism_limit: int | None = Field(None, ge=1)
    """The maximum number of concurrent requests to the model."""
    share_requests: bool = True
    """Whether other metrics' questions may be sent in the same request."""
    base_url: str | None = None
    """The URL of the model's server, if it is not the provider's default."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the API key."""
    timeout_seconds: float | None = Field(None, gt=0)
    """The timeout of one attempt."""
    retry_timeout_seconds: float | None = Field(None, ge=0)
    """How long to retry while every call fails, before the run stops. The default is 130 for rate limits."""
    max_images: int | None = Field(None, ge=1)
    """The maximum number of images in one request. More images are tiled."""
    max_batch_tokens: int | None = Field(None, ge=1)
    """The maximum estimated input tokens in one batch file."""
    price: PriceOptions | None = None
    """`input`, `output` and optionally `cached`, in US dollars per million tokens."""
    alignment: Alignment | None = None
    """The version of the reviewers' guidelines that a run has pinned. The engine sets it when the run starts."""

    @field_validator("judge_model_config")
    @classmethod
    def _normalize_keys(cls, settings: dict[str, Any] | None) -> dict[str, Any] | None:
        return settings and {to_snake(key): value for key, value in settings.items() if value is not None}

    @field_validator("base_url")
    @classmethod
    def _conceal_url(cls, url: str | None) -> str | None:
        return url and conceal_url(url)

    @field_validator("api_key_env")
    @classmethod
    def _check_variable_name(cls, name: str | None) -> str | None:
        if name and (not re.fullmatch(r"[A-Za-z_]\w*", name) or is_credential("", name)):
            raise ValueError("must be the name of an environment variable, not the key itself")
        return name

    @model_validator(mode="after")
    def _conceal_settings(self) -> Self:
        if self.judge_model_config:
            self.judge_model_config = conceal_settings(self.judge_model_config, f"{self.judge_model} {self.base_url}")
        return self

    def build_model_spec(self) -> ModelSpec:
        if not self.judge_model:
            raise InputError(
                Message("No judge model is set. Pass --judge MODEL, or set judge_model_options.judge_model.")
            )
        price = Price(**self.price.model_dump()) if self.price else None
        return ModelSpec(
            name=self.judge_model,
            settings=self.judge_model_config or {},
            base_url=self.base_url,
            api_key_env=self.api_key_env,
            max_concurrency=self.parallelism_limit,
            timeout=self.timeout_seconds,
            retry_timeout=self.retry_timeout_seconds,
            max_images=self.max_images,
            max_batch_tokens=self.max_batch_tokens,
            price=price,
        )

    def build_judge_spec(self) -> JudgeSpec:
        return JudgeSpec(self.build_model_spec(), self.num_samples, self.share_requests)
