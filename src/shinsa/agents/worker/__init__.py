"""Runs an agent that is named by a path or module in worker processes."""
