import pytest

from shinsa.core import Config, Criterion, CustomMethod, InputError, ModelSpec, Price, Repeats, Rule, Simulator
from shinsa.formats.evalset.config import parse_config


def test_every_section_is_read():
    info = {"metricName": "mine", "metricValueInfo": {"interval": {"minValue": 1, "maxValue": 5}}}
    config = parse_config(
        {
            "criteria": {"response_match_score": 0.8, "mine": {"threshold": 3, "maxItems": 2}},
            "customMetrics": {"mine": {"codeConfig": {"name": "m.f"}, "metricInfo": info}},
            "user_simulator_config": {
                "model": "openai/u",
                "model_configuration": {"maxOutputTokens": 9},
                "max_allowed_invocations": -1,
                "base_url": "http://localhost:1",
                "price": {"input": 1, "output": 2},
            },
            "multi_run_config": {
                "num_runs": "3",
                "cross_run_scoring": "mine",
                "cross_run_criteria": [{"method": "pass_hat_k", "k": 2}],
                "custom_methods": {"mine": {"code_config": {"name": "m.g"}, "uses_scores": True}},
            },
            "parallelism": 2,
        }
    )
    settings = {"max_output_tokens": 9}
    assert config == Config(
        [
            Criterion("response_match_score", {"threshold": 0.8}),
            Criterion("mine", {"threshold": 3, "maxItems": 2, "metric_info": {"low": 1, "high": 5}}, "m.f"),
        ],
        Repeats(3, 0, Rule("mine"), {}, [Rule("pass_hat_k", k=2)], {"mine": CustomMethod("m.g", True)}),
        Simulator(ModelSpec("openai/u", settings, "http://localhost:1", price=Price(1, 2)), settings, -1),
        2,
    )


def test_missing_criteria_select_the_defaults():
    assert parse_config({"parallelism": 1}).criteria is None


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"critera": {"a": 1}}, "Did you mean 'criteria'"),
        ({"response_match_score": 0.8}, "unknown key 'response_match_score'"),
        ({"criteria": {}}, "criteria is empty"),
        ({"criteria": {"a": None}}, "a: must be a threshold"),
        ({"criteria": {"a": True}}, "a: must be a threshold"),
        ({"live_model_config": {}}, "live_model_config: live audio"),
        ({"user_simulator_config": {"type": "llm_audio", "voice": "x"}}, "llm_audio is not supported"),
        ({"user_simulator_config": {"max_allowed_invocation": 3}}, "Did you mean 'max_allowed_invocations'"),
        ({"multi_run_config": {"num_runs": 0}}, "num_runs: must be at least 1"),
        ({"multi_run_config": {"cross_run_scoring": {"method": "pass_rate", "threshold": 80}}}, "from 0 to 1"),
        ({"criteria": {"mine": 1}, "custom_metrics": {"mien": {}}}, "would never run. Did you mean 'mine'"),
        ({"parallelism": 1.5}, "must be a whole number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_config_error_names_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        parse_config(data)
