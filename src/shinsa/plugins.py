"""Finds extensions by name: built-in ones, those that installed packages declare, and those registered in code."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from shinsa.core import InputError, Message, describe_error, suggest_name

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints


@dataclass(frozen=True)
class PluginSpec:
    """Where a plugin is defined. It is imported on first use."""

    target: str
    """`module:attribute`."""
    tags: tuple[str, ...] = ()
    distribution: str = "shinsa"


@cache
def _read_entry_points() -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points()


@cache
def warn_once(message: str) -> None:
    """Logs a warning the first time that this process is given `message`."""
    logging.getLogger("shinsa").warning("Warning: %s", message)


class Registry[T]:
    """The plugins of one kind. `group` is their entry-point group, or None for a private registry.

    `convert(name, plugin)` turns a plugin that is not built in into a `T`, or raises an exception if it is invalid.
    """

    def __init__(
        self,
        group: str | None,
        builtin_plugins: Mapping[str, PluginSpec],
        convert: Callable[[str, Any], T] = lambda _name, plugin: plugin,
    ) -> None:
        self._group = group
        self._builtin_plugins = builtin_plugins
        self._convert = convert
        self._plugins: dict[str, T] = {}
        self.registered_plugins: dict[str, T] = {}
        """The plugins from `register_plugin`, which another process does not have."""

    @cached_property
    def _specs(self) -> dict[str, list[PluginSpec]]:
        specs = {name: [spec] for name, spec in self._builtin_plugins.items()}
        for entry_point in _read_entry_points().select(group=self._group) if self._group else ():
            distribution = entry_point.dist.name if entry_point.dist else entry_point.module
            specs.setdefault(entry_point.name, []).append(PluginSpec(entry_point.value, distribution=distribution))
        return specs

    def __contains__(self, name: str) -> bool:
        return self.is_builtin(name) or name in self._specs

    def is_builtin(self, name: str) -> bool:
        return name in self._builtin_plugins

    def is_loaded(self, name: str, plugin: T) -> bool:
        """Whether `plugin` is the object that `get_plugin(name)` has returned. Imports nothing."""
        return self._plugins.get(name) is plugin

    def register_plugin(self, name: str, plugin: Any, tags: Iterable[str] = ()) -> None:
        """Adds `plugin` for this process. Raises InputError if `name` is in use."""
        if name in self:
            raise InputError(Message(t"{self._group} already has a plugin named {name!r}."))
        self._plugins[name] = self.registered_plugins[name] = self._convert(name, plugin)
        self._specs[name] = [PluginSpec("", tuple(tags))]

    def get_plugin(self, name: str) -> T:
        """Imports and returns a plugin. Raises InputError if `name` is unknown or ambiguous, or its import fails."""
        if name not in self._plugins:
            self._plugins[name] = self._import_plugin(name)
        return self._plugins[name]

    def list_names(self, tag: str | None = None) -> list[str]:
        """Returns the names in order of registration, without importing any plugin."""
        return [name for name, specs in self._specs.items() if tag is None or tag in specs[0].tags]

    def load_plugins(self) -> Iterator[tuple[str, T]]:
        """Imports and yields each plugin with its name, built-in ones last. Skips, with a warning, one that fails."""
        for name in sorted(self._specs, key=self.is_builtin):
            try:
                plugin = self.get_plugin(name)
            except InputError as error:
                warn_once(str(error))
            else:
                yield name, plugin

    def _import_plugin(self, name: str) -> T:
        if name not in self:
            raise InputError(Message(t"{self._group} has no plugin named {name!r}.{suggest_name(name, self._specs)}"))
        spec, *duplicates = self._specs[name]
        if duplicates:
            distributions = " and ".join(duplicate.distribution for duplicate in self._specs[name])
            raise InputError(
                Message(t"{distributions} each define {name!r} in {self._group}. Rename or uninstall one.")
            )
        if self.is_builtin(name):
            return cast("T", resolve_name(spec.target))
        try:
            return self._convert(name, resolve_name(spec.target))
        except (Exception, SystemExit) as error:
            raise InputError(
                Message(
                    t"Cannot import the plugin {name!r} ({spec.target}) of {spec.distribution}: {describe_error(error)}"
                )
            ) from error
