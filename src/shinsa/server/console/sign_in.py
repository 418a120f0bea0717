"""Exchanges the server's token for a cookie. The token is sent only once, in a POST body."""

from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from shinsa.server.console.renderer import render
from shinsa.server.context import Server
from shinsa.server.security import COOKIE_NAME, SIGN_IN_PATH, compute_cookie_value, is_same_secret

COOKIE_MAX_AGE_SECONDS = 30 * 24 * 3600

router = APIRouter()


def _sanitize_redirect(target: str) -> str:
    return target if target.startswith("/console/") and target.isprintable() else "/console"


@router.get("/")
async def redirect_to_console() -> Response:
    return RedirectResponse("/console", 303)


@router.get(SIGN_IN_PATH)
async def show_sign_in(request: Request, next: str = "") -> Response:
    return render(request, "sign_in.html", next=_sanitize_redirect(next), is_rejected=False)


@router.post(SIGN_IN_PATH)
async def sign_in(request: Request, server: Server) -> Response:
    form = {name: values[0] for name, values in parse_qs((await request.body()).decode(errors="replace")).items()}
    target = _sanitize_redirect(form.get("next", ""))
    if not is_same_secret(form.get("token", "").strip(), server.settings.token):
        return render(request, "sign_in.html", status_code=401, next=target, is_rejected=True)
    response = RedirectResponse(target, 303)
    # Behind a proxy the request itself is plain HTTP, but the browser's Origin says how it connected.
    secure = request.headers.get("origin", "").startswith("https:")
    value = compute_cookie_value(server.settings.token)
    # SameSite=Lax lets links from other sites open. The middleware checks the Origin of every write.
    response.set_cookie(COOKIE_NAME, value, COOKIE_MAX_AGE_SECONDS, secure=secure, httponly=True, samesite="lax")
    return response


@router.post("/console/sign-out")
async def sign_out() -> Response:
    response = RedirectResponse(SIGN_IN_PATH, 303)
    response.delete_cookie(COOKIE_NAME, httponly=True)
    return response
