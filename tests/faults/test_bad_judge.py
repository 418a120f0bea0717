import json
import random
from collections import Counter

from support.faults import Evaluation, extract_case_id, reply_deterministically
from support.judging import run_cli
from support.model_server import HANG, RawResponse, TruncatedSample, build_error_response, get_request_text

from shinsa.models.limits.timeouts import Timing

CASE_COUNT = 50


def test_judge_failure_rate_of_30_percent_does_not_change_results(judge, run_baseline, tmp_path, monkeypatch):
    evaluation = Evaluation(tmp_path, CASE_COUNT)
    attempt_counts, outcome_counts = Counter(), Counter()
    expected = run_baseline(evaluation)
    monkeypatch.setattr("shinsa.models.limits.queue.Timing", lambda: Timing(min_stall_timeout=1))
    monkeypatch.setattr("shinsa.models.limits.health.STALL_LATENCY_FACTOR", 1)

    def reply_unreliably(request):
        if "response_format" not in request:
            return None  # a health probe
        attempt_counts[case := extract_case_id(get_request_text(request))] += 1
        rng = random.Random(f"{case} {attempt_counts[case]}")
        samples = reply_deterministically(request)
        body, sample = json.dumps(judge.completion(request, samples)).encode(), json.dumps(samples[0])
        failures = {
            "429": build_error_response(429, "Slow down", {"Retry-After": "0.1"}),
            "503": 503,
            "hang": HANG,
            "half a body": RawResponse(200, body[: len(body) // 2]),
            "half a sample": [sample[: len(sample) // 2], TruncatedSample(sample[:-4]), *samples][: len(samples)],
        }
        outcome_counts[kind := rng.choice(list(failures)) if rng.random() < 0.3 else "none"] += 1
        return failures.get(kind, samples)

    judge.reply = reply_unreliably
    result = run_cli(*evaluation.start)
    assert result.exit_code == 1, result.output
    assert len(outcome_counts) == 6 and outcome_counts["none"] < 0.8 * outcome_counts.total()
    assert evaluation.take_results() == expected
    assert len(evaluation.take_calls()) == CASE_COUNT

    request_count = outcome_counts.total()
    assert run_cli(*evaluation.start).exit_code == 1
    assert (evaluation.take_results(), outcome_counts.total()) == (expected, request_count)
