"""Renders templates in the visitor's language and theme, with the console's content security policy."""

from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment

from shinsa.core import Media, clean_text
from shinsa.report import html as pages
from shinsa.server.replies import build_error_body, build_error_response

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
    "media-src 'self' blob: data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
MAX_NAME_LENGTH = 60


class Visitor(NamedTuple):
    """A user's preferences, read from cookies that shell.js sets."""

    language: str
    theme: str
    """`light`, `dark`, or empty for the system theme."""
    name: str
    """Author of labels and edits; empty until set. Not authenticated, because all users share one token."""


def get_visitor(request: Request) -> Visitor:
    browser_language = request.headers.get("accept-language", "")[:2].lower()
    candidates = (request.cookies.get("shinsa_language"), browser_language if browser_language != "en" else None)
    language = pages.choose_language(next((code for code in candidates if code in pages.LANGUAGES), None))
    theme = request.cookies.get("shinsa_theme", "")
    name = clean_text(unquote(request.cookies.get("shinsa_name", ""))).strip()[:MAX_NAME_LENGTH]
    return Visitor(language, theme if theme in ("light", "dark") else "", name)


def build_url(*segments: object, **query: object) -> str:
    """`build_url("runs", run.id, page=2)` returns `/console/runs/ID?page=2`. Empty `query` values are omitted."""
    path = "/".join(["/console", *(quote(str(segment), safe="") for segment in segments)])
    query_string = urlencode({name: value for name, value in query.items() if value not in (None, "")}, doseq=True)
    return f"{path}?{query_string}" if query_string else path


def build_media_url(media: Media) -> str:
    """Returns the URL of `media`, which must be in the store."""
    return build_url("media", media.digest, type=media.mime_type)


def _to_local_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds).astimezone()


@cache
def get_environment(language: str) -> Environment:
    """Returns a Jinja environment with the templates and translations of both the console and the report."""
    jinja = pages.get_environment(language, __package__)
    jinja.globals.update(build_url=build_url, build_media_url=build_media_url, to_local_time=_to_local_time)
    return jinja


def render(request: Request, template: str, /, *, status_code: int = 200, **context: Any) -> HTMLResponse:
    """Renders a page or fragment. `request` and `visitor` are added to `context`."""
    visitor = get_visitor(request)
    text = get_environment(visitor.language).get_template(template).render(context, request=request, visitor=visitor)
    headers: Mapping[str, str] = {"Content-Security-Policy": CONTENT_SECURITY_POLICY, "Cache-Control": "no-store"}
    return HTMLResponse(text, status_code, headers)


async def handle_error(request: Request, error: Exception) -> Response:
    """Returns an HTML error page for a console request that accepts HTML, and a JSON error otherwise."""
    is_console_path = request.url.path.startswith("/console")
    if is_console_path and "text/html" in request.headers.get("accept", ""):
        details = build_error_body(error)["error"]
        return render(request, "error.html", status_code=details["code"], error=details)
    # The console's scripts also call the API, and show its errors in the visitor's language.
    if is_console_path or "/console" in request.headers.get("referer", ""):
        return build_error_response(error, pages.load_translations(get_visitor(request).language, __package__).gettext)
    return build_error_response(error)
