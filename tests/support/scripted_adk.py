"""An ADK model that returns scripted responses."""

import inspect
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.genai import types


class ScriptedLlm(BaseLlm):
    """Advances one step for each tool result since the last user message.

    A step is a text, a part, a list of parts, a response, or a function from the request to one of those.
    """

    model: str = "scripted"
    steps: list[Any]

    async def generate_content_async(self, llm_request, stream=False):
        step_index = 0
        for content in llm_request.contents:
            has_tool_result = any(part.function_response for part in content.parts)
            if has_tool_result:
                step_index += 1
            elif content.role == "user":
                step_index = 0
        step = self.steps[min(step_index, len(self.steps) - 1)]
        if callable(step):
            step = step(llm_request)
            step = await step if inspect.isawaitable(step) else step
        if not isinstance(step, LlmResponse):
            step = types.Part(text=step) if isinstance(step, str) else step
            parts = step if isinstance(step, list) else [step]
            usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=10, candidates_token_count=2)
            step = LlmResponse(content=types.Content(role="model", parts=parts), usage_metadata=usage)
        yield step


def build_scripted_agent(*steps, name="root", **fields):
    return LlmAgent(name=name, model=ScriptedLlm(steps=list(steps)), **fields)


def build_function_call(tool, **args):
    return types.Part.from_function_call(name=tool, args=args)


def format_transcript(request):
    """Returns the texts that the model was sent, with their roles."""
    return " | ".join(f"{c.role}: {part.text}" for c in request.contents for part in c.parts if part.text)


class Overloaded(Exception):
    def __init__(self, code=429):
        super().__init__(f"status {code}")
        self.code, self.status = code, "RESOURCE_EXHAUSTED" if code == 429 else "INVALID_ARGUMENT"
