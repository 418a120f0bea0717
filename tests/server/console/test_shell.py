import httpx
import pytest
from playwright.sync_api import expect
from support.console import browser, console  # noqa: F401
from support.server import RunningServer

from shinsa.core import Media
from shinsa.store.blobs import Codec

HTML_HEADERS = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RunningServer(tmp_path_factory.mktemp("home")) as running:
        yield running


def test_sign_in_redirects_back_without_exposing_the_token(console):  # noqa: F811
    page = console.open("/console/nowhere?x=1", signed_in=False)
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.get_by_label("Server token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not this server's token")
    page.get_by_label("Server token").fill(f" {console.server.token} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()
    assert page.url.endswith("/console/nowhere?x=1")
    (cookie,) = (cookie for cookie in page.context.cookies() if cookie["name"] == "shinsa")
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert console.server.token not in cookie["value"] + "".join(requested_urls) + page.content()

    page.get_by_role("button", name="Sato").click()
    page.get_by_role("textbox").fill("森 <b>")
    page.keyboard.press("Enter")
    page.get_by_title("Switch between light and dark").click()
    page.get_by_role("button", name="日本語").click()
    expect(page.get_by_role("heading", name="見つかりません")).to_be_visible()
    expect(page.locator("#visitor")).to_have_text("森 <b>")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.get_by_title("サインアウト").click()
    page.goto("/console")
    expect(page.get_by_label("サーバーのトークン")).to_be_visible()


@pytest.mark.parametrize("target", ["//localhost/", "/\\localhost", "http://localhost/console/", "/console/\r\nX: y"])
def test_sign_in_never_redirects_outside_the_console(server, target):
    reply = httpx.post(f"{server.url}/console/sign-in", data={"token": server.token, "next": target})
    assert reply.headers["location"] == "/console"


def test_only_sign_in_and_static_files_are_public(server):
    with httpx.Client(base_url=server.url) as unauthenticated_client:
        assert unauthenticated_client.get("/console/runs").status_code == 401
        assert unauthenticated_client.get(f"/console/media/{'0' * 64}").status_code == 401
        assert unauthenticated_client.get("/console/static/report/base.css").status_code == 200
        assert unauthenticated_client.get("/console/static/%2e%2e/files.py").status_code == 404
        policy = unauthenticated_client.get("/console/runs", headers=HTML_HEADERS, follow_redirects=True).headers[
            "content-security-policy"
        ]
        assert "default-src 'none'" in policy and "unsafe" not in policy


def test_cross_origin_write_with_cookie_is_rejected(server):
    with httpx.Client(base_url=server.url) as client:
        client.post("/console/sign-in", data={"token": server.token})
        assert client.post("/console/sign-out").status_code == 403
        assert client.post("/console/sign-out", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        assert client.post("/console/sign-out", headers={"Origin": server.url}).status_code == 303


def test_media_supports_ranges_and_is_never_active_content(server):
    media = Media.from_bytes(b"<script>0123456789</script>", "text/html")
    Codec(server.store.directory / "blobs").dump(media)
    path = f"/console/media/{media.digest}"
    range_response = server.client.get(path, params={"type": "video/mp4"}, headers={"Range": "bytes=8-11"})
    assert (range_response.status_code, range_response.content, range_response.headers["content-type"]) == (
        206,
        b"0123",
        "video/mp4",
    )
    for mime_type in ("text/html", "image/svg+xml", "application/pdf", "image/png,text/html", ""):
        headers = server.client.get(path, params={"type": mime_type}).headers
        assert headers["content-type"] == "application/octet-stream"
        assert headers["content-disposition"].startswith("attachment")
        assert "sandbox" in headers["content-security-policy"]
    assert server.client.get("/console/media/shinsa.db").status_code == 404
