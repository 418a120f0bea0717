"""The Python API, which the command line, the pytest plugin and AgentEvaluator also use."""
