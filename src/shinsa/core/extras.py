"""Checks that an optional extra is installed, before the work that needs it starts."""

from functools import cache
from importlib.util import find_spec

from shinsa.core.errors import InputError
from shinsa.core.messages import Message

_MODULES_BY_EXTRA = {
    "bleu": ("sacrebleu",),
    "server": ("fastapi", "google_crc32c", "prometheus_client", "uv", "uvicorn"),
    "video": ("av",),
}


@cache
def require_extra(extra: str, feature: str) -> None:
    """Raises InputError with the install command if `extra` is missing. `feature` names what needs it."""
    if not all(map(find_spec, _MODULES_BY_EXTRA[extra])):
        raise InputError(
            Message(t"{feature} needs the `{extra}` extra. Install it with: pip install 'shinsa[{extra}]'")
        )
