"""Validates and builds an instance's environment variables."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from shinsa.core import InputError, Message

MAX_VALUE_CHARS = 32_000

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
_INHERITED_NAMES = ("PATH", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "LD_LIBRARY_PATH")
_SHELL_NAMES = ("HOME", "USER", "LOGNAME", "HOSTNAME", "PWD", "SHELL", "TERM", "COLUMNS", "VIRTUAL_ENV", "CI", "_")
_DEFAULTS = {
    "PYTHONUTF8": "1",
    "PYTHONUNBUFFERED": "1",
    # Stop libraries from loading the server's .env from a parent directory, and from making network requests.
    "PYTHON_DOTENV_DISABLED": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "True",
}
_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_GOOGLE_TELEMETRY_VARIABLES = ("GOOGLE_CLOUD_AGENT_ENGINE_ENABLE_TELEMETRY", "GOOGLE_CLOUD_AGENT_ENGINE_ID")


def check_variables(env_vars: Mapping[str, str]) -> None:
    for name, value in env_vars.items():
        if not _NAME.fullmatch(name):
            # The text after an "=" may be the secret.
            raise InputError(Message(t"env_vars: {name.partition('=')[0][:40]!r} is not a variable's name."))
        if "\0" in value or len(value) > MAX_VALUE_CHARS:
            raise InputError(Message(t"env_vars: {name} contains a NUL or more than {MAX_VALUE_CHARS:,} characters."))


def get_inherited_variables(*prefixes: str) -> dict[str, str]:
    """Returns the server's machine-level variables, and those whose names start with one of `prefixes`."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED_NAMES or name.upper().startswith(prefixes)
    }


def is_machine_variable(name: str) -> bool:
    """Returns whether `name` describes the machine or the process, so that an instance does not need the deployer's."""
    return name in (*_INHERITED_NAMES, *_DEFAULTS, *_SHELL_NAMES) or name.startswith(
        ("PYTHON", "PYTEST_", "SHINSA_HOME", "XDG_")
    )


def build_instance_variables(env_vars: Mapping[str, str], home: Path, packages: Path | None) -> dict[str, str]:
    capture = env_vars.get(_CAPTURE_VARIABLE, "").lower() not in ("", "0", "false", "no_content")
    server_variables = {"HOME": str(home), "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS": str(capture).lower()}
    variables = (
        get_inherited_variables()
        | _DEFAULTS
        | server_variables
        | {name: env_vars[name] for name in env_vars if name not in _GOOGLE_TELEMETRY_VARIABLES}
    )
    if capture:
        # "true" sends the messages only to log records, but the server stores spans.
        variables[_CAPTURE_VARIABLE] = "SPAN_ONLY"
    if packages:
        for name, directory in (("PYTHONPATH", packages), ("PATH", packages / "bin")):
            variables[name] = os.pathsep.join(filter(None, (str(directory), variables.get(name))))
    return variables
