import os

import httpx2

from shinsa.extend import ModelProvider, ModelRequest, Price, Reply, Usage


class AcmeProvider(ModelProvider):
    """Calls the text generation server of Acme, a fictional company, at ACME_URL."""

    async def generate_reply(self, request: ModelRequest) -> Reply:
        body = {"model": request.model, "system": request.system, "text": request.text, "schema": request.schema}
        async with httpx2.AsyncClient(timeout=None) as client:
            response = await client.post(f"{os.environ['ACME_URL']}/generate", json=body | request.settings)
        result = response.raise_for_status().json()
        return Reply([result["text"]], Usage(result["input_tokens"], result["output_tokens"]))

    @classmethod
    def get_price(cls, model: str) -> Price:
        return Price(input=0.5, output=2.0)
