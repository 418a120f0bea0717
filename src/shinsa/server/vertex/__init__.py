"""Vertex AI's evaluation and Agent Engine routes, so that Google's SDK can use this server."""
