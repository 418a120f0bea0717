"""Evaluation jobs that the server runs on request, and the saved sets that they read."""
