"""Sessions, memories and traces of deployed agents."""
