"""Starts, calls and stops child processes."""
