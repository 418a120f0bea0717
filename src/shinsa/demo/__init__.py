"""The sample agents, cases and videos of `shinsa demo`."""
