"""Serializes values between a process and its workers. Media that both sides hold is sent as its digest."""

import io
import pickle
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any

from shinsa.core import InputError, Media, ModelError, RunStopped, ShinsaError, describe_error


def serialize_value(value: Any, is_shared: Callable[[Media], bool]) -> bytes:
    """Pickles `value`. Media content is included unless `is_shared` returns True for it."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: Any) -> Any:
            if not (isinstance(item, Media) and item.digest):
                return None
            return item.mime_type, item.digest, item.uri, None if is_shared(item) else item.read()

    payload = io.BytesIO()
    Pickler(payload).dump(value)
    return payload.getvalue()


def deserialize_value(payload: bytes, get_media: Callable[[str], Media]) -> Any:
    """Unpickles `payload`. `get_media` returns the shared media for a digest."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pid: Any) -> Media:
            mime_type, digest, uri, content = pid
            if content is not None:
                return Media.from_bytes(content, mime_type, uri)
            media = copy(get_media(digest))
            media.mime_type, media.uri = mime_type, uri
            return media

    return Unpickler(io.BytesIO(payload)).load()


async def capture_result(awaitable: Awaitable[Any]) -> Any:
    """Returns the result, or the exception as a ShinsaError, which the receiver can always unpickle."""
    try:
        return await awaitable
    except Exception as error:
        error_type = next((cls for cls in (RunStopped, ModelError, InputError) if isinstance(error, cls)), ShinsaError)
        return error_type(describe_error(error))


def unwrap_result(result: Any) -> Any:
    """Returns a result of `capture_result`, or raises it if it is an error."""
    if isinstance(result, ShinsaError):
        raise result
    return result
