"""A Griffe extension for the manual's Python reference. zensical.toml loads it."""

from typing import Any

import griffe


class BlockingNames(griffe.Extension):
    """Documents `evaluate_async` as `evaluate`, the blocking function that `make_sync` derives from it."""

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        if func.parent and func.parent.is_module and func.name.endswith("_async"):
            func.name = func.name.removesuffix("_async")
            func.labels.discard("async")
