"""Ray: evaluation workers and Ray Serve replicas. The driver keeps the models and the store."""
