"""Identifies credentials among environment variables, and redacts them from text and records."""

import io
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any, TextIO, cast
from urllib.parse import quote, quote_plus

import msgspec

from shinsa.core.values import clean_text

MIN_SECRET_CHARS = 8
"""Redacting a shorter value, such as "true", would corrupt unrelated text."""

_CREDENTIAL_NAME = re.compile(
    r"(API|ACCESS|PRIVATE|SECRET|AUTH|SUBSCRIPTION|SIGNING|ENCRYPTION|MASTER|LICENSE)_?KEY"
    r"|(SECRET|TOKEN|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION)S?(_|$)|_(PASS|PWD)$"
)
_AMBIGUOUS_NAME = re.compile(r"KEY|AUTH|BEARER|COOKIE|SALT|SIGNATURE|(^|_)(PAT|SAS|JWT|PW)(_|$)")
_URL_NAME = re.compile(r"WEBHOOK|DSN")
_SETTING_NAME = re.compile(
    r"^(MAX|MIN|NUM|STOP|EOS|BOS|PAD)_|_(PATH|FILE|DIR|NAME|FIELD|TYPE|LIMIT|BUDGET|COUNT|TTL|URL|URI|ENDPOINT|SOCK)$"
)
_ORDINARY_VALUE = re.compile(r"[A-Za-z][a-z]{0,10}|\S+\.(json|pem|key|txt)")
"""A single word, which may occur in any answer, or a file name."""
_RANDOM_VALUE = re.compile(r"[A-Za-z0-9]{16}|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{8}")
_VENDOR_KEY = re.compile(r"(sk-|[sr]k_live_|AIza|gh[pous]_|github_pat_|xox[abp]-|AKIA|hf_|gsk_|eyJ)[\w.-]{16,}")
_EMBEDDED_SECRET = re.compile(
    r"://[^/:@\s]*:(?P<password>[^/@\s]+)@"
    r"|(?:key|token|secret|password|pwd|sig)\"?\s*[=:]\s*\"?(?P<parameter>[^&;,\"\s]+)"
    r"|(?:bearer|basic) (?P<header>[^\s,\"]+)",
    re.IGNORECASE,
)


def is_credential(name: str, value: str) -> bool:
    """Returns whether the whole `value` is a credential. `SORT_KEY=created_at` and `DB_PASSWORD=password` are not."""
    name = name.upper().replace("-", "_")
    if len(value) < MIN_SECRET_CHARS or _ORDINARY_VALUE.fullmatch(value):
        return False
    is_random = bool(_RANDOM_VALUE.search(value))
    if _VENDOR_KEY.fullmatch(value) or (is_random and _URL_NAME.search(name)):
        return True
    if _SETTING_NAME.search(name):
        return False
    return bool(_CREDENTIAL_NAME.search(name) or (is_random and _AMBIGUOUS_NAME.search(name)))


def _iter_replacements(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Yields each spelling of each credential in `value`, with its placeholder."""
    placeholder = f"[{name}]"
    credentials = [value, *value.splitlines()] if is_credential(name, value) else []
    for match in _EMBEDDED_SECRET.finditer(value):
        if password := match["password"]:
            yield f":{password}@", f":{placeholder}@"
        if password and is_credential("PASSWORD", password):
            credentials.append(password)
        elif is_credential("KEY", candidate := match["parameter"] or match["header"] or ""):
            credentials.append(candidate)
    for credential in map(str.strip, credentials):
        if len(credential) >= MIN_SECRET_CHARS:
            for spelling in (credential, quote(credential), quote_plus(credential), repr(credential)[1:-1]):
                yield spelling, placeholder


class Redactor:
    """Replaces the credentials among `variables` with their names, such as `[MAPS_API_KEY]`."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self._replacements: dict[str, str] = {}
        self._encoded_secrets: list[bytes] = []
        self.add_variables(variables or {})

    def add_variables(self, variables: Mapping[str, str | None]) -> None:
        replacements = dict(self._replacements)
        for name, value in variables.items():
            if value:
                replacements.update(_iter_replacements(name, clean_text(value.strip())))
        # The longest goes first, because one secret can contain another.
        self._replacements = dict(sorted(replacements.items(), key=lambda item: -len(item[0])))
        self._encoded_secrets = [msgspec.json.encode(secret)[1:-1] for secret in replacements]

    def redact[T](self, value: T) -> T:
        """Returns a redacted copy of a string, a record or JSON values, or `value` itself if it has no credential."""
        if not self._encoded_secrets:
            return value
        if not isinstance(value, str):
            encoded = msgspec.json.encode(value, enc_hook=str)
            if not any(secret in encoded for secret in self._encoded_secrets):
                return value
        return cast("T", self._replace_secrets(value))

    def _replace_secrets(self, value: Any) -> Any:
        if isinstance(value, str):
            for secret, placeholder in self._replacements.items():
                if secret in value:
                    value = value.replace(secret, placeholder)
        elif isinstance(value, list | tuple):
            return type(value)(map(self._replace_secrets, value))
        elif isinstance(value, dict):
            return {self._replace_secrets(key): self._replace_secrets(item) for key, item in value.items()}
        elif isinstance(value, msgspec.Struct):
            return msgspec.structs.replace(value, **self._replace_secrets(msgspec.structs.asdict(value)))
        return value


_PROCESS_REDACTOR = Redactor()
register_secrets = _PROCESS_REDACTOR.add_variables
"""Adds the credentials among the given variables to those that `redact_secrets` removes in this process."""
redact_secrets = _PROCESS_REDACTOR.redact


class _RedactedStream(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(redact_secrets(text))
        return len(text)


def _wrap_stream(stream: TextIO) -> TextIO:
    stream.flush()
    file = open(stream.fileno(), "wb", closefd=False)  # noqa: SIM115
    return _RedactedStream(file, stream.encoding, errors="backslashreplace", line_buffering=True)


def redact_standard_streams() -> None:
    """Redacts registered secrets from text written to `sys.stdout` and `sys.stderr`. Call it before importing code."""
    sys.stdout = _wrap_stream(sys.stdout)
    sys.stderr = _wrap_stream(sys.stderr)
