"""Model-based test: three browsers make random edits, with disconnections, lost replies, reloads and server restarts.

Each text edit appends a unique token. The model is the set of tokens that no reviewer has deliberately removed.
`SHINSA_TEST_SEEDS=200` runs that many seeds.
"""

import json
import os
import random
import re
from pathlib import Path

import pytest
from support.console import browser, console  # noqa: F401
from support.videos import draw_number, write_video

import shinsa

CLIENT_SCRIPT = Path(__file__).with_name("simulated_client.js")
SEED_COUNT = int(os.environ.get("SHINSA_TEST_SEEDS", "1"))
ACTION_COUNT = 120
ACTION_WEIGHTS = {
    "type": 36, "merge": 4, "split": 5, "add": 2, "remove": 1, "approve": 4, "undo": 3, "resolve": 5,
    "flush": 18, "refresh": 8, "setNetwork": 10, "reload": 3,
}  # fmt: skip
RESTART_COUNT = 2


def find_tokens(value):
    return set(re.findall(r"<\d+>", json.dumps(value)))


def find_removed_tokens(changes):
    return find_tokens([change["old"] for change in changes]) - find_tokens([change["new"] for change in changes])


def replay_log(items, entries):
    """Returns `items` after the applied operations. Asserts that each starts from the result of the previous one."""
    items = {item_id: dict(fields) for item_id, fields in items.items()}
    for change in (change for entry in entries if entry.status == "applied" for change in entry.operation.changes):
        container, key = (items, change.item) if change.field is None else (items[change.item], change.field)
        assert container.pop(key, None) == change.old
        if change.new is not None:
            container[key] = change.new
    return items


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_no_edit_is_lost_and_all_clients_converge(console, tmp_path, seed):  # noqa: F811
    rng, server = random.Random(seed), console.server
    clip = write_video(tmp_path / "clip.mp4", map(draw_number, range(10))).path
    steps = [{"start": 8 * index, "end": 8 * index + 8, "title": f"Step {index}"} for index in range(5)]
    run = shinsa.evaluate([{"id": "clip", "prompt": "Write the steps.", "video": str(clip), "steps": steps}])
    context = {"run": run.id, "index": "0"}
    document = re.search(r"steps/[0-9a-f]{16,}", server.client.get(f"/console/runs/{run.id}/steps/0").text)[0]

    def fetch_snapshot():
        return server.client.get("/console/documents/snapshot", params=context | {"document": document}).json()

    def reload_page(page):
        snapshot = fetch_snapshot()
        page.reload()
        page.evaluate("([snapshot, context]) => openDocument(snapshot, context)", [snapshot, context])

    def perform_action(page, action, **arguments):
        return page.evaluate("([action, arguments_]) => performAction(action, arguments_)", [action, arguments])

    initial_items = fetch_snapshot()["items"]
    pages = [console.open("/console/conflicts", name=name) for name in ("Sato", "Mori", "Ito")]
    for page in pages:
        page.add_init_script(path=CLIENT_SCRIPT)
        reload_page(page)

    typed_tokens, removed_tokens = set(), set()
    restart_indices = rng.sample(range(ACTION_COUNT), RESTART_COUNT)
    for index, action in enumerate(rng.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()), k=ACTION_COUNT)):
        page, token = rng.choice(pages), f"<{index}>"
        if index in restart_indices:
            server.restart()
        if action == "reload":
            reload_page(page)
            continue
        changes = perform_action(page, action, token=token, numbers=[rng.random() for _ in range(3)])
        if action == "type":
            typed_tokens |= find_tokens(changes) & {token}
        elif action in ("remove", "undo", "resolve"):
            removed_tokens |= find_removed_tokens(changes)

    for page in pages:
        perform_action(page, "reconnect")
    states = [perform_action(page, "readState") for page in pages]
    snapshot = fetch_snapshot()
    conflict_keys = [conflict["key"] for conflict in snapshot["conflicts"]]
    assert states == [{"status": "saved", "items": snapshot["items"], "conflictKeys": conflict_keys}] * len(pages)

    expected_tokens = typed_tokens - removed_tokens
    conflict_panel = server.client.get("/console/documents/conflicts", params=context | {"document": document}).text
    visible_tokens = find_tokens([snapshot["items"], conflict_panel.replace("&lt;", "<").replace("&gt;", ">")])
    assert len(expected_tokens) >= 10 and not expected_tokens - visible_tokens
    assert replay_log(initial_items, server.store.operations.list_history(document)) == snapshot["items"]
