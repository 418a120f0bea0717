"""ADK's eval sets, configs and result files. Nothing here imports ADK."""
