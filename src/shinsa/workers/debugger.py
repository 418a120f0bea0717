"""`breakpoint()` in a worker. Time at the debugger's prompt must not expire a timeout."""

import sys
import threading
from typing import Any

DEBUGGER_STARTED = threading.Event()
"""Set for the remaining life of the worker, which then enforces no timeout."""


def start_debugger(**options: Any) -> None:
    """A `sys.breakpointhook` that starts pdb in the caller's frame."""
    import pdb

    DEBUGGER_STARTED.set()
    debugger = pdb.Pdb(mode="inline", nosigint=True)
    if header := options.pop("header", None):
        debugger.message(header)
    debugger.set_trace(sys._getframe(1), **options)
