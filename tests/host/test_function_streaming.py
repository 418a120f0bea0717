"""A deployed generator function streams its text as partial events."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any
from unittest.mock import Mock

import pytest

from shinsa.agents.functions.agent import FunctionAgent
from shinsa.host.instance.functions import FunctionRuntime


@pytest.mark.parametrize(("streaming_mode", "expected"), [("sse", ["貸出", "期間"]), (None, [])])
def test_chunks_are_partial_events_only_in_sse_mode(streaming_mode: str | None, expected: list[str]) -> None:
    async def answer(prompt: str) -> AsyncIterator[str | bytes]:
        yield "貸出"
        yield "期間".encode()[:2]
        yield "期間".encode()[2:]

    arguments = {
        "session": {"id": "first", "user_id": "aki", "state": {}, "events": []},
        "message": {"role": "user", "parts": [{"text": "hello"}]},
        "run_config": {"streaming_mode": streaming_mode},
        "state_delta": {},
    } | {name: [] for name in ("artifacts", "stubs", "context", "agents")}

    async def collect_events() -> list[Any]:
        return [event async for event in FunctionRuntime(FunctionAgent(answer), Mock()).invoke("converse", arguments)]

    *partial_events, final_event = asyncio.run(collect_events())
    assert [event["content"]["parts"][0]["text"] for event in partial_events if event["partial"]] == expected
    assert final_event["content"]["parts"][0]["text"] == "貸出期間"
