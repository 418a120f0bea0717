"""The ADK agent. Set SHINSA_DEMO_MODEL to use a language model instead of the rules in `rules.py`."""

import os
from collections.abc import AsyncGenerator

from google.adk.agents import LlmAgent
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from .rules import INSTRUCTION, Exchange, choose_next_step
from .tools import book_trip, find_plans, search_destinations


class RuleBasedModel(BaseLlm):
    """A scripted model: it replies according to `rules.py`, and calls no language model."""

    model: str = "rule-based"

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse]:
        conversation = [Exchange("")]
        for content in llm_request.contents:
            parts = content.parts or []
            if results := [part.function_response for part in parts if part.function_response]:
                conversation[-1].results |= {result.name or "": result.response or {} for result in results}
            elif content.role == "user":
                conversation.append(Exchange("\n".join(part.text for part in parts if part.text)))
        step = choose_next_step(conversation)
        if isinstance(step, str):
            reply = types.Part(text=step)
        else:
            reply = types.Part.from_function_call(name=step.name, args=step.args)
        yield LlmResponse(content=types.Content(role="model", parts=[reply]), model_version=self.model)


def choose_model(name: str | None) -> BaseLlm | str:
    """Returns the model for `name`, such as `openai/NAME` or `gemini-2.5-flash`. Without `name`, the rules."""
    if not name:
        return RuleBasedModel()
    provider, _, model = name.partition("/")
    if provider == "anthropic":
        from google.adk.models.anthropic_llm import AnthropicLlm

        return AnthropicLlm(model=model)
    if provider in ("openai", "ollama"):
        from google.adk.integrations.openai import OpenAILlm

        if provider == "ollama":
            host = os.environ.get("OLLAMA_HOST", "localhost:11434").rstrip("/")
            url = host if "://" in host else f"http://{host}"
            return OpenAILlm(model=model, base_url=f"{url}/v1", api_key="none")
        base_url = os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
        return OpenAILlm(model=model, base_url=base_url, api_key=os.environ.get("OPENAI_API_KEY") or "none")
    return name


root_agent = LlmAgent(
    name="travel_agent",
    description="Suggests, plans and books trips within Japan.",
    model=choose_model(os.environ.get("SHINSA_DEMO_MODEL")),
    instruction=INSTRUCTION,
    tools=[search_destinations, find_plans, book_trip],
)
