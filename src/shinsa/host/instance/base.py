"""The interface of a runtime, which serves one kind of agent in an instance."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from shinsa.core import AgentInfo, InputError
from shinsa.workers.rpc import RpcChannel

ADK_APP_PACKAGES = ("vertexai.", "agentplatform.")


class InvalidCallError(InputError):
    """The request is invalid. It is not counted as an agent failure."""


@dataclass
class RuntimeConfig:
    """The parameters with which an instance loads its agent."""

    channel: RpcChannel
    name: str
    entry: str | None
    pickle: str
    """The pickle file to load if `entry` is None."""
    artifacts: str | None
    model_map: dict[str, str]


class Runtime(ABC):
    """Invokes the methods of one loaded agent."""

    kind: str
    methods: dict[str, str] = {}
    """The mode of each class method that the agent defines. A conversational runtime also handles `converse`."""
    reset_data: Callable[[], Awaitable[Any]] | None = None
    """Calls the `reset_data` of the agent's module, if it has one."""

    @abstractmethod
    def invoke(self, method: str, arguments: dict[str, Any]) -> AsyncGenerator[Any]:
        """Yields one value, or a streaming method's values."""

    async def describe(self) -> list[AgentInfo]:
        return []

    async def close(self) -> None:  # noqa: B027
        """Releases connections and toolsets."""


class PlainAdkApp:
    """Replaces AdkApp when unpickling. The real class takes seconds to import, and sets up Google's services."""

    _tmpl_attrs: dict[str, Any]


def is_adk_app(cls: type) -> bool:
    return cls is PlainAdkApp or (cls.__name__ == "AdkApp" and cls.__module__.startswith(ADK_APP_PACKAGES))
