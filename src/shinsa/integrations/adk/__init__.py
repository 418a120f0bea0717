"""Google ADK: its agents, hosted runtime, services and custom metrics."""
