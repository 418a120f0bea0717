"""Replaces the credentials in a model's options with placeholders, so that the options can be stored and displayed."""

import hashlib
import re
from typing import Any

from msgspec.structs import replace

from shinsa.core import Message, ModelSpec, Simulator
from shinsa.core.secrets import is_credential, register_secrets
from shinsa.core.variables import get_variable

_PLACEHOLDER = re.compile(r"\$\{(SHINSA_[A-Z0-9_]+)\}")
_USER_INFO = re.compile(r"(?<=//).*(?=@)")
_QUERY_PARAMETER = re.compile(r"(?<=[?&])([^=&]+)=([^&]+)")
_PATH_SEGMENT = re.compile(r"(?<=/)[^/]+")
_KEY_NAME = re.compile(r"(^|api|access|auth|secret|[-_])(key|password|secret)$|^(sig|code|token|authorization)$", re.I)

_secrets: dict[str, str] = {}
"""The values of the placeholders that this process created, by variable name."""


def conceal_url(url: str) -> str:
    """Returns `url` with placeholders for its user information and for the keys in its path and query."""
    address = strip_credentials(url)

    def conceal_parameter(match: re.Match[str]) -> str:
        name, value = match.groups()
        is_key = _KEY_NAME.search(name) or is_credential(name, value)
        return f"{name}={_create_placeholder('URL_' + name, value, address)}" if is_key else match[0]

    url = _USER_INFO.sub(lambda match: _create_placeholder("URL_USERINFO", match[0], address), url)
    path, separator, query = url.partition("?")
    path = _PATH_SEGMENT.sub(
        lambda match: _create_placeholder("URL_KEY", match[0], address) if is_credential("", match[0]) else match[0],
        path,
    )
    return path + _QUERY_PARAMETER.sub(conceal_parameter, separator + query)


def strip_credentials(url: str) -> str:
    """Returns `url` without its user information and query, and with `[key]` for a key in its path."""
    return _PATH_SEGMENT.sub(
        lambda match: "[key]" if is_credential("", match[0]) or _PLACEHOLDER.fullmatch(match[0]) else match[0],
        re.sub(r"(?<=//).*@", "", url).partition("?")[0],
    )


def conceal_settings(value: Any, scope: str, name: str = "") -> Any:
    """Returns generation settings with placeholders for their credentials. `scope` identifies the model."""
    if isinstance(value, dict):
        return {key: conceal_settings(item, f"{scope}.{name}", str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [conceal_settings(item, f"{scope}.{index}", name) for index, item in enumerate(value)]
    if isinstance(value, str) and is_credential(name, value):
        return _create_placeholder(name, value, scope)
    return conceal_url(value) if isinstance(value, str) and value.startswith(("http://", "https://")) else value


def conceal_simulator_secrets(simulator: Simulator) -> Simulator:
    """Returns `simulator` with placeholders for the credentials in its settings and its model's `base_url`."""
    scope = "simulator"
    if model := simulator.model:
        base_url = model.base_url and conceal_url(model.base_url)
        scope = f"{model.name} {base_url}"
        model = replace(model, base_url=base_url, settings=conceal_settings(model.settings, scope))
    return replace(simulator, model=model, settings=conceal_settings(simulator.settings, scope))


def expand_secrets(value: Any) -> Any:
    """Returns a JSON value with each placeholder replaced by its credential. An unset placeholder is kept."""
    if isinstance(value, dict):
        return {key: expand_secrets(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(expand_secrets, value)]
    return _PLACEHOLDER.sub(lambda match: _get_secret(match[1]) or match[0], value) if isinstance(value, str) else value


def find_missing_secret(spec: ModelSpec) -> str | None:
    """Returns an error message that names the first variable that `spec` refers to and that is not set."""
    for option, value in (("base_url", spec.base_url), (Message("the generation settings"), spec.settings)):
        for variable in _PLACEHOLDER.findall(str(value)):
            if not _get_secret(variable):
                detail = Message(", as USER:PASSWORD") if "_URL_USERINFO_" in variable else ""
                return Message(t"credentials are not stored with a run. Set {variable} to the one in {option}{detail}.")
    return None


def _create_placeholder(name: str, secret: str, scope: str) -> str:
    """The variable's name does not depend on `secret`, so it reveals nothing and survives a key rotation."""
    if _PLACEHOLDER.search(secret):
        return secret
    suffix = hashlib.sha256(scope.encode(errors="replace")).hexdigest()[:6]
    variable = re.sub(r"[^A-Z0-9]+", "_", f"SHINSA_{name}_{suffix}".upper())
    _secrets[variable] = secret
    _register_secret(secret)
    return f"${{{variable}}}"


def _get_secret(variable: str) -> str:
    if variable not in _secrets and (secret := get_variable(variable)):
        _register_secret(secret)
        return secret
    return _secrets.get(variable, "")


def _register_secret(secret: str) -> None:
    """Also registers the password of `USER:PASSWORD` and the token of `Bearer TOKEN`."""
    for value in (secret, secret.partition(":")[2], secret.partition(" ")[2]):
        register_secrets({"MODEL_API_KEY": value})
