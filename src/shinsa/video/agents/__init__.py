"""Agents that describe a work video as timed steps."""
