"""Creates a run with a video, and drives its step editor."""

from playwright.sync_api import expect
from support.videos import draw_number, write_video

import shinsa

MARKUP = "<img src=x onerror=alert(1)>"
STEPS = [
    {"start": 0, "end": 2, "title": "Pick up the red block", "hand": "right", "object": "red block"},
    {"start": 2, "end": 4, "title": f"Turn the dial {MARKUP}", "hand": "left", "object": "dial"},
    {"start": 4, "end": 6, "title": "Press the button", "hand": "right", "object": "button"},
]


def create_editor_url(directory, steps=STEPS, seconds=6):
    """Stores a run of one video with `steps`. Runs with the same `directory` have the same input."""
    if not (clip := directory / "clip.mp4").exists():
        write_video(clip, map(draw_number, range(seconds)), fps=1)
    run = shinsa.evaluate([{"id": "clip", "prompt": "Write the steps.", "video": str(clip), "steps": steps}])
    return f"/console/runs/{run.id}/steps/0"


def open_editor(console, url, **options):
    wait_until_saved(page := console.open(url, **options))
    return page


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def wait_until_saved(page):
    expect(page.locator("#save-status")).to_have_attribute("data-state", "saved")


def load_step_fields(console, editor_url, *names):
    steps = console.server.client.get(f"{editor_url}/state").json()["steps"]
    return [tuple(step[name] for name in names) for step in steps]
