"""Metrics on tool calls."""
