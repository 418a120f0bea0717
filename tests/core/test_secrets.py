import subprocess
import sys
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinsa.agents.redaction import redact_trace
from shinsa.core import Case, Event, InputError, Score, Status, ToolCall, Turn, describe_error
from shinsa.core.secrets import Redactor, is_credential, register_secrets


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WEATHER_API_KEY", "plain-words-only"),
        ("DB_PASSWORD", "tr0ub4dor&3"),
        ("smtp_pass", "correct horse battery"),
        ("MAPS_KEY", "9f2c41d07be34a11"),
        ("TENANT_KEY", "3f2b8c1e-77aa-4c1d-9e0f-5a6b7c8d9e0f"),
        ("x-api-key", "abc-12345-def"),
        ("UPSTREAM", "sk-proj-abcdefghijklmnopqrst"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/services/T01ABCD2/B9xYz81Lm"),
    ],
)
def test_credentials_are_recognized(name, value):
    assert is_credential(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SORT_KEY", "created_at"),
        ("PRIMARY_KEY", "customer_order_id"),
        ("CACHE_KEY", "orders-2026-v2"),
        ("KEYWORDS", "refund,cancellation"),
        ("DB_PASSWORD", "password"),
        ("MAX_TOKENS", "10000000"),
        ("TOKEN_URL", "https://login.example/oauth2/token"),
        ("TOKENIZER_MODEL", "bert-base-multilingual"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/srv/account.json"),
        ("PWD", "/srv/project"),
        ("MODEL", "gemini-3.5-flash"),
    ],
)
def test_settings_are_not_credentials(name, value):
    assert not is_credential(name, value)
    assert Redactor({name: value}).redact(f"uses {value}") == f"uses {value}"


def test_credentials_inside_a_value_are_redacted():
    redactor = Redactor(
        {
            "DB": "postgresql://app:postgres@db/main",
            "SEARCH_URL": "https://search.example/v1?lang=ja&api_key=Zk81mQ20xw",
            "BLOBS": "AccountName=shop;AccountKey=Qm9v81Zk20xw==;Protocol=https",
        }
    )
    text = "postgresql://app:postgres@db/main is postgres; Zk81mQ20xw; Qm9v81Zk20xw=="
    assert redactor.redact(text) == "postgresql://app:[DB]@db/main is postgres; [SEARCH_URL]; [BLOBS]"


@given(st.text(st.characters(codec="utf-8", categories=("L", "N", "P", "S")), max_size=20))
def test_each_spelling_of_a_secret_is_redacted(suffix):
    secret = f"Zq7-41xk{suffix}9"
    redacted = Redactor({"API_KEY": secret}).redact({"url": f"?k={quote(secret)}", "log": [secret, repr(secret)]})
    assert "Zq7-41xk" not in str(redacted)


def test_a_record_keeps_its_types_and_is_not_copied_without_a_secret():
    redactor = Redactor({"PIN_SECRET": "12345678"})
    score = Score(12345678.0, "got 12345678", Status.FAILED)
    assert redactor.redact(score) == Score(12345678.0, "got [PIN_SECRET]", Status.FAILED)
    assert redactor.redact(score).status is Status.FAILED
    assert redactor.redact(clean_score := Score(1.0, "fine")) is clean_score


def test_errors_and_trace_outputs_are_redacted_but_inputs_are_not():
    register_secrets({"UNIT_TEST_TOKEN": (secret := "unit-8841-token")})
    assert str(InputError(f"bad {secret}")) == "bad [UNIT_TEST_TOKEN]"
    assert describe_error(OSError(secret)) == "OSError: [UNIT_TEST_TOKEN]"
    turn = Turn(secret, response=secret, events=[Event(calls=[ToolCall("get", {"key": secret})])])
    trace = redact_trace(Case("a", [turn], error=secret))
    assert (trace.prompt, trace.response, trace.error) == (secret, "[UNIT_TEST_TOKEN]", "[UNIT_TEST_TOKEN]")
    assert trace.calls[0].args == {"key": "[UNIT_TEST_TOKEN]"}


def test_standard_streams_are_redacted():
    code = (
        "from shinsa.core.secrets import *; import logging; redact_standard_streams();"
        "register_secrets({'A_TOKEN': 'abc-12345-def'}); print('abc-12345-def'); logging.error('abc-12345-def')"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (process.stdout, process.stderr) == ("[A_TOKEN]\n", "ERROR:root:[A_TOKEN]\n")
