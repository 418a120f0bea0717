import json
import time
from email.utils import formatdate

import pytest

from shinsa.models.limits.failures import Failure, FailureKind, classify_response, parse_response


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (401, "Incorrect API key provided", FailureKind.FATAL),
        (400, "API key not valid. Please pass a valid API key.", FailureKind.FATAL),
        (400, "Your credit balance is too low", FailureKind.FATAL),
        (400, "Invalid model name passed in model=x", FailureKind.FATAL),
        (404, "The model `x` does not exist", FailureKind.FATAL),
        (403, "Permission denied on resource project p", FailureKind.FATAL),
        (429, "insufficient_quota", FailureKind.FATAL),
        (429, "enforced_spend_limit_reached", FailureKind.FATAL),
        (429, "credit_balance_exhausted", FailureKind.FATAL),
        (429, "project_spend_limit_exceeded", FailureKind.FATAL),
        (429, "organization_usage_limit_exceeded", FailureKind.FATAL),
        (429, "rate_limit_exceeded", FailureKind.RATE_LIMITED),
        (429, "GenerateRequestsPerDayPerProjectPerModel-FreeTier", FailureKind.FATAL),
        (
            429,
            "You exceeded your current quota. GenerateRequestsPerMinutePerProjectPerModel, limit: 10",
            FailureKind.RATE_LIMITED,
        ),
        (429, "Too many tokens, please wait", FailureKind.RATE_LIMITED),
        (529, "Overloaded", FailureKind.RATE_LIMITED),
        (429, "Request too large for gpt-4o on tokens per min", FailureKind.REQUEST_TOO_LARGE),
        (400, "This model's maximum context length is 8192 tokens", FailureKind.REQUEST_TOO_LARGE),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", FailureKind.REQUEST_TOO_LARGE),
        (
            400,
            "The input token count (2000000) exceeds the maximum number of tokens allowed",
            FailureKind.REQUEST_TOO_LARGE,
        ),
        (500, "the request exceeds the available context size", FailureKind.REQUEST_TOO_LARGE),
        (413, "", FailureKind.REQUEST_TOO_LARGE),
        (403, "You do not have permission to access the File abc", FailureKind.INVALID_REQUEST),
        (403, "Your input was flagged", FailureKind.INVALID_REQUEST),
        (422, "Invalid input: 'my billing page asks for an API key'", FailureKind.INVALID_REQUEST),
        (500, "image input is not supported - hint: provide the mmproj", FailureKind.INVALID_REQUEST),
        (502, "Bad gateway", FailureKind.SERVER_ERROR),
        (408, "", FailureKind.SERVER_ERROR),
    ],
)
def test_response_is_classified_by_status_and_message(status, message, kind):
    assert classify_response(status, json.dumps({"error": {"message": message}})).kind is kind


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, "", 0.25),
        ({}, '{"error": {"details": [{"retryDelay": "36.5s"}]}}', 36.5),
        ({"retry-after": formatdate(time.time() - 60, usegmt=True)}, "", 0),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "nan"}, "", None),
    ],
)
def test_retry_after(headers, body, seconds):
    assert classify_response(429, body, headers).retry_after == seconds


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"<!doctype html>", FailureKind.FATAL),
        (b'{"choices": [', FailureKind.SERVER_ERROR),
        (b"null", FailureKind.SERVER_ERROR),
        (b'{"error": {"code": 429, "message": "slow down"}}', FailureKind.RATE_LIMITED),
    ],
)
def test_invalid_body_with_status_200_raises_failure(body, kind):
    with pytest.raises(Failure) as caught:
        parse_response(body)
    assert caught.value.kind is kind
