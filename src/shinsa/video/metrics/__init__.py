"""Metrics for timed steps and work descriptions."""
