"""Executes a job."""
