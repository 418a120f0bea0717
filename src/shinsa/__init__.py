"""Shinsa evaluates AI agents and says how far each score can be trusted.

`__init__.pyi` lists the exports. Each is imported on first use, so `import shinsa` is fast and has no side effects.
"""

from importlib import import_module

import lazy_loader

_get_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    return import_module("importlib.metadata").version("shinsa") if name == "__version__" else _get_export(name)
