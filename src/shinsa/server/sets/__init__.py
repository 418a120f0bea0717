"""Saved sets of cases. A set is an uploaded file, which never changes, and the edits of its cases."""
