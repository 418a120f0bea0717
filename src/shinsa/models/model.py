"""A model client with retries, rate limits, capability detection and cost tracking."""

import asyncio
import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from time import monotonic
from typing import Protocol

import msgspec

from shinsa.core import InputError, Message, ModelError, ModelSpec, RunStopped, Spend, Usage
from shinsa.models.capabilities import ModelCapabilities
from shinsa.models.cost import Billing, Budget, CostFunction, create_cost_function, split_spend
from shinsa.models.endpoints import PROVIDERS, Endpoint, resolve_endpoint
from shinsa.models.images import count_images, tile_images
from shinsa.models.limits.failures import Failure, FailureKind
from shinsa.models.limits.queue import RequestQueue, RetryState
from shinsa.models.prompt import Prompt, Reply
from shinsa.models.providers.base import MAX_SAMPLES, JsonMode, Provider, ProviderCall, RawReply
from shinsa.models.replies import is_repetitive
from shinsa.models.secrets import expand_secrets
from shinsa.models.settings import GenerationSettings
from shinsa.models.tokens import compute_next_token_limit, estimate_usage

MAX_TOKEN_LIMIT_INCREASES = 2
MAX_EMPTY_REPLIES = 3
LISTING_TIMEOUT_SECONDS = 5.0
CANCELLED_PURPOSE = "cancelled_calls"
"""The spend purpose for calls that timed out. They report no usage but may be billed, so their estimate is counted."""
_VERSION_SUFFIX = re.compile(r"([-@](latest|preview|exp|v?\d{3,}(-\d\d-\d\d)?|\d\d-\d\d(\d\d)?))*(-v\d+)?([:@].*)?$")


class ModelOwner(Protocol):
    """What a model uses of its pool: the budget, the notes, the spend callback and the request queues."""

    budget: Budget
    notes: list[str]
    on_spend: Callable[[list[Spend]], None] | None

    def get_queue(self, spec: ModelSpec, endpoint: Endpoint) -> RequestQueue: ...


class GenerationState:
    """The state of one `Model.generate` call across its attempts."""

    def __init__(self, prompt: Prompt, samples: int, purposes: Mapping[str, float], retry_state: RetryState) -> None:
        self.prompt = prompt
        self.samples = samples
        self.purposes = purposes
        self.retry_state = retry_state
        self.json_mode = JsonMode.SCHEMA
        self.cache_prompt = False
        self.max_output_tokens: int | None = None
        self.truncation_count = self.empty_count = 0
        self.usage: Usage | None = None

    @cached_property
    def input_tokens(self) -> int:
        return estimate_usage(self.prompt, 1).input


class Model:
    """A client for one model. It reads the environment on first use."""

    def __init__(self, spec: ModelSpec, models: ModelOwner) -> None:
        self.spec, self._models = spec, models
        self._cached_prompts: set[int] = set()
        self.served_model: str | None = None
        """The model name in the latest response. None before the first response, or if the server sends none."""

    @cached_property
    def endpoint(self) -> Endpoint:
        return resolve_endpoint(self.spec)

    @cached_property
    def identity(self) -> str:
        """The cache key: the protocol, model, address and settings, without the API key."""
        settings = {name: value for name, value in self.spec.settings.items() if name != "http_options"}
        parts: list[object] = [self.endpoint.protocol, self.endpoint.model, self.endpoint.address, settings]
        parts += [self.spec.max_images] if self.spec.max_images else []
        return msgspec.json.encode(parts, order="sorted").decode()

    @property
    def max_samples(self) -> int:
        """The maximum `samples` of one `generate` call."""
        return MAX_SAMPLES if self._provider.has_explicit_prompt_cache else self.max_samples_per_call

    @property
    def max_samples_per_call(self) -> int:
        """The maximum number of samples in one response."""
        return self._capabilities.max_samples

    def check(self) -> None:
        """Raises InputError for configuration errors that can be detected without a call."""
        if error_message := self.endpoint.configuration_error or self._provider.find_configuration_error():
            raise InputError(Message(t"Model {self.spec.name!r}: {error_message}"))
        if self._models.budget.limit is not None and self._cost_function is None:
            raise InputError(
                Message(
                    t"Model {self.spec.name!r}: its price is unknown, so a cost limit cannot be enforced. Add "
                    t'"price": {{"input": 0.3, "output": 2.5}}, in US dollars per million tokens, to its options.'
                )
            )

    async def fetch_listing_digest(self) -> str | None:
        """Returns a hash of the model's entry in the server's model list, or None if it is unavailable.

        It uses no tokens, and changes when the server loads another model under the same name.
        """
        if self.endpoint.configuration_error or not (self.endpoint.is_custom or self.endpoint.protocol == "ollama"):
            return None
        with suppress(Failure, RunStopped, TimeoutError):
            self._provider.ensure_client()
            async with asyncio.timeout(LISTING_TIMEOUT_SECONDS):
                with self._provider.translate_errors():
                    if listing := await self._provider.fetch_listing():
                        return hashlib.sha256(msgspec.json.encode(listing)).hexdigest()[:16]
        return None

    def compute_cost(self, usage: Usage | None, billing: Billing | None = None) -> float | None:
        """Returns US dollars at the user's price or the list price, or None if the price or `usage` is unknown."""
        if not usage or not self._cost_function:
            return None
        return self._cost_function(usage, billing or Billing(service_tier=self._provider.settings.get_service_tier()))

    def estimate_request(self, prompt: Prompt, samples: int = 1) -> tuple[Usage, float | None]:
        """Returns the estimated usage and cost of `samples` samples, over as many calls as they need."""
        samples_per_call = min(samples, self.max_samples_per_call)
        usage = estimate_usage(prompt, samples_per_call)
        call_count = -(-samples // samples_per_call)
        # Some prices rise with the length of one prompt, so calls are priced one at a time.
        cost = self.compute_cost(usage)
        total_usage = Usage(usage.input * call_count, prompt.expected_tokens * samples)
        return total_usage, None if cost is None else cost * call_count

    async def generate(self, prompt: Prompt, samples: int = 1, purposes: Mapping[str, float] | None = None) -> Reply:
        """Returns up to `samples` samples. Raises ModelError if this request fails, or RunStopped if all will."""
        if not self._provider.has_explicit_prompt_cache:
            return await self._generate_once(prompt, samples, purposes)
        # A cache write costs more than plain input, so it pays off only if several samples are requested.
        prompt_hash = hash((prompt.system, *prompt.parts))
        if samples > 1:
            self._cached_prompts.add(prompt_hash)
        cache_prompt = prompt_hash in self._cached_prompts
        # The cache entry is readable only after the first response.
        reply = await self._generate_once(prompt, 1, purposes, cache_prompt)
        calls = (self._generate_once(prompt, 1, purposes, cache_prompt) for _ in range(min(samples, MAX_SAMPLES) - 1))
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            # After a failure, the caller requests the missing samples again and then receives the error.
            if isinstance(outcome, Reply) and outcome.served_model == reply.served_model:
                reply.samples += outcome.samples
                reply.usage = reply.usage + outcome.usage if reply.usage and outcome.usage else None
        return reply

    async def _generate_once(
        self, prompt: Prompt, samples: int, purposes: Mapping[str, float] | None, cache_prompt: bool = False
    ) -> Reply:
        """Retries until one call returns complete samples."""
        state = GenerationState(prompt, samples, purposes or {}, self._queue.create_retry_state())
        state.cache_prompt = cache_prompt
        self._provider.ensure_client()  # The import of an SDK must not count against the first deadline.
        while True:
            self._check_running()
            await self._queue.limiter.acquire(state.retry_state.priority)
            try:
                outcome = await self._attempt(state)
            finally:
                self._queue.limiter.release()
            if isinstance(outcome, Reply):
                return outcome
            if outcome:
                await self._queue.pause(outcome)

    async def close(self) -> None:
        if "_provider" in vars(self):
            await self._provider.close()

    @cached_property
    def _provider(self) -> Provider:
        provider_class: type[Provider] = PROVIDERS.get_plugin(self.endpoint.protocol)
        spec = msgspec.structs.replace(self.spec, settings=expand_secrets(self.spec.settings))
        return provider_class(self.endpoint, GenerationSettings.from_spec(spec))

    @cached_property
    def _capabilities(self) -> ModelCapabilities:
        return ModelCapabilities(self._provider.json_modes, self._provider.max_samples, self.spec.max_images)

    @cached_property
    def _cost_function(self) -> CostFunction | None:
        return create_cost_function(self.endpoint, self.spec.price or self.endpoint.price)

    @cached_property
    def _queue(self) -> RequestQueue:
        self.check()
        return self._models.get_queue(self.spec, self.endpoint)

    def _create_error(self, message: str) -> ModelError:
        return ModelError(self._queue.format_message(message))

    def _check_running(self) -> None:
        self._queue.check()
        if self._models.budget.stop_reason:
            raise RunStopped(self._models.budget.stop_reason)

    async def _attempt(self, state: GenerationState) -> Reply | float:
        """Makes one call. Returns the reply, or the seconds to wait after releasing the concurrency slot."""
        self._check_running()
        max_output_tokens = state.max_output_tokens or self._provider.settings.max_output_tokens
        prompt = state.prompt
        if (max_images := self._capabilities.max_images) and count_images(prompt) > max_images:
            prompt = await asyncio.to_thread(tile_images, prompt, max_images)
            self._add_note(
                Message(t"accepts {max_images} image(s) per request, so more images were tiled at lower resolution")
            )
        call = self._capabilities.build_call(prompt, state.samples, max_output_tokens, state.json_mode)
        call = replace(call, cache_prompt=True) if state.cache_prompt else call
        started = monotonic()
        try:
            raw_reply = await self._send(state, call)
        except Failure as failure:
            return await self._recover(state, call, failure, started)
        while self._provider.notes:
            self._add_note(self._provider.notes.pop())
        return self._process_reply(state, call, raw_reply) or 0.0

    async def _send(self, state: GenerationState, call: ProviderCall) -> RawReply:
        budget = self._models.budget
        health = self._queue.health
        estimated_usage = Usage(state.input_tokens, call.prompt.expected_tokens * call.samples)
        estimate = (self.compute_cost(estimated_usage) or 0.0) if budget.limit is not None else 0.0
        await budget.reserve(estimate)
        charged = 0.0
        try:
            body = await self._provider.prepare(call)
            await health.ready.wait()
            self._queue.check()
            # An input token takes about 1/20 of the time of an output token.
            size = estimated_usage.input / 20 + estimated_usage.output + 1
            stall_count = state.retry_state.failures[FailureKind.STALLED]
            async with health.track_call(size, stall_count, self._timeout, self._probe):
                raw_reply = await self._provider.send(body)
            self._record_served_model(raw_reply.served_model)
            tier = raw_reply.service_tier or self._provider.settings.get_service_tier()
            billing = Billing(raw_reply.cache_write_tokens, tier, raw_reply.speed, raw_reply.served_model)
            cost = self._record_spend(raw_reply.usage, state.purposes, billing)
            charged = estimate if cost is None else cost
            return raw_reply
        except Failure as failure:
            if failure.kind in (FailureKind.STALLED, FailureKind.TIMEOUT):
                budget.spent += self._record_spend(estimated_usage, {CANCELLED_PURPOSE: 1}) or 0.0
            raise
        finally:
            budget.settle(estimate, charged)

    @property
    def _timeout(self) -> float | None:
        """The fixed timeout of one attempt, which disables probes and stall detection, or None."""
        milliseconds = self._provider.settings.http_options.timeout
        default = self._queue.flex_timeout if self._provider.settings.get_service_tier() == "flex" else None
        return self.spec.timeout or (milliseconds / 1000 if milliseconds else default)

    def _add_note(self, predicate: str) -> None:
        if (note := f"The model {self.spec.name} {predicate}.") not in self._models.notes:
            self._models.notes.append(note)

    def _record_served_model(self, name: str | None) -> None:
        if name and name != self.served_model and not is_same_model(self.endpoint.model, name):
            self._add_note(Message(t"was served by {name}, according to the server's responses"))
        self.served_model = name

    def _record_spend(
        self, usage: Usage | None, purposes: Mapping[str, float], billing: Billing | None = None
    ) -> float | None:
        cost = self.compute_cost(usage, billing)
        if self._models.on_spend:
            served_model = billing.served_model if billing else None
            self._models.on_spend(split_spend(self.spec.name, usage, cost, purposes, served_model))
        return cost

    async def _probe(self) -> bool:
        try:
            usage = await self._provider.probe()
        except Failure as failure:
            return failure.kind is FailureKind.INVALID_REQUEST
        self._queue.health.is_sequential = self._provider.is_sequential
        if usage:
            self._models.budget.spent += self._record_spend(usage, {"probe": 1}) or 0.0
        return True

    async def _recover(self, state: GenerationState, call: ProviderCall, failure: Failure, started: float) -> float:
        queue = self._queue
        if failure.is_adapted or self._capabilities.adapt(call, failure):
            return 0.0
        if self._capabilities.is_json_mode_error(call, failure):
            state.json_mode = self._capabilities.get_next_mode(call.json_mode)
            return 0.0
        if failure.kind is FailureKind.FATAL:
            is_key_error = failure.status in (401, 403) or failure.mentions("api.key|authentication failed")
            queue.stop(Message(t"cannot be used: {failure}"), self.endpoint.key_hint if is_key_error else "")
        elif not state.max_output_tokens and (setting := self._provider.find_rejected_setting(failure)):
            queue.stop(Message(t"rejected the setting {setting}: {failure}"))
        delay = await queue.plan_retry(state.retry_state, failure, started, self._probe)
        if delay is None:
            raise self._create_error(_format_failure(state, failure)) from None
        if failure.kind is FailureKind.RATE_LIMITED:
            return delay
        # The slot is kept, or else a failing server would be sent the whole queue at once.
        await queue.pause(delay)
        return 0.0

    def _process_reply(self, state: GenerationState, call: ProviderCall, raw_reply: RawReply) -> Reply | None:
        """Returns the reply, or None after updating `state` for a retry."""
        if raw_reply.usage:
            state.usage = raw_reply.usage + (state.usage or Usage())
        if not self._capabilities.accepts(call, raw_reply):
            return None
        if raw_reply.samples:
            if state.max_output_tokens:
                self._capabilities.require_output_tokens(state.max_output_tokens)
            return Reply(raw_reply.samples[: call.samples], state.usage, raw_reply.served_model)
        if raw_reply.truncated:
            self._increase_token_limit(state, call, raw_reply)
        elif raw_reply.blocked:
            raise self._create_error(Message(t"blocked the request or its reply: {raw_reply.blocked}"))
        else:
            state.empty_count += 1
            if state.empty_count == MAX_EMPTY_REPLIES:
                raise self._create_error(Message(t"returned an empty reply {MAX_EMPTY_REPLIES} times"))
            if state.empty_count == MAX_EMPTY_REPLIES - 1:
                # Some servers return no text when they cannot enforce the schema.
                state.json_mode = JsonMode.TEXT
        return None

    def _increase_token_limit(self, state: GenerationState, call: ProviderCall, raw_reply: RawReply) -> None:
        state.truncation_count += 1
        if all(map(is_repetitive, raw_reply.truncated)):
            # A higher limit would not end the repetition, but a new sample may not repeat.
            if state.truncation_count > 1:
                raise self._create_error(Message("generated repetitive text until it reached the output token limit"))
        elif state.truncation_count > MAX_TOKEN_LIMIT_INCREASES:
            raise self._create_error(
                Message(t"reached the output token limit, even at {call.max_output_tokens} tokens")
            )
        else:
            output_tokens = raw_reply.usage.output // len(raw_reply.truncated) if raw_reply.usage else 0
            state.max_output_tokens = compute_next_token_limit(
                call.max_output_tokens, output_tokens, call.prompt.expected_tokens
            )


def is_same_model(requested_name: str, served_name: str) -> bool:
    """Whether the names differ only in a path, a vendor prefix, a date or a tag, as an alias and its snapshot do."""
    requested, served = (
        _VERSION_SUFFIX.sub("", name.lower().rpartition("/")[2], count=1) for name in (requested_name, served_name)
    )
    return requested == served or requested.endswith(f".{served}")


def _format_failure(state: GenerationState, failure: Failure) -> str:
    if state.max_output_tokens and failure.kind in (FailureKind.INVALID_REQUEST, FailureKind.REQUEST_TOO_LARGE):
        return Message(t"reached the output token limit, and rejected a higher limit: {failure}")
    if failure.kind is FailureKind.REQUEST_TOO_LARGE:
        return Message(t"rejected the request as too large (about {state.input_tokens:,} tokens): {failure}")
    if failure.kind is FailureKind.INVALID_REQUEST:
        return Message(t"rejected the request: {failure}")
    return Message(t"failed {state.retry_state.failures.total()} times on this request: {failure}")
