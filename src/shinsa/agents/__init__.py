"""Loads and runs agents."""
