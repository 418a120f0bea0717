"""An index that matches tool results to their calls in constant amortized time."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import Any

from shinsa.core import ToolCall


class UnansweredCalls:
    """The tool calls that have no result yet, indexed by id and by name.

    Among equal matches, the oldest step wins, or the newest with `newest_first`. Within a step, the first call wins.
    """

    def __init__(self, *, newest_first: bool = False) -> None:
        self._newest_first = newest_first
        self._calls_by_key: defaultdict[Hashable, deque[ToolCall]] = defaultdict(deque)

    def add_step(self, calls: list[ToolCall]) -> None:
        for call in reversed(calls) if self._newest_first else calls:
            for key in self._get_keys(call):
                queue = self._calls_by_key[key]
                queue.insert(0 if self._newest_first else len(queue), call)

    def attach_result(self, result: Any, name: str | None, call_id: str | None) -> ToolCall | None:
        """Sets `result` on the call with `call_id`, or else on one with `name`. Returns that call or None."""
        call = self._find_call([("id", call_id), ("name_without_id", name)] if call_id else [("name", name)])
        if call:
            call.result, call.answered = result, True
        return call

    def _get_keys(self, call: ToolCall) -> list[Hashable]:
        """The name None matches a result that has no name."""
        keys: list[Hashable] = [("name", call.name), ("name", None)]
        if call.id:
            return [*keys, ("id", call.id)]
        return [*keys, ("name_without_id", call.name), ("name_without_id", None)]

    def _is_pending(self, call: ToolCall, key: Hashable) -> bool:
        return not call.answered

    def _find_call(self, keys: Iterable[Hashable]) -> ToolCall | None:
        for key in keys:
            queue = self._calls_by_key.get(key)
            while queue:
                if self._is_pending(queue[0], key):
                    return queue[0]
                queue.popleft()
        return None
