"""The simulated user of a scenario."""
