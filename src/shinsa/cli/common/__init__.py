"""The flags, output and job handling that several commands share."""
