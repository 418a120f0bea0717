import os
import subprocess
import sys

import pytest

from shinsa.core import InputError, ModelSpec, Usage
from shinsa.models.keys import find_available_model
from shinsa.models.pool import Model, ModelPool


def get_model(name, **spec) -> Model:
    return ModelPool().get(ModelSpec(name, **spec))


@pytest.mark.parametrize(
    ("name", "environment", "protocol", "model_name", "url"),
    [
        ("gemini-2.5-flash", {}, "gemini", "gemini-2.5-flash", "https://generativelanguage.googleapis.com"),
        ("models/gemini-2.5-pro", {"GOOGLE_GEMINI_BASE_URL": "http://h/"}, "gemini", "gemini-2.5-pro", "http://h"),
        ("gemini-2.5-pro", {"GOOGLE_GENAI_USE_VERTEXAI": "TRUE"}, "vertex", "gemini-2.5-pro", None),
        ("gemini/gemini-2.5-pro", {"GOOGLE_GENAI_USE_VERTEXAI": "1"}, "gemini", "gemini-2.5-pro", None),
        ("vertex_ai/gemini-2.5-pro", {}, "vertex", "gemini-2.5-pro", None),
        ("projects/p/locations/us/endpoints/1", {}, "vertex", "projects/p/locations/us/endpoints/1", None),
        ("gpt-4o", {}, "openai", "gpt-4o", "https://api.openai.com/v1"),
        ("o3", {"OPENAI_BASE_URL": " "}, "openai", "o3", "https://api.openai.com/v1"),
        ("openai/Qwen/Qwen3-72B", {"OPENAI_API_BASE": "http://h/v1/"}, "openai", "Qwen/Qwen3-72B", "http://h/v1"),
        ("openai/x", {"OPENAI_BASE_URL": "http://h/v1/chat/completions"}, "openai", "x", "http://h/v1"),
        ("hosted_vllm/a/b", {"HOSTED_VLLM_API_BASE": "http://h/v1"}, "openai", "a/b", "http://h/v1"),
        ("azure/mine", {"AZURE_API_BASE": "https://r.example/"}, "openai", "mine", "https://r.example/openai/v1"),
        ("claude-haiku-4-5", {}, "anthropic", "claude-haiku-4-5", "https://api.anthropic.com"),
        ("ollama/qwen3:8b", {}, "ollama", "qwen3:8b", "http://127.0.0.1:11434"),
        ("ollama_chat/qwen3", {"OLLAMA_HOST": "gpu"}, "ollama", "qwen3", "http://gpu:11434"),
        ("ollama/qwen3", {"OLLAMA_API_BASE": "http://gpu:1/v1"}, "ollama", "qwen3", "http://gpu:1"),
    ],
)
def test_model_name_resolves_to_endpoint(name, environment, protocol, model_name, url):
    os.environ.update(environment)
    endpoint = get_model(name).endpoint
    assert (endpoint.protocol, endpoint.model, endpoint.url) == (protocol, model_name, url or endpoint.url)


@pytest.mark.parametrize(
    ("name", "spec", "message"),
    [
        ("opnai/gpt-4o", {}, "Did you mean 'openai'"),
        ("llama3", {}, "openai/NAME for any OpenAI-compatible server"),
        ("openai/", {}, "a provider and a model"),
        ("openai/gpt-4o", {}, "Set OPENAI_API_KEY"),
        ("gemini-2.5-flash", {}, "Set GOOGLE_API_KEY or GEMINI_API_KEY"),
        ("vertex_ai/gemini-2.5-flash", {}, "Set GOOGLE_CLOUD_PROJECT"),
        ("hosted_vllm/x", {}, "set HOSTED_VLLM_API_BASE"),
        ("openai/x", {"base_url": "localhost:8000"}, "set base_url to"),
        ("openai/x", {"base_url": "http://h:port"}, "set base_url to"),
        ("openai/x", {"base_url": "http://h", "api_key_env": "NOT_SET"}, "api_key_env names is not set"),
        ("ollama/x", {"settings": {"temprature": 0}}, "Did you mean 'temperature'"),
        ("ollama/x", {"settings": {"thinking_config": {"thinking_level": "hi"}}}, "Did you mean 'high'"),
        ("ollama/x", {"settings": {"safety_settings": []}}, "no setting 'safety_settings'"),
        ("anthropic/x", {"base_url": "http://h", "settings": {"seed": 1}}, "no setting 'seed'"),
    ],
)
def test_check_reports_configuration_error(name, spec, message):
    with pytest.raises(InputError, match=message):
        get_model(name, **spec).check()


def test_non_ascii_key_is_rejected_and_not_printed():
    os.environ["OPENAI_API_KEY"] = "sk-secret　value"
    with pytest.raises(InputError, match="non-ASCII") as caught:
        get_model("gpt-4o").check()
    assert "secret" not in str(caught.value)


def test_vendor_key_is_sent_only_to_trusted_hosts():
    os.environ.update(OPENAI_API_KEY="vendor-key\n", OPENAI_BASE_URL="http://mine/v1", OTHER="other-key")
    assert get_model("openai/x").endpoint.key == "vendor-key"
    assert get_model("openai/x", base_url="http://mine/v2").endpoint.key == "vendor-key"
    assert get_model("openai/x", base_url="http://theirs/v1").endpoint.key is None
    assert get_model("openai/x", base_url="http://theirs/v1", api_key_env="OTHER").endpoint.key == "other-key"


def test_identity_depends_on_model_and_settings_and_has_no_secret():
    os.environ["OPENAI_API_KEY"] = "secret-key"
    identity = get_model("gpt-4o", settings={"temperature": 0, "seed": 1}).identity
    assert identity == get_model("openai/gpt-4o", settings={"seed": 1, "temperature": 0}, timeout=5).identity
    assert identity != get_model("gpt-4o", settings={"temperature": 1, "seed": 1}).identity
    custom_model = get_model(
        "gpt-4o", settings={"temperature": 0, "seed": 1}, base_url="http://me:secret@h/v1?k=secret"
    )
    assert identity != custom_model.identity
    assert "secret" not in identity + custom_model.identity + repr(custom_model.endpoint)


def test_equal_specs_share_a_model():
    models = ModelPool()
    assert models.get(ModelSpec("ollama/x", {"seed": 1})) is models.get(ModelSpec("ollama/x", {"seed": 1}))


@pytest.mark.parametrize(
    ("variable", "prefix"),
    [("GEMINI_API_KEY", "gemini-"), ("OPENAI_API_KEY", "openai/"), ("ANTHROPIC_API_KEY", "anthropic/")],
)
def test_available_model_is_usable_and_priced(variable, prefix):
    assert find_available_model() is None
    os.environ[variable] = "key"
    assert find_available_model().startswith(prefix)
    assert get_model(find_available_model()).compute_cost(Usage(1000, 1000)) > 0


def test_a_custom_endpoint_offers_no_model():
    os.environ.update(OPENAI_API_KEY="key", OPENAI_BASE_URL="http://h/v1")
    assert find_available_model() is None


def test_checking_and_estimating_import_no_sdk():
    code = """
import sys
from shinsa.core import ModelSpec
from shinsa.models import batch, pool, prompt
for name in ("openai/x", "gemini-x", "anthropic/x", "ollama/x"):
    model = pool.ModelPool().get(ModelSpec(name, base_url="http://h"))
    model.check(), model.identity, model.estimate_request(prompt.Prompt("", ["a"]), 3)
print(*{"openai", "anthropic", "google.genai", "ollama", "httpx", "httpx2", "genai_prices"} & sys.modules.keys())
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
