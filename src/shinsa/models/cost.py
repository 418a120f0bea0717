"""Model call prices and a run's cost limit."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate

from shinsa.core import Message, Price, RunStopped, Spend, Usage
from shinsa.models.endpoints import Endpoint

INITIAL_COST_MARGIN = 8.0
"""Safety factor on estimates until the first call is billed, because estimates omit reasoning tokens."""


_GOOGLE_TIER_FACTORS = {"flex": 0.5, "priority": 1.8}
"""genai-prices documents these factors, but has no tier prices for Google."""


@dataclass(frozen=True)
class Billing:
    """The properties of one call, other than its Usage, that determine its list price."""

    cache_write_tokens: int = 0
    service_tier: str | None = None
    speed: str | None = None
    """`fast` for Anthropic's fast mode."""
    served_model: str | None = None


type CostFunction = Callable[[Usage, Billing], float]


def create_cost_function(endpoint: Endpoint, price: Price | None) -> CostFunction | None:
    """Returns the function from tokens to US dollars, or None when the price is unknown.

    List prices are looked up by URL, so `gpt-4o` on the user's own server does not get OpenAI's price.
    """
    if price:
        cached = price.input if price.cached is None else price.cached
        return lambda usage, _: (
            (max(usage.input - usage.cached, 0) * price.input + usage.cached * cached + usage.output * price.output)
            / 1e6
        )
    if endpoint.protocol == "local":
        return lambda _usage, _billing: 0.0
    if not endpoint.url.startswith("https://") or not _find_priced_name(endpoint.address, endpoint.model):
        return None
    return partial(_compute_list_cost, endpoint)


def _compute_list_cost(endpoint: Endpoint, usage: Usage, billing: Billing) -> float:
    import genai_prices

    # A rerouted request is billed at the price of the model that served it. On Bedrock, only the requested name
    # has the region prefix that determines the price.
    served_model = billing.served_model if endpoint.prefix != "bedrock" else None
    model = _find_priced_name(endpoint.address, served_model or endpoint.model)
    model = model or _find_priced_name(endpoint.address, endpoint.model) or endpoint.model
    cache_read_tokens = min(usage.cached, usage.input)
    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=min(billing.cache_write_tokens, usage.input - cache_read_tokens),
    )
    factor, context = 1.0, {"service_tier": billing.service_tier, "speed": billing.speed}
    if endpoint.protocol in ("gemini", "vertex"):
        factor, context = _GOOGLE_TIER_FACTORS.get(billing.service_tier or "", 1.0), {}
    price = genai_prices.calc_price(
        tokens,
        model,
        provider_api_url=endpoint.address,
        price_context={name: value for name, value in context.items() if value},
    )
    return factor * float(price.total_price)


@lru_cache(maxsize=256)
def _find_priced_name(address: str, model: str) -> str | None:
    """Returns `model`, or else its last path segment, if genai-prices has a price for it at `address`."""
    import genai_prices

    tokens = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
    for name in (model, model.rpartition("/")[2]):
        with suppress(LookupError):
            if genai_prices.calc_price(tokens, name, provider_api_url=address).total_price > 0:
                return name
    return None


def split_spend(
    model: str, usage: Usage | None, cost: float | None, purposes: Mapping[str, float], served_model: str | None = None
) -> list[Spend]:
    """Splits one call's usage and cost among `purposes` by weight. The rounded token counts sum to `usage`."""
    weights = dict(purposes) if sum(purposes.values()) > 0 else dict.fromkeys(purposes or ["other"], 1.0)
    total = sum(weights.values())
    counts = (usage.input, usage.output, usage.cached, usage.thoughts) if usage else ()
    spends = []
    start = 0.0
    for (purpose, weight), end in zip(weights.items(), accumulate(weights.values()), strict=True):
        part_usage = Usage(*(round(n * end / total) - round(n * start / total) for n in counts)) if usage else None
        part_cost = None if cost is None else cost * weight / total
        served_models = [served_model] if served_model else []
        spends.append(Spend(purpose, model, weight / total, part_usage, part_cost, served_models))
        start = end
    return spends


class Budget:
    """Delays a call while active calls might exceed `limit`, and stops the run if no further call fits."""

    def __init__(self, limit: float | None, spent: float) -> None:
        self.limit, self.spent = limit, spent
        self.stop_reason: str | None = None
        self._active_count = 0
        self._reserved = self._estimated = self._billed = 0.0
        self._lock = asyncio.Lock()
        self._reservation_released = asyncio.Event()

    async def reserve(self, estimate: float) -> None:
        async with self._lock:
            while self.limit is not None and not self._is_within_limit(estimate, self.limit):
                if not self._active_count:
                    self.stop_reason = Message(
                        t"The budget of ${self.limit:g} is reached: ${self.spent:.4g} is spent, "
                        t"and the next call would cost about ${estimate * self._get_cost_ratio(1.0):.2g}."
                    )
                    break
                self._reservation_released.clear()
                await self._reservation_released.wait()
            if self.stop_reason:
                raise RunStopped(self.stop_reason)
            self._active_count += 1
            self._reserved += estimate

    def settle(self, estimate: float, cost: float) -> None:
        """Releases a reservation and records the actual `cost`, which is 0 for a failed call."""
        self._active_count -= 1
        self._reserved -= estimate
        if cost:
            self.spent += cost
            self._estimated += estimate
            self._billed += cost
        self._reservation_released.set()

    def _get_cost_ratio(self, default: float) -> float:
        return self._billed / self._estimated if self._estimated else default

    def _is_within_limit(self, estimate: float, limit: float) -> bool:
        margin = (
            max(self._get_cost_ratio(INITIAL_COST_MARGIN), 1.0) if self._active_count else self._get_cost_ratio(1.0)
        )
        return self.spent + (self._reserved + estimate) * margin <= limit
