import asyncio
import decimal
import doctest
import importlib
import inspect
import signal
import subprocess
import sys
import threading
import time

import pytest
from support.judging import JUDGE, judge_server

import shinsa
from shinsa import aio
from shinsa.api.sync import block_on, run_blocking
from shinsa.engine.concurrency import gather_or_cancel

ROWS = [{"prompt": "a", "reference": "A"}]
OPERATIONS = [
    name
    for name in shinsa.__all__
    if inspect.isfunction(getattr(shinsa, name)) and name not in ("connect_vertex", "metric", "tool")
]


@pytest.mark.parametrize("module", ["shinsa.aio", "shinsa.api.evaluation", "shinsa.api.comparison"])
def test_docstring_examples_run(module):
    results = doctest.testmod(importlib.import_module(module))
    assert results.attempted and not results.failed


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_has_a_coroutine_with_the_same_signature(name):
    blocking, asynchronous = getattr(shinsa, name), getattr(aio, name)
    assert inspect.iscoroutinefunction(asynchronous) and not inspect.iscoroutinefunction(blocking)
    assert blocking.__name__ == name
    assert blocking.__doc__ and blocking.__doc__ == asynchronous.__doc__
    assert inspect.signature(blocking) == inspect.signature(asynchronous)


def test_two_evaluations_run_concurrently_on_one_loop():
    async def main():
        barrier = asyncio.Barrier(2)

        async def agent(prompt):
            await barrier.wait()
            return prompt.upper()

        return await asyncio.gather(*(aio.evaluate(ROWS, ["exact_match=1"], agent=agent, timeout=20) for _ in "12"))

    first, second = asyncio.run(main())
    assert first.passed and second.passed and first.id != second.id


def test_runs_in_one_block_share_rate_limit_and_track_spend_separately():
    async def main():
        judge = {"judge_model": JUDGE, "parallelism_limit": 1}
        async with aio.open_resources():
            datasets = [[{"prompt": prompt, "response": "Hello."}] for prompt in ("Hi", "Hey")]
            return await asyncio.gather(*(aio.evaluate(rows, ["safety"], judge=judge, votes=1) for rows in datasets))

    with judge_server(lambda _: time.sleep(0.2)) as server:
        runs = asyncio.run(main())
    assert server.peak == 1
    assert [sum(entry.calls for entry in run.record.spend) for run in runs] == [1, 1]


def test_reading_data_does_not_block_the_callers_loop():
    async def main():
        loop, event = asyncio.get_running_loop(), threading.Event()

        def generate_rows():
            loop.call_soon_threadsafe(event.set)
            assert event.wait(10)
            yield {"prompt": "a", "response": "A", "reference": "A"}

        return await aio.evaluate(generate_rows(), ["exact_match=1"])

    assert asyncio.run(main()).passed


def test_blocking_functions_import_the_agent_in_the_main_thread_with_no_running_loop(tmp_path):
    path = tmp_path / "main_thread_agent.py"
    path.write_text(
        "import asyncio, signal\n"
        "signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))\n"
        "SUFFIX = asyncio.run(asyncio.sleep(0, '!'))\n"
        "def reply(prompt):\n    return prompt + SUFFIX\n"
    )
    assert shinsa.infer(f"{path}:reply", ["a"])[0].turns[0].response == "a!"


def test_context_variables_set_by_a_blocking_call_reach_the_coroutine():
    async def main():
        await run_blocking(decimal.setcontext, decimal.Context(prec=7))
        return decimal.getcontext().prec

    assert block_on(main()) == 7


@pytest.mark.parametrize("in_notebook", [False, True])
def test_an_interrupt_in_a_blocking_call_lets_the_coroutine_clean_up(in_notebook):
    cleaned_up = []

    async def operation():
        try:
            await run_blocking(signal.default_int_handler, signal.SIGINT, None)
        finally:
            await asyncio.sleep(0.01)
            cleaned_up.append(True)

    def call_operation():
        with pytest.raises(KeyboardInterrupt):
            block_on(operation())

    async def run_cell():
        call_operation()

    asyncio.run(run_cell()) if in_notebook else call_operation()
    assert cleaned_up == [True]


def test_gather_or_cancel_cancels_the_others_and_raises_the_error_ungrouped():
    async def fail():
        raise shinsa.InputError("invalid")

    async def main():
        with pytest.raises(shinsa.InputError, match="invalid"):
            await gather_or_cancel([asyncio.sleep(60), fail()])
        return len(asyncio.all_tasks())

    assert asyncio.run(main()) == 1


def test_importing_shinsa_imports_no_submodule():
    code = "import shinsa, sys; print([name for name in sys.modules if name.startswith('shinsa.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
