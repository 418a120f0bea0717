"""Selects the vision model and the output language of the video agents."""

import os
import re

from msgspec.structs import replace

from shinsa.core import InputError, ModelSpec, suggest_name
from shinsa.models.pool import Model, ModelPool

MODEL_VARIABLE = "SHINSA_VIDEO_MODEL"
LOCAL_MODEL = "local/HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
LANGUAGES = {"en": "English", "ja": "Japanese"}

_JAPANESE = re.compile(r"[ぁ-ヿ一-鿿]")


def choose_model(model: str | ModelSpec | None, models: ModelPool) -> Model:
    """Returns `model`, else the one in SHINSA_VIDEO_MODEL, else the local model.

    An API key alone selects nothing, so video leaves the machine only for an explicitly named model.
    """
    explicit_model = model or os.environ.get(MODEL_VARIABLE, "").strip()
    spec = explicit_model if isinstance(explicit_model, ModelSpec) else ModelSpec(explicit_model or LOCAL_MODEL)
    if is_caption_only(spec):
        spec = replace(spec, settings={"temperature": 0} | spec.settings)
    selected_model = models.get(spec)
    try:
        selected_model.check()
    except InputError as error:
        if explicit_model:
            raise
        hint = f"Or name a vision model, such as gemini-3.8-flash or ollama/qwen3-vl, in --model or {MODEL_VARIABLE}."
        raise InputError(f"{error}. {hint}") from None
    return selected_model


def is_caption_only(spec: ModelSpec) -> bool:
    """Whether the model can caption one image, but supports neither response schemas nor video."""
    return "smolvlm" in spec.name.lower()


def choose_language(language: str | None, request: str) -> str:
    """Returns `language` if set, else the language of `request`, else that of SHINSA_LANG."""
    if language is None:
        is_japanese = (
            _JAPANESE.search(request) if request.strip() else os.environ.get("SHINSA_LANG", "").startswith("ja")
        )
        return "ja" if is_japanese else "en"
    if language not in LANGUAGES:
        raise InputError(f"language must be en or ja; got {language!r}.{suggest_name(language, LANGUAGES)}")
    return language
