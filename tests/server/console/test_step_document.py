"""The step document through HTTP: validation, ground truth, and the store that the first release wrote."""

import hashlib
import re
import secrets
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.server import RunningServer

RELEASE_DIRECTORY = Path(__file__).with_name("released_steps")
"""A schema 0001 store. Both cases were corrected and approved; the second was then split and edited."""


class StepClient:
    def __init__(self, server, index):
        self.server, self.url = server, f"/console/runs/last/steps/{index}"
        self.context = {"run": server.store.runs.find("last").id, "index": str(index)}
        self.document = re.search(r"steps/[0-9a-f]{16,}", server.client.get(self.url).text)[0]

    def load_state(self):
        return self.server.client.get(f"{self.url}/state").json()

    def submit(self, *changes, action="edit", **fields):
        changes = [dict(zip(("item", "field", "old", "new"), change, strict=True)) for change in changes]
        operation = {"key": secrets.token_hex(), "document": self.document, "base_revision": 0, "changes": changes}
        operation |= {"context": self.context, "by": "Mori", "action": action} | fields
        response = self.server.client.post("/console/operations", json={"operations": [operation]})
        return response.json()["statuses"][operation["key"]]


@pytest.fixture
def server(home):
    content = (RELEASE_DIRECTORY / "clip.mp4").read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    (blob_path := home / "blobs" / digest[:2] / digest).parent.mkdir(parents=True)
    blob_path.write_bytes(content)
    with closing(sqlite3.connect(home / "shinsa.db")) as connection:
        connection.executescript((RELEASE_DIRECTORY / "store.sql").read_text(encoding="utf-8"))
    with RunningServer(home) as running:
        yield running


def list_titles(steps):
    return [step["title"] for step in steps]


def test_released_drafts_and_ground_truth_load_and_stay_editable(server):
    approved, client = StepClient(server, 0).load_state(), StepClient(server, 1)
    assert [(step["title"], step["hand"], step["approved"]) for step in approved["steps"]] == [
        ("Pick up the block", "unknown", True),
        ("ダイヤルを回す ", "left", True),
    ]
    state = client.load_state()
    assert [(step["id"], step["end"], step["description"], step["approved"]) for step in state["steps"]] == [
        ("given-0", 1, "Use gloves", False),
        ("k3x9", 2, "Use gloves", False),
        ("given-1", 4, "", True),
    ]
    assert list_titles(state["truth"]) == list_titles(approved["truth"]) == ["Pick up the block", "ダイヤルを回す"]

    assert client.submit(*[(step_id, "approved", False, True) for step_id in ("given-0", "k3x9")]) == "applied"
    assert list_titles(client.load_state()["truth"]) == ["Pick up the block", "Place it", "ダイヤルを回す"]
    client.submit(*[(step_id, "approved", True, False) for step_id in ("given-0", "k3x9")], action="undo")
    assert client.load_state() == state


def test_invalid_operations_are_rejected_and_change_nothing(server):
    client = StepClient(server, 1)
    state = client.load_state()
    for change in (
        ("given-0", "start", 0, 5),
        ("given-0", "hand", "unknown", "foot"),
        ("given-0", "colour", None, "red"),
        ("given-1", "title", "ダイヤルを回す ", " "),
        ("new", None, None, {"title": "No times"}),
    ):
        assert client.submit(change) == "rejected"
    for fields in ({"by": ""}, {"context": {}}, {"context": client.context | {"index": "0"}}):
        assert client.submit(("given-0", "end", 1, 2), **fields) == "rejected"
    assert client.load_state() == state
    assert server.client.get(f"{client.url}7").status_code == 404


def test_an_imported_ground_truth_replaces_only_a_fully_approved_draft(server):
    for label in server.store.labels.get_latest().values():
        server.store.labels.add([replace(label, expected=label.expected[:1], previous=label.revision)])
    assert list_titles(StepClient(server, 0).load_state()["steps"]) == ["Pick up the block"]
    assert "Place it" in list_titles(StepClient(server, 1).load_state()["steps"])
