"""Resolves a model name and the environment to a protocol, a URL and an API key."""

import inspect
import re
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from shinsa.core import InputError, Message, ModelSpec, Price, suggest_name
from shinsa.core.messages import get_error_message
from shinsa.core.variables import get_variable
from shinsa.models.secrets import expand_secrets, find_missing_secret, strip_credentials
from shinsa.plugins import PluginSpec, Registry


@dataclass(frozen=True)
class Service:
    """The defaults for a model name prefix such as `openai/`. The first variable that is set is used."""

    protocol: str
    url: str
    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]


def _create_openai_service(prefix: str, url: str = "") -> Service:
    return Service("openai", url, (f"{prefix}_API_BASE",), (f"{prefix}_API_KEY",))


_GOOGLE_KEYS = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
_OLLAMA = Service("ollama", "http://127.0.0.1:11434", ("OLLAMA_API_BASE", "OLLAMA_HOST"), ("OLLAMA_API_KEY",))
SERVICES = {
    "openai": Service(
        "openai", "https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY",)
    ),
    "gemini": Service("gemini", "https://generativelanguage.googleapis.com", ("GOOGLE_GEMINI_BASE_URL",), _GOOGLE_KEYS),
    "vertex_ai": Service("vertex", "https://aiplatform.googleapis.com", ("GOOGLE_VERTEX_BASE_URL",), _GOOGLE_KEYS),
    "anthropic": Service(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    "bedrock": Service(
        "anthropic",
        "https://bedrock-runtime.{region}.amazonaws.com",
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"),
        ("AWS_BEARER_TOKEN_BEDROCK",),
    ),
    "local": Service("local", "", (), ()),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "azure": Service(
        "openai",
        "",
        ("AZURE_API_BASE", "AZURE_OPENAI_ENDPOINT"),
        ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN", "AZURE_AD_TOKEN"),
    ),
    "hosted_vllm": _create_openai_service("HOSTED_VLLM"),
    "litellm_proxy": _create_openai_service("LITELLM_PROXY"),
    "lm_studio": _create_openai_service("LM_STUDIO"),
    "deepseek": _create_openai_service("DEEPSEEK", "https://api.deepseek.com"),
    "groq": _create_openai_service("GROQ", "https://api.groq.com/openai/v1"),
    "mistral": _create_openai_service("MISTRAL", "https://api.mistral.ai/v1"),
    "openrouter": _create_openai_service("OPENROUTER", "https://openrouter.ai/api/v1"),
    "xai": _create_openai_service("XAI", "https://api.x.ai/v1"),
}
_PROVIDER_CLASSES = {
    "openai": "openai:OpenAI",
    "gemini": "gemini:Gemini",
    "vertex": "gemini:Gemini",
    "anthropic": "anthropic:Anthropic",
    "ollama": "ollama:Ollama",
    "local": "local:Local",
}
_PROTOCOLS_BY_NAME = {prefix: service.protocol for prefix, service in SERVICES.items()} | {"vertex": "vertex"}


def _check_provider(_name: str, plugin: Any) -> Any:
    if not isinstance(plugin, type) or not hasattr(plugin, "generate_reply") or inspect.isabstract(plugin):
        raise TypeError("a provider must be a subclass of ModelProvider that defines generate_reply")
    return plugin


PROVIDERS: Registry[Any] = Registry(
    "shinsa.providers",
    {
        name: PluginSpec(f"shinsa.models.providers.{_PROVIDER_CLASSES[protocol]}")
        for name, protocol in _PROTOCOLS_BY_NAME.items()
    },
    _check_provider,
)
"""The Provider class for each model name prefix."""
_BARE_NAMES = {
    "gemini": re.compile(r"(models/)?(gemini|gemma)-[^:]+$"),
    "vertex_ai": re.compile(r"projects/[^/]+/locations/"),
    "openai": re.compile(r"(ft:)?(gpt-|chatgpt-|o\d(-|$))"),
    "anthropic": re.compile(r"claude-"),
}
_BEDROCK_CLAUDE = re.compile(r"arn:|([\w-]+\.)?anthropic\.")
_VERTEX_URL = re.compile(r"https://([a-z0-9-]+-)?aiplatform\.((us|eu)\.rep\.)?googleapis\.com(/|$)")
_REGION = re.compile(r"[a-z0-9-]+")
_CREDENTIAL_CHAINS = {"azure": ("Entra ID", "azure", "azure.identity"), "bedrock": ("AWS", "botocore", "boto3")}
"""For each prefix: the name of its credentials, and the modules of its extra, in import order."""


@dataclass(frozen=True)
class Endpoint:
    """The server, model and credentials for a model spec."""

    protocol: str
    model: str
    """The model name that is sent to the server."""
    url: str = field(default="", repr=False)
    is_custom: bool = False
    """True if `url` is not the vendor's default."""
    is_trusted: bool = False
    """True if the host of `url` is the vendor's or is set in the environment, and so may receive its credentials."""
    uses_default_credentials: bool = False
    """True if the credential chain of Google Cloud, AWS or Azure is used instead of `key`."""
    key: str | None = field(default=None, repr=False)
    key_hint: str = ""
    """A sentence for error messages that names the key's variable, or says how to set one."""
    project: str | None = None
    location: str | None = None
    configuration_error: str | None = None
    """The configuration error, if any. It is not raised here, because batch files and cached verdicts need no call."""
    prefix: str = ""
    price: Price | None = None
    """The price that a provider plugin declares."""

    @property
    def address(self) -> str:
        """The URL without credentials or query, which is safe to display and store."""
        return strip_credentials(self.url)

    def redact_secrets(self, text: str) -> str:
        """Redacts the key and URL password in `text`. Servers quote a rejected key, in full or partly masked."""
        password = re.search(r"//[^:]*:(.*)@", self.url)
        for secret in (self.key, password and password[1]):
            # A placeholder such as "x" or "none" is not a secret, and redacting it would corrupt the message.
            if secret and len(secret) >= 6:
                text = text.replace(secret, "[key]")
        redacted = re.sub(r"[\w-]{0,20}\*{4,}[\w-]{0,20}", "[key]", text)
        return text if redacted == text else redacted


def get_first_variable(*variables: str) -> tuple[str | None, str | None]:
    """Returns the name and value of the first of these environment variables that is not blank."""
    return next(((name, value) for name in variables if (value := get_variable(name).strip())), (None, None))


def uses_vertex() -> bool:
    _, value = get_first_variable("GOOGLE_GENAI_USE_ENTERPRISE", "GOOGLE_GENAI_USE_VERTEXAI")
    return (value or "").lower() in ("1", "true")


def resolve_endpoint(spec: ModelSpec) -> Endpoint:
    """Returns the endpoint of `spec`. A configuration error is returned in the endpoint instead of being raised."""
    prefix, model = _split_name(spec)
    base_url = expand_secrets(spec.base_url)
    if model and _is_plugin_prefix(prefix):
        endpoint = _resolve_plugin(spec, prefix, model, base_url)
    elif prefix not in SERVICES or not model:
        return Endpoint("openai", spec.name.strip(), configuration_error=_format_unknown_name(spec.name))
    elif prefix == "local":
        return Endpoint("local", model, "localhost")
    else:
        endpoint = _resolve_service(spec, prefix, model, base_url)
    error = find_missing_secret(spec) or endpoint.configuration_error or _find_key_error(endpoint, spec)
    return replace(endpoint, configuration_error=error)


def _resolve_service(spec: ModelSpec, prefix: str, model: str, base_url: str | None) -> Endpoint:
    service = SERVICES[prefix]
    endpoint = _resolve_platform(Endpoint(service.protocol, model, service.url, prefix=prefix))
    vendor_url = endpoint.url
    default_url = _normalize_url(prefix, get_first_variable(*service.url_variables)[1] or vendor_url)
    url = _normalize_url(prefix, base_url) if base_url else default_url
    if not _is_url(url):
        setting_name = "base_url" if base_url else service.url_variables[0]
        return replace(
            endpoint, configuration_error=Message(t"set {setting_name} to the server's http:// or https:// URL.")
        )
    # A config file may be untrusted, so the vendor's credentials are not sent to a `base_url` on another host.
    is_trusted = any(
        _is_url(trusted) and urlsplit(trusted)[:2] == urlsplit(url)[:2] for trusted in (default_url, vendor_url)
    ) or (prefix == "vertex_ai" and bool(_VERTEX_URL.match(url)))
    endpoint = replace(endpoint, url=url, is_custom=url != vendor_url, is_trusted=is_trusted)
    return _resolve_credentials(endpoint, spec.api_key_env)


def _resolve_platform(endpoint: Endpoint) -> Endpoint:
    """Sets the protocol, project, region and regional URL of a model on Bedrock or Vertex AI."""
    if endpoint.prefix == "bedrock":
        region = get_first_variable("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_REGION_NAME")[1] or ""
        return replace(
            endpoint,
            protocol="anthropic" if _BEDROCK_CLAUDE.match(endpoint.model) else "openai",
            url=endpoint.url.format(region=region),
            location=region,
            configuration_error=None
            if _REGION.fullmatch(region)
            else Message("set AWS_REGION to a region such as us-east-1."),
        )
    if endpoint.prefix != "vertex_ai":
        return endpoint
    match = re.match(r"projects/([^/]+)/locations/([^/]+)/", endpoint.model)
    project = match[1] if match else get_first_variable("GOOGLE_CLOUD_PROJECT", "VERTEXAI_PROJECT")[1]
    location = match[2] if match else get_first_variable("GOOGLE_CLOUD_LOCATION", "VERTEXAI_LOCATION")[1] or "global"
    # The location becomes part of the host name that receives the credentials.
    if not _REGION.fullmatch(location):
        return replace(
            endpoint, configuration_error=Message(t"the location {location!r} is not a Google Cloud region.")
        )
    endpoint = replace(endpoint, project=project, location=location)
    if not (model := endpoint.model.rpartition("/")[2]).startswith("claude"):
        return endpoint
    host = (
        f"aiplatform.{location}.rep" if location in ("us", "eu") else f"{location}-aiplatform".removeprefix("global-")
    )
    return replace(endpoint, protocol="anthropic", model=model, url=f"https://{host}.googleapis.com")


def _resolve_credentials(endpoint: Endpoint, key_variable: str | None) -> Endpoint:
    """Uses `key_variable` if it is set. Otherwise only a trusted host gets credentials from the environment."""
    if not key_variable and not endpoint.is_trusted:
        return replace(
            endpoint, key_hint=Message("No key was sent. With base_url, set api_key_env to the key's variable name.")
        )
    variables = (key_variable,) if key_variable else SERVICES[endpoint.prefix].key_variables
    variable, key = get_first_variable(*variables)
    hint = Message(t"The key came from {variable}.") if variable else Message(t"Set {' or '.join(variables)}.")
    if key_variable:
        return replace(endpoint, key=key, key_hint=hint)
    uses_default_credentials = False
    if endpoint.prefix == "vertex_ai":
        # As in Google's SDK, a project selects default credentials, and a key alone selects express mode.
        key = None if endpoint.project or endpoint.protocol == "anthropic" else key
        uses_default_credentials = bool(endpoint.project) or (not key and _has_google_credentials_file())
        if uses_default_credentials:
            hint = Message(
                "Google's default credentials were used. Run `gcloud auth application-default login` to renew them."
            )
        elif not key:
            hint = Message(
                t"Set GOOGLE_CLOUD_PROJECT{'' if endpoint.protocol == 'anthropic' else Message(' or GOOGLE_API_KEY')}."
            )
    elif endpoint.prefix in _CREDENTIAL_CHAINS and not key:
        name, package, module = _CREDENTIAL_CHAINS[endpoint.prefix]
        uses_default_credentials = bool(find_spec(package) and find_spec(module))
        hint = (
            Message(t"The default {name} credential chain was used, because {variables[0]} is not set.")
            if uses_default_credentials
            else Message(t"Set {variables[0]}, or for {name} credentials run: pip install 'shinsa[{endpoint.prefix}]'")
        )
    return replace(endpoint, key=key, key_hint=hint, uses_default_credentials=uses_default_credentials)


def _has_google_credentials_file() -> bool:
    directory = Path(get_variable("CLOUDSDK_CONFIG") or Path(get_variable("APPDATA") or "~/.config") / "gcloud")
    default_path = directory.expanduser() / "application_default_credentials.json"
    return bool(get_variable("GOOGLE_APPLICATION_CREDENTIALS")) or default_path.is_file()


def _is_plugin_prefix(prefix: str) -> bool:
    return not PROVIDERS.is_builtin(prefix) and prefix in PROVIDERS


def _resolve_plugin(spec: ModelSpec, prefix: str, model: str, base_url: str | None) -> Endpoint:
    key = get_first_variable(spec.api_key_env)[1] if spec.api_key_env else None
    endpoint = Endpoint(prefix, model, base_url or f"plugin:{prefix}", is_custom=True, key=key, prefix=prefix)
    try:
        return replace(endpoint, price=PROVIDERS.get_plugin(prefix).get_price(model))
    except InputError as error:
        return replace(endpoint, configuration_error=get_error_message(error))


def _split_name(spec: ModelSpec) -> tuple[str, str]:
    name = spec.name.strip()
    prefix, slash, model = name.partition("/")
    if slash and (prefix in SERVICES or _is_plugin_prefix(prefix)):
        return prefix, model
    for prefix, pattern in _BARE_NAMES.items():
        if pattern.match(name):
            return "vertex_ai" if prefix == "gemini" and uses_vertex() else prefix, name.removeprefix("models/")
    return ("openai" if spec.base_url else ""), name


def _format_unknown_name(name: str) -> str:
    prefix, slash, _ = name.partition("/")
    prefixes = [*SERVICES, *filter(_is_plugin_prefix, PROVIDERS.list_names())]
    hint = suggest_name(prefix, prefixes) if slash and prefix not in prefixes else ""
    return Message(
        t"the name does not identify a provider and a model. Use gemini-NAME, anthropic/NAME, ollama/NAME, "
        t"or openai/NAME for any OpenAI-compatible server.{hint}"
    )


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False


def _normalize_url(prefix: str, url: str) -> str:
    """Normalizes the URL formats that the provider's own tools and LiteLLM accept."""
    url = url.strip().rstrip("/")
    protocol = SERVICES[prefix].protocol
    if not url:
        return url
    if prefix == "azure":
        return f"{url.partition('/openai/')[0].removesuffix('/openai')}/openai/v1"
    if protocol == "ollama" and "://" not in url:
        url = f"http://{url}" if re.search(r":\d+", url) else f"http://{url}:11434"
    if protocol in ("ollama", "anthropic"):
        return url.removesuffix("/messages").removesuffix("/v1")
    return url.removesuffix("/chat/completions")


def _find_key_error(endpoint: Endpoint, spec: ModelSpec) -> str | None:
    if endpoint.key:
        if not (endpoint.key.isascii() and endpoint.key.isprintable()):
            return Message(t"the API key contains a line break or a non-ASCII character. {endpoint.key_hint}")
    elif spec.api_key_env:
        # The value is not quoted, because it is sometimes the key itself.
        return Message("the environment variable that api_key_env names is not set.")
    elif not (
        endpoint.uses_default_credentials
        or endpoint.protocol == "ollama"
        or (endpoint.is_custom and endpoint.prefix != "azure")
    ):
        return Message(t"no API key is set. {endpoint.key_hint}")
    if (endpoint.prefix, endpoint.protocol) == ("vertex_ai", "anthropic") and not (
        endpoint.project or endpoint.uses_default_credentials
    ):
        return Message("Claude on Vertex AI requires a project. Set GOOGLE_CLOUD_PROJECT.")
    return None
