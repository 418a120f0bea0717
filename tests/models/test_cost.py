import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.model_calls import CHAT, QUESTION, ModelCaller, build_timing
from support.model_server import ModelServer, RawResponse

from shinsa.core import InputError, Media, ModelSpec, Price, RunStopped, Spend, Usage
from shinsa.models.cost import split_spend
from shinsa.models.pool import Model, ModelPool
from shinsa.models.prompt import Prompt, Reply

ONE_CENT_PER_CALL = Price(input=0, output=1000)
"""The scripted server writes ten tokens."""


def get_model(name, **spec) -> Model:
    return ModelPool().get(ModelSpec(name, **spec))


def test_explicit_price_is_used():
    priced = get_model("openai/mine", base_url="http://h", price=Price(2, 10, cached=1))
    assert priced.compute_cost(Usage(1000, 500)) == pytest.approx(0.007)
    assert priced.compute_cost(Usage(1000, 500, cached=400)) == pytest.approx(0.0066)


def test_list_prices():
    assert get_model("gemini-2.5-flash").compute_cost(Usage(100_000, 10_000, thoughts=5000)) == pytest.approx(0.055)
    assert get_model("gpt-4o").compute_cost(Usage(1000, 0, cached=1000)) == pytest.approx(0.00125)


@pytest.mark.parametrize(
    ("name", "base_url"), [("gpt-4o", "https://mine.example/v1"), ("openai/no-such-model", None), ("ollama/x", None)]
)
def test_unknown_price_is_none(name, base_url):
    assert get_model(name, base_url=base_url).compute_cost(Usage(1000, 1000)) is None


def test_a_cost_limit_needs_a_price():
    with pytest.raises(InputError, match="price is unknown"):
        ModelPool(max_cost=1).get(ModelSpec("ollama/x")).check()


def test_call_cost_is_split_among_purposes():
    with ModelServer() as server:
        caller = ModelCaller(server, price=ONE_CENT_PER_CALL)
        caller.run(lambda model: model.generate(QUESTION, 2, {"a": 3, "b": 1}))
    assert caller.spends == [
        Spend("a", "openai/judge", 0.75, Usage(75, 15), 0.015, ["judge"]),
        Spend("b", "openai/judge", 0.25, Usage(25, 5), 0.005, ["judge"]),
    ]


@given(st.integers(0, 10**7), st.dictionaries(st.text(), st.floats(0, 1e6, allow_subnormal=False), max_size=6))
def test_split_usage_and_cost_sum_to_totals(tokens, purposes):
    spends = split_spend("m", Usage(tokens, 7), 1.0, purposes)
    assert sum((spend.usage for spend in spends), Usage()) == Usage(tokens, 7)
    assert sum(spend.cost for spend in spends) == pytest.approx(1) == sum(spend.calls for spend in spends)


def test_estimates_enforce_budget_when_usage_is_missing():
    with ModelServer(lambda _: RawResponse(200, {"choices": [{"message": {"content": "Hi"}}]})) as server:
        caller = ModelCaller(server, price=ONE_CENT_PER_CALL, max_cost=1.2)
        assert [type(outcome) for outcome in caller.ask_concurrently([CHAT] * 3)] == [Reply, Reply, RunStopped]
    assert caller.spends == [Spend("metric", "openai/judge", 1.0)] * 2


@pytest.mark.parametrize("expected_tokens", [2, 10, 40])
def test_concurrent_calls_use_the_budget_and_stay_within_it(expected_tokens):
    with ModelServer() as server:
        caller = ModelCaller(
            server, timing=build_timing(first_reply_wait=0), price=ONE_CENT_PER_CALL, max_cost=0.155, spent=0.05
        )
        outcomes = caller.ask_concurrently([Prompt("", ["a"], expected_tokens=expected_tokens)] * 40)
    assert [type(outcome) for outcome in outcomes] == [Reply] * 10 + [RunStopped] * 30
    assert len(server.requests) == 10
    assert "budget of $0.155 is reached" in str(outcomes[-1])


def test_estimates():
    def estimate_tokens(*parts):
        return get_model("gpt-4o").estimate_request(Prompt("", list(parts)), 1)[0].input

    assert 900 < estimate_tokens("word " * 800) < 1100
    assert 700 < estimate_tokens("東京の天気は晴れです" * 100) < 1100
    assert 250 < estimate_tokens(Media.from_bytes(bytes(3_000_000), "image/png")) < 2000
    assert estimate_tokens(Media.from_bytes(bytes(30_000_000), "video/mp4")) == pytest.approx(33_600, rel=0.1)


def test_estimate_counts_input_tokens_once_per_call():
    single_usage, _ = get_model("gpt-4o").estimate_request(QUESTION, 1)
    combined_usage, cost = get_model("gpt-4o").estimate_request(QUESTION, 3)
    assert combined_usage == Usage(single_usage.input, 1500) and cost == get_model("gpt-4o").compute_cost(
        combined_usage
    )
    assert get_model("ollama/x").estimate_request(QUESTION, 3) == (Usage(3 * single_usage.input, 1500), None)
