"""Replaces the models that the model map matches with RPC proxies. API keys stay in the server."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from fnmatch import fnmatchcase
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.models.registry import LLMRegistry
from google.adk.workflow import BaseNode
from pydantic import BaseModel, Field, TypeAdapter

from shinsa.integrations.adk.hosted_services import dump_model
from shinsa.integrations.adk.inventory import walk_nodes
from shinsa.workers.rpc import RpcChannel


class ServerModel(BaseLlm):
    """An ADK model that forwards each request to the server's gateway."""

    channel: Any = Field(exclude=True, repr=False)

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse]:
        config = llm_request.config
        schema: Any = config.response_schema
        if isinstance(schema, BaseModel):
            schema = dump_model(schema.json_schema) if hasattr(schema, "json_schema") else dump_model(schema)
        elif schema is not None and not isinstance(schema, dict):
            schema = TypeAdapter(schema).json_schema()
        responses = self.channel.call(
            "model",
            model=self.model,
            contents=[*map(dump_model, llm_request.contents)],
            config=dump_model(config.model_copy(update={"response_schema": None, "http_options": None})),
            schema=schema,
            stream=stream,
        )
        async with aclosing(responses):
            async for response in responses:
                yield LlmResponse.model_validate(response)


def map_models(root: BaseNode, model_map: Mapping[str, str], channel: RpcChannel) -> None:
    def get_mapped_model(name: str) -> ServerModel | None:
        matches = (model for pattern, model in model_map.items() if fnmatchcase(name, pattern))
        model = model_map.get(name) or next(matches, None)
        return ServerModel(model=model, channel=channel) if model else None

    if not model_map:
        return
    for node in walk_nodes(root):
        if isinstance(node, LlmAgent) and isinstance(node.model, BaseLlm):
            node.model = get_mapped_model(node.model.model) or node.model
    # A model given by name is resolved on first use. This also covers agents that are created while serving.
    original_new_llm = LLMRegistry.new_llm
    LLMRegistry.new_llm = staticmethod(lambda model: get_mapped_model(model) or original_new_llm(model))  # type: ignore[method-assign]
