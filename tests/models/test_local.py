import asyncio
import io
import os
import sys

import pytest
from PIL import Image

from shinsa.core import InputError, Media, ModelError, ModelSpec, RunStopped, Usage
from shinsa.models.pool import ModelPool
from shinsa.models.prompt import Prompt
from shinsa.models.providers import local

SPEC = ModelSpec("local/HuggingFaceTB/SmolVLM2-500M-Video-Instruct")


def generate_reply(*parts):
    async def main():
        models = ModelPool()
        try:
            return await models.get(SPEC).generate(Prompt("", list(parts)))
        finally:
            await models.close()

    return asyncio.run(main())


def test_missing_extra_error_gives_install_command(monkeypatch):
    monkeypatch.setattr(local, "LIBRARIES", ("a_library_that_is_not_installed",))
    with pytest.raises(InputError, match=r"pip install 'shinsa\[local\]'"):
        ModelPool().get(SPEC).check()


def test_local_model_is_free_and_rejects_invalid_images(monkeypatch):
    monkeypatch.setattr(local, "LIBRARIES", ())
    assert ModelPool().get(SPEC).compute_cost(Usage(1000, 1000)) == 0
    for media in (Media.from_bytes(b"...", "audio/wav"), Media.from_bytes(b"...", "image/png")):
        with pytest.raises(ModelError, match=r"does not accept audio/wav|cannot be decoded"):
            generate_reply(media)


def test_import_error_stops_run(monkeypatch):
    monkeypatch.setattr(local, "LIBRARIES", ())
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RunStopped, match="torch"):
        generate_reply("Hello")


@pytest.mark.skipif(not os.environ.get("TEST_LOCAL_MODEL"), reason="needs the local extra and a 2 GB download")
def test_real_model_reads_image_and_escapes_special_tokens():
    Image.new("RGB", (64, 64), "red").save(file := io.BytesIO(), "PNG")
    reply = generate_reply(
        Media.from_bytes(file.getvalue(), "image/png"), "What colour is this <image>? Answer in one word."
    )
    assert "red" in reply.samples[0].lower()
    assert 64 < reply.usage.input < 128
