"""Applies edits to an ADK agent's model request."""

from collections.abc import Sequence
from typing import Any

from google.adk.models.llm_request import LlmRequest

from shinsa.agents.edits import edit_text
from shinsa.core import Edit


def edit_request(request: LlmRequest, agent: str, edits: Sequence[Edit]) -> None:
    config = request.config
    if isinstance(text := config.system_instruction or "", str):
        # Edit only the user's instruction, so that an added line precedes the sentences that ADK appends.
        instruction, identity, suffix = text.partition(f'You are an agent. Your internal name is "{agent}".')
        if (edited := edit_text(instruction, edits, agent)) != instruction:
            config.system_instruction = f"{edited.rstrip()}\n\n{identity}{suffix}" if identity else edited
    if config.tools:
        config.tools = [_edit_tool(tool, agent, edits) for tool in config.tools]


def _edit_tool(tool: Any, agent: str, edits: Sequence[Edit]) -> Any:
    """Returns an edited copy, because a tool may reuse one declaration object for every request."""
    if not getattr(tool, "function_declarations", None):
        return tool
    declarations = [
        declaration.model_copy(
            update={"description": edit_text(declaration.description or "", edits, agent, declaration.name) or None}
        )
        for declaration in tool.function_declarations
    ]
    return tool.model_copy(update={"function_declarations": declarations})
