import pytest
from support.server import RunningServer

JAPANESE = {"Cookie": "shinsa_language=ja"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RunningServer(tmp_path_factory.mktemp("home")) as running_server:
        yield running_server


def get_error_text(response):
    return response.json()["error"]["message"]


def test_api_error_is_translated_only_for_the_console(server):
    from_console = JAPANESE | {"Referer": f"{server.url}/console/sets"}
    assert get_error_text(server.client.put("/api/sets/a.csv", headers=from_console)) == "a.csv：ファイルが空です。"
    assert get_error_text(server.client.put("/api/sets/a.csv", headers=JAPANESE)) == "a.csv: the file is empty."


def test_error_page_is_translated_and_shows_values_as_text(server):
    headers = JAPANESE | {"Accept": "text/html"}
    assert "お探しのページは見つかりませんでした。" in server.client.get("/console/absent", headers=headers).text
    page = server.client.get("/console/agents/<i>x", headers=headers).text
    assert "&lt;i&gt;x&#39; という名前でデプロイされたエージェントはありません。" in page


def test_authentication_error_is_translated(server):
    response = server.client.get("/console/runs", headers=JAPANESE | {"Authorization": ""})
    assert response.status_code == 401
    assert "サーバーのトークン" in get_error_text(response)
