"""Groups failures by cause, and suggests fixes."""
