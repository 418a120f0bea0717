import os
import random
import signal
import time

from sqlalchemy import select
from support.faults import AGENT_CONCURRENCY, JUDGE_CONCURRENCY, Command, Evaluation, extract_case_id
from support.model_server import get_request_text
from support.server import wait_until

from shinsa.store import Store, schema

CASE_COUNT = 40


def read_progress():
    """Returns the run count, the ids of answered cases, and the ids of cases with stored votes."""
    with Store() as store:
        runs = store.runs.list_recent()
        answered = {
            entry.attempt.case.id for run in runs for entry in store.runs.load_attempts(run.id) if entry.answered
        }
        voted = store._database.read(select(schema.requests.c.body).join(schema.votes))
    return len(runs), answered, {extract_case_id(row.body) for row in voted}


def kill_at_random(command, rng, evaluation, judge, request_offset):
    """Kills the process, usually just after a call, so that kills spread over the run at any machine speed."""
    min_calls, min_judge_calls = rng.choice([0, 1, 2, 4, 6]), rng.choice([0, 0, 1])

    def is_due():
        request_count = len(judge.requests) - request_offset
        return (
            request_count >= min_judge_calls and request_count + evaluation.count_calls() >= min_calls
        ) or not command.process.is_alive()

    wait_until(is_due, 300)
    time.sleep(rng.uniform(0, 0.03 if min_calls else 0.15))
    command.process.kill()


def test_random_sigkill_neither_loses_nor_repeats_work(database, judge, run_baseline, tmp_path):
    evaluation, rng = Evaluation(tmp_path, CASE_COUNT, seconds=0.04), random.Random(9)
    expected, remaining_kills = run_baseline(evaluation), 6 if database else 50
    while remaining_kills:
        os.environ["SHINSA_HOME"] = str(tmp_path / f"home-{time.monotonic_ns()}")
        if database:
            database.use_new_database()
        runs, answered, voted, status = 0, set(), set(), None
        while status != 1:
            # A unique API key distinguishes this process's requests from late requests of the previous one.
            os.environ["OPENAI_API_KEY"] = key = f"key-{time.monotonic_ns()}"
            command, request_offset = (
                Command(evaluation.resume if runs else evaluation.start, tmp_path),
                len(judge.requests),
            )
            if remaining_kills:
                kill_at_random(command, rng, evaluation, judge, request_offset)
            status = command.wait()
            assert status in (1, -signal.SIGKILL), command.output
            remaining_kills -= status != 1
            executed_ids = set(evaluation.take_calls())
            requests = zip(judge.requests[request_offset:], judge.headers[request_offset:], strict=False)
            judged_ids = {
                extract_case_id(get_request_text(request))
                for request, headers in requests
                if key in headers["authorization"]
            }
            assert not executed_ids & answered and not judged_ids & voted
            runs, answered, voted = read_progress()
            assert len(executed_ids - answered) <= AGENT_CONCURRENCY and len(judged_ids - voted) <= JUDGE_CONCURRENCY
        assert (runs, len(answered), len(voted)) == (1, CASE_COUNT, CASE_COUNT)
        assert evaluation.take_results() == expected
