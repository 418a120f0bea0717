"""Agents that are called over HTTP."""
