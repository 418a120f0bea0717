import asyncio
import signal
import sqlite3
import subprocess
import sys
import threading

import pytest
from support.running import build_prompt_case, run_all, run_one
from support.scripted_adk import build_function_call, build_scripted_agent

from shinsa.agents.loader import load_agent
from shinsa.agents.runner import run_case


@pytest.fixture
def release_event():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize("kind", ["function", "async function", "tool", "async tool"])
def test_blocking_code_does_not_block_other_cases(kind):
    barrier = threading.Barrier(4, timeout=10)

    def wait_at_barrier(prompt: str):
        barrier.wait()
        return "released"

    async def wait_at_barrier_async(prompt: str):
        return wait_at_barrier(prompt)

    function = wait_at_barrier_async if "async" in kind else wait_at_barrier
    agent = (
        function
        if "function" in kind
        else build_scripted_agent(build_function_call(function.__name__, prompt=""), "released", tools=[function])
    )
    assert [(trace.error, trace.response) for trace in run_all(agent, [build_prompt_case()] * 4)] == [
        (None, "released")
    ] * 4


def test_async_code_stays_on_one_loop_across_cases_and_runs():
    scheduler, lock = set(), asyncio.Lock()

    async def agent(prompt):
        async with lock:
            scheduler.add(asyncio.get_running_loop())
            await asyncio.sleep(0.04)
        return "ok"

    for _ in range(2):
        assert [trace.response for trace in run_all(agent, [build_prompt_case()] * 4)] == ["ok"] * 4
    assert len(scheduler) == 1


def test_parallel_sync_tool_calls_run_in_order():
    order, second_ran = [], threading.Event()

    def add(item: int):
        second_ran.set() if item else second_ran.wait(0.1)
        order.append(item)

    run_one(
        build_scripted_agent(
            [build_function_call("add", item=0), build_function_call("add", item=1)], "ok", tools=[add]
        )
    )
    assert order == [0, 1]


def test_hung_tool_times_out_and_its_call_is_recorded(release_event):
    def hang():
        release_event.wait()

    agent = build_scripted_agent(build_function_call("hang"), "never", tools=[hang])
    run_one(build_scripted_agent("warm"))
    trace = run_one(agent, timeout=1)
    assert trace.error == "The agent did not answer within 1 s."
    assert [(c.name, c.answered) for c in trace.calls] == [("hang", False)]


def test_case_blocked_by_another_is_harness_error_and_later_cases_run(release_event):
    async def agent(prompt):
        await asyncio.sleep({"blocked": 0.5, "block": 0.1}.get(prompt, 0))
        return release_event.wait() if prompt == "block" else "ok"

    blocked_trace, blocking_trace = run_all(
        agent, [build_prompt_case("blocked"), build_prompt_case("block")], timeout=1.2
    )
    assert "another case blocked" in blocked_trace.fault and blocked_trace.error is None
    assert "did not answer" in blocking_trace.error
    assert run_one(agent).response == "ok"


def test_thread_affinity_is_harness_error_and_inline_mode_avoids_it(monkeypatch):
    database = sqlite3.connect(":memory:")

    def count():
        return {"n": database.execute("select 7").fetchone()[0]}

    agent = build_scripted_agent(build_function_call("count"), "ok", tools=[count])
    trace = run_one(agent)
    assert trace.error is None and "SHINSA_INLINE_AGENT=1" in trace.fault
    monkeypatch.setenv("SHINSA_INLINE_AGENT", "1")
    assert run_one(agent).calls[0].result == {"n": 7}
    database.close()


@pytest.mark.parametrize("error", [asyncio.CancelledError(), TimeoutError("its own"), KeyboardInterrupt()])
@pytest.mark.parametrize("is_async", [False, True])
def test_cancellation_or_timeout_raised_by_agent_is_agent_error(error, is_async):
    def agent(prompt):
        raise error

    async def agent_async(prompt):
        raise error

    assert run_one(agent_async if is_async else agent).error.startswith(type(error).__name__)


def test_cancelling_a_case_cancels_the_agent():
    started, cancelled = threading.Event(), threading.Event()

    async def agent(prompt):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def main():
        task = asyncio.create_task(run_case(load_agent(agent), build_prompt_case()))
        await asyncio.to_thread(started.wait, 10)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert cancelled.wait(10)


HANGING_SCRIPT = """
import asyncio, signal, time
from shinsa.agents.loader import load_agent
from shinsa.agents.runner import run_case
from shinsa.core import Case, Turn

def hang(prompt):
    print("x", end="", flush=True)
    time.sleep(600)

async def offload(prompt):
    await asyncio.to_thread(hang, prompt)

async def block(prompt):
    hang(prompt)

async def main():
    await asyncio.gather(*(run_case(load_agent(f), Case("c", [Turn("hi")])) for f in (hang, offload, block)))

signal.signal(signal.SIGINT, signal.default_int_handler)
asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_sigint_exits_process_with_hung_agents():
    with subprocess.Popen(
        [sys.executable, "-c", HANGING_SCRIPT], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            assert process.stdout.read(3) == b"xxx"
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == -signal.SIGINT
        finally:
            process.kill()
