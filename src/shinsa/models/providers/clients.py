"""Creates the vendors' SDK clients, each with only the credentials that its endpoint may receive."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from shinsa.core import Message, describe_error
from shinsa.core.variables import get_variable
from shinsa.models.endpoints import Endpoint
from shinsa.models.limits.failures import Failure, FailureKind

NO_KEY = "none"
"""The key for an endpoint that needs none. Without a value, an SDK would read a key from the environment."""
CONNECT_SECONDS = 10.0
SDK_TIMEOUT_SECONDS = 600.0
"""The timeout of a client that does its own retries, and so is not under a HealthMonitor."""
AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"

_CREDENTIAL_ERRORS = {
    "ClientAuthenticationError",
    "DefaultCredentialsError",
    "NoCredentialsError",
    "PartialCredentialsError",
    "ProfileNotFound",
    "RefreshError",
    "SSOError",
    "TokenRetrievalError",
}
"""The exception classes of azure-identity, google-auth and botocore for missing or rejected credentials."""


def build_http_options(endpoint: Endpoint) -> dict[str, Any]:
    """Returns HTTP client arguments. HealthMonitor and Limiter enforce timeouts and concurrency."""
    import httpx2

    options = {
        "timeout": httpx2.Timeout(None, connect=CONNECT_SECONDS),
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        # A redirect would send the key and the user's data to a host that the user did not configure.
        "follow_redirects": False,
        # An HTTP proxy cannot reach a loopback address, and must not receive its requests.
        "trust_env": urlsplit(endpoint.url).hostname not in ("localhost", "127.0.0.1", "::1"),
    }
    if endpoint.url.startswith("http://"):
        import ssl

        # Plain HTTP needs no certificates, and loading them is most of the cost of a client.
        options["verify"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return options


def create_openai_client(endpoint: Endpoint, max_retries: int = 0) -> Any:
    """Returns an `AsyncOpenAI` for OpenAI, Azure, Bedrock or a compatible server."""
    import openai

    options = _build_client_options(endpoint, max_retries)
    if endpoint.prefix == "bedrock":
        from openai.providers import bedrock

        names = ("access_key_id", "secret_access_key", "session_token", "profile")
        provider = bedrock(
            endpoint="runtime",
            region=endpoint.location,
            base_url=f"{endpoint.url}/openai/v1",
            **_get_aws_credentials(endpoint, names),
        )
        client = openai.AsyncOpenAI(provider=provider, **options)
    else:
        key = _create_entra_token_provider() if endpoint.uses_default_credentials else endpoint.key or NO_KEY
        client = openai.AsyncOpenAI(api_key=key, base_url=endpoint.url, **options)
    if endpoint.prefix != "openai" or not endpoint.is_trusted:
        # The SDK reads these from OPENAI_CUSTOM_HEADERS, OPENAI_ORG_ID and OPENAI_PROJECT_ID.
        client._custom_headers, client.organization, client.project = {}, None, None
    return client


def create_anthropic_client(endpoint: Endpoint, max_retries: int = 0) -> Any:
    """Returns the async client for Claude on Anthropic's API, Bedrock or Vertex AI."""
    import anthropic

    options = _build_client_options(endpoint, max_retries)
    options.update(base_url=endpoint.url, open_telemetry=False)
    client: Any
    if endpoint.prefix == "bedrock":
        names = ("aws_access_key", "aws_secret_key", "aws_session_token", "aws_profile")
        credentials = _get_aws_credentials(endpoint, names)
        client = anthropic.AsyncAnthropicBedrock(aws_region=endpoint.location, **credentials, **options)
    elif endpoint.prefix == "vertex_ai":
        options["base_url"] = f"{endpoint.url.removesuffix('/v1')}/v1"
        google_credentials, project = _load_google_credentials(endpoint)
        client = anthropic.AsyncAnthropicVertex(
            region=endpoint.location or "global",
            project_id=project or "",
            credentials=google_credentials,
            access_token=None if endpoint.uses_default_credentials else endpoint.key or NO_KEY,
            **options,
        )
    else:
        client = anthropic.AsyncAnthropic(api_key=endpoint.key or NO_KEY, **options)
    if endpoint.prefix != "anthropic" or not endpoint.is_trusted:
        client._custom_headers = {}  # The SDK reads these from ANTHROPIC_CUSTOM_HEADERS.
    return client


def create_genai_client(endpoint: Endpoint, **http_options: Any) -> Any:
    """Returns a `genai.Client` for the Gemini API or Vertex AI."""
    from google import genai

    credentials, project = _load_google_credentials(endpoint)
    uses_project = endpoint.uses_default_credentials
    return genai.Client(
        vertexai=endpoint.protocol == "vertex",
        api_key=None if uses_project else endpoint.key or NO_KEY,
        credentials=credentials,
        project=project if uses_project else None,
        location=endpoint.location if uses_project else None,
        http_options=genai.types.HttpOptions(base_url=endpoint.url if endpoint.is_custom else None, **http_options),
    )


def classify_credential_error(error: BaseException) -> Failure | None:
    """Returns the Failure for an error in obtaining a cloud's default credentials, or None for any other error."""
    is_missing_aws_key = "credentials" in str(error) and type(error).__name__ in ("RuntimeError", "OpenAIError")
    if not is_missing_aws_key and _CREDENTIAL_ERRORS.isdisjoint(base.__name__ for base in type(error).__mro__):
        return None
    kind = FailureKind.SERVER_ERROR if getattr(error, "retryable", False) else FailureKind.FATAL
    return Failure(kind, f"authentication failed: {' '.join(describe_error(error).split())}")


def _build_client_options(endpoint: Endpoint, max_retries: int) -> dict[str, Any]:
    import httpx2

    options = build_http_options(endpoint)
    timeout = httpx2.Timeout(SDK_TIMEOUT_SECONDS, connect=CONNECT_SECONDS) if max_retries else options["timeout"]
    return {"max_retries": max_retries, "timeout": timeout, "http_client": httpx2.AsyncClient(**options)}


# The SDKs read only `os.environ`, so the functions below pass on the variables of the run's `.env` explicitly.


def _get_aws_credentials(endpoint: Endpoint, names: tuple[str, str, str, str]) -> dict[str, Any]:
    """Returns SDK arguments. `names` are its parameters for the access key, secret key, session token and profile."""
    if not endpoint.uses_default_credentials:
        return {"api_key": endpoint.key or NO_KEY}
    values = [
        get_variable(name) or None for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    ]
    if values[0]:
        return dict(zip(names, values, strict=False))
    return {names[-1]: get_variable("AWS_PROFILE") or None}


def _load_google_credentials(endpoint: Endpoint) -> tuple[Any, str | None]:
    """Returns the credentials and the project. With None as credentials, the SDK loads the default ones."""
    path = get_variable("GOOGLE_APPLICATION_CREDENTIALS")
    if not endpoint.uses_default_credentials or (endpoint.project and not path):
        return None, endpoint.project
    import google.auth

    credentials, project = (
        google.auth.load_credentials_from_file(path, scopes=[GOOGLE_SCOPE])  # type: ignore[no-untyped-call]
        if path and "GOOGLE_APPLICATION_CREDENTIALS" not in os.environ
        else google.auth.default(scopes=[GOOGLE_SCOPE])
    )
    if not (project := endpoint.project or project or credentials.quota_project_id):
        raise Failure(
            FailureKind.FATAL, Message("Google's default credentials have no project. Set GOOGLE_CLOUD_PROJECT")
        )
    return credentials, project


def _create_entra_token_provider() -> Callable[[], Awaitable[str]]:
    from azure.identity import ClientSecretCredential, DefaultAzureCredential, get_bearer_token_provider

    tenant, client, secret = map(get_variable, ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"))
    credential = ClientSecretCredential(tenant, client, secret) if secret else DefaultAzureCredential()
    get_cached_token = get_bearer_token_provider(credential, AZURE_SCOPE)
    lock = asyncio.Lock()

    async def get_token() -> str:
        async with lock:  # Concurrent calls would each request a token.
            return await asyncio.to_thread(get_cached_token)

    return get_token
