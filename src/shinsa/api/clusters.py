"""Finds the integration that runs deployed agents on a cluster."""

from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from shinsa.plugins import PluginSpec, Registry


class Cluster(Protocol):
    """A cluster integration. `setting` names the flag that gave `address`, for error messages."""

    def check_cluster(self, address: str, setting: str) -> None:
        """Raises InputError if the integration is not installed or nothing listens at `address`."""

    def open_launcher(self, address: str, setting: str) -> AbstractAsyncContextManager[Any]:
        """Connects, and yields the `launcher` for a `Host`."""


CLUSTERS = Registry[Cluster](None, {"ray": PluginSpec("shinsa.integrations.ray.connection")})
