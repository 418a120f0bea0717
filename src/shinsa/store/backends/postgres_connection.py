"""A psycopg connection that detects an unresponsive server."""

import time
from contextlib import suppress
from typing import Any, Self, override

import psycopg
from psycopg.abc import PQGen

PROBE_INTERVAL_SECONDS = 5.0
PROBE_TIMEOUT_SECONDS = 5
RESPONSE_TIMEOUT_SECONDS = 300.0
"""The limit on a wait for a response from a server that still accepts new connections."""


class MonitoredConnection(psycopg.Connection[Any]):
    """Raises OperationalError if a response is late and a probe connection times out too.

    TCP keepalives do not detect a suspended server, since its kernel answers them, and `statement_timeout` is enforced
    by the server itself. A fixed client-side timeout would abort slow statements on a healthy server.
    """

    _parameters: dict[str, Any]

    @classmethod
    def open(cls, parameters: dict[str, Any]) -> Self:
        connection = cls.connect(**parameters)
        connection._parameters = parameters
        return connection

    @override
    def wait[T](self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._monitor_operation(gen), *args, **kwargs)

    def _monitor_operation[T](self, operation: PQGen[T]) -> PQGen[T]:
        """Forwards the socket events. psycopg sends an empty event each time that its poll times out."""
        last_response_time = last_probe_time = time.monotonic()
        try:
            awaited_events = next(operation)
            while True:
                ready_events = yield awaited_events
                now = time.monotonic()
                if ready_events:
                    last_response_time = last_probe_time = now
                elif now - last_probe_time > PROBE_INTERVAL_SECONDS:
                    if now - last_response_time > RESPONSE_TIMEOUT_SECONDS or not self._probe_server():
                        self.pgconn.finish()
                        raise psycopg.OperationalError("the server is not responding")
                    last_probe_time = time.monotonic()
                awaited_events = operation.send(ready_events)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _probe_server(self) -> bool:
        """Returns whether the server responds to a new connection. A refusal counts as a response."""
        parameters: dict[str, Any] = self._parameters | {"connect_timeout": PROBE_TIMEOUT_SECONDS}
        with suppress(psycopg.OperationalError):
            try:
                psycopg.connect(**parameters).close()
            except psycopg.errors.ConnectionTimeout:
                return False
        return True
