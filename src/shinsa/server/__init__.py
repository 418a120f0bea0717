"""The HTTP server that `shinsa serve` runs."""
