"""Chat message formats to and from turns."""
