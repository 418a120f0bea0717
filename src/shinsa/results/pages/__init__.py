"""One run in the terminal and as HTML."""
