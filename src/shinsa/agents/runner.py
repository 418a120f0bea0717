"""Runs one case against an agent."""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from shinsa.agents.base import (
    Agent,
    AgentError,
    Conversation,
    HarnessError,
    RetryableTurnError,
    SharedProcessCrashError,
)
from shinsa.agents.failures import format_agent_traceback, iter_causes
from shinsa.agents.scheduler import LOOP_BLOCKED_MESSAGE
from shinsa.agents.shared_resources import share_resources
from shinsa.agents.simulated_user.simulator import SimulatedUser
from shinsa.core import (
    Case,
    Event,
    Message,
    RunStopped,
    Simulator,
    Turn,
    clean_text,
    describe_error,
    separate_reasoning,
)
from shinsa.core.messages import get_error_message
from shinsa.workers.debugger import DEBUGGER_STARTED

if TYPE_CHECKING:
    from shinsa.models.pool import ModelPool

TURN_TIMEOUT = 600.0
"""The default timeout of one turn, in seconds."""
RETRY_DELAYS = (1.0, 4.0, 15.0)
MAX_ERROR_CHARS = 2000


async def run_case(
    agent: Agent, case: Case, simulated_user: SimulatedUser | None = None, timeout: float | None = None
) -> Case:
    """Runs `case` and returns a copy with the recorded turns. Raises only RunStopped and cancellation.

    An agent failure is stored in `error`, with the turns up to that point. A harness failure is stored in `fault`.
    """
    trace = _create_empty_trace(case)
    turn_timeout = timeout or TURN_TIMEOUT
    timeout_seconds = None if agent.enforces_timeout else turn_timeout
    try:
        if case.scenario and simulated_user is None:
            raise HarnessError(Message("The case is a scenario, and no model was given for the simulated user."))
        async with AsyncExitStack() as stack:
            async with _enforce_timeout(timeout_seconds):
                conversation = await stack.enter_async_context(agent.open_conversation(case))
            conversation.timeout_seconds = turn_timeout
            try:
                async for turn in _iter_turns(case, trace, simulated_user):
                    await _send_turn(conversation, turn, trace.turns, timeout_seconds)
                async with _enforce_timeout(timeout_seconds):
                    trace.state = await conversation.get_state()
            finally:
                trace.agents = conversation.get_agents() or case.agents
    except RunStopped:
        raise
    except SharedProcessCrashError as crash:
        return await run_case(crash.isolated_agent, case, simulated_user, timeout)
    except HarnessError as error:
        trace.fault = clean_text(get_error_message(error))
    except (Exception, SystemExit) as error:
        trace.error, trace.traceback = (
            clean_text(describe_error(error))[:MAX_ERROR_CHARS],
            format_agent_traceback(error),
        )
    return trace


async def run_attempt(
    agent: Agent, case: Case, simulator: Simulator | None, models: ModelPool | None, timeout: float | None
) -> Case:
    """Like `run_case`, with the run's `models` for the simulated user and for agents that share them."""
    simulated_user = None
    if models:
        share_resources(models, case)
        if simulator and simulator.model and case.scenario:
            simulated_user = SimulatedUser(simulator, models.get(simulator.model))
    return await run_case(agent, case, simulated_user, timeout)


def build_failed_trace(case: Case, error: str | None) -> Case:
    """Returns the trace of a case whose recorded turns were lost with its worker process."""
    turns = [Turn(case.scenario.starting_prompt)] if case.scenario else case.turns
    return replace(_create_empty_trace(case), turns=[_copy_input(turn) for turn in turns], error=error)


def format_timeout(timeout_seconds: float) -> str:
    return Message(t"The agent did not answer within {timeout_seconds:g} s.")


def _create_empty_trace(case: Case) -> Case:
    return replace(case, turns=[], state=None, stopped_by_user=None, error=None, traceback=None, fault=None)


def _copy_input(turn: Turn) -> Turn:
    """Returns `turn` without anything that an agent recorded."""
    turn = replace(turn, response=None, response_media=[], author="", events=[], reasoning="", calls_unknown=False)
    turn.duration = turn.model_duration = turn.tool_duration = turn.finish_reason = None
    turn.response_unknown = False
    return turn


async def _iter_turns(case: Case, trace: Case, simulated_user: SimulatedUser | None) -> AsyncIterator[Turn]:
    if not (case.scenario and simulated_user):
        for turn in case.turns:
            yield turn
        return
    turn, is_last = Turn(case.scenario.starting_prompt), False
    while True:
        yield turn
        if simulated_user.has_reached_max_turns(len(trace.turns)):
            break
        turns = [*case.history, *trace.turns]
        try:
            if confirmation := await simulated_user.answer_confirmations(case.scenario, turns):
                turn = confirmation
                continue
            if is_last:
                break
            message, is_last = await simulated_user.generate_reply(case.scenario, turns)
        except RunStopped:
            raise
        except Exception as error:
            raise HarnessError(Message(t"The simulated user failed: {describe_error(error)}")) from error
        if not message:
            break
        turn = Turn(message)
    trace.stopped_by_user = is_last


async def _send_turn(
    conversation: Conversation, input_turn: Turn, sent_turns: list[Turn], timeout_seconds: float | None
) -> None:
    """Sends `input_turn`, retrying transient errors. Appends the result to `sent_turns`, also on failure."""
    for delay in (*RETRY_DELAYS, None):
        turn = _copy_input(input_turn)
        started = time.perf_counter()
        try:
            async with _enforce_timeout(timeout_seconds):
                await conversation.send(turn)
        except RetryableTurnError as failure:
            if delay is not None:
                await asyncio.sleep(delay * random.uniform(0.75, 1.25))
                continue
            sent_turns.append(_snapshot_failed_turn(turn, started, failure))
            cause = failure.__cause__ or failure
        except BaseException as error:
            sent_turns.append(_snapshot_failed_turn(turn, started, error))
            raise
        else:
            if turn.duration is None:
                turn.duration = time.perf_counter() - started
            separate_reasoning(turn)
            sent_turns.append(turn)
            return
        raise cause


def _snapshot_failed_turn(turn: Turn, started: float, error: BaseException) -> Turn:
    """Copies the turn, because an agent that timed out may still be writing to it."""
    duration = None if isinstance(error, HarnessError) else turn.duration or time.perf_counter() - started
    return replace(turn, response=None, events=_copy_events(turn.events), duration=duration)


def _copy_events(events: list[Event]) -> list[Event]:
    return [
        replace(event, calls=[replace(call, events=_copy_events(call.events)) for call in event.calls])
        for event in tuple(events)
    ]


@asynccontextmanager
async def _enforce_timeout(timeout_seconds: float | None) -> AsyncIterator[None]:
    if timeout_seconds is None:
        yield
        return

    def expire() -> None:
        if not DEBUGGER_STARTED.is_set():
            timeout.reschedule(0)

    timer = asyncio.get_running_loop().call_later(timeout_seconds, expire)
    try:
        async with asyncio.timeout(None) as timeout:
            yield
    except TimeoutError as error:
        if not timeout.expired():
            raise
        if any(LOOP_BLOCKED_MESSAGE in cause.args for cause in iter_causes(error)):
            raise HarnessError(LOOP_BLOCKED_MESSAGE) from None
        raise AgentError(format_timeout(timeout_seconds)) from None
    finally:
        timer.cancel()
