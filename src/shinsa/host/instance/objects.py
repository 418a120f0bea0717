"""The runtime for a deployed object."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterable
from functools import partial
from typing import Any

from shinsa.agents.scheduler import AgentScheduler
from shinsa.core import to_json_value
from shinsa.host.instance.base import InvalidCallError, Runtime

_DEFAULT_OPERATIONS = {
    "": ["query"],
    "async": ["async_query"],
    "stream": ["stream_query"],
    "async_stream": ["async_stream_query"],
}


def get_class_methods(target: Any) -> dict[str, str]:
    declared = target.register_operations() if hasattr(target, "register_operations") else _DEFAULT_OPERATIONS
    return {
        name: mode
        for mode in _DEFAULT_OPERATIONS
        for name in declared.get(mode, ())
        if callable(getattr(target, name, None))
    }


class ObjectRuntime(Runtime):
    """Serves an object's class methods, as Agent Engine does for a custom agent."""

    kind = "object"

    def __init__(self, target: Any) -> None:
        if hasattr(target, "set_up"):
            target.set_up()
        self._target = target
        self._scheduler = AgentScheduler()
        self.methods = get_class_methods(target)

    async def invoke(self, method: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        function = getattr(self._target, method)
        try:
            inspect.signature(function).bind(**arguments)
        except TypeError as error:
            raise InvalidCallError(f"{method}: {error}") from None
        result = await self._scheduler.run_blocking(partial(function, **arguments))
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, AsyncIterable):
            async for value in result:
                yield to_json_value(value)
        elif self.methods[method].endswith("stream"):
            values = iter(result)
            while (value := await self._scheduler.run_blocking(partial(next, values, values))) is not values:
                yield to_json_value(value)
        else:
            yield to_json_value(result)
