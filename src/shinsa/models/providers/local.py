"""A Hugging Face model in this process, named `local/HF-NAME`."""

import asyncio
import threading
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from shinsa.core import Media, Message, Usage, describe_error
from shinsa.models.images import decode_image, is_image
from shinsa.models.limits.failures import Failure, FailureKind
from shinsa.models.providers.base import Json, JsonMode, Provider, ProviderCall, RawReply

LIBRARIES = ("torch", "torchvision", "transformers")
MIN_OUTPUT_TOKENS = 256

_generation_lock = threading.Lock()
"""Serializes calls, because each uses every core."""


class Local(Provider):
    """The provider that runs a model with `transformers`."""

    setting_names = {"temperature": "temperature", "top_p": "top_p", "top_k": "top_k"}
    json_modes = (JsonMode.TEXT,)

    def find_configuration_error(self) -> str | None:
        if not all(map(find_spec, LIBRARIES)):
            return Message("an in-process model needs the `local` extra: pip install 'shinsa[local]'")
        if self.settings.extra_body or self.settings.thinking_config.model_fields_set - {"include_thoughts"}:
            return Message("an in-process model supports neither extra_body nor thinking_config. Remove them.")
        return super().find_configuration_error()

    def connect(self) -> None:
        """There is no client. The model loads on the first call, off the event loop."""

    def build_body(self, call: ProviderCall) -> Json:
        parts = call.parts
        images = [self._decode_image(part) for part in parts if isinstance(part, Media)]
        max_output_tokens = call.max_output_tokens or max(MIN_OUTPUT_TOKENS, 2 * call.prompt.expected_tokens)
        return {"system": call.system, "parts": parts, "images": images, "max_output_tokens": max_output_tokens}

    async def post(self, body: Json) -> Json:
        cancelled = threading.Event()
        try:
            return await asyncio.to_thread(self._generate, body, cancelled)
        finally:
            cancelled.set()

    async def probe(self) -> None:
        """Does nothing, because an in-process model is always reachable."""

    def parse_reply(self, reply: Json) -> RawReply:
        raw_reply = RawReply(Usage(reply["input_tokens"], reply["output_tokens"]))
        raw_reply.add(reply["text"], truncated=reply["truncated"])
        return raw_reply

    def classify_error(self, error: Exception) -> Failure:
        kind = FailureKind.FATAL if isinstance(error, ImportError) else FailureKind.INVALID_REQUEST
        return Failure(kind, describe_error(error))

    def _decode_image(self, media: Media) -> Any:
        if not is_image(media):
            raise self.create_media_error(media)
        return decode_image(media)

    def _generate(self, body: Json, cancelled: threading.Event) -> Json:
        with _generation_lock:
            if cancelled.is_set():
                return {}
            processor, model = _load_model(self.endpoint.model)
            inputs = _build_inputs(processor, body)
            input_tokens = inputs["input_ids"].shape[1]
            max_output_tokens = body["max_output_tokens"]
            window = getattr(model.config.get_text_config(), "max_position_embeddings", None)
            if window and input_tokens + max_output_tokens > window:
                raise Failure(
                    FailureKind.REQUEST_TOO_LARGE,
                    Message(t"the prompt and the reply exceed the context window of {window:,} tokens"),
                )
            # As on a server, any sampling setting enables sampling, except that temperature 0 is greedy decoding.
            sampling = {} if self.sampling.get("temperature") == 0 else self.sampling
            stop = [lambda *_, **__: cancelled.is_set()]
            output_ids = model.generate(
                **inputs.to(model.device),
                **sampling,
                do_sample=bool(sampling),
                max_new_tokens=max_output_tokens,
                stopping_criteria=stop,
            )[0, input_tokens:]
            text = processor.decode(output_ids, skip_special_tokens=True).strip()
            return {
                "text": text,
                "input_tokens": input_tokens,
                "output_tokens": len(output_ids),
                "truncated": len(output_ids) >= max_output_tokens and not _ends_with_eos(model, output_ids),
            }


def _ends_with_eos(model: Any, output_ids: Any) -> bool:
    eos_ids = model.generation_config.eos_token_id
    return int(output_ids[-1]) in (eos_ids if isinstance(eos_ids, list) else [eos_ids])


@lru_cache(maxsize=2)
def _load_model(name: str) -> tuple[Any, Any]:
    import torch
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        supports_images = hasattr(config, "vision_config")
        processor_class: Any = transformers.AutoProcessor if supports_images else transformers.AutoTokenizer
        model_class: Any = (
            transformers.AutoModelForImageTextToText if supports_images else transformers.AutoModelForCausalLM
        )
        has_gpu = torch.cuda.is_available()
        model = model_class.from_pretrained(name, dtype="auto" if has_gpu else torch.float32, trust_remote_code=False)
        processor = processor_class.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        raise Failure(
            FailureKind.FATAL, Message(t"loading failed: {' '.join(describe_error(error).split())[:400]}")
        ) from None
    if getattr(getattr(processor, "image_processor", None), "do_image_splitting", False):
        # Tiles would enlarge a frame to 2,048 pixels and make it 13 images.
        processor.image_processor.do_image_splitting = False
    return processor, model.to("cuda") if has_gpu else model


def _build_inputs(processor: Any, body: Json) -> Any:
    supports_images = hasattr(processor, "image_processor")
    if body["images"] and not supports_images:
        raise Failure(FailureKind.INVALID_REQUEST, Message("the model does not accept images"))
    # A special token in the user's text would end the message or be read as an image placeholder.
    tokenizer = getattr(processor, "tokenizer", processor)
    # `all_special_tokens` omits added control tokens, such as Llama's <|start_header_id|>.
    added_tokens = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    special_tokens = [*tokenizer.all_special_tokens, *added_tokens]

    def build_content(parts: list[str | Media]) -> Any:
        texts = [_escape_special_tokens(part, special_tokens) if isinstance(part, str) else None for part in parts]
        blocks = [{"type": "image"} if text is None else {"type": "text", "text": text} for text in texts]
        return blocks if supports_images else "".join(filter(None, texts))

    messages = [{"role": "system", "content": build_content([body["system"]])}] if body["system"] else []
    messages.append({"role": "user", "content": build_content(body["parts"])})
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    images = {"images": body["images"]} if body["images"] else {}
    return processor(text=text, **images, add_special_tokens=False, return_tensors="pt")


def _escape_special_tokens(text: str, special_tokens: list[str]) -> str:
    for token in special_tokens:
        text = text.replace(token, f"{token[0]} {token[1:]}")
    return text
