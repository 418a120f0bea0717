"""The store's error type."""

from shinsa.core import RunStopped


class StoreError(RunStopped):
    """The store cannot be read or written, as when the disk is full."""
