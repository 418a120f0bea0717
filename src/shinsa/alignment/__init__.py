"""Learns judge guidelines from reviewers' labels."""
