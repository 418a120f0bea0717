"""What is known about a function agent's calls, their order and its finish reason."""

import asyncio
import threading

import pytest
from support.running import run_one

import shinsa
from shinsa.agents.functions.replies import read_reply, read_stream
from shinsa.core import Turn


@shinsa.tool
async def fetch(name: str) -> str:
    await asyncio.sleep(0)
    return name


@shinsa.tool
def cancel() -> None:
    pass


def read_reply_turn(reply):
    read_reply(turn := Turn(), reply, "agent")
    return turn


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Booked.", True),
        ({"response": "Booked."}, True),
        (read_stream(["Booked.", {"usage": {"total_tokens": 3}}]), True),
        ({"role": "assistant", "content": "Booked."}, True),
        ({"response": "Booked.", "tool_calls": []}, False),
        ({"response": "Booked.", "tool_calls": [{"name": "book"}]}, False),
        ({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Booked."}]}, False),
    ],
)
def test_calls_are_unknown_unless_reply_lists_them(reply, expected):
    assert read_reply_turn(reply).calls_unknown == expected


def test_agent_with_traced_tools_is_known_to_make_no_call():
    assert not run_one(lambda prompt: "No.").turns[0].calls_unknown


def test_call_on_untraced_thread_makes_calls_unknown():
    def answer(prompt):
        thread = threading.Thread(target=cancel)
        thread.start()
        thread.join()
        return "Nothing was cancelled."

    assert run_one(answer).turns[0].calls_unknown


def test_concurrent_calls_share_one_event():
    async def answer(prompt):
        await fetch("first")
        await asyncio.gather(fetch("a"), fetch("b"), fetch("c"))
        await fetch("last")
        return "Done."

    events = run_one(answer).turns[0].events
    assert [[call.result for call in event.calls] for event in events] == [["first"], ["a", "b", "c"], ["last"]]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            {"object": "chat.completion", "choices": [{"message": {"content": "x"}, "finish_reason": "length"}]},
            "length",
        ),
        ({"candidates": [{"content": {"parts": [{"text": "x"}]}, "finish_reason": "MAX_TOKENS"}]}, "MAX_TOKENS"),
        ({"role": "assistant", "content": [{"type": "text", "text": "x"}], "stop_reason": "max_tokens"}, "max_tokens"),
        (read_stream([{"choices": [{"delta": {"content": "x"}, "finish_reason": "length"}]}]), "length"),
        ({"response": "x", "finish_reason": "content_filter"}, "content_filter"),
        ({"response": "x", "finish_reason": "stop"}, None),
        ({"response": "x", "reason": "safety"}, None),
        ({"verdict": "blocked", "finish_reason": "safety"}, None),
    ],
)
def test_finish_reason_is_read_from_reply(reply, expected):
    assert read_reply_turn(reply).finish_reason == expected
