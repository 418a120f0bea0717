"""An edited table is downloaded under its own column names."""

import pytest
from support.server import RunningServer


@pytest.mark.slow
def test_an_edited_table_keeps_its_column_names(home):
    with RunningServer(home) as server:
        content = "ID,質問,正解,担当\n001,首都は?,京都,佐藤\n".encode("shift_jis")
        server.client.put("/api/sets/faq.csv", content=content).raise_for_status()
        [metadata] = server.client.get("/api/sets").json()["sets"]
        change = {"item": "answer-turn-0-0", "field": "text", "old": "京都", "new": "東京"}
        operation = {"key": "0123456789abcdef", "document": f"cases/{metadata['id']}/0", "base_revision": 0, "by": "A"}
        server.client.post("/console/operations", json={"operations": [operation | {"changes": [change]}]})
        download = server.client.get("/api/sets/faq.csv").content
    assert download.decode("utf-8-sig").splitlines() == ["ID,質問,正解,担当", "001,首都は?,東京,佐藤"]
