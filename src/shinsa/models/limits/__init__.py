"""Concurrency limits, retries, timeouts and health checks for model calls."""
