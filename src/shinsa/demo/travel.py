"""Copies the demo's travel agent to a directory where the user can read and edit it."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

from shinsa.core import InputError

SOURCE_DIRECTORY = Path(__file__).with_name("travel_agent")
EVAL_SET = "travel.evalset.json"
MODEL_VARIABLE = "SHINSA_DEMO_MODEL"


def copy_travel_agent(directory: Path) -> Path:
    """Copies the agent to `directory/travel_agent` and returns that path. Existing files are not overwritten."""
    target = directory / SOURCE_DIRECTORY.name
    files = [file for file in sorted(SOURCE_DIRECTORY.iterdir()) if file.suffix in (".py", ".json")]
    if (target / "agent.py").exists() and not (target / "rules.py").exists():
        raise InputError(f"{target} contains another agent. Run the demo in a different directory.")
    try:
        target.mkdir(parents=True, exist_ok=True)
        for file in files:
            if not (target / file.name).exists():
                shutil.copyfile(file, target / file.name)
    except OSError as error:
        raise InputError(f"Cannot write the demo to {target}: {error.strerror}.") from None
    return target


def get_agent_target(directory: Path) -> str:
    """Returns the `load_agent` target for the `directory` that `copy_travel_agent` returned."""
    if find_spec("google.adk"):
        return str(directory)
    if os.environ.get(MODEL_VARIABLE):
        raise InputError(f"{MODEL_VARIABLE} needs ADK. Install it with: pip install 'shinsa[adk]'")
    return f"{directory / 'plain.py'}:travel_agent"
