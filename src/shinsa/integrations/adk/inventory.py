"""Extracts an ADK agent's instructions and tools from its definition or from a model request."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.models.llm_request import LlmRequest
from google.adk.sessions import InMemorySessionService, Session
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.function_tool import FunctionTool
from google.adk.workflow import START, BaseNode, Workflow
from msgspec.structs import replace

from shinsa.agents.adk_events import DEFAULT_USER
from shinsa.core import AgentInfo, Tool, clean_text, describe_error
from shinsa.formats.messages.genai import read_tools
from shinsa.integrations.adk.compat import list_wrapped_nodes

TOOLSET_TIMEOUT_SECONDS = 60
_TRANSFER_TEXT = re.compile(
    r"\n*You have a list of other agents to transfer to:.*?the only available agents for [^\n]*\n[^\n]*\n"
    r"(\nIf neither you nor the other agents [^\n]*\n)?",
    re.DOTALL,
)
_DYNAMIC_TEXT = re.compile(r"\n<<<BEGIN_SYSTEM_INSTRUCTION>>>\n(.*)\n<<<END_SYSTEM_INSTRUCTION>>>", re.DOTALL)


def walk_nodes(root: BaseNode) -> list[BaseNode]:
    """Returns `root` and all its descendants: sub-agents, workflow nodes and agents used as tools."""
    nodes_by_id: dict[int, BaseNode] = {}
    stack = [root]
    while stack:
        node = stack.pop()
        if id(node) not in nodes_by_id:
            nodes_by_id[id(node)] = node
            tool_agents = [getattr(tool, "agent", None) for tool in _get_direct_tools(node)]
            stack += reversed([*list_child_nodes(node), *(a for a in tool_agents if isinstance(a, BaseNode))])
    return list(nodes_by_id.values())


def list_child_nodes(node: BaseNode) -> list[BaseNode]:
    """Returns the sub-agents, the nodes used as tools, or the nodes of a workflow."""
    if isinstance(node, BaseAgent):
        tool_nodes = (getattr(tool, "node", tool) for tool in _get_direct_tools(node))
        return [*node.sub_agents, *(child for child in tool_nodes if isinstance(child, BaseNode))]
    if isinstance(node, Workflow):
        return [child for child in node.graph.nodes if child.name != START.name] if node.graph else []
    return list(list_wrapped_nodes(node))


def list_toolsets(root: BaseNode) -> list[BaseToolset]:
    instances = (tool for node in walk_nodes(root) for tool in _get_direct_tools(node) if isinstance(tool, BaseToolset))
    return list({id(toolset): toolset for toolset in instances}.values())


class AgentInventory:
    """The agents and tools under a root node, collected without running them."""

    def __init__(self) -> None:
        self.agents: list[AgentInfo] = []
        self.callable_tools: set[str] = set()
        """The tools that run in this process, and not inside the model."""
        self.problems: list[str] = []

    @classmethod
    async def collect(cls, root: BaseNode, state: dict[str, Any]) -> AgentInventory:
        inventory = cls()
        for node in walk_nodes(root):
            context = _create_context(node, state)
            tools = await inventory._collect_tools(node, context)
            if node is root or isinstance(node, BaseAgent):
                children = [child.name for child in list_child_nodes(node) if isinstance(child, BaseAgent)]
                instruction = await _resolve_instruction(node, context) if isinstance(node, LlmAgent) else ""
                inventory.agents.append(
                    AgentInfo(node.name, instruction, node.description, tools=tools, sub_agents=children)
                )
            else:
                inventory.agents[0].tools += tools
        return inventory

    async def _collect_tools(self, node: BaseNode, context: ReadonlyContext) -> list[Tool]:
        tools = []
        for item in _get_direct_tools(node):
            try:
                request = LlmRequest()
                request.append_tools(await _expand_tools(item, context))
                self.callable_tools.update(request.tools_dict)
                tools += extract_tools(request)
            except Exception as error:
                self.problems.append(f"{type(item).__name__} could not list its tools: {describe_error(error)}")
        return tools


def extract_instruction(agent: BaseAgent, request: LlmRequest) -> str:
    """Returns the request's system instruction, without the sentences that ADK adds to every agent's."""
    text = "\n\n".join(_iter_texts(request.config.system_instruction))
    identity = f'You are an agent. Your internal name is "{agent.name}".'
    text = text.replace(f'{identity} The description about you is "{agent.description}".', identity)
    text = _TRANSFER_TEXT.sub("", text.replace(f"\n\n{identity}", "").replace(identity, ""), count=1)
    if getattr(agent, "static_instruction", None):
        # With a static instruction, ADK sends the dynamic instruction in `contents`.
        dynamic = (_DYNAMIC_TEXT.search(part) for part in _iter_texts(request.contents))
        text += next((f"\n\n{match[1]}" for match in dynamic if match), "")
    return clean_text(text.strip())


def extract_tools(request: LlmRequest) -> list[Tool]:
    declared = [
        tool.model_dump(exclude_none=True) for tool in request.config.tools or () if hasattr(tool, "model_dump")
    ]
    return [_apply_read_only_hint(tool, request.tools_dict.get(tool.name)) for tool in read_tools(declared)]


def _get_direct_tools(node: BaseNode) -> list[Any]:
    if isinstance(node, LlmAgent):
        return node.tools
    return [tool] if isinstance(tool := getattr(node, "tool", None), BaseTool) else []


async def _expand_tools(item: Any, context: ReadonlyContext) -> list[BaseTool]:
    if isinstance(item, BaseToolset):
        return await asyncio.wait_for(item.get_tools_with_prefix(context), TOOLSET_TIMEOUT_SECONDS)
    if isinstance(item, BaseNode):
        [item] = LlmAgent(name="wrapper", tools=[item]).tools  # The constructor wraps a node in a tool.
    return [item if isinstance(item, BaseTool) else FunctionTool(item)]


def _apply_read_only_hint(info: Tool, tool: BaseTool | None) -> Tool:
    annotations = getattr(getattr(tool, "raw_mcp_tool", None), "annotations", None)
    # The MCP SDK renamed the field in its second version.
    hint = getattr(annotations, "read_only_hint", getattr(annotations, "readOnlyHint", None))
    if hint is None:
        hint = getattr(getattr(tool, "func", None), "read_only", None)
    return replace(info, read_only=hint) if isinstance(hint, bool) else info


def _create_context(node: BaseNode, state: dict[str, Any]) -> ReadonlyContext:
    session = Session(id="survey", app_name=node.name, user_id=DEFAULT_USER, state=dict(state))
    agent = node if isinstance(node, BaseAgent) else None
    return ReadonlyContext(
        InvocationContext(
            session_service=InMemorySessionService(),
            invocation_id=f"survey-{id(session)}",
            agent=agent,
            session=session,
        )
    )


async def _resolve_instruction(agent: LlmAgent, context: ReadonlyContext) -> str:
    root = agent.root_agent
    texts = []
    # A callable may need state that only a real conversation has.
    with suppress(Exception):
        if isinstance(root, LlmAgent) and root.global_instruction:
            texts.append((await root.canonical_global_instruction(context))[0])
    texts += _iter_texts(agent.static_instruction)
    with suppress(Exception):
        texts.append((await agent.canonical_instruction(context))[0])
    return clean_text("\n\n".join(filter(None, texts)).strip())


def _iter_texts(content: Any) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for item in content:
            yield from _iter_texts(item)
    elif content is not None:
        yield from _iter_texts(getattr(content, "parts", None) or getattr(content, "text", None))
