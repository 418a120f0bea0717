"""Queues, times and traces one request to an instance, independently of its caller."""

import asyncio
import math
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable
from contextlib import aclosing
from typing import Any

import msgspec

from shinsa.agents.runner import format_timeout
from shinsa.core import InputError, Message, ShinsaError, describe_error
from shinsa.core.hosting import CallFailed, Conflict, Deployment, EvalTurn, Overloaded, Span, Trace, Unavailable
from shinsa.formats.messages.genai import get_event_error
from shinsa.host.pool.instances import Instance
from shinsa.host.pool.pool import InstancePool
from shinsa.host.state.sessions import SessionService
from shinsa.host.state.traces import TraceService

MAX_UNREAD_VALUES = 100_000
_END = object()

ArgumentsFactory = Callable[[Trace], Awaitable[dict[str, Any]]]
"""Builds the arguments once an instance is leased, so that a rejected request has no side effects."""


def check_revision(deployment: Deployment, turn: EvalTurn, serving_number: int) -> None:
    if turn.revision != serving_number:
        raise Conflict(
            Message(
                t"{deployment.name} no longer serves revision {turn.revision}, which this run is about. "
                t"Start a new run, or roll back and resume this one."
            )
        )


async def _reset_data(instance: Instance, turn: EvalTurn) -> None:
    """Calls `reset_data` before a case's first turn. Raises Unavailable if a later turn would see other data."""
    session_id = turn.arguments.get("session_id")
    if turn.is_first_turn:
        instance.reset_session_id = session_id
        await instance.channel.call_unary("reset_data")
    elif instance.reset_session_id != session_id:
        raise Unavailable("The agent's data was reset during the case, by another run or by an instance restart.")


class AgentRequest:
    """One request to a deployed agent, and its trace."""

    def __init__(
        self,
        deployment: Deployment,
        pool: InstancePool,
        sessions: SessionService,
        traces: TraceService,
        method: str,
        eval_turn: EvalTurn | None = None,
    ) -> None:
        self.eval_turn = eval_turn
        self.agent_seconds: float | None = None
        """The duration of the call to the instance. None until the call has ended."""
        self.is_shared_crash = False
        """Whether the instance crashed during this eval turn, with other requests in flight."""
        self._deployment, self._pool, self._sessions, self._traces = deployment, pool, sessions, traces
        self._trace = Trace(
            id=secrets.token_hex(16), method=method, revision=deployment.serving or 0, started=time.time()
        )
        self._span_id, self._start_time = secrets.token_hex(8), time.perf_counter()
        self._values: asyncio.Queue[Any] = asyncio.Queue()
        self._event_error: str | None = None

    async def stream_values(
        self, method: str, prepare: ArgumentsFactory, session_key: Hashable = None
    ) -> AsyncGenerator[Any]:
        """Yields the results. Requests with the same `session_key` run one at a time, in order.

        The call runs in its own task, so a caller that stops reading holds no instance.
        """
        task = asyncio.create_task(self._run(method, prepare, session_key))
        try:
            while (value := await self._values.get()) is not _END:
                if isinstance(value, Exception):
                    raise value
                yield value
        finally:
            task.cancel()

    async def _run(self, method: str, prepare: ArgumentsFactory, session_key: Hashable) -> None:
        trace, terminator = self._trace, _END
        failure_count = self._sessions.events.failure_count
        try:
            async with self._pool.lease(session_key) as instance:
                trace.revision = instance.revision.number
                if self.eval_turn:
                    check_revision(self._deployment, self.eval_turn, trace.revision)
                if (queue_seconds := time.perf_counter() - self._start_time) > 0.001:
                    queue_span = Span(
                        id=secrets.token_hex(8),
                        parent=self._span_id,
                        name="queue",
                        start=trace.started,
                        end=trace.started + queue_seconds,
                    )
                    trace.spans.append(queue_span)
                await self._call(instance, method, await prepare(trace))
            await self._sessions.events.flush()
            if self._sessions.events.failure_count != failure_count:
                raise Unavailable(Message("The session could not be stored. See the server's log."))
            if self._event_error:
                trace.status, trace.error = "error", self._event_error
        except asyncio.CancelledError:
            trace.status, terminator = "cancelled", CallFailed("The request was cancelled.")
        except Exception as error:
            trace.status = "rejected" if isinstance(error, Overloaded | InputError) else "error"
            trace.error, terminator = describe_error(error), error
        self._record_trace()
        self._values.put_nowait(terminator)

    async def _call(self, instance: Instance, method: str, arguments: dict[str, Any]) -> None:
        trace = self._trace
        timeout = min(instance.revision.settings.timeout, (self.eval_turn and self.eval_turn.timeout) or math.inf)
        services = self._pool.config.services
        values = instance.channel.call(
            "invoke", method=method, arguments=arguments, trace=trace.id, parent=self._span_id
        )
        services.spans_by_trace[trace.id] = []
        start_time = time.monotonic()
        failure: ShinsaError | None = None
        try:
            if self.eval_turn and instance.revision.has_reset_data:
                async with asyncio.timeout(timeout):
                    await _reset_data(instance, self.eval_turn)
                start_time = time.monotonic()
            async with asyncio.timeout(timeout), aclosing(values):
                async for value in values:
                    if self._values.qsize() >= MAX_UNREAD_VALUES:
                        raise CallFailed(Message(t"The caller left {MAX_UNREAD_VALUES:,} values of the stream unread."))
                    if method == "converse":
                        instance.redact_event_error(value)
                        self._record_event(value)
                    self._values.put_nowait(value)
        except asyncio.CancelledError:
            instance.record_request_end(is_cancelled=True)
            raise
        except TimeoutError:
            instance.retire(f"did not finish a request within {timeout:g} s")
            message = format_timeout(timeout) if self.eval_turn else f"The agent did not finish within {timeout:g} s."
            failure = CallFailed(message)
        except ShinsaError as error:
            failure = type(error)(instance.secrets.redact(str(error)))
            if self.eval_turn and instance.crash_cause:
                failure = CallFailed(f"The agent's process {instance.crash_cause}.")
                self.is_shared_crash = instance.request_count_at_exit > 1
        finally:
            trace.spans += msgspec.convert(instance.secrets.redact(services.spans_by_trace.pop(trace.id)), list[Span])
        instance.record_request_end(is_cancelled=False)
        self.agent_seconds = min(time.monotonic() - start_time, timeout)
        if self.eval_turn and services.is_affected_by_outage(self._deployment.id, start_time):
            raise Unavailable(Message("The server's database was unavailable while the agent was using it."))
        if failure:
            raise failure

    def _record_event(self, event: dict[str, Any]) -> None:
        if event.get("partial"):
            return
        usage = event.get("usage_metadata") or {}
        self._trace.input_tokens += usage.get("prompt_token_count", 0) + usage.get("tool_use_prompt_token_count", 0)
        self._trace.output_tokens += usage.get("candidates_token_count", 0) + usage.get("thoughts_token_count", 0)
        if event.get("content"):
            self._event_error = None
        elif event.get("error_code") or event.get("error_message"):
            self._event_error = get_event_error(event)

    def _record_trace(self) -> None:
        trace = self._trace
        trace.seconds = time.perf_counter() - self._start_time
        # Events omit the model calls of an agent that is used as a tool.
        calls = [span.attributes for span in trace.spans if span.name.startswith("generate_content")]
        trace.input_tokens = max(trace.input_tokens, sum(call.get("gen_ai.usage.input_tokens", 0) for call in calls))
        trace.output_tokens = max(trace.output_tokens, sum(call.get("gen_ai.usage.output_tokens", 0) for call in calls))
        identifiers = {"user.id": trace.user_id, "session.id": trace.session_id}
        attributes = {name: value for name, value in identifiers.items() if value}
        root = Span(
            id=self._span_id,
            parent=None,
            name=trace.method,
            start=trace.started,
            end=trace.started + trace.seconds,
            attributes=attributes,
            error=trace.error,
        )
        trace.spans = [root, *sorted(trace.spans, key=lambda span: span.start)]
        self._traces.add(self._deployment, trace)
