"""Environment variables that apply to one run only, such as a judge's API key in the `.env` of the run's agent."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

_run_variables = ContextVar[Mapping[str, str]]("shinsa_run_variables", default=MappingProxyType({}))
_environment_lock = threading.RLock()
"""Held while a run's variables are in `os.environ`, so that no other run reads them."""


def get_run_variables() -> Mapping[str, str]:
    return _run_variables.get()


def copy_environment() -> dict[str, str]:
    """Returns the process environment, without any run's variables."""
    with _environment_lock:
        return os.environ.copy()


def get_variable(name: str, default: str = "") -> str:
    """Returns the value of `name` in the process environment, or else in the enclosing `use_variables` block."""
    with _environment_lock:
        return os.environ.get(name, _run_variables.get().get(name, default))


@contextmanager
def use_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Makes `variables` visible to `get_variable` in this task and its child tasks. `os.environ` is unchanged."""
    with _run_variables.set(variables):
        yield


@contextmanager
def export_variables() -> Iterator[dict[str, str]]:
    """Adds the run's variables to `os.environ`, and yields a copy of the result. Undoes every change at the end."""
    with _environment_lock:
        original = os.environ.copy()
        os.environ.update({name: value for name, value in _run_variables.get().items() if name not in original})
        try:
            yield os.environ.copy()
        finally:
            for name in os.environ.keys() - original.keys():
                del os.environ[name]
            os.environ.update(original.items() - os.environ.items())
