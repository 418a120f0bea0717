"""Which tools are sources."""

from shinsa.metrics.tools.effects import is_handoff

ANSWER_TOOLS = ("set_model_response", "final_answer")
"""Their arguments and results are the agent's own answer."""


def is_data_tool(name: str) -> bool:
    """Whether the tool can return facts, unlike a framework's control-flow tools."""
    return name not in ANSWER_TOOLS and (not is_handoff(name) or "load_" in name)
