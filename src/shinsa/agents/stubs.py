"""Fixed responses that replace tools. A tool that has a stub never runs, even if no stub matches its arguments."""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

from shinsa.core import Case, InputError, Message, ShinsaError, Stub, is_same_value, suggest_name, to_json


class StubError(ShinsaError):
    """Raised by a stubbed tool."""


class NoMatchingStubError(StubError):
    """The tool is stubbed, but no stub matches the call's arguments."""


class Stubs:
    """A case's stubs, indexed by tool name."""

    def __init__(self, stubs: list[Stub]) -> None:
        self._by_tool: dict[str, list[Stub]] = {}
        for stub in sorted(stubs, key=lambda stub: -len(stub.args)):
            self._by_tool.setdefault(stub.tool, []).append(stub)

    def __contains__(self, tool: str) -> bool:
        return tool in self._by_tool

    def get_response(self, tool: str, args: dict[str, Any]) -> Any:
        """Returns the response of the matching stub that specifies the most arguments, or raises its error."""
        for stub in self._by_tool[tool]:
            if all(name in args and is_same_value(value, args[name]) for name, value in stub.args.items()):
                if stub.error is not None:
                    raise StubError(stub.error)
                return deepcopy(stub.response)
        # The agent may read this message, so it does not reveal which arguments would have matched.
        raise NoMatchingStubError(Message(t"{tool} did not run: no stub matches the arguments {to_json(args)}."))


def check_stubs(case: Case, tools: Collection[str], hint: str = "") -> None:
    """Raises InputError for a stub that is not in `tools`, because a misspelled name would let the real tool run."""
    for stub in case.stubs:
        if stub.tool not in tools:
            suggestion = suggest_name(stub.tool, tools)
            raise InputError(
                Message(t"Case {case.id!r} stubs {stub.tool!r}, but the agent has no such tool.{suggestion}{hint}")
            )
