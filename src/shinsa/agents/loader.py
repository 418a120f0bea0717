"""Resolves a target (a path, module, URL or object) to an Agent."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from shinsa.agents.base import Agent
from shinsa.agents.failures import format_agent_traceback, iter_causes
from shinsa.agents.scheduler import AgentScheduler
from shinsa.agents.source_files import SourceLocation, find_object_location, import_directory
from shinsa.core import AgentSpec, InputError, Message, ShinsaError, describe_error, suggest_name
from shinsa.formats.imports import import_object
from shinsa.plugins import PluginSpec, Registry, warn_once

_CONFIG_FILENAME = "root_agent.yaml"


@dataclass
class _ResolvedTarget:
    target: Any
    module: Any = None
    """The module in which to look up `reset_data`."""
    reference: str | None = None
    directory: Path | None = None
    resources: Any = None
    """The second value from `get_agent_async`, usually the exit stack of its connections."""


@dataclass(frozen=True, kw_only=True)
class AgentLoadOptions:
    """The user's options for an agent, and the hooks that its module defines."""

    agent_name: str | None = None
    model: str | None = None
    app_name: str | None = None
    artifact_service: Any = None
    default_app_name: str | None = None
    reset: Callable[[], Any] | None = None
    """The module's `reset_data`, to be called before each case."""
    resources: Any = None
    """The second value from `get_agent_async`."""

    def reject(self, agent_name: str, *option_names: str) -> None:
        """Raises InputError if any of `option_names` is set, because that agent does not support it."""
        if unsupported := [name for name in option_names if getattr(self, name) is not None]:
            raise InputError(Message(t"{' and '.join(unsupported)} cannot be used with {agent_name}."))


type AgentLoader = Callable[[Any, AgentLoadOptions], Agent | Callable[..., Any] | None]
"""Returns an Agent or an agent function for a target of its kind, and None for any other target."""

AGENT_LOADERS: Registry[AgentLoader] = Registry(
    "shinsa.agents",
    {
        "shinsa.deployed": PluginSpec("shinsa.host.client.loader:load_deployed_agent"),
        "shinsa.remote": PluginSpec("shinsa.agents.loader:load_remote_agent"),
        "shinsa.adk": PluginSpec("shinsa.integrations.adk.loader:load_adk_agent"),
        "shinsa.function": PluginSpec("shinsa.agents.loader:load_function_agent"),
    },
)
_CONFIG_READERS: Registry[Callable[[Path], Any]] = Registry(
    None, {"adk": PluginSpec("shinsa.integrations.adk.loader:read_agent_config")}
)


def load_agent(target: Any, **options: Any) -> Agent:
    """Loads a directory, file, module, `module:name`, URL, `openai/NAME`, `deployed:NAME`, ADK object or function.

    Code that a path or module name refers to runs in worker processes. The options are those of `start_agent`.
    """
    return start_agent(target, **options)()


def start_agent(target: Any, *, dotenv: bool = True, **options: Any) -> Callable[[], Agent]:
    """Starts to load an agent, and returns a function that waits for it. The caller can do other work meanwhile.

    `dotenv` is whether workers get the nearest `.env`. The other options are those of `import_agent`.
    """
    # An artifact service is a live object, which the caller inspects after the run.
    if isinstance(target, str | os.PathLike) and options.get("artifact_service") is None:
        location = _locate_source(os.fspath(target))
        if location.path is None and (agent := _load_by_name(os.fspath(target), AgentLoadOptions(**options))):
            return lambda: agent
        if not _is_live_module(location):
            from shinsa.agents.worker.agent import start_worker_agent

            return start_worker_agent(os.fspath(target), location, options, AGENT_LOADERS.registered_plugins, dotenv)
    return partial(import_agent, target, **options)


def import_agent(
    target: Any,
    *,
    agent_name: str | None = None,
    model: str | None = None,
    app_name: str | None = None,
    artifact_service: Any = None,
) -> Agent:
    """Loads an agent in this process. Does not read `.env`.

    `agent_name` selects a sub-agent. `model` names the model behind an OpenAI-compatible URL.
    An AgentSpec supplies the target, its options and its edits. Plugins add other kinds of target.
    """
    if isinstance(target, AgentSpec):
        agent = import_agent(target.target, artifact_service=artifact_service, **target.options)
        return agent.copy_with_edits(target.edits) if target.edits else agent
    options = AgentLoadOptions(agent_name=agent_name, model=model, app_name=app_name, artifact_service=artifact_service)
    if isinstance(target, Agent):
        options.reject(target.name, "agent_name", "model", "artifact_service")
        return target
    if not isinstance(target, str | os.PathLike):
        return _load_python_agent(target, options)
    reference = target if isinstance(target, str) else str(Path(target).absolute())
    return _load_by_name(reference, options) or _attach_spec(_load_python_agent(target, options), reference, options)


def _load_by_name(target: str, options: AgentLoadOptions) -> Agent | None:
    """Returns the agent from a loader that accepts the string itself, such as a URL."""
    agent = _run_loaders(target, options)
    return agent and _attach_spec(agent, target, options)


def _attach_spec(agent: Agent, reference: str, options: AgentLoadOptions) -> Agent:
    agent.reference = agent.reference or reference
    spec_options = {"agent_name": options.agent_name, "model": options.model, "app_name": options.app_name}
    agent.spec = AgentSpec(agent.reference, {name: value for name, value in spec_options.items() if value})
    return agent


def _is_live_module(location: SourceLocation) -> bool:
    """Whether the target is in a module that only this process has, such as `__main__`."""
    module = sys.modules.get(location.source) if location.path is None else None
    return module is not None and (location.source == "__main__" or not hasattr(module, "__file__"))


def _load_python_agent(target: Any, options: AgentLoadOptions) -> Agent:
    """Imports the object that a path or module names, and passes it to the loaders."""
    options.reject(Message("an agent that is not behind an OpenAI-compatible URL"), "model")
    try:
        resolved = (
            _resolve_target(os.fspath(target)) if isinstance(target, str | os.PathLike) else _ResolvedTarget(target)
        )
        if isinstance(resolved.target, ModuleType):
            _resolve_module_agent(resolved)
    except (Exception, SystemExit) as error:
        raise _build_load_error(target, error) from error
    if resolved.reference is None:
        resolved.reference, resolved.directory = find_object_location(resolved.target)
    options = replace(
        options,
        default_app_name=resolved.directory.name if resolved.directory and resolved.module else None,
        reset=getattr(resolved.module, "reset_data", None),
        resources=resolved.resources,
    )
    if (agent := _run_loaders(resolved.target, options)) is None:
        description = Message(t"A value of type {type(resolved.target).__name__}")
        if inspect.isclass(resolved.target):
            description = Message(t"The class {resolved.target.__name__}")
        raise InputError(
            Message(t"{description} is not an agent. Pass an ADK agent or App, a function, a directory or a URL.")
        )
    agent.reference = resolved.reference or agent.reference
    agent.directory = resolved.directory or agent.directory
    return agent


def _run_loaders(target: Any, options: AgentLoadOptions) -> Agent | None:
    """Returns the agent from the first loader that accepts `target`. A plugin that raises an exception is skipped."""
    for name, loader in AGENT_LOADERS.load_plugins():
        try:
            result = loader(target, options)
        except Exception as error:
            if AGENT_LOADERS.is_builtin(name) or isinstance(error, ShinsaError):
                raise
            warn_once(f"The agent loader {name!r} is skipped, because it failed: {describe_error(error)}")
            continue
        if isinstance(result, Agent):
            return result
        if result is not None:
            return load_function_agent(result, options)
    return None


def load_function_agent(target: Any, options: AgentLoadOptions) -> Agent | None:
    """The last loader. It accepts an Agent, and any callable other than a class."""
    if not isinstance(target, Agent):
        if not callable(target) or inspect.isclass(target):
            return None
        from shinsa.agents.functions.agent import FunctionAgent

        target = FunctionAgent(target, options.reset)
    agent: Agent = target
    options.reject(agent.name, "agent_name", "model", "artifact_service")
    return agent


def load_remote_agent(target: Any, options: AgentLoadOptions) -> Agent | None:
    """The loader for a URL or `openai/NAME`."""
    if not isinstance(target, str) or not (agent := _create_remote_agent(target, options.model, options.app_name)):
        return None
    options.reject(agent.name, "agent_name", "artifact_service")
    return agent


def find_target(target: str) -> Any:
    """Returns the object that `file.py:name` names, which need not be an agent. Does not read `.env`."""
    try:
        return _resolve_target(target).target
    except (Exception, SystemExit) as error:
        raise _build_load_error(target, error) from error


def _create_remote_agent(target: str, model: str | None, app_name: str | None) -> Agent | None:
    if target.startswith(("http://", "https://")):
        url, _, url_model = target.partition("#")
        if model := model or url_model:
            from shinsa.agents.remote.chat_endpoint import ChatEndpoint

            return ChatEndpoint(model, url.rstrip("/").removesuffix("/chat/completions"))
        if url.rstrip("/").endswith(("/v1", "/chat/completions")):
            raise InputError(Message(t"An OpenAI-compatible URL requires a model name, as in {url}#MODEL."))
        from shinsa.agents.remote.adk_server import AdkServer

        return AdkServer(url, app_name)
    if target.startswith("openai/") and target != "openai/" and not Path(target.partition(":")[0]).exists():
        from shinsa.agents.remote.chat_endpoint import ChatEndpoint

        return ChatEndpoint(target.removeprefix("openai/"))
    return None


def _locate_source(target: str) -> SourceLocation:
    source, colon, attribute = target.rpartition(":")
    if not colon or not attribute.replace(".", "_").isidentifier() or Path(target).exists():
        source, attribute = target, ""
    path = Path(os.path.abspath(os.path.expanduser(source)))  # noqa: PTH100, PTH111  # Neither raises or follows links.
    is_module = all(part.isidentifier() for part in source.split(".")) and not source.endswith(".py")
    is_directory = path.is_dir() and not (is_module and Path(f"{source}.py").is_file() and not _has_agent_code(path))
    is_path = source and (is_directory or (path.is_file() and path.suffix in (".py", ".yaml", ".yml")))
    return SourceLocation(source, attribute, path if is_path else None, is_module and not path.is_file())


def _resolve_target(target: str) -> _ResolvedTarget:
    location = _locate_source(target)
    source, attribute, path = location.source, location.attribute, Path(location.source).absolute()
    if location.path:
        resolved = _resolve_path(location.path)
    elif location.is_module and _is_importable(source.partition(".")[0]):
        module = import_object(f"{source}:")
        file = Path(module.__file__).resolve() if getattr(module, "__file__", None) else None
        resolved = _ResolvedTarget(module, reference=str(file or source), directory=file and file.parent)
    elif path.exists():
        raise InputError(
            Message("the agent must be a directory or a .py file. Give the agent first, and then the data.")
        )
    else:
        sibling_names = [item.name for item in path.parent.glob("[!._]*") if item.is_dir() or item.suffix == ".py"]
        raise InputError(
            Message(t"there is no such directory, file or module.{suggest_name(path.name, sorted(sibling_names))}")
        )
    if attribute:
        resolved.module = resolved.target
        for name in attribute.split("."):
            if not hasattr(resolved.target, name):
                public_names = [member for member in dir(resolved.target) if not member.startswith("_")]
                raise InputError(Message(t"there is no attribute {name!r}.{suggest_name(name, public_names)}"))
            resolved.target = getattr(resolved.target, name)
        resolved.reference = f"{resolved.reference}:{attribute}"
        if attribute == "get_agent_async":
            resolved.target = resolved.module
    return resolved


def _is_importable(name: str) -> bool:
    return name in sys.modules or Path(name).is_dir() or Path(f"{name}.py").is_file() or find_spec(name) is not None


def _has_agent_code(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ("__init__.py", "agent.py"))


def _resolve_path(path: Path) -> _ResolvedTarget:
    directory = path if path.is_dir() else path.parent
    if path.suffix == ".py" and not path.is_dir():
        is_package_entry = path.name in ("agent.py", "__init__.py")
        module = import_directory(directory, path.stem) if is_package_entry else import_object(f"{path}:")
        return _ResolvedTarget(module, reference=str(path), directory=directory)
    config = directory / _CONFIG_FILENAME if path.is_dir() else path
    if not _has_agent_code(directory) and not config.is_file():
        agent_directories = sorted(
            file.parent.name for name in ("agent.py", _CONFIG_FILENAME) for file in directory.glob(f"*/{name}")
        )
        hint = (
            Message(t" These subdirectories have one: {', '.join(agent_directories[:12])}.")
            if agent_directories
            else ""
        )
        raise InputError(Message(t"the directory has no __init__.py, agent.py or {_CONFIG_FILENAME}.{hint}"))
    package = import_directory(directory)
    if config.is_file() and (config == path or _find_entry_module(package) is None):
        return _ResolvedTarget(
            _CONFIG_READERS.get_plugin("adk")(config), package, reference=str(path), directory=directory
        )
    return _ResolvedTarget(package, reference=str(path), directory=directory)


def _find_entry_module(module: ModuleType) -> Any:
    """Returns the package's `agent` submodule or `module` itself, whichever defines the agent, or None."""
    submodule = getattr(module, "agent", None)
    if _has_entry_point(submodule):
        return submodule
    if _has_entry_point(module):
        return module
    if any(
        Path(search_path, name).exists()
        for search_path in getattr(module, "__path__", ())
        for name in ("agent.py", "agent")
    ):
        submodule = importlib.import_module(f"{module.__name__}.agent")
    return submodule if _has_entry_point(submodule) else None


def _has_entry_point(module: Any) -> bool:
    # `app` needs a type check, because it is often a web application.
    return (
        is_adk_object(getattr(module, "app", None))
        or hasattr(module, "root_agent")
        or hasattr(module, "get_agent_async")
    )


def _resolve_module_agent(resolved: _ResolvedTarget) -> None:
    package = resolved.target
    if (module := _find_entry_module(package)) is None:
        source_module = getattr(package, "agent", package)
        source_module = source_module if isinstance(source_module, ModuleType) else package
        candidate_names = [
            name
            for name, item in vars(source_module).items()
            if is_adk_object(item)
            or (inspect.isfunction(item) and item.__module__ == source_module.__name__ and name[0] != "_")
        ]
        hint = (
            Message(t" Name the object to run, as in {getattr(source_module, '__file__', None)}:{candidate_names[-1]}.")
            if candidate_names
            else ""
        )
        raise InputError(Message(t"it defines no `app`, `root_agent` or `get_agent_async`.{hint}"))
    resolved.module = module if hasattr(module, "reset_data") else package
    if is_adk_object(getattr(module, "app", None)):
        resolved.target = module.app
    elif hasattr(module, "root_agent"):
        resolved.target = module.root_agent
    else:
        result = AgentScheduler().wait_for(module.get_agent_async)
        is_pair = isinstance(result, tuple) and len(result) == 2
        resolved.target, resolved.resources = result if is_pair else (result, None)
    if resolved.reference is None and (file := getattr(package, "__file__", None)) and package.__name__ != "__main__":
        resolved.reference, resolved.directory = str(Path(file).resolve()), Path(file).resolve().parent


def is_adk_object(target: Any) -> bool:
    """Whether `target` is an ADK node or App. Does not import ADK."""
    adk_types = (("google.adk.workflow", "BaseNode"), ("google.adk.apps.app", "App"))
    return any(
        module in sys.modules and isinstance(target, getattr(sys.modules[module], name)) for module, name in adk_types
    )


def _build_load_error(target: Any, error: BaseException) -> InputError:
    """Returns an InputError with the root cause of `error` and the traceback of the agent's own code."""
    cause = error
    while isinstance(cause, InputError) and cause.__cause__:
        cause = cause.__cause__
    message = Message(t"Cannot load the agent {str(target)!r}: {describe_error(cause)}")
    missing = [chained.name or "" for chained in iter_causes(error) if isinstance(chained, ModuleNotFoundError)]
    if any(name == "google" or name.startswith("google.adk") for name in missing):
        message += Message(". Install ADK with: pip install 'shinsa[adk]'")
    traceback_text = None if isinstance(cause, InputError) else format_agent_traceback(cause, max_frames=4)
    return InputError(f"{message}\n{traceback_text}" if traceback_text else message)
